"""Puts the evidence, the verdict and the findings together as the summary."""

import numpy as np

from tracer.arrays import runs, tables
from tracer.diagnose import findings
from tracer.diagnose.action import prognosis_of
from tracer.diagnose.verdict import Diagnosis, diagnose, show_listeners
from tracer.measure.evidence import Evidence
from tracer.measure.families import by_family, requests_share
from tracer.measure.figures import figures_of
from tracer.measure.ports import Listener
from tracer.measure.ranking import largest
from tracer.measure.usage import NO_WAITS
from tracer.model.records import BPF_SCHEDULER
from tracer.model.sched import NO_GROUP
from tracer.model.summary import (
    Burst,
    Family,
    Host,
    Neighbour,
    Port,
    QuotaUse,
    SocketRequests,
    Spender,
    Summary,
    ThreadFigures,
    TracedCgroup,
    Verdict,
)
from tracer.model.table import UNKNOWN
from tracer.units import US, counted, show_time
from tracer.whatif.predict import Replays

WORST_BURSTS = 10
LISTED_NAMES = 20
NAMES_IN_A_NOTE = 3


def _cgroups(evidence: Evidence) -> list[TracedCgroup]:
    bursts, usage, found = evidence.bursts, evidence.usage, []
    stalled, counts = (runs.totals(bursts.group, each) for each in (bursts.length, np.ones(len(bursts))))
    for group in evidence.listed_groups:
        limits = evidence.limits(group)
        cgroup = TracedCgroup(
            path=evidence.path(group),
            name=evidence.name(group),
            quota_us=limits.quota // US or None,
            period_us=limits.period // US or None,
            burst_us=limits.burst // US if limits.quota else None,
            shares=limits.shares or None,
            cpu_ns=usage.cpu[group],
            average_use=evidence.average_use(group),
            throttled_ns=usage.throttled[group],
            stalled_ns=stalled.get(group, 0),
            bursts=counts.get(group, 0),
            runqueue_ns=usage.runqueue.get(group, NO_WAITS),
            cpu_stat_check=evidence.checks.get(group),
        )
        found.append(cgroup)
    return found


def _threads(evidence: Evidence) -> list[ThreadFigures]:
    return [
        ThreadFigures(thread.tid, thread.pid, thread.comm, evidence.path(thread.group), policy, *times)
        for thread, times, policy in sorted(evidence.threads.of_target, key=lambda each: -each.times.running)
    ]


def _worst_bursts(evidence: Evidence) -> list[Burst]:
    bursts = evidence.published_bursts()
    worst = tables.take(bursts, np.lexsort((-bursts.length, -bursts.delayed))[:WORST_BURSTS])
    return [
        Burst(evidence.path(group), start, end, evidence.time_of_day(start), None if delayed == UNKNOWN else delayed)
        for group, start, end, delayed in tables.rows(worst.group, worst.start, worst.end, worst.delayed)
    ]


def _port(listener: Listener, evidence: Evidence) -> Port:
    is_paired = not listener.is_multiplexed
    return Port(
        transport=listener.transport,
        port=listener.port,
        inner=listener.is_inner,
        multiplexed=listener.is_multiplexed,
        untimed=listener.is_untimed,
        requests=figures_of(listener.timed, evidence) if listener.is_timed else None,
        unread=figures_of(listener.unread, evidence) if not is_paired and listener.unread.total else None,
        unanswered=listener.unanswered if is_paired and not listener.is_untimed else None,
        streams=listener.streams,
        unrequested=listener.unrequested,
        missed=listener.missed,
        dropped=listener.dropped,
    )


def _socket_requests(evidence: Evidence) -> SocketRequests | None:
    if not evidence.requests.total:
        return None
    unanswered = sum(
        each.unanswered for each in evidence.ports.entries if not each.is_multiplexed and not each.is_untimed
    )
    return SocketRequests(**vars(figures_of(evidence.requests, evidence)), unanswered=unanswered)


