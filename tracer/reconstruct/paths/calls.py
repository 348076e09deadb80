"""Finds the response that each of the target's own calls to another service was for."""

from collections import deque
from dataclasses import replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.model.records import Records, Replies, Sends
from tracer.model.table import Column, Spans
from tracer.reconstruct.paths.history import Calls, Responses
from tracer.units import MS, SECOND

LONGEST_AFTERMATH = SECOND  # from reading the reply to sending the response; a later send is about something else
# Which thread a reply is passed on to is a guess. For a shorter call it would win little, and may mislead.
SHORTEST_PASSED_ON = MS
NO_SEND = -1


def calls_of(replies: Replies) -> Calls:
    arrived = replies.ts - replies.unread
    return Calls(
        replies.ts, replies.tid, arrived - replies.length, arrived, replies.caller, replies.replier, replies.peer
    )


def _is_long(calls: Calls) -> Column:
    is_long: Column = calls.arrived - calls.asked >= SHORTEST_PASSED_ON
    return is_long


def _next_send_on_thread(calls: Calls, sends: Sends) -> Column:
    order = runs.key_order(sends.tid)
    tids, times = sends.tid[order], sends.ts[order]
    earliest = times - LONGEST_AFTERMATH
    since = np.where(runs.firsts(tids), earliest, np.maximum(runs.previous(times), earliest))
    found = Intervals(Spans(since, times), tids).ending_at(calls.ts, calls.tid)
    send = np.full(len(calls), NO_SEND)
    send[found.span] = order[found.row]
    return send


def _responses(calls: Calls, sends: Sends) -> tuple[Column, Column]:
    """The send that follows from each call, and the calls that their thread passed on to another."""
    send, rows = _next_send_on_thread(calls, sends), np.arange(len(calls))
    last_call = np.full(len(sends) + 1, -1)  # before each send; the spare place at the end is NO_SEND's
    np.maximum.at(last_call, send, rows)

    # A thread that read another reply first, to a call made meanwhile, passed this one to a second thread.
    was_overtaken = (last_call[send] != rows) & (calls.asked[last_call[send]] < calls.ts)
    is_passed_on = (send == NO_SEND) | was_overtaken
    spare = np.flatnonzero(last_call[:-1] < 0)
    send[is_passed_on], guessed = NO_SEND, is_passed_on & _is_long(calls)
    send[guessed] = np.append(spare, NO_SEND)[runs.first_come_first_served(calls.ts[guessed], sends.ts[spare])]
    return send, is_passed_on


class CallLinker:
    def __init__(self) -> None:
        self._pending = tables.empty(Calls)  # a `tid` is 0 once it is known that another thread will respond
        self._ahead: deque[Records] = deque()

    def look_ahead(self, records: Records) -> None:
        """Whether a thread responds by itself may show only in a later chunk."""
        self._ahead.append(records)

    def link(self, sends: Sends, fresh: Calls, now: int) -> Responses:
        """The sends that follow from a call, each with the last such call."""
        if self._ahead:
            self._ahead.popleft()  # which are these records
        if not len(calls := tables.concat(Calls, [self._pending, fresh])):
            return tables.empty(Responses)
        send, is_passed_on = _responses(
            tables.concat(Calls, [calls, *(calls_of(each.call) for each in self._ahead)]),
            tables.concat(Sends, [sends, *(each.send for each in self._ahead)]),
        )
        send, is_passed_on = send[: len(calls)], is_passed_on[: len(calls)]
        calls = replace(calls, tid=calls.tid * ~is_passed_on, caller=calls.caller * ~is_passed_on)
        is_linked = (send != NO_SEND) & (send < len(sends))
        is_wanted = (send != NO_SEND) | _is_long(calls)
        self._pending = tables.take(calls, ~is_linked & is_wanted & (calls.ts > now - LONGEST_AFTERMATH))

        linked = np.flatnonzero(is_linked)
        last = linked[runs.last_of_each(send[linked])]
        calls, sends = tables.take(calls, last), tables.take(sends, send[last])
        since = np.where(calls.tid > 0, calls.ts, sends.ts - sends.late)
        return Responses(**tables.columns(replace(calls, ts=sends.ts, tid=sends.tid)), since=since)
