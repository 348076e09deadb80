"""Spells paths out, segment by segment. That is dear, so it is done only for the requests that an export asks for."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import cut_to, disjoint
from tracer.arrays.track import Track
from tracer.model.requests import PARTS, Segments
from tracer.model.table import UNKNOWN, Column, Spans
from tracer.reconstruct.paths.attribution import NO_REASON, Paths
from tracer.reconstruct.paths.history import CLIENT, History
from tracer.reconstruct.paths.walk import Turns

RUNNING, THROTTLED, RUNQUEUE, BLOCKED = range(len(PARTS))
MOST_SEGMENTS = 2000  # of one request; the latest are kept


@dataclass(frozen=True)
class _Coat(Spans):
    """Part of a stay, in one state."""

    stay: Column
    state: Column
    detail: Column


def _coat(stays: Turns, track: Track, state: int, detail: int = 0) -> _Coat:
    found = track.parts(stays, stays.tid)
    return _Coat(found.start, found.end, found.span, np.full(len(found), state), np.full(len(found), detail))


def _coats(stays: Turns, last_arrival: Column, history: History) -> list[_Coat]:
    """Each is painted over those before it, as a stall is over the wait that it is part of."""
    uploading = cut_to(stays, Spans(stays.start, last_arrival[stays.request]))
    sleeps = [_coat(uploading if why == CLIENT else stays, each, BLOCKED, why) for why, each in history.sleeps.items()]
    return [
        _Coat(
            stays.start, stays.end, np.arange(len(stays)), np.full(len(stays), BLOCKED), np.full(len(stays), NO_REASON)
        ),
        tables.concat(_Coat, sleeps),
        _coat(stays, history.waiting, RUNQUEUE),
        tables.concat(_Coat, (_coat(stays, each, THROTTLED, group) for group, each in history.throttled.items())),
        _coat(stays, history.running, RUNNING),
    ]


def _painted(coats: list[_Coat]) -> _Coat:
    """Cuts the stays at every edge of every coat, and gives each piece the state of the topmost."""
    every = tables.concat(_Coat, coats)
    stay, time = np.tile(every.stay, 2), np.append(every.start, every.end)
    order = np.lexsort((time, stay))
    stay, time = stay[order], time[order]
    rows = np.flatnonzero((stay[:-1] == stay[1:]) & (time[:-1] < time[1:]))
    pieces = _Coat(time[rows], time[rows + 1], stay[rows], np.zeros_like(rows), np.zeros_like(rows))
    for coat in (disjoint(each, each.stay) for each in coats if len(each)):
        found = Intervals(coat, coat.stay).ending_at(pieces.end, pieces.stay)
        pieces.state[found.span], pieces.detail[found.span] = coat.state[found.row], coat.detail[found.row]
    return pieces


def _joined(segments: Segments) -> Segments:
    begins = segments.start != runs.previous(segments.end)
    for column in (segments.request, segments.tid, segments.state, segments.detail):
        begins |= runs.firsts(column)
    first = tables.take(segments, begins)
    return Segments(**tables.columns(first) | {"end": segments.end[runs.lasts(begins)]})


def segments_of(
    paths: Paths, requests: Column, history: History, identify: Callable[[Column], tuple[Column, Column]]
) -> Segments:
    walk = paths.walk.of(np.flatnonzero(np.isin(paths.walk.turns.request, requests)))
    stays = tables.concat(Turns, [walk.newest_stays, walk.earlier_stays(MOST_SEGMENTS)])
    pieces = _painted(_coats(stays, paths.last_arrival, history))
    tids, groups = (each[pieces.stay] for each in identify(stays.tid))
    on_threads = Segments(
        pieces.start, pieces.end, groups, stays.request[pieces.stay], tids, pieces.state, pieces.detail
    )
    away = tables.take(paths.away, np.isin(paths.away.request, requests))
    nobody = np.full(len(away), UNKNOWN)
    elsewhere = Segments(away.start, away.end, nobody, away.request, nobody, np.full(len(away), BLOCKED), away.reason)
    every = tables.concat(Segments, [on_threads, elsewhere])
    every = _joined(tables.sorted_by(every, every.request, every.start))
    to_come = np.searchsorted(every.request, every.request, "right") - np.arange(len(every))
    return tables.take(every, to_come <= MOST_SEGMENTS)
