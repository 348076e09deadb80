"""Signs that a memory limit is too tight."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from tracer.host import cgroups, processes
from tracer.units import readable

THREADS_ASKED, MOST_CGROUPS = 200, 8  # memory.stat is dear to read


def limited_cgroups(tids: Iterable[int]) -> dict[str, Path]:
    """The memory cgroups of these threads that have a limit on or above them, by path."""
    if not (hierarchy := cgroups.hierarchy_of("memory")):
        return {}
    found = {}
    for path in sorted({path for tid in islice(tids, THREADS_ASKED) for path in processes.cgroup(tid, "memory")}):
        directory = hierarchy.directory(path)
        if directory and any(cgroups.memory_limits(each)[1] for each in (directory, *directory.parents)):
            found[readable(path)] = directory
    return dict(islice(found.items(), MOST_CGROUPS))


def refaults(directories: dict[str, Path]) -> dict[str, int]:
    """How many pages each has needed again soon after they were evicted. Kernels that do not count give none."""
    found = {}
    for path, directory in directories.items():
        stat = cgroups.read_value(directory / "memory.stat") or ""
        if counts := re.findall(r"^workingset_refault(?:_anon|_file)? (\d+)", stat, re.M):
            found[path] = sum(map(int, counts))
    return found
