"""Every cgroup's counters under one directory, from the probes that add them up in the kernel."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tracer.capture.hooks import TOP_FEATURES
from tracer.capture.layouts import STRUCTS, C
from tracer.capture.libbpf import LibbpfProbes
from tracer.capture.libbpf_calls import KERNEL_BTF
from tracer.capture.probes import require_privilege
from tracer.errors import CgtraceError
from tracer.host import cgroups
from tracer.host.names import NameBook
from tracer.model.limits import NO_LIMITS, CpuLimits
from tracer.model.table import Column
from tracer.units import readable

LAYOUT = STRUCTS["group_counters"]
# The lower edges of bucket_of's buckets in bpf/top: TOP_STEPS for each power of two.
_BUCKET = np.arange(C.TOP_BUCKETS + 1)
_SHIFT = np.maximum(_BUCKET // C.TOP_STEPS - 1, 0)
WAIT_EDGES = (_BUCKET - _SHIFT * C.TOP_STEPS << _SHIFT) * C.TOP_UNIT
BURST_EDGES = WAIT_EDGES[:: C.TOP_COARSENING]
# Time on CPU and in the queue counts toward ancestors too; bursts belong to the limit that caused them.
SHARED_UPWARD = ("cpu", "exempt_cpu", "waited", "waits")
OWN = ("stalled", "bursts", "held", "holds", "burst_time", "burst_lengths")


@dataclass(frozen=True)
class Counted:
    """One cgroup since counting began. The first four figures include its descendants'."""

    path: str
    limits: CpuLimits
    cpu: int
    exempt_cpu: int  # the part of that for which no limit is charged
    waited: int  # in run queues, with throttling left out
    waits: Column  # how many fell between each two WAIT_EDGES
    throttled: int  # from cpu.stat
    stalled: int
    bursts: int
    held: int  # how long its own threads were stalled, by its limit or an ancestor's
    holds: int
    burst_time: int  # of those that are over
    burst_lengths: Column  # how many of those fell between each two BURST_EDGES


def _zeros() -> dict[str, Column]:
    return {name: np.zeros(LAYOUT[name].shape, np.int64) for name in (*SHARED_UPWARD, *OWN)}


@dataclass
class _Watched:
    path: str
    directory: Path
    parent: _Watched | None
    limits: CpuLimits
    first_throttled: int
    throttled: int = 0
    totals: dict[str, Column] = field(default_factory=_zeros)  # by their names in struct group_counters
    last_read: bytes = bytes(LAYOUT.itemsize)

    def counted(self) -> Counted:
        totals = {name: total if total.ndim else total.item() for name, total in self.totals.items()}
        return Counted(path=self.path, limits=self.limits, throttled=self.throttled, **totals)  # type: ignore[arg-type]


class Counters:
    def __init__(self, probes: LibbpfProbes, hierarchy: cgroups.Hierarchy, top: Path) -> None:
        self._probes, self._hierarchy, self._top = probes, hierarchy, top
        self._groups: dict[int, _Watched] = {}
        self.left_out, self.book = 0, NameBook()
        # Their bursts are not shown, but must be taken out of the waits below them.
        for above in top.parents:
            if above.is_relative_to(hierarchy.mount) and (limits := cgroups.cpu_limits(above)) and limits.quota:
                probes.update("counters", cgroups.group_id(above) or 0, bytes(LAYOUT.itemsize))
        self._has_begun = False
        self.poll()
        self._has_begun = True
        probes.attach()
        probes.take_census(list)

    def poll(self) -> dict[int, Counted]:
        for group, watched in self._groups.items():
            self._read(group, watched)
        present = {found: each for each in cgroups.subtree(self._top) if (found := cgroups.group_id(each))}
        for group in self._groups.keys() - present.keys():
            del self._groups[group]
            self._probes.delete("counters", group)
        self.left_out = 0
        for group, directory in present.items():
            limits = cgroups.cpu_limits(directory) or NO_LIMITS
            # On v2, a cgroup without the cpu controller is scheduled as part of its parent.
            if group not in self._groups and (limits.period or directory == self._top):
                self._add(group, directory, limits)
            if group in self._groups:
                watched = self._groups[group]
                watched.limits = limits
                if limits.quota and (throttled := cgroups.throttled_time(directory)) is not None:
                    watched.throttled = max(throttled - watched.first_throttled, watched.throttled)
        self.book.update(watched.path for watched in self._groups.values())
        return {group: watched.counted() for group, watched in self._groups.items()}

    def _add(self, group: int, directory: Path, limits: CpuLimits) -> None:
        if not self._probes.add("counters", group, bytes(LAYOUT.itemsize)):
            self.left_out += 1
            return
        parent = None if directory == self._top else self._groups.get(cgroups.group_id(directory.parent) or 0)
        path = readable(self._hierarchy.path(directory))
        before = 0 if self._has_begun else cgroups.throttled_time(directory) or 0
        self._groups[group] = _Watched(path, directory, parent, limits, before)

    def _read(self, group: int, watched: _Watched) -> None:
        raw = bytes(self._probes.lookup("counters", group, LAYOUT.itemsize))
        if raw == watched.last_read:
            return
        now, before, watched.last_read = np.frombuffer(raw, LAYOUT), np.frombuffer(watched.last_read, LAYOUT), raw
        for name in (*SHARED_UPWARD, *OWN):
            growth = (now[name] - before[name])[0]  # right across a 32-bit counter's wrap
            each: _Watched | None = watched
            while each:
                each.totals[name] = each.totals[name] + growth
                each = each.parent if name in SHARED_UPWARD else None


@contextmanager
def counting(cgroup: str | None) -> Iterator[Counters]:
    require_privilege()
    hierarchy = cgroups.cpu_hierarchy()
    top = cgroups.locate_in(hierarchy, cgroup)
    if not KERNEL_BTF.exists():
        raise CgtraceError("top and serve need a kernel with BTF; trace one target with `cgtrace --cgroup PATH`")
    probes = LibbpfProbes("top", TOP_FEATURES)
    with probes.cleanup:
        yield Counters(probes, hierarchy, top)
