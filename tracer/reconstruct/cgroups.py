"""The cgroups that a trace has met."""

from collections.abc import Container, Iterator, Mapping

import numpy as np

from tracer.arrays import tables
from tracer.model.limits import LONGEST_PERIOD, NO_LIMITS, SHORTEST_PERIOD, CpuLimits
from tracer.model.names import Name, Names
from tracer.model.sched import NO_GROUP, Cgroup
from tracer.model.table import Column
from tracer.model.trace import Chunk

DEEPEST = 64  # only a damaged recording nests deeper
MOST_LIMIT_CHANGES = 1000  # an autoscaler may make one every second; the first and the latest are kept
_NEVER_DESCRIBED = Cgroup()


class CgroupTree(Mapping[int, Cgroup]):
    """A view, by id, that cannot change them. A group that was never described has no path, parent or limit."""

    def __init__(self, groups: Mapping[int, Cgroup], names: Names) -> None:
        self._groups, self.names = groups, names

    def __getitem__(self, group: int) -> Cgroup:
        return self._groups.get(group, _NEVER_DESCRIBED)

    def __iter__(self) -> Iterator[int]:
        return iter(self._groups)

    def __len__(self) -> int:
        return len(self._groups)

    def lineage(self, group: int) -> list[int]:
        """The group, then its ancestors."""
        found = [group]
        while (parent := self[found[-1]].parent) and len(found) < DEEPEST and parent not in found:
            found.append(parent)
        return found

    def levels(self, groups: Column, among: Container[int] | None = None) -> list[Column]:
        """The lineages of many groups as columns, nearest first, padded with NO_GROUP. `among` keeps only some.

        For /a/b and /c, with every group kept, that is [/a/b, /c], then [/a, /], then [/, NO_GROUP].
        """
        distinct, index = np.unique(groups, return_inverse=True)
        lineages = [[each for each in self.lineage(g) if among is None or each in among] for g in distinct.tolist()]
        depth = max(map(len, lineages), default=0)
        padded = np.array([each + [NO_GROUP] * (depth - len(each)) for each in lineages], np.int64)
        return [level[index] for level in padded.T]

    def is_under(self, groups: Column, ancestor: int) -> Column:
        return np.isin(groups, [each for each in np.unique(groups).tolist() if ancestor in self.lineage(each)])

    def limits_at(self, group: int, time: int) -> CpuLimits:
        """Before a group's limits were first seen, they are taken to have been the same."""
        history = self[group].limits
        return next(
            (each for since, each in reversed(history) if since <= time), history[0][1] if history else NO_LIMITS
        )

    def limits_between(self, group: int, start: int, end: int) -> list[CpuLimits]:
        history = self[group].limits
        later = [each for since, each in history[1:] if start < since < end]
        return [self.limits_at(group, start), *later] if history else []

    def has_had_a_limit(self, group: int) -> bool:
        return any(limits.quota for _, limits in self[group].limits)


class CgroupTracker:
    def __init__(self) -> None:
        self._groups: dict[int, Cgroup] = {}
        self._names: dict[str, Name] = {}
        self.tree = CgroupTree(self._groups, self._names)

    def bring_back(self, groups: list[int]) -> None:
        self._groups |= {each: self.tree[each]._replace(removed_at=None) for each in groups}

    def feed(self, chunk: Chunk) -> None:
        seen, removed = chunk.records.group, chunk.records.removal
        for time, key, parent, *values in tables.rows(
            seen.ts, seen.group, seen.parent, seen.quota, seen.period, seen.burst, seen.shares
        ):
            known, limits = self._groups.get(key) or Cgroup(since=time), CpuLimits(*values)
            history = known.limits
            # BCC describes a group before it has its limits. And no kernel takes a period outside these bounds.
            is_credible = any(values) and (not limits.period or SHORTEST_PERIOD <= limits.period <= LONGEST_PERIOD)
            if is_credible and (not history or history[-1][1] != limits):
                history = (*history[:1], *history[1:][1 - MOST_LIMIT_CHANGES :], (time, limits))
            self._groups[key] = Cgroup(known.path, parent, history, known.since, known.removed_at)
        self._names |= chunk.names
        for key, path in chunk.paths.items():
            self._groups[key] = self.tree[key]._replace(path=path)
        for time, key in tables.rows(removed.ts, removed.group):
            if key in self._groups and self._groups[key].removed_at is None:
                self._groups[key] = self._groups[key]._replace(removed_at=time)
