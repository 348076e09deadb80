"""What to trace."""

import os
from dataclasses import dataclass
from pathlib import Path

from tracer.errors import CgtraceError
from tracer.host import processes
from tracer.host.cgroups import Hierarchy
from tracer.host.containers import short_name


@dataclass(frozen=True)
class Target:
    description: str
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
    return Target(", ".join(f"PID {pid} ({name})" for pid, name in names.items()), tuple(names))


def cgroup_target(hierarchy: Hierarchy, directory: Path) -> Target:
    return Target(short_name(hierarchy.path(directory)), (), directory, hierarchy.version == 2)
