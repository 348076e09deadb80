"""What happened during the trace that bears on reading it."""

import math
from itertools import groupby

from tracer.diagnose.advice import Advice
from tracer.diagnose.findings.rule import Found
from tracer.diagnose.verdict import Diagnosis, show_listeners
from tracer.measure.evidence import Evidence
from tracer.measure.latencies import shares_of
from tracer.model.limits import CpuLimits
from tracer.units import SECOND, counted, show_cpus, show_share, show_time


def events_lost(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not evidence.lost:
        return None
    left_out = (
        f"; {show_time(evidence.unseen)} of the trace and {counted(evidence.ports.unmeasured, 'request')} are left out"
    )
    return Found(
        f"{counted(evidence.lost, 'event')} went unrecorded{left_out if evidence.unseen else ''}.",
        Advice("Give cgtrace CPU time: run `cgtrace record` outside any limited cgroup, and report afterwards."),
    )


def _show_limit(limits: CpuLimits) -> str:
    if not limits.cpus:
        return "none"
    burst = f" with {show_time(limits.burst)} of burst" if limits.burst else ""
    return f"{show_cpus(limits.cpus)} per {show_time(limits.period)}{burst}"


def limit_changed(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    for group in evidence.listed_groups:
        if len(history := evidence.limit_history(group)) == 1:
            continue
        if len(shown := [each for each, _ in groupby(map(_show_limit, history))]) > 1:
            since = max(time for time, _ in evidence.cgroups[group].limits if time < evidence.end)
            return Found(
                f"The limit of {evidence.name(group)} changed from {shown[0]} to {shown[-1]}"
                f"{f', in {len(shown) - 1} steps' if len(shown) > 2 else ''}; these figures mix them.",
                Advice(f"Report on the last one alone with --from {math.ceil(10 * since / SECOND) / 10}s."),
            )
    return None


def multiplexed(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    if not (listeners := evidence.ports.multiplexed()) or evidence.logged:
        return None
    text = (
        f"Requests overlap on the connections of {show_listeners(listeners)} (pipelining, or HTTP/2 whose frames "
        "cannot be read, as under TLS), so they cannot be timed."
    )
    if (unread := evidence.ports.unread()).total:
        part, share = max(shares_of(unread.tail()).named().items(), key=lambda item: item[1])
        text += f" Data sat unread for {show_time(unread.p99)} at p99, {show_share(share)} {part}."
    fix = "Pass the client's log, as from `ghz -O json` or `h2load --log-file`, with --requests LOG."
    return Found(text, Advice(fix))


def listen_overflow(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    full = sorted((each for each in evidence.ports.listeners if each.dropped), key=lambda each: -each.timed.total)
    if not full:
        return None
    text = "; ".join(
        f"{show_listeners([each])} dropped "
        + counted(each.dropped, "datagram" if each.transport == "udp" else "connection attempt")
        for each in full
    )
    buffer, backlog = "the receive buffer (SO_RCVBUF, net.core.rmem_max)", "the listen backlog (and net.core.somaxconn)"
    return Found(
        f"Queues overflowed: {text}. Clients wait to retry, and no figure here shows that delay.",
        Advice(f"Raise {buffer if full[0].transport == 'udp' else backlog}."),
    )
