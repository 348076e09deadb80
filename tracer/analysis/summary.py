"""The summary that --json prints and every report is drawn from."""

from collections import Counter

import numpy as np

from tracer import tables
from tracer.analysis import findings
from tracer.analysis.evidence import Evidence
from tracer.analysis.intervals import lengths
from tracer.analysis.policies import BPF_SCHEDULER
from tracer.analysis.requests import show_listeners
from tracer.analysis.verdict import decide
from tracer.host.cgroups import CpuLimits
from tracer.host.containers import short_name
from tracer.tables import Json, Table
from tracer.units import US, counted, show_time

WORST_BURSTS = 10
LISTED_NAMES = 20
NAMES_IN_A_NOTE = 3


def describe_cgroup(path: str, limits: CpuLimits, runqueue: Json, **measured: int | float | None) -> Json:
    return {
        "path": path,
        "name": short_name(path),
        "quota_us": limits.quota // US or None,
        "period_us": limits.period // US or None,
        "burst_us": limits.burst // US if limits.quota else None,
        "shares": limits.shares or None,
        **measured,
        "runqueue_ns": runqueue,
    }


def _cgroup(evidence: Evidence, group: int, bursts: Table) -> Json:
    own, check = lengths(bursts)[bursts["group"] == group], evidence.crosscheck.compare(group)
    waits = evidence.usage.runqueue_under(group)
    described = describe_cgroup(
        evidence.path(group),
        evidence.limits(group),
        {"count": waits.count, "sum": int(waits.sums.sum()), **waits.percentiles(50, 99)},
        cpu_ns=evidence.usage.cpu[group],
        average_use=evidence.average_use(group),
        throttled_ns=evidence.usage.throttled[group],
        stalled_ns=int(own.sum()),
        bursts=len(own),
    )
    return described | {
        "cpu_stat_check": check and {"kernel_ns": check.kernel, "traced_ns": check.traced, "agrees": check.agrees}
    }


def _threads(evidence: Evidence) -> list[Json]:
    start, end, found = evidence.pipeline.start, evidence.pipeline.end, []
    for thread in evidence.catalog.threads.values():
        first, last = max(thread.since, start), end if thread.until is None else min(thread.until, end)
        if thread.was_target and first <= last:
            seen = last - first - (evidence.unseen(first, last) if tables.size(evidence.pipeline.gaps) else 0)
            found.append(
                {
                    "tid": thread.tid,
                    "pid": thread.pid,
                    "comm": thread.comm,
                    "cgroup": evidence.path(thread.group),
                    "exempt_policy": thread.exempt_policy,
                    "running_ns": thread.running,
                    "throttled_ns": thread.throttled,
                    "runqueue_ns": thread.runqueue,
                    "blocked_ns": max(seen - thread.running - thread.throttled - thread.runqueue, 0),
                }
            )
    return sorted(found, key=lambda each: -each["running_ns"])


def _ranking(evidence: Evidence, amounts: Counter[tuple[str, int]], key: str) -> list[Json]:
    ranked = amounts.most_common(LISTED_NAMES)
    return [{"comm": comm, "cgroup": evidence.path(group), key: amount} for (comm, group), amount in ranked]


def _requests(evidence: Evidence, ports: list[Json]) -> Json | None:
    if not (requests := evidence.requests()).count:
        return None
    from_sockets = {"source": "sockets", "unanswered": sum(each["unanswered"] or 0 for each in ports)}
    return (evidence.logged[1] if evidence.logged else from_sockets) | requests.describe()


def describe_bursts(evidence: Evidence, bursts: Table) -> list[Json]:
    return [
        {
            "cgroup": evidence.path(group),
            "start_ns": start,
            "end_ns": end,
            "requests_delayed": None if delayed < 0 else delayed,
        }
        for group, start, end, delayed in tables.rows(bursts, "group", "start", "end", "delayed")
    ]


def _notes(evidence: Evidence, cgroups: list[Json]) -> list[str]:
    notes = [f"Not traced: {feature}, because {why}." for feature, why in evidence.header.missing.items()]
    if (untimed := evidence.sockets.untimed()) and not evidence.logged:
        fix = "To time it, pass the load tool's log with --requests."
        notes.append(f"Data arrived on {show_listeners(untimed)} and was not timed. {fix}")
    for policy, threads in evidence.exempt_threads().items():
        names = ", ".join(sorted({thread.comm for thread in threads})[:NAMES_IN_A_NOTE])
        other = "Throttling by the BPF scheduler" if policy == BPF_SCHEDULER else "Real-time throttling"
        notes.append(
            f"{counted(len(threads), 'thread')} ({names}) ran under {policy}, where the kernel does not apply CPU "
            f"limits. {other} is not measured, and counts as run-queue time."
        )
    for cgroup in cgroups:
        if (check := cgroup["cpu_stat_check"]) and not check["agrees"]:
            traced, kernel = show_time(check["traced_ns"]), show_time(check["kernel_ns"])
            notes.append(f"The trace has {traced} of throttles for {cgroup['name']}, but cpu.stat grew by {kernel}.")
    if forgotten := evidence.catalog.forgotten:
        notes.append(f"{counted(forgotten, 'brief thread')} count toward their cgroups but are not listed.")
    return evidence.notes + notes


def summarise(evidence: Evidence) -> Json:
    verdict, bursts, header = decide(evidence), evidence.bursts(), evidence.header
    cgroups = [_cgroup(evidence, group, bursts) for group in evidence.listed_groups()]
    spendings, ports = evidence.spenders.groups, evidence.sockets.describe()
    # Nested limits would count the same CPU time twice, so one group speaks for all.
    spender = verdict.culprit or max(spendings, key=evidence.usage.throttled.__getitem__, default=0)
    worst = np.lexsort((-lengths(bursts), -bursts["delayed"]))[:WORST_BURSTS]
    return {
        "schema": "cgtrace.summary/1",
        "target": header.target,
        "host": {
            "name": header.host,
            "kernel": header.kernel,
            "cpus": header.cpus,
            "cgroup_version": header.cgroup_version,
        },
        "loader": header.loader,
        "duration_ns": evidence.duration,
        "switches": evidence.usage.switches,
        "lost_events": evidence.lost,
        "unseen_ns": evidence.unseen(evidence.pipeline.start, evidence.pipeline.end),
        "verdict": {
            "cause": verdict.cause,
            "cgroup": None if verdict.culprit is None else evidence.path(verdict.culprit),
            "text": verdict.text,
            "findings": findings.find(evidence, verdict),
        },
        "notes": _notes(evidence, cgroups),
        "cgroups": cgroups,
        "worst_bursts": describe_bursts(evidence, tables.take(bursts, worst)),
        "threads": _threads(evidence),
        "spenders": _ranking(evidence, spendings[spender].by_name if spender else Counter(), "cpu_ns"),
        "neighbours": _ranking(evidence, evidence.neighbours.delays, "delay_ns"),
        "requests": _requests(evidence, ports),
        "ports": ports,
    }
