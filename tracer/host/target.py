"""What to trace."""

import os
from dataclasses import dataclass
from pathlib import Path

from tracer.errors import CgtraceError
from tracer.host import processes
from tracer.host.cgroups import Hierarchy
from tracer.host.containers import short_name
from tracer.units import readable


@dataclass(frozen=True)
class Target:
    description: str
    cgroups: list[str]
    pids: tuple[int, ...] = ()
    directory: Path | None = None
    is_unified: bool = False


def process_target(pids: tuple[int, ...]) -> Target:
    names = {}
    for pid in pids:
        found = processes.status(pid)
        if not found or not processes.is_alive(pid) or pid == os.getpid():
            raise CgtraceError(f"no process has PID {pid}; find the server's with `pgrep -o NAME`")
        names[int(found["Tgid"])] = found["Name"]  # a thread's id stands for its process
    description = ", ".join(f"PID {pid} ({name})" for pid, name in names.items())
    return Target(description, [path for pid in names for path in processes.cgroup(pid, "cpu")], tuple(names))


def cgroup_target(hierarchy: Hierarchy, directory: Path) -> Target:
    path = readable(hierarchy.path(directory))
    return Target(short_name(path), [path], (), directory, hierarchy.version == 2)
