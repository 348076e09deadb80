"""A table is a dict of equally long NumPy columns."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Table = dict[str, Array]
Json = dict[str, Any]


def empty(*columns: str) -> Table:
    return {name: np.zeros(0, np.int64) for name in columns}


def size(table: Table) -> int:
    return len(next(iter(table.values()), ()))


def take(table: Table, rows: Array | slice) -> Table:
    if isinstance(rows, np.ndarray) and rows.dtype == bool:
        if rows.all():
            return dict(table)
        rows = np.flatnonzero(rows)
    return {name: column[rows] for name, column in table.items()}


def pick(table: Table, *columns: str) -> Table:
    return {name: table[name] for name in columns}


def concat(tables: Iterable[Table]) -> Table:
    """The columns are those of the first table."""
    first, *rest = tables
    filled = [table for table in (first, *rest) if size(table)] or [first]
    if len(filled) == 1:
        return pick(filled[0], *first)
    return {name: np.concatenate([table[name] for table in filled]) for name in first}


def rows(table: Table, *columns: str) -> Iterator[tuple[Any, ...]]:
    return zip(*(table[name].tolist() for name in columns), strict=True)


def from_rows(values: Iterable[tuple[int, ...]], *columns: str) -> Table:
    return dict(zip(columns, np.array(list(values), np.int64).reshape(-1, len(columns)).T, strict=True))


def changes(keys: Array) -> Array:
    """Marks the first row of each run of equal keys."""
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return first


def last_of(first: Array) -> Array:
    """Turns the marks of `changes` into marks on the last row of each run."""
    return np.append(first[1:], True)[: len(first)]


def latest(marked: Array) -> Array:
    """For each row, the nearest marked row at or before it; -1 if there is none."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))


def group_order(keys: Array) -> Array:
    """A stable sort of keys below 2**32. NumPy radix-sorts only 16-bit numbers, so wider keys take two passes."""
    offsets = keys - keys.min() if len(keys) else keys
    order = np.argsort(offsets.astype(np.uint16), kind="stable")
    if offsets.max(initial=0) >> 16:
        order = order[np.argsort((offsets >> 16).astype(np.uint16)[order], kind="stable")]
    return order


def sum_by(index: Array, values: Array, length: int = 0) -> Array:
    return np.bincount(index, values, length).astype(np.int64)


def totals(keys: Array, values: Array) -> dict[int, int]:
    distinct, index = np.unique(keys, return_inverse=True)
    return dict(zip(distinct.tolist(), sum_by(index, values).tolist(), strict=True))


def expand(first: Array, last: Array) -> tuple[Array, Array]:
    """Every (i, j) with first[i] <= j < last[i]."""
    counts = np.maximum(last - first, 0)
    outer = np.repeat(np.arange(len(counts)), counts)
    return outer, np.arange(len(outer)) + (first - np.cumsum(counts) + counts)[outer]
