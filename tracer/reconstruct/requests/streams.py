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
from tracer.reconstruct.requests.exchanges import (
    ANSWERED_AGAIN,
    ASKED_AGAIN,
    EARLY,
    SEALED,
    Operations,
    is_established,
    transport_of,
)
from tracer.reconstruct.requests.fragments import LONGEST_NOTICE, Fragments, fragments_after, merged
from tracer.units import MS, SECOND, US

IDLE = 5 * SECOND  # a response that has been silent for this long is over
LONGEST_OPEN = 60 * SECOND  # however busy its thread is; it must be measured while the history still has it
MOST_OPEN = 200_000  # connections with nothing but an unanswered read, of which no hook may tell the end
PROMPT_REPLY = 200 * US  # a client on the same host can answer this soon
PROMPT_REQUEST = 50 * MS  # after a handshake; a client that takes longer had only connected in advance
PAUSE = 20 * MS  # shorter gaps in a response are the time to make its next piece
SMALL_MESSAGE = 8192  # after more than this, a pause is the client's buffer filling
NEXT_MESSAGE = 2 * MS  # after the server has read a notice; the pieces of one message come closer together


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
    overlapped = exchanges.overlapped | (is_early & is_established(ordinal, exchanges.overlapped)) * EARLY
    return replace(exchanges, end=end, ordinal=ordinal, overlapped=overlapped, is_early=exchanges.is_early | is_early)


def _follows_notice(parts: Fragments, begins: Column, rows: Column) -> Column:
    """For reads that come after a gap in an exchange: whether nothing but notices went before.

    With reads of 9, 9, 500, 9 and 9 bytes and gaps between them, the second and third begin anew.
    """
    if not len(rows):
        return np.zeros(0, bool)
    first = runs.latest(begins)[rows]
    read_before = np.cumsum(parts.bytes_in) - parts.bytes_in
    sizes = read_before[rows] - read_before[np.maximum(first, np.append(0, rows[:-1]))]
    is_request = (sizes > LONGEST_NOTICE) | (parts.flags[rows - 1] & Message.HTTP > 0)
    follows_notice: Column = np.maximum.accumulate(np.where(is_request, rows, 0)) <= first
    return follows_notice


def _with_repeats(parts: Fragments, is_new_socket: Column) -> Fragments:
    """Marks the reads and sends that follow a small one of their own kind, after a gap."""
    if not (parts.overlapped & SEALED).any():
        return parts
    is_read, is_send = parts.reader > 0, parts.sender > 0
    since = np.where(is_read, runs.previous(parts.last_arrival), runs.previous(parts.end))
    is_repeat = (
        ~is_new_socket & (parts.start - since > NEXT_MESSAGE) & (runs.previous(parts.last_bytes) < SMALL_MESSAGE)
    )
    follows_send, follows_read = runs.previous(is_send), runs.previous(~is_send & (parts.is_settled == 0))
    signs = (is_read & follows_read) * ASKED_AGAIN | (is_send & follows_send) * ANSWERED_AGAIN
    return replace(parts, overlapped=parts.overlapped | is_repeat * signs)


class StreamPairing:
    def __init__(self, history: History) -> None:
        self._history = history
        self.open = tables.empty(Fragments)  # the latest exchange of each connection

    def _worked(self, gaps: Spans, earlier: Column, later: Column | None) -> Column:
        """How much of each gap between the sends of two threads is no silence.

        Any limit may have held the work, unless the later thread then sent with no word from another.
        """
        history, held = self._history, self._history.held(gaps)
        if later is not None:
            held = np.maximum(held * history.was_handed_work(gaps, later), history.busy(gaps, later))
        worked: Column = np.maximum(history.busy(gaps, earlier), held)
        return worked

    def _is_silent(self, gaps: Spans, earlier: Column, later: Column | None = None) -> Column:
        is_silent: Column = gaps.length > IDLE
        if len(rows := np.flatnonzero(is_silent)):
            gaps = tables.take(gaps, rows)
            worked = self._worked(gaps, earlier[rows], None if later is None else later[rows])
            is_silent[rows] = (gaps.length - worked > IDLE) | (gaps.length > LONGEST_OPEN)
        return is_silent

    def _begins(self, parts: Fragments, is_new_socket: Column) -> Column:
        is_read, follows_send = parts.reader > 0, runs.previous(parts.sender > 0)
        begins: Column = is_new_socket | (is_read & follows_send)
        # The rest all need a gap, which few have.
        gaps = Spans(runs.previous(parts.last), parts.start)
        rows = np.flatnonzero((gaps.length > NEXT_MESSAGE) & ~begins)
        reads, sends = rows[is_read[rows]], rows[follows_send[rows]]
        was_settled = parts.is_settled[reads - 1] > 0
        begins[reads[was_settled]] = gaps.length[reads[was_settled]] > PROMPT_REQUEST
        begins[reads[~was_settled]] = _follows_notice(parts, begins, reads[~was_settled])
        begins[sends] = self._is_silent(tables.take(gaps, sends), parts.sender[sends - 1], parts.sender[sends])
        return begins

    def _with_pauses(self, parts: Fragments, continues: Column) -> Fragments:
        """Counts the gaps between small sends, and those in which the sender mostly slept."""
        since = runs.previous(parts.last)
        rows = np.flatnonzero(continues & (parts.last - since > PAUSE))
        rows = rows[(parts.sender[rows - 1] > 0) & (parts.last_bytes[rows - 1] < SMALL_MESSAGE)]
        if not len(rows):
            return parts
        gaps, pauses, idle_pauses = Spans(since[rows], parts.last[rows]), parts.pauses.copy(), parts.idle_pauses.copy()
        worked = self._worked(gaps, parts.sender[rows - 1], parts.sender[rows])
        pauses[rows], idle_pauses[rows] = 1, 2 * worked < gaps.length
        return replace(parts, pauses=pauses, idle_pauses=idle_pauses)

    def feed(self, operations: Operations, ended: Column, now: int) -> tuple[Fragments, Column]:
        """The exchanges that are over, and marks on those that another followed. `ended` sockets get no more."""
        if not len(self.open) and not len(operations):
            return self.open, np.zeros(0, bool)
        parts = fragments_after(self.open, operations)
        is_new_socket = runs.firsts(parts.socket)
        parts = _with_repeats(parts, is_new_socket)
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
