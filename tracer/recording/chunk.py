"""What a trace is made of, live or on disk."""

from dataclasses import dataclass, field

import numpy as np

from tracer.records import COLUMNS
from tracer.tables import Table
from tracer.units import MS

FORMAT_VERSION = 1
CHUNK_TIME = 500 * MS
CHUNK_RECORDS = 1 << 17  # of each kind


@dataclass(frozen=True)
class Header:
    cgtrace: str
    host: str
    kernel: str
    cpus: int
    cgroup_version: int
    cgroup_mount: str
    cgroup_root: str  # the cgroup at the mount point
    target: str
    target_cgroups: list[str]  # as named, or as /proc showed them at the start
    loader: str
    hooks: list[str]
    missing: dict[str, str]  # feature: why it was not traced
    monotonic_ns: int  # both clocks at time 0
    wall_ns: int


@dataclass
class Chunk:
    """Times count from the origin. The first chunk ends there, and holds what was found at the start."""

    start: int
    end: int
    tables: dict[str, Table]  # by kind of record, each in order of time
    paths: dict[str, str] = field(default_factory=dict)  # of groups described here, by id
    lost: int = 0
    gaps: list[tuple[int, int]] = field(default_factory=list)
    clock: tuple[int, int] = (0, 0)  # a time, and the wall clock then
    throttled_times: dict[str, int] = field(default_factory=dict)  # from cpu.stat at that time, by group
    idle_times: dict[str, int] = field(default_factory=dict)  # from /proc/stat at that time, by CPU


def blank_tables() -> dict[str, Table]:
    return {name: {c: np.zeros(0, kind) for c, kind in columns.items()} for name, columns in COLUMNS.items()}
