"""When a recording's demand is not the demand that another limit would meet."""

import numpy as np

from tracer.arrays import tables
from tracer.arrays.intervals import Intervals
from tracer.measure.evidence import Evidence
from tracer.model.table import Spans
from tracer.model.whatif import Caveat
from tracer.units import SECOND, US, counted, show_cpus
from tracer.whatif.demand import Demand

CLOSED_LOOP = "closed_loop"
SATURATED = 0.9  # of the periods; in the others, a backlog may just have cleared
TURNAROUND = 300 * US  # from an answer to a waiting client's next request
NOTABLE_OTHER_LIMIT = 0.1  # of the time for which the replayed one held the target
FEWEST_REQUESTS, FEWEST_BURSTS, FEWEST_PERIODS = 10, 3, 5  # fewer show no pattern


def is_closed_loop(requests: Spans, bursts: Spans) -> bool:
    """Whether the client waits for answers before it sends more."""
    if (count := len(requests)) < FEWEST_REQUESTS:
        return False
    starts, ends = requests.start, np.sort(requests.end)
    edges = np.append(starts, ends)
    order = np.argsort(edges, kind="stable")
    in_flight, span = np.cumsum(np.where(order < count, 1, -1)), ends[-1] - starts[0]
    bursts = tables.take(bursts, (bursts.end > starts[0]) & (bursts.start < ends[-1]))
    if len(bursts) >= FEWEST_BURSTS:
        # With all its requests out it falls silent, where an open loop would have sent several more.
        full = np.flatnonzero(in_flight[:-1] == in_flight.max())
        silent = Intervals(Spans(edges[order][full], edges[order][full + 1])).covered(bursts)
        usual_gap = (span - bursts.length.sum()) / count
        if np.mean(silent > 2 * usual_gap) > 0.5:
            return True
    # Or most requests follow an answer at once, and most of its connections are busy most of the time.
    since_answer = starts - ends[(np.searchsorted(ends, starts, "right") - 1).clip(0)]
    return bool(np.median(abs(since_answer)) < TURNAROUND and requests.length.sum() / span >= in_flight.max() / 2)


def _is_saturated(evidence: Evidence, group: int, demand: Demand) -> bool:
    limits, requests = evidence.limits(group), demand.requests
    loaded = requests.end.max() - requests.start[0] if len(requests) else demand.duration
    periods = loaded / limits.period if limits.cpus else 0
    return periods >= FEWEST_PERIODS and evidence.spending_of(group).throttled_periods >= SATURATED * periods


def find(evidence: Evidence, group: int, demand: Demand) -> list[Caveat]:
    bursts, held_by, found = evidence.bursts, evidence.usage.target_held_by, {}
    if is_closed_loop(demand.requests, Spans(bursts.start - evidence.start, bursts.end - evidence.start)):
        found[CLOSED_LOOP] = (
            "The client waits for each answer, so it would send more under a higher limit and less under a lower one. "
            f"What holds: each 100m of limit serves at most {SECOND / 10 / demand.costs.mean():,.0f} requests a "
            "second. Record a fixed arrival rate, such as vegeta's -rate or k6's constant-arrival-rate."
        )
    if _is_saturated(evidence, group, demand):
        found["saturated"] = (
            "The cgroup was throttled in nearly every period, so its full demand never showed. What holds: it "
            f"needs more than {show_cpus(evidence.limits(group).cpus)}, and burst will not help. Record again with "
            "the limit doubled."
        )
    if evidence.lost or len(evidence.gaps_inside()):
        found["events_lost"] = (
            f"Part of the trace is missing ({counted(evidence.lost, 'event')} lost), and its work with it. Record "
            "again."
        )
    if evidence.requests.total and evidence.requests.bounds.upper.p99 is None:
        found["incomplete"] = (
            f"{counted(evidence.requests.total - evidence.requests.count, 'request')} had no answer in time, and the "
            "replay leaves them out. Record again with a higher limit."
        )
    if evidence.ports.multiplexed():
        found["multiplexed"] = (
            "Multiplexed requests cannot be replayed one by one, and their arrivals bunch behind stalls. Record "
            "over HTTP/1.1."
        )
    if any(other != group and time > NOTABLE_OTHER_LIMIT * held_by[group] for other, time in held_by.items()):
        found["other_limit"] = (
            "Another cgroup's limit also throttled the target, and the replay leaves that one out. Raise it, and "
            "record again."
        )
    return [Caveat(code, text) for code, text in found.items()]
