"""What to trace."""

import os
import posixpath
from dataclasses import dataclass

from tracer.errors import AbsentError, CgtraceError
from tracer.host import processes
from tracer.host.containers import short_name
from tracer.host.names import read_names
from tracer.host.search import Place, Search


@dataclass(frozen=True)
class Target:
    description: str
    cgroups: list[str]
    pids: tuple[int, ...] = ()
    place: Place | None = None
    search: Search | None = None  # that gave the place, or is yet to


def process_target(pids: tuple[int, ...]) -> Target:
    names = {}
    for pid in pids:
        found = processes.status(pid)
        if not found or not processes.is_alive(pid) or pid == os.getpid():
            raise CgtraceError(f"no process has PID {pid}; find the server's with `pgrep -o NAME`")
        names[int(found["Tgid"])] = found["Name"]  # a thread's id stands for its process
    description = ", ".join(f"PID {pid} ({name})" for pid, name in names.items())
    return Target(description, [path for pid in names for path in processes.cgroup(pid, "cpu")], tuple(names))


def found_target(search: Search, place: Place) -> Target:
    names = read_names([place.path, posixpath.dirname(place.path)])
    return Target(short_name(place.path, names), [place.path], (), place, search)


def cgroup_target(search: Search) -> Target:
    """It has no place yet, if that is to be waited for."""
    try:
        return found_target(search, search.find())
    except AbsentError:
        if not search.waits:
            raise
        return Target(search.words, [], search=search)
