"""What happened during the trace that bears on reading it."""

import math
from itertools import groupby

from tracer.analysis.evidence import Evidence
from tracer.analysis.findings.quota import Finding
from tracer.analysis.requests import shares, show_listener, show_listeners
from tracer.analysis.verdict import Verdict
from tracer.host.cgroups import CpuLimits
from tracer.units import counted, show_cpus, show_share, show_time


def events_lost(evidence: Evidence, verdict: Verdict) -> Finding:
    if not evidence.lost:
        return None
    unseen = evidence.unseen(evidence.pipeline.start, evidence.pipeline.end)
    left_out = f"; {show_time(unseen)} of the trace and {counted(evidence.sockets.unmeasured, 'request')} are left out"
    return (
        f"{counted(evidence.lost, 'event')} went unrecorded{left_out if unseen else ''}.",
        "Give cgtrace CPU time: run `cgtrace record` outside any limited cgroup, and report afterwards.",
    )


def _show_limit(limits: CpuLimits) -> str:
    if not limits.quota or not limits.period:
        return "none"
    burst = f" with {show_time(limits.burst)} of burst" if limits.burst else ""
    return f"{show_cpus(limits.quota / limits.period)} per {show_time(limits.period)}{burst}"


def limit_changed(evidence: Evidence, verdict: Verdict) -> Finding:
    for group in evidence.listed_groups():
        shown = [each for each, _ in groupby(map(_show_limit, evidence.limit_history(group)))]
        if len(shown) > 1:
            since = [time for time, _ in evidence.catalog.group(group).limits if time < evidence.pipeline.end][-1]
            return (
                f"The limit of {evidence.name(group)} changed from {shown[0]} to {shown[-1]}"
                f"{f', in {len(shown) - 1} steps' if len(shown) > 2 else ''}; these figures mix them.",
                f"Report on the last one alone with --from {math.ceil(since / 1e8) / 10}s.",
            )
    return None


def multiplexed(evidence: Evidence, verdict: Verdict) -> Finding:
    listeners, unread = evidence.sockets.multiplexed(), evidence.sockets.unread()
    if not listeners or evidence.logged:
        return None
    where = show_listeners(listeners)
    text = f"Requests overlap on the connections of {where} (HTTP/2, gRPC or pipelining), so they cannot be timed."
    if unread.count:
        part, share = max(shares(unread.tail()).items(), key=lambda item: item[1])
        text += (
            f" Data sat unread for {show_time(unread.histogram.percentiles(99)['p99'])} at p99, {show_share(share)} "
            f"{part}."
        )
    return text, "Pass the client's log: `h2load --log-file LOG` or `k6 run --out json=LOG`, then --requests LOG."


def listen_overflow(evidence: Evidence, verdict: Verdict) -> Finding:
    dropped = [each for each in evidence.sockets.describe() if each["dropped"]]
    if not dropped:
        return None
    text = "; ".join(
        f"{show_listener(each['transport'], each['port'])} dropped "
        + counted(each["dropped"], "datagram" if each["transport"] == "udp" else "connection attempt")
        for each in dropped
    )
    is_udp = dropped[0]["transport"] == "udp"
    fix = (
        "the receive buffer (SO_RCVBUF, net.core.rmem_max)" if is_udp else "the listen backlog (and net.core.somaxconn)"
    )
    return f"Queues overflowed: {text}. Clients wait to retry, and no figure here shows that delay.", f"Raise {fix}."
