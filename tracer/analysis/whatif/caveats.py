"""When a recording's demand is not the demand that another limit would meet."""

import numpy as np

from tracer import tables
from tracer.analysis.evidence import Evidence
from tracer.analysis.intervals import Intervals, lengths
from tracer.analysis.whatif.demand import Demand
from tracer.tables import Json, Table
from tracer.units import US, counted, show_cpus

SATURATED = 0.9
TURNAROUND = 300 * US


def is_closed_loop(requests: Table, bursts: Table) -> bool:
    """Whether the client waits for answers before it sends more."""
    if (count := tables.size(requests)) < 10:
        return False
    starts, ends = requests["start"], np.sort(requests["end"])
    edges = np.append(starts, ends)
    order = np.argsort(edges, kind="stable")
    in_flight = np.cumsum(np.where(order < count, 1, -1))
    span = ends[-1] - starts[0]
    bursts = tables.take(bursts, (bursts["end"] > starts[0]) & (bursts["start"] < ends[-1]))
    if tables.size(bursts) >= 3:
        # With all its requests out it falls silent, where an open loop would have sent several more.
        full = np.flatnonzero(in_flight[:-1] == in_flight.max())
        silent = Intervals(0 * full, edges[order][full], edges[order][full + 1]).covered(
            0, bursts["start"], bursts["end"]
        )
        if np.mean(silent > 2 * (span - lengths(bursts).sum()) / count) > 0.5:
            return True
    since_answer = starts - ends[(np.searchsorted(ends, starts, "right") - 1).clip(0)]
    return bool(np.median(abs(since_answer)) < TURNAROUND and lengths(requests).sum() / span >= in_flight.max() / 2)


def _is_saturated(evidence: Evidence, group: int, demand: Demand) -> bool:
    limits, requests = evidence.limits(group), demand.requests
    loaded = requests["end"].max() - requests["start"][0] if tables.size(requests) else demand.duration
    periods = loaded / limits.period if limits.quota and limits.period else 0
    return periods >= 5 and evidence.spenders.groups[group].throttled_periods >= SATURATED * periods


def find(evidence: Evidence, group: int, demand: Demand) -> list[Json]:
    bursts, origin, found = evidence.pipeline.bursts.table(), evidence.pipeline.start, {}
    if is_closed_loop(demand.requests, bursts | {edge: bursts[edge] - origin for edge in ("start", "end")}):
        cost = demand.requests["cost"].mean()
        found["closed_loop"] = (
            "The client waits for each answer, so it would send more under a higher limit and less under a lower one. "
            f"What holds: each 100m of limit serves at most {1e8 / cost:,.0f} requests a second. "
            "Record a fixed arrival rate, such as vegeta's -rate or k6's constant-arrival-rate."
        )
    if _is_saturated(evidence, group, demand):
        found["saturated"] = (
            "The cgroup was throttled in nearly every period, so its full demand never showed. What holds: it "
            f"needs more than {show_cpus(evidence.cpus_allowed(group))}, and burst will not help. Record again with "
            "the limit doubled."
        )
    if evidence.lost or tables.size(evidence.pipeline.gaps_in_span()):
        found["events_lost"] = (
            f"Part of the trace is missing ({counted(evidence.lost, 'event')} lost), and its work with it. Record "
            "again."
        )
    if evidence.sockets.multiplexed():
        found["multiplexed"] = (
            "Multiplexed requests cannot be replayed one by one, and their arrivals bunch behind stalls. Record "
            "over HTTP/1.1."
        )
    if any(
        cpu
        for other, cpu in evidence.usage.target_held_by.items()
        if other != group and cpu > 0.1 * evidence.usage.target_held_by[group]
    ):
        found["other_limit"] = (
            "Another cgroup's limit also throttled the target, and the replay leaves that one out. Raise it, and "
            "record again."
        )
    return [{"code": code, "text": text} for code, text in found.items()]
