"""Exchanges on TCP and Unix connections: reads, then sends, until the next read.

Every operation starts as an exchange of its own, a fragment, and neighbours are merged:

    read read send send read send     on one socket
    |---- first ------| |second-|     the second stays open until a read, a close or silence ends it

The sends of a handshake are no answer. So a handshake joins the request that follows it, as it does for the client.
"""

from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.model.records import Message, Transport
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.history import History
from tracer.reconstruct.requests.exchanges import EARLY, HANDSHAKE, Operations, transport_of
from tracer.reconstruct.requests.fragments import Fragments, fragments_after, merged
from tracer.units import MS, SECOND, US

IDLE = 5 * SECOND  # a response that has been silent for this long is over
LONGEST_OPEN = 60 * SECOND  # however busy its thread is; it must be measured while the history still has it
MOST_OPEN = 200_000  # connections with nothing but an unanswered read, of which no hook may tell the end
PROMPT_REPLY = 200 * US  # a client on the same host can answer this soon
PROMPT_REQUEST = 50 * MS  # after a handshake; a client that takes longer had only connected in advance
PAUSE = 20 * MS  # shorter gaps in a response are the time to make its next piece
SMALL_MESSAGE = 8192  # after more than this, a pause is the client's buffer filling
KEEP_ALIVE = 128  # bytes; a ping that needs no answer is smaller, and the start of an upload is not


def _numbered(exchanges: Fragments, is_first: Column) -> Fragments:
    """Numbers the exchanges of each connection, and marks those that arrived before the last answer had left."""
    first = runs.latest(is_first)
    ordinal = exchanges.ordinal[first] + np.arange(len(exchanges)) - first
    lead = runs.previous(exchanges.end) - exchanges.start
    is_early = (lead > 0) & ~is_first & runs.previous(exchanges.sender > 0) & (exchanges.reader > 0)
    if not is_early.any():
        return replace(exchanges, ordinal=ordinal)
    # A Unix send is stamped only once it returns, so a prompt client seems to be ahead of it.
    is_prompt = is_early & (transport_of(exchanges.listener) == Transport.UNIX) & (lead < PROMPT_REPLY)
    is_prompt &= exchanges.start > runs.previous(exchanges.read)
    end = np.where(runs.following(is_prompt), runs.following(exchanges.start), exchanges.end)
    is_early &= ~is_prompt
    overlapped = exchanges.overlapped | (is_early & (ordinal >= HANDSHAKE)) * EARLY
    return replace(exchanges, end=end, ordinal=ordinal, overlapped=overlapped, is_early=exchanges.is_early | is_early)


class StreamPairing:
    def __init__(self, history: History) -> None:
        self._history = history
        self.open = tables.empty(Fragments)  # the latest exchange of each connection

    def _is_silent(self, gaps: Spans, senders: Column) -> Column:
        """Time in which the server ran, or was kept from running, is no silence."""
        is_silent: Column = gaps.length > IDLE
        if len(rows := np.flatnonzero(is_silent)):
            gaps = tables.take(gaps, rows)
            is_silent[rows] = (gaps.length - self._history.busy(gaps, senders[rows]) > IDLE) | (
                gaps.length > LONGEST_OPEN
            )
        return is_silent

    def _begins(self, parts: Fragments, is_new_socket: Column) -> Column:
        is_read, follows_send = parts.reader > 0, runs.previous(parts.sender > 0)
        begins: Column = is_new_socket | (is_read & follows_send)
        # The rest all need a long gap, which few have.
        since = runs.previous(parts.last)
        rows = np.flatnonzero((parts.start - since > PROMPT_REQUEST) & ~begins)
        gaps, before = Spans(since[rows], parts.start[rows]), tables.take(parts, rows - 1)
        read_so_far = np.cumsum(parts.bytes_in) if len(rows) else rows
        first = runs.latest(begins)[rows] if len(rows) else rows
        was_ping = read_so_far[rows - 1] - read_so_far[first] + parts.bytes_in[first] < KEEP_ALIVE
        was_ping &= before.flags & Message.HTTP == 0
        is_new_message = is_read[rows] & ((before.is_settled > 0) | (was_ping & (gaps.length > IDLE)))
        begins[rows] = is_new_message | (follows_send[rows] & self._is_silent(gaps, before.sender))
        return begins

    def _with_pauses(self, parts: Fragments, continues: Column) -> Fragments:
        """Counts the gaps between small sends, and those in which the sender mostly slept."""
        since = runs.previous(parts.last)
        rows = np.flatnonzero(continues & (parts.last - since > PAUSE))
        rows = rows[(parts.sender[rows - 1] > 0) & (parts.last_bytes[rows - 1] < SMALL_MESSAGE)]
        if not len(rows):
            return parts
        gaps, pauses, idle_pauses = Spans(since[rows], parts.last[rows]), parts.pauses.copy(), parts.idle_pauses.copy()
        pauses[rows], idle_pauses[rows] = 1, 2 * self._history.busy(gaps, parts.sender[rows]) < gaps.length
        return replace(parts, pauses=pauses, idle_pauses=idle_pauses)

    def feed(self, operations: Operations, ended: Column, now: int) -> tuple[Fragments, Column]:
        """The exchanges that are over, and marks on those that another followed. `ended` sockets get no more."""
        if not len(self.open) and not len(operations):
            return self.open, np.zeros(0, bool)
        parts = fragments_after(self.open, operations)
        is_new_socket = runs.firsts(parts.socket)
        begins = self._begins(parts, is_new_socket)
        is_first = is_new_socket[begins]
        exchanges = _numbered(merged(self._with_pauses(parts, ~begins), begins), is_first)

        is_last = runs.lasts(is_first)
        latest = tables.take(exchanges, is_last)
        is_silent = self._is_silent(Spans(latest.last, np.full(len(latest), now)), latest.sender)
        is_awaited = (latest.sender == 0) & (latest.is_settled == 0) & (latest.is_early == 0)
        if np.count_nonzero(is_awaited) > MOST_OPEN:
            is_awaited &= latest.last >= np.sort(latest.last[is_awaited])[-MOST_OPEN]
        stays_open = (is_awaited | ~is_silent) & ~np.isin(latest.socket, ended)
        self.open, is_over = tables.take(latest, stays_open), ~is_last
        is_over[is_last] = ~stays_open
        return tables.take(exchanges, is_over), ~is_last[is_over]
