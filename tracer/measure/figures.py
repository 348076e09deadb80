"""Latencies as the summary gives them."""

from tracer.measure.evidence import Evidence
from tracer.measure.latencies import AROUND, Latencies, Measure, shares_of
from tracer.model.records import Cause
from tracer.model.requests import DETAIL_BITS, DETAIL_MASK, Parts, Party
from tracer.model.sched import NO_GROUP
from tracer.model.summary import LatencyFigures, Sleep, UsualPercentiles

LISTED_SLEEPS = 10
NOTABLE_RANGE = 0.05  # of the throttled share; a narrower one is told as one figure


def throttled_range(latencies: Latencies, evidence: Evidence) -> tuple[float, float]:
    """As shares of the tail."""
    tail = latencies.tail()
    doubtful = sum(latencies.in_tail(Measure.DOUBTFUL).values()) if evidence.ports.may_hide_timers else 0
    most = shares_of(tail).throttled
    return max(most - doubtful / (sum(tail) or 1), 0), most


def sleeps_in_tail(latencies: Latencies, evidence: Evidence) -> list[Sleep]:
    """The longest first."""
    whole, found = sum(latencies.tail()), []
    for reason, time in sorted(latencies.in_tail(Measure.ASLEEP).items(), key=lambda item: -item[1])[:LISTED_SLEEPS]:
        kind, address, group, pid = describe(reason, evidence)
        path, name = (evidence.path(group), evidence.name(group)) if group else (None, None)
        found.append(Sleep(kind, address, path, name, pid, time / whole))
    return found


def describe(reason: int, evidence: Evidence) -> tuple[str, str | None, int, int | None]:
    """Its kind, and the address, group and process of whoever it names."""
    number, party = reason >> DETAIL_BITS, evidence.ports.parties.get(reason)
    kind = Cause(number if number <= max(Cause) else Cause.UNKNOWN)
    party = party or Party(None, reason & DETAIL_MASK if kind == Cause.THREAD else NO_GROUP, None)
    return kind.name.lower(), party.address, party.group, party.pid


def _by_path(times: dict[int, float], evidence: Evidence) -> dict[str, float]:
    """The longest first. A cgroup that is made again has the same path."""
    found: dict[str, float] = {}
    for group, time in sorted(times.items(), key=lambda item: -item[1]):
        found[evidence.path(group)] = found.get(evidence.path(group), 0) + time
    return found


def figures_of(latencies: Latencies, evidence: Evidence) -> LatencyFigures:
    tail, every, bounds = latencies.tail(), latencies.between(0, 1), latencies.bounds
    held, own_cpu = _by_path(latencies.in_tail(Measure.HELD), evidence), _by_path(latencies.mean_own_cpu(), evidence)
    is_own_cpu_known = own_cpu and not evidence.ports.has_background_work
    return LatencyFigures(
        count=latencies.count,
        incomplete=latencies.total - latencies.count,
        delayed_by_throttle=latencies.delayed,
        latency_ns=bounds.lower,
        latency_is_lower_bound=bounds.upper != bounds.lower,
        latency_upper_ns=bounds.upper,
        tail=shares_of(tail),
        tail_throttled_range=throttled_range(latencies, evidence),
        tail_throttled_by={path: time / sum(tail) for path, time in held.items()},
        tail_blocked_on=sleeps_in_tail(latencies, evidence),
        overall=shares_of(every),
        mean_ns=Parts(*map(round, every)),
        tail_mean_ns=Parts(*map(round, tail)),
        own_cpu_mean_ns={path: round(time) for path, time in own_cpu.items()} if is_own_cpu_known else None,
        around=UsualPercentiles(
            *(shares_of(latencies.between(*each)) for each in (AROUND.p50, AROUND.p90, AROUND.p99))
        ),
    )
