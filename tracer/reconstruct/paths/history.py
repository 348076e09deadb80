"""What each thread did lately, for requests to be measured against."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.intervals import Intervals
from tracer.arrays.journal import Journal, Page, ThreadEvents, at
from tracer.arrays.spans import union, union_by_group
from tracer.arrays.track import Track
from tracer.model.records import Cause
from tracer.model.requests import DETAIL_BITS, DETAIL_MASK
from tracer.model.sched import NO_GROUP, Stalls, Waits
from tracer.model.table import Column, GroupSpans, Spans
from tracer.reconstruct.paths.polling import Polling
from tracer.reconstruct.sched.scheduling import Scheduled
from tracer.units import LONGEST_TIME, SECOND

MEMORY = 120 * SECOND  # twice the longest timeout that proxies have by default
MOST_REASONS = 100  # at a time; further peers and outsiders go unnamed
TIMER, CLIENT = Cause.TIMER << DETAIL_BITS, Cause.CLIENT << DETAIL_BITS


@dataclass(frozen=True)
class HandOffs(ThreadEvents):
    """A watched thread wakes another, `tid`."""

    waker: Column
    slept_at: Column


@dataclass(frozen=True)
class Touches(ThreadEvents):
    """A thread reads or sends on a socket that the target serves."""

    socket: Column  # 0 for datagrams, each of which is a request of its own
    is_read: Column


@dataclass(frozen=True)
class Calls(ThreadEvents):
    """A thread reads the reply to a call."""

    asked: Column  # when the call was sent
    arrived: Column  # and when the reply did
    caller: Column  # 0 if it is not known to be the thread that had the request
    replier: Column  # 0 unless it is watched
    peer: Column


@dataclass(frozen=True)
class Responses(Calls):
    """A thread sends the response that a call was for."""

    since: Column  # from then to `ts`, whatever the thread delivers is that response


@dataclass(frozen=True)
class StreamEnds(ThreadEvents):
    """A thread ends its answer to a call over HTTP/2 from another tier. Of those in one send, the oldest is first."""

    asked: Column
    first_sent: Column


class History:
    def __init__(self) -> None:
        self.running, self.waiting = Track(), Track()
        self.throttled: dict[int, Track] = defaultdict(Track)  # by the group whose limit it was
        self.bursts = tables.empty(GroupSpans)  # the same for all threads together, in order of group and time
        self.idle = Track()  # sleeps that no watched thread ended
        self.sleeps: dict[int, Track] = defaultdict(Track)  # those of them that have a reason, by that
        self.hand_offs, self.touches = Journal(HandOffs), Journal(Touches)
        self.calls, self.responses = Journal(Calls), Journal(Responses)
        self.stream_ends = Journal(StreamEnds)
        self._polling = Polling()
        self._held = tables.empty(Spans)  # by any limit, waits that have yet to end included

    def add(self, scheduled: Scheduled, outsiders: dict[int, int], now: int) -> None:
        """`outsiders` has the group of each unwatched thread that has woken a watched one."""
        running, waits = scheduled.running, scheduled.waits
        self.running.add(running, running.tid)
        self.waiting.add(waits, waits.tid)
        is_hand_off = (waits.waker > 0) & (waits.cause == Cause.UNKNOWN)
        slept_at = self._polling.began_waiting(waits, is_hand_off, now)
        self.hand_offs.add(tables.take(HandOffs(waits.start, waits.tid, waits.waker, slept_at), is_hand_off))
        self._add_sleeps(waits, np.flatnonzero(~is_hand_off & (waits.slept_at < waits.start)), outsiders)
        self._add_stalls(scheduled.stalls, scheduled.held, now - MEMORY)

    def forget(self, before: int) -> None:
        for tracks in (self.throttled, self.sleeps):
            for key, track in list(tracks.items()):
                track.forget(before)
                if not track:
                    del tracks[key]
        journals = self.hand_offs, self.touches, self.calls, self.responses, self.stream_ends
        for store in (self.running, self.waiting, self.idle, *journals):
            store.forget(before)

    def _add_stalls(self, stalls: Stalls, held: GroupSpans, before: int) -> None:
        if not len(held):
            return
        for group, rows in runs.by_key(stalls.group):
            self.throttled[group].add(Spans(stalls.start[rows], stalls.end[rows]), stalls.tid[rows])
        recent = tables.take(self.bursts, self.bursts.end >= before)
        self.bursts = union_by_group(
            tables.concat(GroupSpans, [recent, GroupSpans(stalls.start, stalls.end, stalls.group)])
        )[0]
        self._held = union(tables.concat(Spans, [tables.take(self._held, self._held.end >= before), held]))

    def _add_sleeps(self, waits: Waits, rows: Column, outsiders: dict[int, int]) -> None:
        if not len(rows):
            return
        sleeps, tids = Spans(waits.slept_at[rows], waits.start[rows]), waits.tid[rows]
        self.idle.add(sleeps, tids)
        cause, detail = waits.cause[rows], waits.waker[rows]
        by_thread = np.flatnonzero(cause == Cause.THREAD)
        wakers, index = np.unique(detail[by_thread], return_inverse=True)
        detail[by_thread] = np.array([outsiders.get(each, NO_GROUP) for each in wakers.tolist()], np.int64)[index]
        reasons, index = np.unique(cause << DETAIL_BITS | detail, return_inverse=True)
        is_new = ~np.isin(reasons, list(self.sleeps))
        reasons[is_new & (np.cumsum(is_new) > MOST_REASONS - len(self.sleeps))] &= ~DETAIL_MASK
        reasons, place = np.unique(reasons, return_inverse=True)
        for number, own in runs.by_key(place[index]):
            if reason := int(reasons[number]):
                self.sleeps[reason].add(tables.take(sleeps, own), tids[own])

    def busy(self, spans: Spans, tids: Column) -> Column:
        """How much of each span the thread ran, or waited to."""
        busy: Column = self.running.covered(spans, tids) + self.waiting.covered(spans, tids)
        return busy

    def held(self, spans: Spans) -> Column:
        """How much of each span a limit held any watched thread."""
        return Intervals(self._held).covered(spans)

    def was_handed_work(self, spans: Spans, tids: Column) -> Column:
        page = self.hand_offs.page(spans)
        was_woken: Column = at(page.events.ts, page.before(tids, spans.end), -LONGEST_TIME) > spans.start
        return was_woken

    def has_acted(self, spans: Spans, tids: Column) -> Column:
        """Whether each thread, having read a message at the start, is still busy with it or has passed it on."""
        touches, woken = self.touches.page(spans), self.hand_offs.page(spans).events
        turned_at = at(touches.events.ts, touches.after(tids, spans.start + 1), LONGEST_TIME)
        is_still_busy = (turned_at >= spans.end) & (2 * self.busy(spans, tids) >= spans.length)
        wakes = Page(tables.take(ThreadEvents(woken.ts, woken.waker), np.argsort(woken.ts)))
        woke_at = at(wakes.events.ts, wakes.after(tids, spans.start), LONGEST_TIME)
        has_slept = self.idle.covered(Spans(spans.start, np.minimum(woke_at, spans.end)), tids) > 0
        has_acted: Column = is_still_busy | ((woke_at < np.minimum(turned_at, spans.end)) & ~has_slept)
        return has_acted
