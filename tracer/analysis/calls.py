"""Finds the response that each of the target's own calls to another service was for."""

import numpy as np

from tracer import tables
from tracer.analysis.intervals import Intervals
from tracer.tables import Array, Table
from tracer.units import SECOND

LONGEST_AFTERMATH = SECOND  # from reading the reply to sending the response


class CallLinker:
    def __init__(self) -> None:
        self._pending = tables.empty("ts", "tid", "start", "end")

    @staticmethod
    def _next_send_on_thread(calls: Table, operations: Table, sends: Array) -> Array:
        """-1 where there is none."""
        sends = sends[tables.group_order(operations["tid"][sends])]
        tids, times = operations["tid"][sends], operations["ts"][sends]
        since = np.where(tables.changes(tids), times - LONGEST_AFTERMATH, np.roll(times, 1))
        found = Intervals(tids, since, times).overlaps(calls["tid"], calls["ts"] - 1, calls["ts"])
        send = np.full(tables.size(calls), -1)
        send[found["span"]] = sends[found["row"]]
        return send

    def link(self, operations: Table, records: Table, now: int) -> Table:
        """For each operation, the span in which its request was out at another service, or 0 to 0."""
        spans = {name: np.zeros_like(operations["ts"]) for name in ("call_start", "call_end")}
        answered = records["ts"] - records["unread"]
        calls = tables.concat([self._pending, records | {"start": answered - records["length"], "end": answered}])
        if not tables.size(calls):
            return spans
        sends, order = np.flatnonzero(~operations["is_read"]), np.arange(tables.size(calls))
        send, last = self._next_send_on_thread(calls, operations, sends), np.full(tables.size(operations) + 1, -1)
        np.maximum.at(last, send, order)
        # A thread that read another reply first, to a call made meanwhile, passed this one to a second thread.
        is_passed_on = (send < 0) | ((last[send] != order) & (calls["start"][last[send]] < calls["ts"]))
        spare = np.append(sends[last[sends] < 0], -1)
        passed = np.flatnonzero(is_passed_on)
        turn, earliest = np.arange(len(passed)), np.searchsorted(operations["ts"][spare[:-1]], calls["ts"][passed])
        send[passed] = spare[np.minimum(np.maximum.accumulate(earliest - turn) + turn, len(spare) - 1)]
        self._pending = tables.take(calls, (send < 0) & (calls["ts"] > now - LONGEST_AFTERMATH))
        by_length = np.argsort(calls["end"] - calls["start"], kind="stable")
        linked = by_length[send[by_length] >= 0]  # of several calls, the longest is written last
        for edge in ("start", "end"):
            spans[f"call_{edge}"][send[linked]] = calls[edge][linked]
        return spans
