"""Operations on any table that has a start and an end."""

from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.table import Column, GroupSpans, Spans


def between(start: int, end: int) -> Spans:
    return Spans(np.array([start]), np.array([end]))


def union(spans: Spans) -> Spans:
    """Each moment once: [0, 4), [2, 6) and [8, 9) give [0, 6) and [8, 9). Spans that touch are joined."""
    starts, ends = np.sort(spans.start, kind="stable"), np.sort(spans.end, kind="stable")  # quick on ordered runs
    begins = np.append(True, starts[1:] > ends[:-1])[: len(starts)]
    return Spans(starts[begins], ends[runs.lasts(begins)])


def clipped[S: Spans](spans: S, start: int, end: int) -> S:
    """The parts that lie between two times. Rows of no length count where they lie."""
    if not len(spans) or (spans.start.min() >= start and spans.end.max() <= end):
        return spans
    inside = tables.take(spans, (spans.end > start) & (spans.start < end))
    return replace(inside, start=np.maximum(inside.start, start), end=np.minimum(inside.end, end))


def _reach(spans: Spans, is_first: Column) -> Column:
    """For rows in order of key and start: the latest end so far, within each key.

    Each key's times are lifted above all of the last key's, so that one running maximum serves them all.
    """
    lift = (np.cumsum(is_first) - 1) * (spans.end.max() - spans.start.min() + 1)
    reach: Column = np.maximum.accumulate(spans.end + lift) - lift
    return reach


def disjoint[S: Spans](spans: S, keys: Column) -> S:
    """Orders the rows by key and time, and trims each to start after the earlier ones of its key.

    With one key, [0, 4), [1, 3) and [2, 6) give [0, 4) and [4, 6).
    """
    if not len(spans):
        return spans
    order = np.lexsort((spans.start, keys))
    spans, is_first = tables.take(spans, order), runs.firsts(keys[order])
    taken_until = runs.previous(_reach(spans, is_first))
    spans = replace(spans, start=np.where(is_first, spans.start, np.maximum(spans.start, taken_until)))
    return tables.take(spans, spans.end > spans.start)


def cut_to[S: Spans](spans: S, limits: Spans) -> S:
    """Each row's part inside the same row of `limits`; of no length if there is none."""
    start = np.maximum(spans.start, limits.start)
    return replace(spans, start=start, end=np.maximum(np.minimum(spans.end, limits.end), start))


def union_by_group(spans: GroupSpans) -> tuple[GroupSpans, Column]:
    """The union of each group's spans, in order of group and time; and for each span, the row that it went into."""
    if not len(spans):
        return spans, spans.start
    order = np.lexsort((spans.start, spans.group))
    spans = tables.take(spans, order)
    is_first = runs.firsts(spans.group)
    reach = _reach(spans, is_first)
    begins = is_first | (spans.start > runs.previous(reach))
    went_into = np.empty(len(spans), np.int64)
    went_into[order] = np.cumsum(begins) - 1
    return GroupSpans(spans.start[begins], reach[runs.lasts(begins)], spans.group[begins]), went_into
