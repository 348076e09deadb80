"""What a trace is made of, live or on disk: a header, then chunks."""

from dataclasses import dataclass, field

from tracer.model.names import Name
from tracer.model.records import Records
from tracer.units import LONGEST_TIME, MS

CHUNK_TIME = 500 * MS  # no chunk reaches across a multiple of this
CHUNK_RECORDS = 1 << 17  # of each kind; a busier half second is cut into several chunks
STOPPED = "stopped"  # the ending of a trace that ran for as long as it was asked to


@dataclass(frozen=True)
class Header:
    cgtrace: str  # the version that recorded it
    host: str
    kernel: str
    cpus: int
    cgroup_version: int
    cgroup_mount: str
    cgroup_root: str  # the cgroup at the mount point
    target: str  # in words
    target_cgroups: list[str]  # as named, or as /proc showed them at the start
    loader: str
    hooks: list[str]  # those that were attached
    missing: dict[str, str]  # feature: why it was not traced
    monotonic_ns: int  # both clocks at time 0
    wall_ns: int
    target_pids: list[int] = field(default_factory=list)  # as named


@dataclass(frozen=True)
class Chunk:
    """The first chunk ends at time 0, and holds what was found at the start."""

    start: int
    end: int
    records: Records
    paths: dict[int, str] = field(default_factory=dict)  # of the groups that are described here
    lost: int = 0  # how many events were newly found to be missing
    gaps: list[tuple[int, int]] = field(default_factory=list)  # when; they may lie before this chunk
    clock: tuple[int, int] = (0, 0)  # a time soon after `end`, and the wall clock then
    throttled_times: dict[int, int] = field(default_factory=dict)  # from cpu.stat at that time, by group
    idle_times: dict[int, int] = field(default_factory=dict)  # from /proc/stat at that time, by CPU
    refaults: dict[str, int] = field(default_factory=dict)  # from memory.stat, each second, by memory cgroup
    names: dict[str, Name] = field(default_factory=dict)  # newly found, by a container's id or a pod's UID


@dataclass(frozen=True)
class Selection:
    """The part of a trace that --from, --to and --port choose."""

    start: int = 0
    end: int = LONGEST_TIME
    port: int | None = None
