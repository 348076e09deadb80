"""Steps on columns in which equal keys lie together, and the sort that makes them so."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from tracer.model.table import Column


def firsts(keys: Column) -> Column:
    """Marks the first row of each run of equal keys: [7, 7, 3, 3, 7] gives [1, 0, 1, 0, 1]."""
    is_first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return is_first


def lasts(is_first: Column) -> Column:
    """Turns marks on the first rows into marks on the last: [1, 0, 1, 0, 1] gives [0, 1, 0, 1, 1]."""
    return np.append(is_first[1:], True)[: len(is_first)]


def latest(is_marked: Column) -> Column:
    """For each row, the nearest marked row at or before it: [0, 1, 0, 0, 1] gives [-1, 1, 1, 1, 4]."""
    return np.maximum.accumulate(np.where(is_marked, np.arange(len(is_marked)), -1))


def previous(column: Column) -> Column:
    """Each row's predecessor. The first row gets the last, so callers mask it: [1, 2, 3] gives [3, 1, 2]."""
    return np.concatenate((column[-1:], column[:-1]))


def following(column: Column) -> Column:
    """Each row's successor. The last row gets the first: [1, 2, 3] gives [2, 3, 1]."""
    return np.concatenate((column[1:], column[:1]))


def key_order(keys: Column) -> Column:
    """A stable sort of keys below 2**32. NumPy radix-sorts only 16-bit numbers, so wider keys take two passes."""
    if not len(keys):
        return np.zeros(0, np.int64)
    lowest = int(keys.min())
    spread = int(keys.max()) - lowest
    digits: Column = keys.astype(np.uint8 if spread < 1 << 8 else np.uint16)
    digits -= np.array(lowest).astype(digits.dtype)  # wraps round, just as the cast did
    order = np.argsort(digits, kind="stable")
    if spread >> 16:
        order = order[np.argsort(((keys - lowest) >> 16).astype(np.uint16)[order], kind="stable")]
    return order


def by_key(keys: Column) -> Iterator[tuple[int, Column]]:
    """Each distinct key, with the rows that have it."""
    order = key_order(keys)
    edges = [*np.flatnonzero(firsts(keys[order])).tolist(), len(keys)]
    return ((int(keys[order[first]]), order[first:end]) for first, end in pairwise(edges))


def last_of_each(keys: Column) -> Column:
    """The last row of each distinct key, in order of key: [7, 3, 7] gives [1, 2]."""
    order = key_order(keys)
    rows: Column = order[lasts(firsts(keys[order]))]
    return rows


def sum_by(index: Column, values: Column, length: int = 0) -> Column:
    """The total at each index: index [2, 0, 2] and values [5, 1, 4] give [1, 0, 9]."""
    total = np.zeros(max(length, int(index.max(initial=-1)) + 1), np.int64)
    np.add.at(total, index, values.astype(np.int64, copy=False))
    return total


def sum_by_runs(index: Column, values: Column, length: int) -> Column:
    """The same, but much quicker where equal indices mostly lie together."""
    starts = np.flatnonzero(firsts(index))
    return sum_by(index[starts], np.add.reduceat(values, starts) if len(starts) else starts, length)


def totals(keys: Column, values: Column) -> dict[int, int]:
    """The total for each key, however large the keys are."""
    distinct, index = np.unique(keys, return_inverse=True)
    return dict(zip(distinct.tolist(), sum_by(index, values).tolist(), strict=True))


def expand(first: Column, end: Column) -> tuple[Column, Column]:
    """Every (i, j) with first[i] <= j < end[i]: first [3, 0] and end [5, 1] give [0, 0, 1] and [3, 4, 0]."""
    counts = np.maximum(end - first, 0)
    outer = np.repeat(np.arange(len(counts)), counts)
    return outer, np.arange(len(outer)) + (first - np.cumsum(counts) + counts)[outer]


def places_in(distinct: Column, keys: Column) -> Column:
    """Where each key is in a sorted column, or -1: [10, 20] and keys [20, 5] give [1, -1]."""
    if not len(distinct):
        return np.full(len(keys), -1)
    place = np.minimum(np.searchsorted(distinct, keys), len(distinct) - 1)
    return np.where(distinct[place] == keys, place, -1)


def first_come_first_served(times: Column, offers: Column) -> Column:
    """Gives each time the earliest later offer that no earlier time took; len(offers) if there is none.

    Times 1, 2 and 9 and offers at 5, 6, 7 and 12 give the offers 0, 1 and 3.
    """
    turn, earliest = np.arange(len(times)), np.searchsorted(offers, times)
    chosen: Column = np.minimum(np.maximum.accumulate(earliest - turn) + turn, len(offers))
    return chosen
