"""A restarted container or service has a new cgroup, and the same limit to whoever sets it. So the two count as one.

A successor is given the id of the first cgroup that had its name, and that one takes the successor's path.
"""

import posixpath
from dataclasses import replace

import numpy as np

from tracer.arrays import tables
from tracer.arrays.records import by_name
from tracer.host.names import id_of
from tracer.model.names import Name
from tracer.model.records import Records
from tracer.model.table import Column
from tracer.model.trace import Chunk

Identity = tuple[int, Name | str]  # its parent, and its name or else its path's last part


class Succession:
    def __init__(self) -> None:
        self._names: dict[str, Name] = {}
        self._seen: set[int] = set()
        self._firsts: dict[Identity, int] = {}
        self._unnamed: dict[str, tuple[int, int]] = {}  # parents and groups, by an id whose name may come later
        self._first_of: dict[int, int] = {}  # by successor
        self._latest_of: dict[int, int] = {}  # by first

    def _learn(self, chunk: Chunk) -> list[int]:
        """Returns the first cgroups that have just got a successor."""
        self._names |= chunk.names
        for key in chunk.names.keys() & self._unnamed.keys():
            parent, group = self._unnamed.pop(key)
            self._firsts.setdefault((parent, self._names[key]), group)
        succeeded, parents = [], dict(tables.rows(chunk.records.group.group, chunk.records.group.parent))
        for group in sorted((chunk.paths.keys() & parents.keys()) - self._seen):  # a parent's id is the lower
            self._seen.add(group)
            above: int = parents[group]
            parent, path = self._first_of.get(above, above), chunk.paths[group]
            key = id_of(path) or ""
            identity = parent, self._names.get(key, posixpath.basename(path))
            if (first := self._firsts.setdefault(identity, group)) != group:
                self._first_of[group], self._latest_of[first] = first, group
                succeeded.append(first)
            if key and key not in self._names:
                self._unnamed[key] = parent, first
        return succeeded

    def firsts(self, groups: Column) -> Column:
        if not self._first_of or not len(groups):
            return groups
        distinct, index = np.unique(groups, return_inverse=True)
        found: Column = np.array([self._first_of.get(each, each) for each in distinct.tolist()], groups.dtype)[index]
        return found

    def _is_latest(self, group: int) -> bool:
        return self._latest_of.get(self._first_of.get(group, group), group) == group

    def merged(self, chunk: Chunk) -> tuple[Chunk, list[int]]:
        """The chunk under the first ids, and those of them that are back.

        Sightings keep their own, since the kernel's totals start anew in each cgroup. So does cpu.stat, of which only
        the first's is kept.
        """
        succeeded, records = self._learn(chunk), chunk.records
        if not self._first_of:
            return chunk, succeeded
        is_final = np.array([self._is_latest(each) for each in records.removal.group.tolist()], bool)
        named = by_name(replace(records, removal=tables.take(records.removal, is_final)))
        for name, table in named.items():
            columns = {key: each for key, each in tables.columns(table).items() if key in ("group", "parent")}
            if name != "queue":
                named[name] = replace(table, **{key: self.firsts(each) for key, each in columns.items()})
        paths = {self._first_of.get(each, each): path for each, path in chunk.paths.items() if self._is_latest(each)}
        readings = {each: time for each, time in chunk.throttled_times.items() if each not in self._first_of}
        return replace(chunk, records=Records(**named), paths=paths, throttled_times=readings), succeeded
