"""Percentiles of requests of which some have only a lower bound."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays.histogram import Histogram, bucket_of, exact_percentiles, rank_of
from tracer.model.requests import Ending
from tracer.model.summary import Percentiles
from tracer.model.table import Column


@dataclass(frozen=True)
class Bounds:
    lower: Percentiles[int | None]
    upper: Percentiles[int | None]  # None also where the incomplete ones leave it open


def _higher(first: Percentiles[int | None], second: Percentiles[int | None]) -> Percentiles[int | None]:
    pairs = zip(first.named().values(), second.named().values(), strict=True)
    return Percentiles(*(max((each for each in pair if each is not None), default=None) for pair in pairs))


def bounds_of(every: Histogram, whole: Histogram, abandoned: Histogram) -> Bounds:
    """The lower bounds count as they are, but a short one never pulls a figure below that of the whole requests.

    For the upper bound, an incomplete request may have lasted any time. But the edges of every trace under load cut a
    few. One of those that has not outlasted p99 is like any other request, and says nothing.
    """
    if whole.count == every.count:
        return Bounds(every.percentiles(), every.percentiles())
    usual = whole.percentiles()
    lower, cut = _higher(every.percentiles(), usual), every.counts - whole.counts - abandoned.counts
    first_overdue = 0 if usual.p99 is None else int(bucket_of(np.array([usual.p99]))[0]) + 1
    count = whole.count + abandoned.count + int(cut[first_overdue:].sum())
    ranks = [int(rank_of(np.array(count), percent)) for percent in (50, 90, 99, 100)]
    upper = (
        max(whole.at_rank(rank), least or 0) if rank <= whole.count else None
        for rank, least in zip(ranks, lower.named().values(), strict=True)
    )
    return Bounds(lower, Percentiles(*upper))


def exact_lower_bounds(latencies: Column, endings: Column) -> Percentiles[int | None]:
    found, is_whole = exact_percentiles(latencies), endings == Ending.WHOLE
    return found if is_whole.all() else _higher(found, exact_percentiles(latencies[is_whole]))
