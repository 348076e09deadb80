"""Why the limit bites."""

import math

import numpy as np

from tracer.analysis.advice import round_up_cpus, set_limit
from tracer.analysis.evidence import Evidence
from tracer.analysis.histogram import bucket_of
from tracer.analysis.intervals import lengths
from tracer.analysis.requests import shares
from tracer.analysis.verdict import NOTABLE_TIME, Verdict
from tracer.units import counted, show_cpus, show_share, show_time

Finding = tuple[str, str] | None
LOW_USE = 0.7
OTHERS_SHARE = 0.25
EARLY = 1.4  # this much more parallel than the limit, and the quota is gone with 30% of the period left
HARMLESS_SHARE = 0.05


def _culprit(evidence: Evidence, verdict: Verdict) -> tuple[int, float] | None:
    """The group whose limit is the cause, and that limit in CPUs."""
    allowed = None if verdict.culprit is None else evidence.cpus_allowed(verdict.culprit)
    return (verdict.culprit, allowed) if verdict.culprit is not None and allowed else None


def _raise_to(evidence: Evidence, group: int, cpus: float) -> str:
    command = set_limit(evidence.header, evidence.path(group), round_up_cpus(cpus), evidence.limits(group).period)
    return f"the limit to {show_cpus(round_up_cpus(cpus))}: {command}"


def _enough(evidence: Evidence, group: int, allowed: float) -> float:
    """Lets the longest run of throttled periods finish in one, as far as its threads can use the CPUs."""
    spending = evidence.spenders.groups[group]
    everyone = spending.by_name.total() / max(spending.target_busy, spending.by_others.total(), 1)
    usable = min(math.ceil(max(everyone, 1) - 0.2), evidence.header.cpus)
    return max(min((spending.longest_streak + 1) * allowed, usable), 1.25 * allowed)


def low_average_use(evidence: Evidence, verdict: Verdict) -> Finding:
    if not (found := _culprit(evidence, verdict)) or (use := evidence.average_use(found[0]) or 0) >= LOW_USE:
        return None
    group, spending, limits = found[0], evidence.spenders.groups[found[0]], evidence.limits(found[0])
    return (
        f"Average use is only {show_share(use)} of the limit, but work comes in clumps: it ran out of its "
        f"{show_time(limits.quota)} in {counted(spending.throttled_periods, 'period')} of {show_time(limits.period)}.",
        f"Size for the clumps, not the average. Raise {_raise_to(evidence, group, _enough(evidence, *found))}",
    )


def quota_exhausted(evidence: Evidence, verdict: Verdict) -> Finding:
    if not (found := _culprit(evidence, verdict)) or (use := evidence.average_use(found[0]) or 0) < LOW_USE:
        return None
    if quota_spent_by_others(evidence, verdict):
        return None
    spending = evidence.spenders.groups[found[0]]
    return (
        f"Average use is {show_share(use)} of the limit, and the quota ran out in "
        f"{counted(spending.throttled_periods, 'period')}: there is more work than it allows.",
        f"Add replicas, or raise {_raise_to(evidence, found[0], _enough(evidence, *found))}",
    )


def request_exceeds_quota(evidence: Evidence, verdict: Verdict) -> Finding:
    if not (found := _culprit(evidence, verdict)) or found[1] >= 1:  # one thread cannot outrun a whole CPU
        return None
    limits, requests = evidence.limits(found[0]), evidence.requests()
    heavy = int(requests.own_cpu.counts[bucket_of(np.array([limits.quota]))[0] + 1 :].sum())
    if heavy < max(1, 0.02 * requests.tail_size):
        return None
    largest = requests.own_cpu.max
    return (
        f"{counted(heavy, 'request')} needed more CPU (up to {show_time(largest)}) than the "
        f"{show_time(limits.quota)} that a period grants, and so would stall even on an idle server.",
        f"Raise {_raise_to(evidence, found[0], min(1.1 * largest / limits.period, 1))}",
    )


def too_many_threads(evidence: Evidence, verdict: Verdict) -> Finding:
    if not (found := _culprit(evidence, verdict)):
        return None
    (group, allowed), spending = found, evidence.spenders.groups[found[0]]
    if spending.parallelism < EARLY * max(allowed, 1) or spending.target_cpu < spending.by_others.total():
        return None
    limits, workers = evidence.limits(group), max(math.floor(allowed), 1)
    return (
        f"In throttled periods {spending.parallelism:.1f} threads ran at once, which spends the quota in the "
        f"first {show_time(limits.quota / spending.parallelism)} of {show_time(limits.period)}.",
        f"Run {counted(workers, 'worker')}: GOMAXPROCS={workers}, -XX:ActiveProcessorCount={workers} or "
        f"worker_processes {workers}.",
    )


def _is_above(ancestor: str, path: str) -> bool:
    return path != ancestor and path.startswith(ancestor.rstrip("/") + "/")


def ancestor_limit(evidence: Evidence, verdict: Verdict) -> Finding:
    if not (found := _culprit(evidence, verdict)):
        return None
    group, path, own = found[0], evidence.path(found[0]), evidence.header.target_cgroups
    is_inside = ".." not in path and any(path == each or _is_above(each, path) for each in own)
    # With v2's cpu controller off in the leaf, the scheduler puts the threads in the ancestor itself.
    if not any(_is_above(path, each) for each in own) and (is_inside or evidence.catalog.group(group).has_target):
        return None
    return (
        f"The limit that bit ({show_cpus(found[1])}) is on {path}, above the target's own cgroup, "
        "whose cpu.stat shows none of these throttles.",
        f"On that ancestor, raise {_raise_to(evidence, group, _enough(evidence, *found))}",
    )


def quota_spent_by_others(evidence: Evidence, verdict: Verdict) -> Finding:
    if not (found := _culprit(evidence, verdict)):
        return None
    spending = evidence.spenders.groups[found[0]]
    share = spending.by_others.total() / max(spending.by_name.total(), 1)
    if share < OTHERS_SHARE:
        return None
    name, cpu = spending.by_others.most_common(1)[0]
    return (
        f"Processes outside the target used {show_share(share)} of the quota of {evidence.name(found[0])} in "
        f"throttled periods; {name} alone used {show_time(cpu)}.",
        f"Move {name} out of {evidence.name(found[0])}, or give it a smaller limit of its own.",
    )


def harmless_throttling(evidence: Evidence, verdict: Verdict) -> Finding:
    bursts, requests = evidence.pipeline.bursts.table(), evidence.requests()
    if not len(bursts["start"]) or not requests.count or verdict.cause == "throttled":
        return None
    share = shares(verdict.means)["throttled"]
    if share >= HARMLESS_SHARE and verdict.means["throttled"] >= NOTABLE_TIME:
        return None
    return (
        f"{counted(len(bursts['start']), 'burst')} stalled the cgroup for {show_time(int(lengths(bursts).sum()))}, but "
        f"held only {requests.delayed:,} of {counted(requests.count, 'request')}, for {show_share(share)} of the tail.",
        "Leave the limit as it is, and alert on request latency rather than on throttled periods.",
    )
