"""One row for each container, service or other limited cgroup, out of the many cgroups that make it up."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from tracer.host.containers import container_id, pod_id
from tracer.model.names import Name, Names
from tracer.model.node import Workload
from tracer.model.summary import CgroupFigures

IDLE = 0.002  # CPUs
ALWAYS = 0.9  # of its limit, on average
UNITS = (".service", ".scope")


class Growth(NamedTuple):
    """One cgroup between two readings."""

    figures: CgroupFigures
    held: int  # as in Counted
    holds: int


def _lineage(path: str, by_path: dict[str, Growth]) -> Iterator[CgroupFigures]:
    while path in by_path:
        yield by_path[path].figures
        path = posixpath.dirname(path) if path != "/" else ""


def _home(lineage: list[CgroupFigures]) -> CgroupFigures:
    """The row that a cgroup's threads belong in."""
    containers = (each for each in lineage if container_id(each.path))
    others = (each for each in lineage if each.quota_us or each.path.endswith(UNITS))
    return next(containers, None) or next(others, lineage[0])


def _target(path: str, names: Names) -> list[str]:
    if not (name := names.get(container_id(path) or "")):
        return ["--cgroup", path]
    return ["--pod", Name(name.namespace, name.pod).shown] * bool(name.pod) + ["--container", name.container]


def _workload(lineage: list[CgroupFigures], members: list[Growth], cpu: int, names: Names) -> Workload:
    home, inside = lineage[0], [each.figures for each in members if each.figures.cpu_ns >= ALWAYS * cpu]
    tightest = min((each for each in (*lineage, *inside) if each.cpus), key=lambda each: each.cpus or 0, default=home)
    own_limits = [(each.stalled_ns, each.bursts) for each in (home, *(member.figures for member in members))]
    stalled, stalls = max(*own_limits, *((each.held, each.holds) for each in members))
    pattern: Literal["bursts", "always"] = "always" if (tightest.average_use or 0) >= ALWAYS else "bursts"
    limit = {name: getattr(tightest, name) for name in ("quota_us", "period_us", "burst_us", "average_use")}
    figures: dict[str, Any] = vars(home) | limit | {"cpu_ns": cpu, "stalled_ns": stalled, "bursts": stalls}
    return Workload(**figures, pattern=pattern if stalled else None, target=_target(home.path, names))


def workloads(growths: list[Growth], duration: int, names: Names) -> list[Workload]:
    """A pod and a slice have no threads of their own, so their limits show in their containers' rows."""
    by_path = {each.figures.path: each for each in growths}  # of a cgroup that was made again, the latest
    own_cpu = {path: each.figures.cpu_ns for path, each in by_path.items()}
    members: dict[str, list[Growth]] = defaultdict(list)
    for path, each in by_path.items():
        if (parent := posixpath.dirname(path)) != path and parent in own_cpu:
            own_cpu[parent] -= each.figures.cpu_ns
        members[_home(list(_lineage(path, by_path))).path].append(each)
    found = []
    for home, own in members.items():
        cpu = sum(own_cpu[each.figures.path] for each in own)
        is_busy = cpu > IDLE * duration or (cpu > 0 and any(each.held for each in own))
        if is_busy and not (pod_id(home) and cpu < ALWAYS * by_path[home].figures.cpu_ns):
            found.append(_workload(list(_lineage(home, by_path)), own, cpu, names))
    return found
