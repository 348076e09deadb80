"""Cgroup hierarchies and their files. Nothing here writes."""

import os
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path

from tracer.errors import AbsentError, CgtraceError
from tracer.model.limits import CpuLimits
from tracer.units import US

MOUNTINFO = Path("/proc/self/mountinfo")
ROOT_GROUP = 1
NO_MEMORY_LIMIT = 1 << 62


@dataclass(frozen=True)
class Hierarchy:
    mount: Path
    root: str  # the cgroup at the mount point
    version: int
    controllers: frozenset[str]

    def directory(self, path: str) -> Path | None:
        """None if the cgroup lies outside what is mounted."""
        inside = (path.rstrip("/") + "/").removeprefix(self.root.rstrip("/") + "/")
        return None if inside.startswith("/") or ".." in inside.split("/") else self.mount / inside

    def path(self, directory: Path) -> str:
        return posixpath.join(self.root, *directory.relative_to(self.mount).parts)


def read_value(file: Path) -> str | None:
    """None if the controller is off, or the cgroup has just been removed."""
    try:
        return file.read_text().strip()
    except OSError:
        return None


def hierarchies() -> list[Hierarchy]:
    found = []
    for line in os.fsdecode(MOUNTINFO.read_bytes()).splitlines():
        mounted, _, filesystem = line.partition(" - ")
        root, mount = (re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), x) for x in mounted.split(" ")[3:5])
        kind, *_, options = filesystem.split(" ")
        # A pod that mounts the node's whole tree sees its top as /../../.., but it is / to everyone else.
        if kind.startswith("cgroup") and root.endswith("/..") and group_id(Path(mount)) == ROOT_GROUP:
            root = "/"
        if kind == "cgroup":
            found.append(Hierarchy(Path(mount), root, 1, frozenset(options.split(","))))
        elif kind == "cgroup2":
            controllers = read_value(Path(mount, "cgroup.controllers")) or ""
            found.append(Hierarchy(Path(mount), root, 2, frozenset(controllers.split())))
    # A later mount hides an earlier one at the same place.
    return [each for each in {each.mount: each for each in found}.values() if each.mount.is_dir()]


def hierarchy_of(controller: str) -> Hierarchy | None:
    everything = hierarchies()
    matches = [each for each in everything if controller in each.controllers]
    return next(iter(matches or [each for each in everything if each.version == 2]), None)


def cpu_hierarchy() -> Hierarchy:
    found = hierarchy_of("cpu")
    if not found:
        raise CgtraceError("no cgroup hierarchy has the cpu controller; mount /sys/fs/cgroup here")
    return found


def locate(name: str, also: Hierarchy | None = None) -> tuple[Hierarchy, Path]:
    """A cgroupfs directory, or a path as /proc/PID/cgroup prints it."""
    given, cpu, everything = Path(name).resolve(), cpu_hierarchy(), hierarchies()
    path = "/" + re.sub(r"^\d+:[^:]*:", "", name).strip("/")
    for hierarchy in sorted(everything, key=lambda each: -len(each.mount.parts)):
        if given.is_relative_to(hierarchy.mount) and given.is_dir():
            if hierarchy in (cpu, also) or hierarchy.version == 2:
                return hierarchy, given
            path = hierarchy.path(given)
            break
    for hierarchy in (cpu, *(each for each in everything if each.version == 2 or each == also)):
        directory = hierarchy.directory(path)
        if name and directory and directory.is_dir():
            return hierarchy, directory
    raise AbsentError(f"no cgroup {name} under {cpu.mount}; `cgtrace limits` lists those that exist")


def locate_in(hierarchy: Hierarchy, name: str | None) -> Path:
    """The same cgroup's directory in this hierarchy; without a name, the top."""
    if name is None:
        return hierarchy.mount
    home, found = locate(name)
    directory = hierarchy.directory(home.path(found))
    if not directory or not directory.is_dir():
        raise CgtraceError(f"{name} has no cgroup under {hierarchy.mount}; `cgtrace limits` lists those that do")
    return directory


def subtree(directory: Path) -> list[Path]:
    return sorted(Path(parent) for parent, _, _ in os.walk(directory))


def group_id(directory: Path) -> int | None:
    """The id by which the probes know a cgroup."""
    try:
        return directory.stat().st_ino & 0xFFFFFFFF
    except OSError:
        return None


def cpu_limits(directory: Path) -> CpuLimits | None:
    if both := read_value(directory / "cpu.max"):
        quota, period = both.replace("max", "0").split()
        burst = read_value(directory / "cpu.max.burst")
        shares = round(int(read_value(directory / "cpu.weight") or 100) * 1024 / 100)
    elif period := read_value(directory / "cpu.cfs_period_us") or "":
        quota = read_value(directory / "cpu.cfs_quota_us") or "0"
        burst = read_value(directory / "cpu.cfs_burst_us")
        shares = int(read_value(directory / "cpu.shares") or 1024)
    else:
        return None
    return CpuLimits(max(int(quota), 0) * US, int(period) * US, int(burst or 0) * US, shares)


def throttled_time(directory: Path) -> int | None:
    match = re.search(r"^throttled_(time|usec) (\d+)", read_value(directory / "cpu.stat") or "", re.M)
    return int(match[2]) * (US if match[1] == "usec" else 1) if match else None


def thread_ids(directory: Path) -> list[int]:
    listed = read_value(directory / "tasks") or read_value(directory / "cgroup.threads") or ""
    return [int(tid) for tid in listed.split()]


def memory_limits(directory: Path) -> tuple[int | None, int | None]:
    """The reservation and the limit; None where there is none."""

    def largest(*files: str) -> int | None:
        values = [int(value) for file in files if (value := read_value(directory / file) or "").isdigit()]
        return max((value for value in values if 0 < value < NO_MEMORY_LIMIT), default=None)

    reserved = largest("memory.min", "memory.low", "memory.soft_limit_in_bytes")
    return reserved, largest("memory.max", "memory.limit_in_bytes")
