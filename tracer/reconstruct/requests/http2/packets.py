"""When each byte of an HTTP/2 connection arrived. One read may take many requests, which came at different times."""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Frames, Message, Packets
from tracer.model.table import Column
from tracer.reconstruct.paths.history import MEMORY
from tracer.reconstruct.requests.connections import latest_on
from tracer.reconstruct.requests.exchanges import Operations
from tracer.reconstruct.requests.fragments import NEVER
from tracer.units import US

POSITION_BITS = 32  # TCP's sequence numbers wrap round
POSITIONS = (1 << POSITION_BITS) - 1
# Up to three of a settings acknowledgement, a window update or reset, and a ping.
UPKEEP_SIZES = (9, 13, 17, 22, 26, 30, 34, 39, 43, 47)
SAME_REQUEST = 200 * US  # its headers and its body may come in a packet each


@dataclass(frozen=True)
class _Kept(Packets):
    is_unread: Column  # no read on its socket has followed


class PacketTimes:
    def __init__(self) -> None:
        self._kept = tables.empty(_Kept)  # in order of socket, and of time and so of position

    @property
    def sockets(self) -> Column:
        return self._kept.socket

    def add(self, packets: Packets) -> None:
        if len(packets):
            fresh = _Kept(**tables.columns(packets), is_unread=np.ones(len(packets), bool))
            every = tables.concat(_Kept, [self._kept, fresh])
            self._kept = tables.take(every, runs.key_order(every.socket))

    def arrivals(self, sockets: Column, positions: Column, otherwise: Column) -> Column:
        """When the byte at each position arrived."""
        if not len(kept := self._kept):
            return otherwise
        is_first = runs.firsts(kept.socket)
        origins, number = kept.position[is_first], np.cumsum(is_first) - 1
        starts = number << POSITION_BITS | (kept.position - origins[number]) & POSITIONS
        own = runs.places_in(kept.socket[is_first], sockets)
        places = own << POSITION_BITS | (positions - origins[own]) & POSITIONS
        rows = np.searchsorted(starts, places, "right") - 1
        is_inside = (own >= 0) & (places < starts[rows] + kept.bytes[rows])
        return np.where(is_inside, kept.ts[rows], otherwise)

    def note_reads(self, reads: Operations, frames: Frames, now: int) -> None:
        """A read may leave some for the next, so a packet is kept until a frame that reaches its end has been read."""
        if not len(kept := self._kept):
            return
        is_unread = (kept.is_unread > 0) & (kept.ts > latest_on(reads.socket, reads.ts, kept.socket, -NEVER))
        reached = latest_on(frames.socket, (frames.position + frames.bytes) & POSITIONS, kept.socket, -1)
        is_passed = (reached >= 0) & ((reached - kept.position - kept.bytes) & POSITIONS < POSITIONS // 2)
        flags = kept.flags | latest_on(reads.socket, reads.flags, kept.socket, 0) & Message.FRAMED
        is_framed, is_recent = flags & Message.FRAMED > 0, kept.ts > now - MEMORY
        is_wanted = ~is_passed & np.where(is_framed, is_unread | is_recent, is_unread & is_recent)
        self._kept = tables.take(replace(kept, flags=flags, is_unread=is_unread), is_wanted)

    def first_unread(self, sockets: Column) -> Column:
        """When the oldest data that waits on each socket arrived, or NEVER."""
        unread = tables.take(self._kept, self._kept.is_unread > 0)
        return latest_on(unread.socket[::-1], unread.ts[::-1], sockets, NEVER)

    def unread_requests(self) -> Packets:
        """Those that must hold at least one."""
        kept = self._kept
        is_request = (kept.is_unread > 0) & (kept.flags & Message.FRAMED > 0) & ~np.isin(kept.bytes, UPKEEP_SIZES)
        found = tables.take(kept, is_request)
        return tables.take(found, runs.firsts(found.socket) | (found.ts - runs.previous(found.ts) > SAME_REQUEST))

    def forget(self, sockets: Column) -> None:
        self._kept = tables.take(self._kept, ~np.isin(self._kept.socket, sockets))
