"""Names the cgroups that the probes report, and reads their own counters."""

import posixpath
from pathlib import Path

from tracer.arrays import tables
from tracer.host import cgroups
from tracer.host.names import NameBook
from tracer.model.limits import CpuLimits
from tracer.model.names import Name
from tracer.model.records import Records

DEEPEST = 64


class GroupNames:
    def __init__(self) -> None:
        self.hierarchy = cgroups.cpu_hierarchy()
        self._mounted = cgroups.group_id(self.hierarchy.mount) or 0
        self._nodes: dict[int, tuple[int, str]] = {}
        self._paths: dict[int, str] = {}
        self._limited: set[int] = set()
        self._book = NameBook()
        self._unlooked: set[str] = set()  # paths; a brief container may be gone before its name is looked up

    def learn(self, records: Records) -> dict[int, str]:
        """Returns the paths of the groups that are described, as /proc/PID/cgroup prints them."""
        seen = records.group
        for group, parent, name, quota in tables.rows(seen.group, seen.parent, seen.name, seen.quota):
            self._nodes[group] = parent, tables.text(name)
            if quota:
                self._limited.add(group)
        found = {group: self._path(group) for group in seen.group.tolist()}
        self._paths |= found
        self._unlooked.update(found.values())
        for group in records.removal.group.tolist():
            self._nodes.pop(group, None)
            self._paths.pop(group, None)
            self._limited.discard(group)
        return found

    def new_names(self) -> dict[str, Name]:
        paths, self._unlooked = {*self._paths.values(), *self._unlooked}, set()
        return self._book.update(paths)

    def _lineage(self, group: int) -> list[int]:
        lineage: list[int] = []
        while group in self._nodes and len(lineage) < DEEPEST:
            lineage.append(group)
            group = self._nodes[group][0]
        return lineage

    def _path(self, group: int) -> str:
        lineage, mounted = self._lineage(group), self._lineage(self._mounted)
        shared = next((each for each in lineage if each in mounted), None)
        below = lineage[: -1 if shared is None else lineage.index(shared)]
        names = [self._nodes[each][1] for each in reversed(below)]
        if shared is None:
            return posixpath.join("/", *names)
        base = self.hierarchy.root
        for _ in range(mounted.index(shared)):
            # Above a cgroup namespace's root there are no names, only "..".
            nameless = posixpath.basename(base) in ("", "..")
            base = posixpath.join(base, "..") if nameless else posixpath.dirname(base)
        return posixpath.join(base, *names)

    def directory(self, group: int) -> Path | None:
        directory = self.hierarchy.directory(self._paths[group])
        return directory if directory and cgroups.group_id(directory) == group else None

    def limits(self) -> dict[int, CpuLimits]:
        directories = {group: self.directory(group) for group in self._paths}
        return {group: limits for group, each in directories.items() if each and (limits := cgroups.cpu_limits(each))}

    def throttled_times(self) -> dict[int, int]:
        """cpu.stat's figure for each limited group, to check the trace against."""
        found = {}
        for group in list(self._limited):
            directory = self.directory(group)
            if directory and (time := cgroups.throttled_time(directory)) is not None:
                found[group] = time
            else:
                self._limited.remove(group)
        return found
