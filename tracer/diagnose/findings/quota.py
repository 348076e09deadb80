"""Why the limit bites."""

import math
from dataclasses import dataclass

import numpy as np

from tracer.arrays.histogram import bucket_of
from tracer.diagnose.advice import Advice, round_up_cpus, set_limit
from tracer.diagnose.findings.rule import Found
from tracer.diagnose.verdict import Diagnosis, throttled_inner
from tracer.measure.evidence import Evidence
from tracer.measure.latencies import shares_of
from tracer.measure.spenders import Spending
from tracer.model.limits import CpuLimits
from tracer.units import counted, show_cpus, show_share, show_time

LOW_USE = 0.7  # below this, a dashboard of averages shows room to spare
OTHERS_SHARE = 0.25  # enough that moving them out would be felt
EARLY = 1.4  # this much more parallel than the limit, and the quota is gone with 30% of the period left
STRAY_OVERLAP = 0.2  # a helper thread that runs beside the main one now and then does not earn a second CPU
SMALLEST_RAISE = 1.25  # a smaller step would be lost in the noise of the next run
HEAVY_SHARE = 0.02  # of the tail's size: one heavy request in a very large run explains nothing
HEADROOM = 1.1  # the quota also pays for work that belongs to no request


@dataclass(frozen=True)
class _Culprit:
    """The group whose limit is the cause."""

    group: int
    limits: CpuLimits
    cpus: float
    spending: Spending


def _culprit(evidence: Evidence, diagnosis: Diagnosis) -> _Culprit | None:
    if (group := diagnosis.culprit) is None or not (cpus := evidence.limits(group).cpus):
        return None
    return _Culprit(group, evidence.limits(group), cpus, evidence.spending_of(group))


def _raise_to(evidence: Evidence, culprit: _Culprit, cpus: float, opening: str) -> Advice:
    cpus = round_up_cpus(cpus)
    return set_limit(evidence, culprit.group, cpus).after(f"{opening} the limit to {show_cpus(cpus)}: ")


def _raise_enough(evidence: Evidence, culprit: _Culprit, opening: str) -> Advice:
    """Lets the longest run of throttled periods finish in one, as far as its threads can use the CPUs."""
    spending = culprit.spending
    at_once = spending.by_name.total() / max(spending.target_busy, spending.by_others.total(), 1)
    usable = min(math.ceil(max(at_once, 1) - STRAY_OVERLAP), evidence.header.cpus)
    enough = max(min((spending.longest_streak + 1) * culprit.cpus, usable), SMALLEST_RAISE * culprit.cpus)
    return _raise_to(evidence, culprit, enough, opening)


def low_average_use(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)) or (use := evidence.average_use(culprit.group) or 0) >= LOW_USE:
        return None
    return Found(
        f"Average use is only {show_share(use)} of the limit, but work comes in clumps: it ran out of its "
        f"{show_time(culprit.limits.quota)} in {counted(culprit.spending.throttled_periods, 'period')} of "
        f"{show_time(culprit.limits.period)}.",
        _raise_enough(evidence, culprit, "Size for the clumps, not the average. Raise"),
    )


def quota_exhausted(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)) or (use := evidence.average_use(culprit.group) or 0) < LOW_USE:
        return None
    if quota_spent_by_others(evidence, diagnosis):
        return None
    return Found(
        f"Average use is {show_share(use)} of the limit, and the quota ran out in "
        f"{counted(culprit.spending.throttled_periods, 'period')}: there is more work than it allows.",
        _raise_enough(evidence, culprit, "Add replicas, or raise"),
    )


def request_exceeds_quota(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)) or culprit.cpus >= 1:  # one thread cannot outrun a whole CPU
        return None
    if evidence.ports.has_background_work:
        return None
    limits, own_cpu = (
        culprit.limits,
        evidence.requests.own_cpu(lambda each: evidence.cgroups.is_under(each, culprit.group)),
    )
    heavy = int(own_cpu.counts[bucket_of(np.array([limits.quota]))[0] + 1 :].sum())
    if heavy < max(1, HEAVY_SHARE * evidence.requests.tail_size):
        return None
    return Found(
        f"{counted(heavy, 'request')} needed more CPU (up to {show_time(own_cpu.max)}) than the "
        f"{show_time(limits.quota)} that a period grants, and so would stall even on an idle server.",
        _raise_to(evidence, culprit, min(HEADROOM * own_cpu.max / limits.period, 1), "Raise"),
    )


def too_many_threads(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)):
        return None
    spending, limits, workers = culprit.spending, culprit.limits, max(math.floor(culprit.cpus), 1)
    if spending.parallelism < EARLY * max(culprit.cpus, 1) or spending.target_cpu < spending.by_others.total():
        return None
    return Found(
        f"In throttled periods {spending.parallelism:.1f} threads ran at once, which spends the quota in the "
        f"first {show_time(limits.quota / spending.parallelism)} of {show_time(limits.period)}.",
        Advice(
            f"Run {counted(workers, 'worker')}: GOMAXPROCS={workers}, -XX:ActiveProcessorCount={workers} or "
            f"worker_processes {workers}."
        ),
    )


def _is_above(ancestor: str, path: str) -> bool:
    return path != ancestor and path.startswith(ancestor.rstrip("/") + "/")


def ancestor_limit(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)):
        return None
    path, own = evidence.path(culprit.group), evidence.header.target_cgroups
    is_inside = ".." not in path and any(path == each or _is_above(each, path) for each in own)
    # With v2's cpu controller off in the leaf, the scheduler puts the threads in the ancestor itself.
    if not any(_is_above(path, each) for each in own) and (is_inside or culprit.group in evidence.threads.groups):
        return None
    return Found(
        f"The limit that bit ({show_cpus(culprit.cpus)}) is on {path}, above the target's own cgroup, "
        "whose cpu.stat shows none of these throttles.",
        _raise_enough(evidence, culprit, "On that ancestor, raise"),
    )


def quota_spent_by_others(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)):
        return None
    if (share := culprit.spending.by_others.total() / max(culprit.spending.by_name.total(), 1)) < OTHERS_SHARE:
        return None
    ((name, cpu),), group = culprit.spending.by_others.most_common(1), evidence.name(culprit.group)
    return Found(
        f"Processes outside the target used {show_share(share)} of the quota of {group} in throttled periods; "
        f"{name} alone used {show_time(cpu)}.",
        Advice(f"Move {name} out of {group}, or give it a smaller limit of its own."),
    )


def harmless_throttling(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    bursts, requests = evidence.bursts, evidence.requests
    if not len(bursts) or not requests.total or diagnosis.cause == "unknown" or not diagnosis.is_throttling_negligible:
        return None
    if requests.bounds.upper.p99 is None or diagnosis.is_unexplained or throttled_inner(evidence):
        return None
    return Found(
        f"{counted(len(bursts), 'burst')} stalled the cgroup for {show_time(int(bursts.length.sum()))}, but held "
        f"{f'only {requests.delayed:,}' if requests.delayed else 'none'} of {counted(requests.total, 'request')}, for "
        f"{show_share(shares_of(diagnosis.times).throttled)} of the tail.",
        Advice("Leave the limit as it is, and alert on request latency rather than on throttled periods."),
    )
