"""Exchanges on TCP and Unix connections: reads, then sends, until the next read.

Every operation starts as an exchange of its own, a fragment, and neighbours are merged:

    read read send send read send     on one socket
    |---- first ------| |second-|     the second stays open until a read, a close or silence ends it
"""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import SocketEvents, Transport
from tracer.model.requests import PORT_BITS
from tracer.model.table import Column, Spans
from tracer.reconstruct.requests.exchanges import EARLY, HANDSHAKE, PILED_UP, Exchanges, Operations
from tracer.reconstruct.requests.history import MEMORY, History
from tracer.units import MS, SECOND, US

IDLE = 5 * SECOND  # a response that has been silent for this long is over
MANY_MESSAGES = 2  # further messages in one read; a single one may be a body after its headers
PROMPT_REPLY = 200 * US  # a client on the same host can answer this soon
PAUSE = 20 * MS  # shorter gaps in a response are the time to make its next piece
SMALL_MESSAGE = 8192  # after more than this, a pause is the client's buffer filling


@dataclass(frozen=True)
class _Fragments(Exchanges):
    last: Column  # the time of its latest operation
    last_bytes: Column  # and that one's size


def _fragments_of(operations: Operations) -> _Fragments:
    is_read, nothing = operations.is_read > 0, np.zeros_like(operations.ts)
    return _Fragments(
        start=operations.wire,
        end=operations.wire,
        socket=operations.socket,
        listener=operations.listener,
        read=operations.ts,
        reader=operations.tid * is_read,
        sender=operations.tid * ~is_read,
        bytes_in=operations.bytes * is_read,
        bytes_out=operations.bytes * ~is_read,
        own_cpu=operations.own_cpu,
        ordinal=nothing,
        overlapped=(operations.left >= MANY_MESSAGES) * PILED_UP,
        pauses=nothing,
        call_start=operations.call_start,
        call_end=operations.call_end,
        last=operations.ts,
        last_bytes=operations.bytes,
    )


def _merged(parts: _Fragments, begins: Column) -> _Fragments:
    first, last = np.flatnonzero(begins), np.flatnonzero(runs.lasts(begins))
    return _Fragments(
        start=parts.start[first],
        end=parts.end[last],
        socket=parts.socket[first],
        listener=parts.listener[first],
        read=parts.read[first],
        reader=parts.reader[first],
        sender=parts.sender[last],
        bytes_in=np.add.reduceat(parts.bytes_in, first),
        bytes_out=np.add.reduceat(parts.bytes_out, first),
        own_cpu=np.add.reduceat(parts.own_cpu, first),
        ordinal=parts.ordinal[first],
        overlapped=np.maximum.reduceat(parts.overlapped, first),
        pauses=np.add.reduceat(parts.pauses, first),
        call_start=np.maximum.reduceat(parts.call_start, first),
        call_end=np.maximum.reduceat(parts.call_end, first),
        last=parts.last[last],
        last_bytes=parts.last_bytes[last],
    )


def _numbered(exchanges: _Fragments, is_first: Column) -> _Fragments:
    """Numbers the exchanges of each connection, and marks those that arrived before the last answer had left."""
    first = runs.latest(is_first)
    ordinal = exchanges.ordinal[first] + np.arange(len(exchanges)) - first
    lead = runs.previous(exchanges.end) - exchanges.start
    is_early = (lead > 0) & ~is_first & runs.previous(exchanges.sender > 0) & (exchanges.reader > 0)
    # A Unix send is stamped only once it returns, so a prompt client seems to be ahead of it.
    is_prompt = is_early & (exchanges.listener >> PORT_BITS == Transport.UNIX) & (lead < PROMPT_REPLY)
    end = np.where(runs.following(is_prompt), runs.following(exchanges.start), exchanges.end)
    overlapped = exchanges.overlapped | (is_early & ~is_prompt & (ordinal >= HANDSHAKE)) * EARLY
    return replace(exchanges, end=end, ordinal=ordinal, overlapped=overlapped)


class StreamPairing:
    def __init__(self, history: History) -> None:
        self._history = history
        self.open = tables.empty(_Fragments)  # the latest exchange of each connection

    def _with_pauses(self, parts: _Fragments, continues: Column) -> _Fragments:
        """Marks small sends between which the sender mostly slept: a server that pushes as things happen."""
        since = runs.previous(parts.last)
        rows = np.flatnonzero(continues & (parts.last - since > PAUSE))
        rows = rows[(parts.sender[rows - 1] > 0) & (parts.last_bytes[rows - 1] < SMALL_MESSAGE)]
        gaps, tracks = Spans(since[rows], parts.last[rows]), self._history
        busy = sum(
            each.covered(gaps, parts.sender[rows]) for each in (tracks.running, tracks.waiting, tracks.inherited)
        )
        pauses = parts.pauses.copy()
        pauses[rows[2 * busy < gaps.length]] = 1
        return replace(parts, pauses=pauses)

    def feed(self, operations: Operations, closes: SocketEvents, now: int, is_last: bool) -> Exchanges:
        """Returns the exchanges that are over."""
        if not len(self.open) and not len(operations):
            return self.open
        parts = tables.concat(_Fragments, [self.open, _fragments_of(operations)])
        parts = tables.take(parts, runs.key_order(parts.socket))
        is_read, is_new_socket = parts.reader > 0, runs.firsts(parts.socket)
        follows_send = runs.previous(parts.sender > 0) & ~is_new_socket
        # A slow answer is still an answer, but after a long silence more of the same is something new.
        is_after_silence = (parts.start - runs.previous(parts.last) > IDLE) & (is_read | follows_send)
        begins = is_new_socket | (is_read & follows_send) | is_after_silence
        is_first = is_new_socket[begins]
        exchanges = _numbered(_merged(self._with_pauses(parts, ~begins), begins), is_first)

        is_recent = now - exchanges.last < np.where(exchanges.sender > 0, IDLE, MEMORY)
        is_open = runs.lasts(is_first) & is_recent & ~np.isin(exchanges.socket, closes.socket) & (not is_last)
        self.open = tables.take(exchanges, is_open)
        return tables.take(tables.narrowed(Exchanges, exchanges), ~is_open & (exchanges.reader > 0))
