"""When a recording's demand is not the demand that another limit would meet."""

import numpy as np

from tracer.arrays import tables
from tracer.arrays.intervals import Intervals
from tracer.measure.evidence import Evidence
from tracer.measure.figures import NOTABLE_RANGE, throttled_range
from tracer.measure.knobs import Knob
from tracer.model.table import Column, Spans
from tracer.model.whatif import Caveat
from tracer.units import SECOND, US, counted, show_cpus, show_time
from tracer.whatif.demand import Arrivals, Demand
from tracer.whatif.load import Load

SATURATED, HIDDEN_TIMERS = "saturated", "hidden_timers"
SATURATED_SHARE = 0.9  # of the periods; in the others, a backlog may just have cleared
TURNAROUND = 300 * US  # from an answer to a waiting client's next request
RANDOM = (0.6, 1.3)  # the deviation of the gaps between arrivals, over their mean: 0 at a fixed rate, 1 if random
BY_CHANCE = 3.0  # standard deviations; an open loop goes past them once in a thousand runs
HELD_BACK = 0.8  # of the arrivals that were to be expected
STEADY = 0.05  # a pause that varies by less is the client's own timer
NOTABLY_UNSEEN = 0.02  # of the duration
FEWEST_REQUESTS, FEWEST_BURSTS, FEWEST_PERIODS = 10, 3, 5  # fewer show no pattern


def _slows_down(starts: Column, busy: Spans) -> bool:
    """Whether random arrivals thin out while many requests are in flight, as when there are only so many clients."""
    gaps = np.diff(starts)
    if not RANDOM[0] * gaps.mean() < gaps.std() < RANDOM[1] * gaps.mean():
        return False
    share = Intervals(busy).covered(Spans(starts[:-1], starts[1:])).sum() / gaps.sum()
    came, expected = np.count_nonzero(Intervals(busy).covered(Spans(starts - 1, starts))), share * len(gaps)
    return bool(came < min(HELD_BACK * expected, expected - BY_CHANCE * np.sqrt(expected * (1 - share))))


def is_closed_loop(requests: Spans, bursts: Spans) -> bool:
    """Whether the client waits for answers before it sends more."""
    if (count := len(requests)) < FEWEST_REQUESTS:
        return False
    starts, ends = requests.start, np.sort(requests.end)
    edges = np.append(starts, ends)
    order = np.argsort(edges, kind="stable")
    in_flight, span = np.cumsum(np.where(order < count, 1, -1)), ends[-1] - starts[0]
    stretches, most = Spans(edges[order][:-1], edges[order][1:]), in_flight.max()
    silences = tables.take(stretches, in_flight[:-1] == most)
    if _slows_down(starts, tables.take(stretches, in_flight[:-1] >= most / 2)):
        return True
    bursts = tables.take(bursts, (bursts.end > starts[0]) & (bursts.start < ends[-1]))
    if len(bursts) >= FEWEST_BURSTS:
        # With all its requests out it falls silent, where an open loop would have sent several more.
        silent = Intervals(silences).covered(bursts)
        usual_gap = (span - bursts.length.sum()) / count
        if np.mean(silent > 2 * usual_gap) > 0.5:
            return True
    # Or most requests follow an answer at once, and most of its connections are busy most of the time.
    since_answer = starts - ends[(np.searchsorted(ends, starts, "right") - 1).clip(0)]
    return bool(np.median(abs(since_answer)) < TURNAROUND and requests.length.sum() / span >= most / 2)


def _thinks_between_requests(requests: Arrivals) -> bool:
    """Whether each connection asks again a fixed time after its answer, however long that took."""
    requests = tables.sorted_by(requests, requests.socket, requests.start)
    rows = np.flatnonzero(requests.socket[1:] == requests.socket[:-1])
    pauses, latencies = requests.start[rows + 1] - requests.end[rows], requests.length[rows]
    if len(rows) < FEWEST_REQUESTS:
        return False
    slack = max(STEADY * np.median(pauses), 2 * TURNAROUND)
    were_slow = latencies > np.percentile(latencies, 10) + 4 * slack
    is_usual = abs(pauses[were_slow] - np.median(pauses)) < slack
    return len(is_usual) >= FEWEST_REQUESTS and bool(is_usual.mean() > 0.7)


def _is_saturated(evidence: Evidence, knob: Knob, demand: Demand) -> bool:
    limits, requests = evidence.limits(knob.group), demand.requests
    idle = demand.duration - (requests.end.max() - requests.start[0]) if len(requests) else 0  # around the load
    periods = (evidence.duration - max(idle, 0)) / limits.period if limits.cpus else 0
    throttled = max(evidence.spending_of(each).throttled_periods for each in knob.groups)
    return periods >= FEWEST_PERIODS and throttled >= SATURATED_SHARE * (periods - 1)  # the last has not ended


def _has_hidden_timers(evidence: Evidence) -> bool:
    low, high = throttled_range(evidence.requests, evidence)
    return high - low >= NOTABLE_RANGE


def find(evidence: Evidence, knob: Knob, demand: Demand, load: Load) -> list[Caveat]:
    requests, limit, found = evidence.requests, show_cpus(evidence.limits(knob.group).cpus), []
    has_requests = bool(len(demand.requests))
    if evidence.ports.multiplexed() and not evidence.logged:
        text = "Multiplexed requests cannot be replayed one by one."
        found.append(Caveat("multiplexed", text, "record again, and pass the client's log with --requests"))
    if is_closed_loop(demand.requests, demand.bursts) or _thinks_between_requests(demand.requests):
        rate = SECOND / 10 * len(demand.requests) / max(load.work.total, 1)
        text = (
            "The client waits for each answer, so it would send more under a higher limit. Each 100m serves at most "
            f"{rate:,.0f} requests a second."
        )
        remedy = "record again at a fixed arrival rate, such as vegeta's -rate or k6's constant-arrival-rate"
        found.append(Caveat("closed_loop", text, remedy))
    if _is_saturated(evidence, knob, demand):
        text = f"It was throttled in nearly every period, so all that shows is that it needs more than {limit}."
        found.append(Caveat(SATURATED, text, "record again under a higher limit"))
    if evidence.unseen > NOTABLY_UNSEEN * evidence.duration:
        text = f"{show_time(evidence.unseen)} of the trace is missing, and its work with it."
        remedy = "record again" + ", with cgtrace outside any limited cgroup" * bool(evidence.lost)
        found.append(Caveat("events_lost", text, remedy))
    if has_requests and requests.bounds.upper.p99 is None:
        text = f"How much CPU the {counted(requests.total - requests.count, 'incomplete request')} needed is not known."
        found.append(Caveat("incomplete", text, "record again under a higher limit"))
    if has_requests and _has_hidden_timers(evidence):
        text = "The server's own timers, which the kernel cannot see, may have run through some of the stalls."
        found.append(Caveat(HIDDEN_TIMERS, text, "record again under a higher limit, to compare with `cgtrace diff`"))
    return found
