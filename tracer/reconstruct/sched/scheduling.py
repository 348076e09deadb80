"""What the scheduler did in each chunk: states, then throttles, then the parts of waits that they caused."""

from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import runs, tables
from tracer.arrays.spans import disjoint
from tracer.model.sched import Legs, Spells, SplitWaits, Stalls, Thread, ThreadSpans, Throttles
from tracer.model.table import GroupSpans
from tracer.model.trace import Chunk, Header
from tracer.reconstruct.cgroups import CgroupTracker, CgroupTree
from tracer.reconstruct.gaps import Gaps
from tracer.reconstruct.sched.stalls import LegFinder, find_stalls
from tracer.reconstruct.sched.states import StateTracker
from tracer.reconstruct.sched.throttles import ThrottleTracker
from tracer.reconstruct.succession import Succession
from tracer.units import SECOND

LONGEST_WAIT = 120 * SECOND  # throttles are kept this long for a wait that is yet to end


@dataclass(frozen=True)
class Scheduled:
    threads: list[Thread]  # that are new or have changed
    spells: Spells
    running: ThreadSpans
    waits: SplitWaits  # that ended in the chunk
    legs: Legs
    stalls: Stalls  # each moment of a wait once
    throttles: Throttles  # that ended in the chunk
    held: GroupSpans  # when a limit held a runnable task; these overlap, and repeat those of earlier chunks


class Scheduling:
    def __init__(self, header: Header, cgroups: CgroupTree, succession: Succession, until: int) -> None:
        self._cgroups, self._succession = cgroups, succession
        self._as_recorded = CgroupTracker()  # throttles are paired in each cgroup apart from its successor
        self.states, self._legs = StateTracker(until), LegFinder()
        has_timers = header.loader != "bcc" and "hrtimer_expire_entry" in header.hooks  # BCC sights nothing in them
        self._throttles = ThrottleTracker(self._as_recorded.tree, has_timers)
        self._past = self._to_come = tables.empty(Throttles)  # settled: ended by the last chunk, or later

    def look_ahead(self, chunk: Chunk, gaps: Gaps) -> None:
        self._as_recorded.feed(chunk)
        self._throttles.feed(chunk.records.queue, gaps.last_end(chunk))

    def _merged(self, throttles: Throttles) -> Throttles:
        return replace(throttles, group=self._succession.firsts(throttles.group))

    def _advance_throttles(self, now: int, gaps: Gaps, is_last: bool) -> tuple[Throttles, Throttles]:
        """Those that have just ended, and those that go on past `now`, up to there."""
        settled = tables.concat(
            Throttles, [self._to_come, self._merged(self._throttles.take_settled(now, gaps, is_last))]
        )
        has_ended = (settled.end <= now) | is_last
        ended, self._to_come = tables.take(settled, has_ended), tables.take(settled, ~has_ended)
        self._past = tables.concat(Throttles, [tables.take(self._past, self._past.end > now - LONGEST_WAIT), ended])
        begun = tables.take(self._to_come, self._to_come.start < now)
        begun = Throttles(begun.start, np.minimum(begun.end, now), begun.group, begun.cpu, begun.may_be_empty)
        return ended, tables.concat(Throttles, [begun, self._merged(self._throttles.unsettled(now))])

    def feed(self, chunk: Chunk, gaps: Gaps, is_last: bool) -> Scheduled:
        stretches = self.states.feed(chunk, gaps.last_end(chunk), is_last)
        waits = gaps.only_whole(stretches.waits)
        legs = self._legs.feed(waits, chunk.records.migrate, self.states.carried)
        ended, going_on = self._advance_throttles(chunk.end, gaps, is_last)
        every_throttle = tables.concat(Throttles, [self._past, going_on])
        overlapping = find_stalls(self._cgroups, stretches.spells, waits, legs, every_throttle)
        stalls = disjoint(overlapping, overlapping.wait)

        # Older kernels count a throttle that holds nobody, so there only the stalls show that a task was held.
        throttles = gaps.only_whole(tables.concat(Throttles, [ended, going_on]))
        held = [GroupSpans(overlapping.start, overlapping.end, overlapping.group)]
        held.append(tables.take(throttles, throttles.may_be_empty == 0))
        return Scheduled(
            threads=stretches.threads,
            spells=stretches.spells,
            running=gaps.only_whole(stretches.running),
            waits=SplitWaits(**tables.columns(waits), throttled=runs.sum_by(stalls.wait, stalls.length, len(waits))),
            legs=legs,
            stalls=stalls,
            throttles=gaps.only_whole(ended),
            held=tables.concat(GroupSpans, held),
        )
