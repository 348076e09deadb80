"""The main cause of the tail, in plain words."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from tracer.arrays.spans import union
from tracer.measure.coverage import share_amid
from tracer.measure.evidence import Evidence
from tracer.measure.figures import NOTABLE_RANGE, sleeps_in_tail, throttled_range
from tracer.measure.knobs import knob_of
from tracer.measure.latencies import Latencies, Measure, shares_of
from tracer.measure.ports import Listener
from tracer.model.records import BPF_SCHEDULER
from tracer.model.requests import Parts
from tracer.model.summary import Cause, Sleep
from tracer.units import MS, SECOND, counted, show_clock, show_cpus, show_share, show_time

# Waiting can be cured by a setting, so it is named even where the server's own work is the larger part.
NOTABLE_SHARE = 0.2
NOTABLE_TIME = MS  # less than this is not worth anyone's attention, whatever its share
NEGLIGIBLE_SHARE = 0.05  # less throttling than this is not mentioned
NEARLY_ALL = 0.9
FEWEST_WITNESSES = 20  # requests, to show that stalls do no harm
LITTLE_FOR_REQUESTS = 0.15  # of the CPU time; even a server with tiny requests spends more than this on them
MOSTLY = 0.5
ONE_EVENT = SECOND  # stalls that all lie within this time are one
DOING = {
    "throttled": "CPU throttling",
    "runqueue": "waiting for a busy CPU",
    "running": "the server's own work on the CPU",
    "blocked": "time asleep, on I/O, a lock or another service",
}
NEVER_RAN = "The target never ran. Put it under load while you trace."
NOTHING_SEEN = "The cause is not known: the recording covers no time. Copy the file again, or record for longer."
UNDESCRIBED = (
    "The cause is not known: the records that say which cgroups the target's threads were in are missing or damaged. "
    "Copy the file again, or record again."
)


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    culprit: int | None  # the group whose limit bit, when that is the cause
    times: Parts[float]  # of the average request in the tail or, if requests do not tell, the threads' runnable time
    text: str
    sleeps: list[Sleep] = field(default_factory=list)  # of the tail, the longest first
    is_of_requests: bool = False
    event: str = ""  # the opening of the text, if all the throttling was one stall
    clears_the_limit: bool = False  # it is known to have done the requests no harm


def show_listeners(listeners: Iterable[Listener]) -> str:
    return ", ".join(
        f"{each.transport} port {each.port}" if each.port else f"{each.transport} sockets" for each in listeners
    )


def _cause(times: Parts[float] | Parts[int]) -> Cause:
    if max(times.throttled, times.runqueue) >= max(NOTABLE_SHARE * sum(times), NOTABLE_TIME):
        return "throttled" if times.throttled >= times.runqueue else "runqueue"
    if not sum(times):
        return "idle"
    return "running" if times.running >= times.blocked else "blocked"


def _can_speak(measured: Latencies, evidence: Evidence) -> bool:
    """Whether these requests would have felt the stalls."""
    if not len(evidence.bursts):
        return True
    return measured.total >= FEWEST_WITNESSES and share_amid(evidence.bursts, evidence.arrival_slots) >= MOSTLY


def _throttled_inner(evidence: Evidence) -> Listener | None:
    """An inner tier that a limit slows. If the counted requests do not feel that, something else calls it."""
    ports = evidence.ports
    inner = (each for each in ports.listeners if ports.is_entered and each.is_inner and each.is_timed)
    return next((each for each in inner if _cause(each.timed.tail()) == "throttled"), None)


def _doubt_of_the_limit(
    evidence: Evidence, measured: Latencies | None, times: Parts[float], sleeps: list[Sleep]
) -> str | None:
    """Why it cannot be said that more quota would not help."""
    if times.throttled >= max(NOTABLE_TIME, NEGLIGIBLE_SHARE * sum(times)):
        return f"Throttling adds {show_share(shares_of(times).throttled)}."
    if inner := _throttled_inner(evidence):
        share, p99 = show_share(shares_of(inner.timed.tail()).throttled), show_time(inner.timed.p99)
        return (
            "No limit held these requests for long, but one holds the target's own calls to "
            f"{show_listeners([inner])}: their p99 is {p99}, and {share} of their tail is throttling."
        )
    if sum(each.share for each in sleeps if each.kind in ("peer", "thread", "unknown")) >= NOTABLE_SHARE:
        return "A limit outside the target may hold what it waits for."
    if BPF_SCHEDULER in evidence.exempt_threads():
        return "Under sched_ext, what the limit does is not measured."
    if measured and len(evidence.bursts) and (measured.bounds.upper.p99 is None or not _can_speak(measured, evidence)):
        return (
            f"Too few requests were answered around its {counted(len(evidence.bursts), 'stall')} to show what they do."
        )
    return None


def _how_much(share: float) -> str:
    if share > NEARLY_ALL:
        return ""
    return "mostly " if share > MOSTLY else "partly "


def _largest_part(cause: Cause, times: Parts[float], sleeps: list[Sleep]) -> tuple[str, str]:
    """Its share, and what it is."""
    shares = shares_of(times)
    if cause in ("running", "blocked") and times.runqueue > times.named()[cause]:
        return show_share(shares.runqueue), f"{DOING['runqueue']}, though that is only {show_time(times.runqueue)}"
    if cause == "blocked" and sleeps:
        how_much = _how_much(sleeps[0].share / shares.blocked)
        return show_share(shares.blocked), f"time asleep, {how_much}waiting for {sleeps[0].in_words}"
    return show_share(shares.named()[cause]), DOING[cause]


def _instead_of_requests(evidence: Evidence, measured: Latencies) -> str:
    if evidence.ports.multiplexed() and measured is not evidence.requests:
        return "Its requests cannot be told apart"
    if measured.total:
        is_at_start = len(evidence.bursts) and evidence.bursts.end.max() < evidence.arrival_slots.min() + ONE_EVENT
        why = "came only after the stalls, as after a slow start" if is_at_start else "cannot speak for its other work"
        return f"The {counted(measured.total, 'request')} {why}"
    if untimed := evidence.ports.untimed():
        return f"Data arrived on {show_listeners(untimed)} and was not timed"
    return "Requests could not be traced" if "requests" in evidence.header.missing else "No requests were seen"


def _p99(measured: Latencies, is_unread: bool) -> tuple[str, str]:
    """What goes before the cause, and what after."""
    p99, after = show_time(measured.p99), ""
    if measured.bounds.upper.p99 != measured.bounds.lower.p99:
        incomplete = f"{measured.total - measured.count:,} of {counted(measured.total, 'request')}"
        p99, after = (
            f"at least {p99}",
            f"{incomplete} were abandoned, still waiting at the end, or older than the trace.",
        )
    return f"Arriving data sat unread for {p99} at p99" if is_unread else f"p99 is {p99}", after


def _event(evidence: Evidence, measured: Latencies, culprit: int) -> str:
    stalls = union(evidence.bursts)
    if evidence.spending_of(culprit).throttled_periods > len(evidence.bursts) + 1:  # a live view has only the latest
        return ""
    if not len(stalls) or stalls.end[-1] - stalls.start[0] > min(ONE_EVENT, evidence.duration / 4):
        return ""
    length, began = show_time(int(stalls.length.sum())), show_clock(evidence.time_of_day(int(stalls.start[0])))
    return (
        f"One stall of {length} at {began} held {measured.delayed:,} of {counted(measured.total, 'request')}; the "
        f"slowest took {show_time(measured.longest)}."
    )


def _not_throttled(evidence: Evidence) -> str:
    if len(evidence.bursts) or evidence.usage.target.throttled or BPF_SCHEDULER in evidence.exempt_threads():
        return ""
    if not any(evidence.limits(group).cpus for group in evidence.listed_groups):
        return "Not throttled: there is no CPU limit."
    return "Not throttled in the part that was seen." if evidence.unseen else "Not throttled."


def _telling_requests(evidence: Evidence, measured: Latencies) -> Latencies | None:
    """A handful of health checks does not speak for a queue consumer."""
    if not measured.total:
        return None
    if _cause(evidence.usage.target) != "throttled" or _can_speak(measured, evidence):
        return measured
    used = measured.total * measured.between(0, 1).running
    is_handful = measured.total < FEWEST_WITNESSES and used < LITTLE_FOR_REQUESTS * evidence.usage.target.running
    return measured if _cause(measured.tail()) == "throttled" and not is_handful else None


def diagnose(evidence: Evidence) -> Diagnosis:
    requests, unread, usage = evidence.requests, evidence.ports.unread(), evidence.usage
    # A few scrapes of a side port do not speak for a multiplexed main one.
    seen = requests if evidence.logged or requests.total >= unread.total else unread
    measured = _telling_requests(evidence, seen)
    times = measured.tail() if measured else Parts(*map(float, usage.target))
    if evidence.unseen >= evidence.duration:
        return Diagnosis("unknown", None, times, NOTHING_SEEN)
    if usage.undescribed > sum(usage.target):
        return Diagnosis("unknown", None, times, UNDESCRIBED)
    if (cause := _cause(times)) == "idle":
        return Diagnosis(cause, None, times, NEVER_RAN)
    sleeps = sleeps_in_tail(measured, evidence) if measured else []
    share, doing = _largest_part(cause, times, sleeps)
    held_by: Mapping[int, float] = measured.in_tail(Measure.HELD) if measured else usage.target_held_by
    culprit, event, remark, doubt = None, "", "", None
    if cause == "throttled" and held_by:
        culprit = knob_of(evidence, max(held_by, key=held_by.__getitem__)).group
        limit, use = show_cpus(evidence.limits(culprit).cpus), show_share(evidence.average_use(culprit))
        doing += f" by {evidence.name(culprit)} (limit {limit}, average use {use})"
        if measured:
            event = "" if measured is unread else _event(evidence, measured, culprit)
            low, high = throttled_range(measured, evidence)
            share = f"between {show_share(low)} and {show_share(high)}" if high - low >= NOTABLE_RANGE else share
    else:
        doubt = _doubt_of_the_limit(evidence, measured, times, sleeps)
        has_limit = any(evidence.limits(group).cpus for group in evidence.listed_groups)
        remark = doubt or ("More quota will not help" + (" these requests." if measured else ".")) * has_limit
    if measured:
        p99, after = _p99(measured, measured is unread)
        main = f"{p99}, and {share} of the tail is {doing}."
    else:
        main, after = f"{_instead_of_requests(evidence, seen)}; {share} of the target's runnable time is {doing}.", ""
    opening = "" if doubt else event or _not_throttled(evidence)  # a limit elsewhere may be the whole story
    text = " ".join(filter(None, [opening, main, remark, after]))
    is_cleared = bool(measured) and cause != "throttled" and not doubt
    return Diagnosis(cause, culprit, times, text, sleeps, measured is requests, event, is_cleared)
