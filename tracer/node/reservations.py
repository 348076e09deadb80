"""What cgroups have been promised, against what the host has."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from tracer.host import cgroups, processes
from tracer.host.containers import short_name
from tracer.host.names import read_names
from tracer.model.limits import NO_LIMITS
from tracer.model.names import Names
from tracer.model.node import Capacity, Overcommitted, Reservation, Reserved, Survey
from tracer.units import US, readable


def _directories(hierarchy: cgroups.Hierarchy | None, top: str) -> dict[str, Path]:
    directory = hierarchy.directory(top) if hierarchy else None
    return {hierarchy.path(each): each for each in cgroups.subtree(directory)} if hierarchy and directory else {}


def _describe(path: str, cpu: Path | None, memory: Path | None, tasks_below: int, names: Names) -> Reservation:
    limits = (cgroups.cpu_limits(cpu) if cpu else None) or NO_LIMITS
    reserved, limit = cgroups.memory_limits(memory) if memory else (None, None)
    tasks = tasks_below + max(len(cgroups.thread_ids(each)) for each in (cpu, memory) if each)
    return Reservation(
        path=readable(path),
        name=short_name(readable(path), names),
        quota_us=limits.quota // US or None,
        period_us=limits.period // US or None,
        shares=limits.shares or None,
        memory_reserved_bytes=reserved,
        memory_limit_bytes=limit,
        tasks=tasks,
        reserved_but_empty=bool(limits.quota or reserved or limit) and not tasks,
    )


def survey(cgroup: str | None) -> Survey:
    cpu_hierarchy, memory_hierarchy = cgroups.cpu_hierarchy(), cgroups.hierarchy_of("memory")
    top = cpu_hierarchy.root
    if cgroup:
        hierarchy, directory = cgroups.locate(cgroup, also=memory_hierarchy)
        top = hierarchy.path(directory)
    cpu, memory = _directories(cpu_hierarchy, top), _directories(memory_hierarchy, top)
    paths = sorted(cpu.keys() | memory.keys(), key=lambda path: path.split("/"))
    names = read_names(paths)
    groups: dict[str, Reservation] = {}
    children: dict[str, list[str]] = defaultdict(list)
    for path in reversed(paths):  # children first
        tasks_below = sum(groups[each].tasks for each in children[path])
        groups[path] = _describe(path, cpu.get(path), memory.get(path), tasks_below, names)
        if path != top:
            children[posixpath.dirname(path)].append(path)

    def total(amount: Callable[[Reservation], float | None], path: str = top) -> float:
        own = amount(groups[path]) if path in groups else None
        return own or sum(total(amount, child) for child in children[path])

    has_memory = bool(memory_hierarchy and "memory" in memory_hierarchy.controllers)
    host = Capacity(len(processes.cpu_list("online")), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE"))
    reserved = Reserved(
        cpus=round(total(lambda group: group.cpus), 6),
        memory_bytes=int(total(lambda group: group.memory_reserved_bytes)) if has_memory else None,
        memory_limit_bytes=int(total(lambda group: group.memory_limit_bytes)) if has_memory else None,
        shares=sum(groups[child].shares or 0 for child in children[top]),
    )
    overcommitted = Overcommitted(
        cpus=reserved.cpus > host.cpus,
        memory_bytes=(reserved.memory_bytes or 0) > host.memory_bytes,
        memory_limit_bytes=(reserved.memory_limit_bytes or 0) > host.memory_bytes,
    )
    return Survey(host, cpu_hierarchy.version, reserved, overcommitted, [groups[path] for path in paths])
