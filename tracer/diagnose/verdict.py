"""The main cause of the tail, in plain words."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tracer.measure.evidence import Evidence
from tracer.measure.figures import sleeps_in_tail, throttled_range
from tracer.measure.latencies import Latencies, Measure, shares_of
from tracer.measure.ports import Listener
from tracer.model.records import BPF_SCHEDULER
from tracer.model.requests import Parts
from tracer.model.summary import Cause, Sleep
from tracer.units import MS, counted, show_cpus, show_share, show_time

# Waiting can be cured by a setting, so it is named even where the server's own work is the larger part.
NOTABLE_SHARE = 0.2
NOTABLE_TIME = MS  # less than this is not worth anyone's attention, whatever its share
NEGLIGIBLE_SHARE = 0.05  # less throttling than this is not mentioned
NEARLY_ALL = 0.9
DOING = {
    "throttled": "CPU throttling",
    "runqueue": "waiting for a busy CPU",
    "running": "the server's own work on the CPU",
    "blocked": "time asleep, on I/O, a lock or another service",
}
NEVER_RAN = "The target never ran. Put it under load while you trace."
UNDESCRIBED = (
    "The cause is not known: the records that say which cgroups the target's threads were in are missing or damaged. "
    "Copy the file again, or record again."
)


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    culprit: int | None  # the group whose limit bit, when that is the cause
    times: Parts[float]  # of the average request in the tail or, with no requests, the threads' runnable time
    text: str
    sleeps: list[Sleep] = field(default_factory=list)  # of the tail, the longest first

    @property
    def is_unexplained(self) -> bool:
        return _unexplained(self.sleeps) >= NOTABLE_SHARE

    @property
    def is_throttling_negligible(self) -> bool:
        return _is_negligible(self.times)


def _unexplained(sleeps: list[Sleep]) -> float:
    """The share of the tail in which a limit may have held something that the trace does not follow."""
    return sum(each.share for each in sleeps if each.kind == "unknown")


def _is_negligible(times: Parts[float]) -> bool:
    return times.throttled < max(NOTABLE_TIME, NEGLIGIBLE_SHARE * sum(times))


def show_listeners(listeners: Iterable[Listener]) -> str:
    return ", ".join(
        f"{each.transport} port {each.port}" if each.port else f"{each.transport} sockets" for each in listeners
    )


def _cause(times: Parts[float]) -> Cause:
    if max(times.throttled, times.runqueue) >= max(NOTABLE_SHARE * sum(times), NOTABLE_TIME):
        return "throttled" if times.throttled >= times.runqueue else "runqueue"
    if not sum(times):
        return "idle"
    return "running" if times.running >= times.blocked else "blocked"


def throttled_inner(evidence: Evidence) -> Listener | None:
    """An inner tier that a limit slows. If the counted requests do not feel that, something else calls it."""
    ports = evidence.ports
    inner = (each for each in ports.listeners if ports.is_entered and each.is_inner and each.is_timed)
    return next((each for each in inner if _cause(each.timed.tail()) == "throttled"), None)


def _about_the_limit(evidence: Evidence, times: Parts[float], sleeps: list[Sleep]) -> str:
    if not _is_negligible(times):
        return f"Throttling adds {show_share(shares_of(times).throttled)}."
    if inner := throttled_inner(evidence):
        share, p99 = show_share(shares_of(inner.timed.tail()).throttled), show_time(inner.timed.p99)
        return (
            f"No limit held these requests for long, but one holds the target's own calls to "
            f"{show_listeners([inner])}: their p99 is {p99}, and {share} of their tail is throttling."
        )
    if sum(each.share for each in sleeps if each.kind in ("peer", "thread", "unknown")) >= NOTABLE_SHARE:
        return "No limit held the target's own threads for long, but one may hold what they wait for."
    if not any(evidence.limits(group).cpus for group in evidence.listed_groups):
        return "There is no CPU limit, so more quota will not help."
    if BPF_SCHEDULER in evidence.exempt_threads():
        return "Under sched_ext, what the limit does is not measured."
    return "More quota will not help."


def _how_much(share: float) -> str:
    if share > NEARLY_ALL:
        return ""
    return "mostly " if share > 1 / 2 else "partly "


def _explain(evidence: Evidence, cause: Cause, culprit: int | None, times: Parts[float], sleeps: list[Sleep]) -> str:
    if culprit is not None:
        limit, use = show_cpus(evidence.limits(culprit).cpus), show_share(evidence.average_use(culprit))
        return f"CPU throttling by {evidence.name(culprit)} (limit {limit}, average use {use})."
    doing = DOING[cause]
    if cause == "blocked" and sleeps:
        doing = f"time asleep, {_how_much(sleeps[0].share / shares_of(times).blocked)}waiting for {sleeps[0].in_words}"
    text = f"{doing}. {_about_the_limit(evidence, times, sleeps)}"
    if cause in ("running", "blocked") and times.runqueue > times.named()[cause]:
        text += f" Waiting for a CPU takes more, but only {show_time(times.runqueue)}."
    return text


def _why_no_requests(evidence: Evidence) -> str:
    if untimed := evidence.ports.untimed():
        return f"Data arrived on {show_listeners(untimed)} and was not timed"
    return "Requests could not be traced" if "requests" in evidence.header.missing else "No requests were seen"


def _about_the_tail(evidence: Evidence, measured: Latencies, cause: Cause, is_unread: bool) -> tuple[str, str]:
    """What goes before the cause, and what after."""
    bounds, share, after = measured.bounds, show_share(shares_of(measured.tail()).named()[cause]), ""
    p99 = ("at least " if bounds.upper.p99 != bounds.lower.p99 else "") + show_time(measured.p99)
    low, high = throttled_range(measured, evidence)
    if cause == "throttled" and high - low >= NEGLIGIBLE_SHARE:
        share = f"between {show_share(low)} and {show_share(high)}"
        after += " The server's own timers, which the kernel cannot see, may have run through some of the stalls."
    if bounds.upper.p99 != bounds.lower.p99:
        incomplete = f"{measured.total - measured.count:,} of {counted(measured.total, 'request')}"
        after += f" {incomplete} were abandoned, still waiting at the end, or older than the trace."
    opening = f"Arriving data sat unread for {p99} at p99" if is_unread else f"p99 is {p99}"
    return f"{opening}, and {share} of the tail is", after


def diagnose(evidence: Evidence) -> Diagnosis:
    requests, unread, usage = evidence.requests, evidence.ports.unread(), evidence.usage
    # A few scrapes of a side port do not speak for a multiplexed main one.
    measured = requests if evidence.logged or requests.total >= unread.total else unread
    times: Parts[float] = measured.tail() if measured.total else usage.target
    if usage.undescribed > sum(usage.target):
        return Diagnosis("unknown", None, times, UNDESCRIBED)
    if (cause := _cause(times)) == "idle":
        return Diagnosis(cause, None, times, NEVER_RAN)
    held_by: Mapping[int, float] = measured.in_tail(Measure.HELD) if measured.total else usage.target_held_by
    if measured.total:
        opening, after = _about_the_tail(evidence, measured, cause, measured is unread)
    else:
        share = show_share(shares_of(times).named()[cause])
        opening, after = f"{_why_no_requests(evidence)}; {share} of the target's runnable time is", ""
    culprit = max(held_by, key=held_by.__getitem__, default=None) if cause == "throttled" else None
    sleeps = sleeps_in_tail(measured, evidence)
    return Diagnosis(
        cause, culprit, times, f"{opening} {_explain(evidence, cause, culprit, times, sleeps)}{after}", sleeps
    )
