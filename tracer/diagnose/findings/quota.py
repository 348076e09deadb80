"""Why the limit bites."""

from dataclasses import dataclass

import numpy as np

from tracer.arrays.histogram import bucket_of
from tracer.diagnose.advice import Advice
from tracer.diagnose.findings.rule import Found
from tracer.diagnose.findings.spending import is_spent_otherwise
from tracer.diagnose.verdict import Diagnosis
from tracer.measure.evidence import Evidence
from tracer.measure.latencies import shares_of
from tracer.measure.spenders import Spending
from tracer.model.limits import CpuLimits
from tracer.units import counted, show_cpus, show_share, show_time

LOW_USE = 0.7  # below this, a dashboard of averages shows room to spare
EARLY = 1.4  # this much more parallel than the limit, and the quota is gone with 30% of the period left
HEAVY_SHARE = 0.02  # of the tail's size: one heavy request in a very large run explains nothing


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


def low_average_use(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)) or (use := evidence.average_use(culprit.group) or 0) >= LOW_USE:
        return None
    if is_spent_otherwise(evidence, diagnosis):
        return None
    return Found(
        f"Average use is only {show_share(use)} of the limit, but work comes in clumps: it ran out of its "
        f"{show_time(culprit.limits.quota)} in {counted(culprit.spending.throttled_periods, 'period')} of "
        f"{show_time(culprit.limits.period)}.",
    )


def quota_exhausted(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)) or (use := evidence.average_use(culprit.group) or 0) < LOW_USE:
        return None
    if is_spent_otherwise(evidence, diagnosis):
        return None
    return Found(
        f"Average use is {show_share(use)} of the limit, and the quota ran out in "
        f"{counted(culprit.spending.throttled_periods, 'period')}.",
    )


def request_exceeds_quota(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)) or culprit.cpus >= 1:  # one thread cannot outrun a whole CPU
        return None
    if evidence.ports.may_hide_timers:  # whatever ran while a request waited for one may be booked to it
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
    )


def too_many_threads(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (culprit := _culprit(evidence, diagnosis)):
        return None
    spending, limits = culprit.spending, culprit.limits
    if spending.parallelism < EARLY * max(culprit.cpus, 1) or spending.target_cpu < spending.by_others.total():
        return None
    return Found(
        f"In throttled periods {spending.parallelism:.1f} threads ran at once, which spends the quota in the "
        f"first {show_time(limits.quota / spending.parallelism)} of {show_time(limits.period)}.",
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
        f"The limit that bit ({show_cpus(culprit.cpus)}) is on {evidence.name(culprit.group)}, above the target's "
        "own cgroup, whose cpu.stat shows none of these throttles.",
    )


def harmless_throttling(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    bursts, requests = evidence.bursts, evidence.requests
    if not len(bursts) or not diagnosis.is_of_requests or not diagnosis.clears_the_limit:
        return None
    held = f"only {requests.delayed:,}" if requests.delayed else "none"
    return Found(
        f"{counted(len(bursts), 'stall')} held {held} of {counted(requests.total, 'request')}, for "
        f"{show_share(shares_of(diagnosis.times).throttled)} of the tail. Other work was held for "
        f"{show_time(int(bursts.length.sum()))}.",
        Advice("Unless that work matters, leave the limit as it is, and alert on latency rather than on throttling."),
    )
