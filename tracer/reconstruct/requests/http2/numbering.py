"""A client numbers its streams 1, 3, 5 and so on. That tells a new one from an old one, and how many were missed."""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.journal import at
from tracer.model.records import Frame, Frames
from tracer.model.requests import STREAM_BITS, STREAM_MASK
from tracer.model.table import Column, Table
from tracer.reconstruct.requests.exchanges import Operations
from tracer.reconstruct.requests.fragments import NEVER


@dataclass(frozen=True)
class Connections(Table):
    socket: Column
    first: Column  # the first stream that was seen to open; NEVER if none was
    last: Column  # and the latest, or 0
    blind_at: Column  # the time of the latest message whose frames are not known; -NEVER if there is none


def key_of(sockets: Column, streams: Column) -> Column:
    keys: Column = sockets << STREAM_BITS | streams & STREAM_MASK
    return keys


class Numbering:
    def __init__(self) -> None:
        self._known = tables.empty(Connections)  # in order of socket

    def of(self, sockets: Column) -> Connections:
        known, rows = self._known, runs.places_in(self._known.socket, sockets)
        return Connections(
            sockets, at(known.first, rows, NEVER), at(known.last, rows, 0), at(known.blind_at, rows, -NEVER)
        )

    def _learn(self, news: Connections) -> None:
        if not len(news):
            return
        every = tables.concat(Connections, [self._known, news])
        every = tables.take(every, runs.key_order(every.socket))
        rows = np.flatnonzero(runs.firsts(every.socket))
        last, blind_at = (np.maximum.reduceat(each, rows) for each in (every.last, every.blind_at))
        self._known = Connections(every.socket[rows], np.minimum.reduceat(every.first, rows), last, blind_at)

    def note_blind(self, operations: Operations) -> None:
        self._learn(replace(self.of(operations.socket), blind_at=operations.ts))

    def openings(self, frames: Frames) -> tuple[Column, Column]:
        """Marks the frames that open a stream, and says for each how many numbers were left out before it."""
        rows = np.flatnonzero((frames.is_read > 0) & (frames.type == Frame.HEADERS))
        rows = rows[runs.key_order(frames.socket[rows])]
        sockets, streams = frames.socket[rows], frames.stream[rows]
        highest = np.maximum.accumulate(key_of(sockets, streams)) & STREAM_MASK
        before = np.maximum(self.of(sockets).last, runs.previous(highest) * ~runs.firsts(sockets))
        is_new = streams > before  # the others are trailers
        self._learn(tables.take(Connections(sockets, streams, streams, np.full(len(rows), -NEVER)), is_new))
        is_opening, left_out = np.zeros(len(frames), bool), np.zeros(len(frames), np.int64)
        is_opening[rows], left_out[rows] = is_new, ((streams - before) // 2 - 1).clip(0) * (before > 0)
        return is_opening, left_out

    def forget(self, sockets: Column) -> None:
        self._known = tables.take(self._known, ~np.isin(self._known.socket, sockets))