def _notes(evidence: Evidence, cgroups: list[TracedCgroup]) -> list[str]:
    notes = [f"Not traced: {feature}, because {why}." for feature, why in evidence.header.missing.items()]
    if (untimed := evidence.ports.untimed()) and not evidence.logged:
        fix = "To time it, pass the load tool's log with --requests."
        notes.append(f"Data arrived on {show_listeners(untimed)} and was not timed. {fix}")
    if (sealed := evidence.ports.sealed()) and not evidence.logged and not evidence.header.missing:
        notes.append(
            f"The protocol on {show_listeners(sealed)} cannot be seen, as under TLS that is older than the trace. If "
            "it is HTTP/2, streams that are sent together count as one request."
        )
    for policy, threads in evidence.exempt_threads().items():
        names = ", ".join(sorted({thread.comm for thread in threads})[:NAMES_IN_A_NOTE])
        real_time = "Real-time throttling, as by cpu.rt_runtime_us or kernel.sched_rt_runtime_us,"
        other = "Throttling by the BPF scheduler" if policy == BPF_SCHEDULER else real_time
        notes.append(
            f"{counted(len(threads), 'thread')} ({names}) ran under {policy}, where the kernel does not apply CPU "
            f"limits. {other} is not measured, and counts as run-queue time."
        )
    for cgroup in cgroups:
        if (check := cgroup.cpu_stat_check) and not check.agrees:
            traced, kernel = show_time(check.traced_ns), show_time(check.kernel_ns)
            notes.append(f"The trace has {traced} of throttles for {cgroup.name}, but cpu.stat grew by {kernel}.")
    if undescribed := evidence.usage.undescribed:
        notes.append(
            f"Left out {show_time(undescribed)} of threads whose descriptions are missing, and their requests."
        )
    if forgotten := evidence.threads.forgotten:
        notes.append(f"{counted(forgotten, 'brief thread')} count toward their cgroups but are not listed.")
    return evidence.notes + notes


def _verdict(evidence: Evidence, diagnosis: Diagnosis, replays: Replays) -> Verdict:
    prognosis = prognosis_of(evidence, diagnosis, replays)
    found, action = findings.find(evidence, diagnosis, prognosis.action)
    culprit = None if diagnosis.culprit is None else evidence.path(diagnosis.culprit)
    return Verdict(diagnosis.cause, culprit, prognosis.text, prognosis.without_limit, action, found)


def _quota_use(evidence: Evidence, group: int) -> QuotaUse | None:
    families = [
        Family(name, evidence.path(own), cpu) for (name, own), cpu in largest(by_family(evidence, group), LISTED_NAMES)
    ]
    return QuotaUse(evidence.path(group), requests_share(evidence, group), families) if families else None


def summarise(evidence: Evidence, replays: Replays) -> Summary:
    """The verdict is drawn from the same evidence as the replays."""
    diagnosis, header, cgroups = diagnose(replays.evidence), evidence.header, _cgroups(evidence)
    ports = [_port(each, evidence) for each in sorted(evidence.ports.listed(), key=lambda each: each.is_inner)]
    own = [each for each in evidence.listed_groups if each in evidence.spending]
    # Nested limits would count the same CPU time twice, so one group speaks for all.
    spent_in = diagnosis.culprit or max(own, key=evidence.usage.throttled.__getitem__, default=NO_GROUP)
    spenders = largest(evidence.spending_of(spent_in).by_name, LISTED_NAMES)
    neighbours = largest(evidence.neighbours.delays, LISTED_NAMES)
    names = ((evidence.path(group), evidence.name(group)) for group in evidence.cgroups)
    return Summary(
        target=header.target,
        host=Host(header.host, header.kernel, header.cpus, header.cgroup_version),
        loader=header.loader,
        duration_ns=evidence.duration,
        switches=evidence.usage.switches,
        lost_events=evidence.lost,
        unseen_ns=evidence.unseen,
        verdict=_verdict(replays.evidence, diagnosis, replays),
        notes=_notes(evidence, cgroups),
        cgroups=cgroups,
        worst_bursts=_worst_bursts(evidence),
        threads=_threads(evidence),
        spenders=[Spender(comm, evidence.path(group), cpu) for (comm, group), cpu in spenders],
        quota_use=_quota_use(evidence, spent_in),
        neighbours=[Neighbour(comm, evidence.path(group), delay) for (comm, group), delay in neighbours],
        requests=evidence.logged.figures if evidence.logged else _socket_requests(evidence),
        ports=ports,
        names={path: name for path, name in names if name != path},
    )
