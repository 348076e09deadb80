"""Turns chunks of records into steps of what happened, the same way live and from a file."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tracer.arrays import tables
from tracer.arrays.records import NO_RECORDS
from tracer.arrays.spans import clipped
from tracer.model.records import Role
from tracer.model.sched import Throttles
from tracer.model.trace import Chunk, Header, Selection
from tracer.reconstruct.cgroups import CgroupTracker, CgroupTree
from tracer.reconstruct.gaps import NO_GAPS, Gaps
from tracer.reconstruct.requests.measuring import NONE_MEASURED, Measured
from tracer.reconstruct.requests.serving import Served, Serving
from tracer.reconstruct.requests.streams import IDLE
from tracer.reconstruct.sched.scheduling import Scheduled, Scheduling
from tracer.reconstruct.succession import Succession
from tracer.reconstruct.watermark import watermark
from tracer.units import SECOND

# How much to read outside a selection. Before it: enough to know whether a read continues an earlier request.
# After it: enough for the requests that began inside to end, if they take no longer than clients usually wait.
LEAD_IN, LEAD_OUT = IDLE, 6 * IDLE


@dataclass(frozen=True)
class Step:
    """What one chunk made final."""

    chunk: Chunk  # the records themselves, whatever the selection
    start: int  # of the selection
    end: int  # how far into the selection the trace has got
    cgroups: CgroupTree
    gaps: Gaps  # all so far
    sched: Scheduled  # cut to the selection
    whole_throttles: Throttles  # not cut
    names: dict[int, str]  # by tid, of the threads outside the target that had a CPU
    served: Served
    provisional: Measured  # not yet known to be over; only if asked for, and only at the end of a second


class _Reconstruction:
    def __init__(self, header: Header, selection: Selection, with_provisional: bool) -> None:
        self._selection, self._with_provisional = selection, with_provisional
        self._cgroups, self._succession, self._gaps = CgroupTracker(), Succession(), NO_GAPS
        self._scheduling = Scheduling(header, self._cgroups.tree, self._succession, selection.end)
        self._serving = Serving(header, selection, self._scheduling.states)

    def look_ahead(self, recorded: Chunk) -> Chunk:
        """Returns it as its step takes it."""
        chunk, succeeded = self._succession.merged(recorded)
        self._gaps = self._gaps.after(chunk)
        self._cgroups.bring_back(succeeded)
        self._cgroups.feed(chunk)
        self._scheduling.look_ahead(recorded, self._gaps)
        self._serving.look_ahead(chunk.records)
        return chunk

    def _selected(self, whole: Scheduled) -> Scheduled:
        start, end = self._selection.start, self._selection.end
        waits, stalls = clipped(whole.waits, start, end), clipped(whole.stalls, start, end)
        if waits is not whole.waits and len(whole.stalls):  # a wait that was cut keeps only the stalls inside
            lengths = np.zeros(len(whole.waits), np.int64)
            np.add.at(lengths, stalls.wait, stalls.length)
            waits = clipped(replace(whole.waits, throttled=lengths), start, end)
        throttles = clipped(whole.throttles, start, end)
        return replace(
            whole,
            running=clipped(whole.running, start, end),
            waits=waits,
            legs=clipped(whole.legs, start, end),
            stalls=stalls,
            throttles=tables.sorted_by(throttles, throttles.start),
            held=clipped(whole.held, start, end),
        )

    def _names(self, chunk: Chunk, scheduled: Scheduled) -> dict[int, str]:
        tids, is_sharer = chunk.records.holder.tid, scheduled.spells.role == Role.SHARER
        if is_sharer.any():
            tids = np.append(tids, scheduled.running.tid[is_sharer[scheduled.running.spell]])
        return {tid: self._scheduling.states.name_of(tid) for tid in np.unique(tids).tolist()}

    def step(self, chunk: Chunk, is_last: bool = False) -> Step:
        gaps, selection = self._gaps, self._selection
        scheduled = self._scheduling.feed(chunk, gaps, is_last)
        served = self._serving.feed(chunk, scheduled, gaps, is_last)
        return Step(
            chunk=chunk,
            start=selection.start,
            end=max(min(selection.end, chunk.end), selection.start),
            cgroups=self._cgroups.tree,
            gaps=gaps,
            sched=self._selected(scheduled),
            whole_throttles=scheduled.throttles,
            names=self._names(chunk, scheduled),
            served=served,
            provisional=self._serving.provisional(chunk.end, gaps)
            if self._with_provisional and chunk.end % SECOND == 0 and not is_last
            else NONE_MEASURED,
        )


def reconstruct(
    header: Header, chunks: Iterable[Chunk], selection: Selection, with_provisional: bool = False
) -> Iterator[Step]:
    """A step for each chunk, once the watermark has passed it, and a last one for whatever was still open."""
    reconstruction, now = _Reconstruction(header, selection, with_provisional), 0
    held_back: deque[Chunk] = deque()
    for chunk in chunks:
        now = chunk.end
        held_back.append(reconstruction.look_ahead(chunk))
        while held_back[0].end <= watermark(now):
            yield reconstruction.step(held_back.popleft())
    while held_back:
        yield reconstruction.step(held_back.popleft())
    yield reconstruction.step(Chunk(now, now, NO_RECORDS), is_last=True)
