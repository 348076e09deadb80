"""Processes and CPUs, from /proc and /sys."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from tracer.units import SECOND

PROC = Path("/proc")
BPF_SCHEDULER_NOTE = (
    "a sched_ext scheduler is loaded, and its own throttling is not measured but counted as run-queue time; "
    "unload it to measure CPU limits"
)


def status(pid: int) -> dict[str, str]:
    """Empty if there is no such process."""
    try:
        lines = (PROC / str(pid) / "status").read_text(errors="backslashreplace").split("\n")
    except FileNotFoundError, ProcessLookupError:
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def is_alive(pid: int) -> bool:
    found = status(pid)
    # A main thread that has ended shows as a zombie while the others run on.
    return bool(found) and (found["State"][0] not in "ZX" or int(found["Threads"]) > 1)


def thread_ids(pid: int) -> list[int]:
    try:
        return [int(entry.name) for entry in (PROC / str(pid) / "task").iterdir()]
    except OSError:
        return []


def cgroup(pid: int, controller: str) -> list[str]:
    """That of the main thread. Empty if the process is gone."""
    try:
        listed = (PROC / str(pid) / "cgroup").read_text(errors="backslashreplace")
    except OSError:
        return []
    in_v1 = re.findall(rf"^\d+:(?:[^:]*,)?{controller}(?:,[^:]*)?:(.*)", listed, re.M)
    return in_v1 or re.findall(r"^0::(.*)", listed, re.M)


def with_descendants(pids: Iterable[int]) -> set[int]:
    children = defaultdict(list)
    for entry in PROC.iterdir():
        if entry.name.isdigit():
            children[int(status(int(entry.name)).get("PPid", 0))].append(int(entry.name))
    family = list(pids)
    for pid in family:
        family.extend(children.pop(pid, ()))
    return set(family)


def cpu_list(which: str) -> list[int]:
    """`which` is 'online' or 'possible'."""
    ranges = re.findall(r"(\d+)(?:-(\d+))?", Path("/sys/devices/system/cpu", which).read_text())
    return [cpu for first, last in ranges for cpu in range(int(first), int(last or first) + 1)]


def idle_times() -> dict[int, int]:
    """Nanoseconds that each CPU has been idle since boot."""
    found = re.findall(r"^cpu(\d+) \d+ \d+ \d+ (\d+) (\d+)", (PROC / "stat").read_text(), re.M)
    tick = SECOND // os.sysconf("SC_CLK_TCK")
    return {int(cpu): (int(idle) + int(waiting)) * tick for cpu, idle, waiting in found}


def has_bpf_scheduler() -> bool:
    state = Path("/sys/kernel/sched_ext/state")
    return state.exists() and state.read_text().strip() == "enabled"


def invoking_user() -> tuple[int, int] | None:
    """The uid and gid of whoever ran sudo."""
    if os.geteuid() or not (os.environ.get("SUDO_UID", "") + os.environ.get("SUDO_GID", "x")).isdigit():
        return None
    return int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"])
