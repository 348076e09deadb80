"""The main cause of the tail, in plain words."""

from dataclasses import dataclass

from tracer.analysis.attribution import PARTS
from tracer.analysis.evidence import Evidence
from tracer.analysis.policies import BPF_SCHEDULER
from tracer.analysis.requests import shares, show_listeners
from tracer.units import MS, show_cpus, show_share, show_time

NOTABLE_SHARE, NOTABLE_TIME = 0.2, MS


@dataclass(frozen=True)
class Verdict:
    cause: str
    culprit: int | None  # the group whose limit bit, when that is the cause
    means: dict[str | int, float]  # each part of a tail request, or of the threads' runnable time
    text: str


def _cause(means: dict[str | int, float]) -> str:
    whole = sum(means[part] for part in PARTS)
    waiting = max(("throttled", "runqueue"), key=means.__getitem__)
    if means[waiting] >= max(NOTABLE_SHARE * whole, NOTABLE_TIME):
        return waiting
    return max(("running", "blocked"), key=means.__getitem__) if whole else "idle"


def _explain(evidence: Evidence, cause: str, culprit: int | None, means: dict[str | int, float]) -> str:
    has_limit = any(map(evidence.cpus_allowed, evidence.listed_groups()))
    quota = "More quota will not help." if has_limit else "There is no CPU limit, so more quota will not help."
    if has_limit and BPF_SCHEDULER in evidence.exempt_threads():
        quota = "Under sched_ext, what the limit does is not measured."
    if culprit is not None:
        use = show_share(evidence.average_use(culprit))
        return (
            f"CPU throttling by {evidence.name(culprit)} (limit {show_cpus(evidence.cpus_allowed(culprit))}, "
            f"average use {use})."
        )
    if means["throttled"] >= max(NOTABLE_TIME, 0.05 * sum(means[part] for part in PARTS)):
        quota = f"Throttling adds {show_share(shares(means)['throttled'])}."
    if cause in ("running", "blocked") and means["runqueue"] > means[cause]:
        quota += f" Waiting for a CPU takes more, but only {show_time(means['runqueue'])}."
    doing = {
        "throttled": "CPU throttling",
        "runqueue": "waiting for a busy CPU",
        "running": "the server's own work on the CPU",
        "blocked": "time asleep, on I/O, a lock or another service",
    }
    return f"{doing[cause]}. {quota}"


def decide(evidence: Evidence) -> Verdict:
    requests, unread = evidence.requests(), evidence.sockets.unread()
    # A few scrapes of a side port do not speak for a multiplexed main one.
    measured = requests if evidence.logged or requests.count >= unread.count else unread
    if measured.count:
        means, p99 = measured.tail(), show_time(measured.histogram.percentiles(99)["p99"])
        opening = f"p99 is {p99}" if measured is requests else f"Arriving data sat unread for {p99} at p99"
        frame = opening + ", and {} of the tail is "
    else:
        means = dict.fromkeys(PARTS, 0.0)
        means.update((*evidence.usage.target.items(), *evidence.usage.target_held_by.items()))
        opening = "Requests could not be traced" if "requests" in evidence.header.missing else "No requests were seen"
        if untimed := evidence.sockets.untimed():
            opening = f"Data arrived on {show_listeners(untimed)} and was not timed"
        frame = opening + "; {} of the target's runnable time is "
    cause = _cause(means)
    if cause == "idle":
        return Verdict(cause, None, means, "The target never ran. Put it under load while you trace.")
    groups = [key for key in means if isinstance(key, int)]
    culprit = max(groups, key=means.__getitem__, default=None) if cause == "throttled" else None
    text = frame.format(show_share(shares(means)[cause])) + _explain(evidence, cause, culprit, means)
    return Verdict(cause, culprit, means, text)
