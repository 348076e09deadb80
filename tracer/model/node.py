"""A whole host: what `top`, `serve`, `limits` and `doctor` show."""

from dataclasses import dataclass
from typing import Literal

from tracer.model.limits import CpuLimits, PublishedQuota
from tracer.model.names import Name
from tracer.model.summary import CgroupFigures


@dataclass(frozen=True)
class Workload(CgroupFigures):
    """A container or the like. Its limit is the tightest around it, and its stalls are those under any limit."""

    pattern: Literal["bursts", "always"] | None  # how it meets its limit; None if it did not stall
    target: list[str]  # the options that trace it


@dataclass(frozen=True)
class Top:
    duration_ns: int
    workloads: list[Workload]  # that were not idle
    cgroups: list[CgroupFigures]


@dataclass(frozen=True)
class Distribution:
    at_most: list[tuple[int, int]]  # bounds, each with how many times are within it
    count: int
    sum: int


@dataclass(frozen=True)
class CgroupMetrics:
    """Times since counting began."""

    path: str
    name: Name  # empty, unless it is a pod or a container
    limits: CpuLimits
    cpu: int
    throttled: int
    stalled: int
    bursts: Distribution | None  # None if it has never had a limit
    waits: Distribution


@dataclass(frozen=True)
class Metrics:
    cgroups: list[CgroupMetrics]
    left_out: int  # cgroups past the bound


@dataclass(frozen=True)
class Reservation(PublishedQuota):
    path: str
    name: str
    quota_us: int | None
    period_us: int | None
    shares: int | None
    memory_reserved_bytes: int | None
    memory_limit_bytes: int | None
    tasks: int  # its descendants' too
    reserved_but_empty: bool


@dataclass(frozen=True)
class Capacity:
    cpus: int
    memory_bytes: int


@dataclass(frozen=True)
class Reserved:
    """A group's own figure stands for everything below it. Memory is None without its controller."""

    cpus: float
    memory_bytes: int | None
    memory_limit_bytes: int | None
    shares: int  # of the groups just below the top


@dataclass(frozen=True)
class Overcommitted:
    cpus: bool
    memory_bytes: bool
    memory_limit_bytes: bool


@dataclass(frozen=True)
class Survey:
    host: Capacity
    cgroup_version: int
    reserved: Reserved
    overcommitted: Overcommitted
    cgroups: list[Reservation]  # as a tree, the top first


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str  # what was found or, if not ok, the fix


@dataclass(frozen=True)
class Checkup:
    can_trace: bool
    checks: list[Check]
