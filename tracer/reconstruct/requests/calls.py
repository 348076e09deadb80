"""Finds the response that each of the target's own calls to another service was for."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.model.records import Records, Replies, Sends
from tracer.model.table import Column, Spans
from tracer.units import SECOND

LONGEST_AFTERMATH = SECOND  # from reading the reply to sending the response; a later send is about something else
NO_SEND = -1


@dataclass(frozen=True)
class _Calls(Spans):
    """From the call to the arrival of its reply."""

    read: Column  # when the reply was read
    tid: Column  # 0 once it is known that another thread will respond


def _calls_of(replies: Replies) -> _Calls:
    arrived = replies.ts - replies.unread
    return _Calls(arrived - replies.length, arrived, replies.ts, replies.tid)


def _next_send_on_thread(calls: _Calls, sends: Sends) -> Column:
    order = runs.key_order(sends.tid)
    tids, times = sends.tid[order], sends.ts[order]
    earliest = times - LONGEST_AFTERMATH
    since = np.where(runs.firsts(tids), earliest, np.maximum(runs.previous(times), earliest))
    found = Intervals(Spans(since, times), tids).ending_at(calls.read, calls.tid)
    send = np.full(len(calls), NO_SEND)
    send[found.span] = order[found.row]
    return send


def _first_come_first_served(read_at: Column, sent_at: Column) -> Column:
    """Gives each reply the earliest later send that no earlier reply took; len(sent_at) if there is none.

    Replies at 1, 2 and 9 and sends at 5, 6, 7 and 12 give the sends 0, 1 and 3.
    """
    turn, earliest = np.arange(len(read_at)), np.searchsorted(sent_at, read_at)
    chosen: Column = np.minimum(np.maximum.accumulate(earliest - turn) + turn, len(sent_at))
    return chosen


def _responses(calls: _Calls, sends: Sends) -> tuple[Column, Column]:
    """The send that follows from each call, and the calls that their thread passed on to another."""
    send, rows = _next_send_on_thread(calls, sends), np.arange(len(calls))
    last_call = np.full(len(sends) + 1, -1)  # before each send; the spare place at the end is NO_SEND's
    np.maximum.at(last_call, send, rows)

    # A thread that read another reply first, to a call made meanwhile, passed this one to a second thread.
    was_overtaken = (last_call[send] != rows) & (calls.start[last_call[send]] < calls.read)
    is_passed_on = (send == NO_SEND) | was_overtaken
    spare = np.flatnonzero(last_call[:-1] < 0)
    send[is_passed_on] = np.append(spare, NO_SEND)[_first_come_first_served(calls.read[is_passed_on], sends.ts[spare])]
    return send, is_passed_on


class CallLinker:
    def __init__(self) -> None:
        self._pending = tables.empty(_Calls)
        self._ahead: deque[Records] = deque()

    def look_ahead(self, records: Records) -> None:
        """Whether a thread responds by itself may show only in a later chunk."""
        self._ahead.append(records)

    def link(self, sends: Sends, replies: Replies, now: int) -> Spans:
        """For each send, the span in which its request was out at another service, or 0 to 0."""
        if self._ahead:
            self._ahead.popleft()  # which are these records
        spans = Spans(np.zeros_like(sends.ts), np.zeros_like(sends.ts))
        if not len(self._pending) and not len(replies):
            return spans
        calls = tables.concat(_Calls, [self._pending, _calls_of(replies)])
        send, is_passed_on = _responses(
            tables.concat(_Calls, [calls, *(_calls_of(each.call) for each in self._ahead)]),
            tables.concat(Sends, [sends, *(each.send for each in self._ahead)]),
        )
        send, is_passed_on = send[: len(calls)], is_passed_on[: len(calls)]
        is_linked = (send != NO_SEND) & (send < len(sends))
        is_pending = ~is_linked & (calls.read > now - LONGEST_AFTERMATH)
        self._pending = tables.take(replace(calls, tid=calls.tid * ~is_passed_on), is_pending)

        by_length = np.argsort(calls.length, kind="stable")
        linked = by_length[is_linked[by_length]]  # of several calls, the longest is written last
        spans.start[send[linked]], spans.end[send[linked]] = calls.start[linked], calls.end[linked]
        return spans
