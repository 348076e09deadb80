"""Where the target's threads are, and whom they compete with."""

from collections import Counter, defaultdict

from tracer.analysis.advice import COMMAND, set_weight, show_weight, write_command
from tracer.analysis.catalog import Thread
from tracer.analysis.evidence import Evidence
from tracer.analysis.findings.quota import Finding
from tracer.analysis.verdict import Verdict
from tracer.records import COLUMNS
from tracer.units import SECOND, counted, show_cpus, show_share, show_time

PLAIN_THREAD_SHARES = 1024
HEAVIER = 1.5
NOTABLE_DELAY_SHARE = 0.3
ROOM = 0.3  # of a CPU, idle
RECORDED_CPUS = 8 * COLUMNS["thread"]["affinity"].itemsize


def _targets(evidence: Evidence) -> list[Thread]:
    return [thread for thread in evidence.catalog.threads.values() if thread.was_target]


def threads_split(evidence: Evidence, verdict: Verdict) -> Finding:
    processes = defaultdict(list)
    for thread in _targets(evidence):
        if thread.pid and (thread.until is None or thread.until > evidence.pipeline.end - SECOND):
            processes[thread.pid].append(thread)
    split = {pid: threads for pid, threads in processes.items() if len({each.group for each in threads}) > 1}
    if not split:
        return None
    pid, threads = max(split.items(), key=lambda item: sum(thread.throttled for thread in item[1]))
    main = next((thread for thread in threads if thread.tid == pid), threads[0])
    places = ", ".join(
        f"{count} in {evidence.name(group)} (limit {show_cpus(evidence.cpus_allowed(group))})"
        for group, count in Counter(thread.group for thread in threads).most_common()
    )
    return (
        f"The {len(threads)} threads of {main.comm} (PID {pid}) are in different cgroups: {places}. "
        f"/proc/{pid}/cgroup shows only the main thread's, and writing a PID to `tasks` moves only that one.",
        f"Move them all: {write_command(evidence.header, evidence.path(main.group), 'cgroup.procs', pid)}",
    )


def _rivals(evidence: Evidence, own: int, other: int) -> tuple[int, int] | None:
    """Weights compete between siblings: our group at the level where the two part, and their shares."""
    ours, theirs = evidence.catalog.lineage(own), evidence.catalog.lineage(other)
    mine = next((group for group in reversed(ours) if group not in theirs), None)
    rival = next((group for group in reversed(theirs) if group not in ours), None)
    if mine is None:
        return None
    return mine, PLAIN_THREAD_SHARES if rival is None else evidence.limits(rival).shares


def low_weight(evidence: Evidence, verdict: Verdict) -> Finding:
    if verdict.cause != "runqueue" or not _targets(evidence):
        return None
    worst, outweighed = max(_targets(evidence), key=lambda thread: thread.runqueue), []
    own = worst.group
    for (name, other), delay in evidence.neighbours.delays.most_common(100):
        if worst.exempt_policy or (name, other) in evidence.neighbours.real_time:  # weights play no part
            continue
        if (rivals := _rivals(evidence, own, other)) and rivals[1] >= HEAVIER * evidence.limits(rivals[0]).shares:
            outweighed.append((delay, name, other, *rivals))
    delay = sum(each[0] for each in outweighed)
    # The probes keep only a CPU's last few holders, so part of a long wait can go unnamed.
    named, target = evidence.neighbours.delays.total(), evidence.usage.target
    enough = max(NOTABLE_DELAY_SHARE * named, min(NOTABLE_DELAY_SHARE * target["runqueue"], target["running"]))
    if not outweighed or delay < enough:
        return None
    (_, name, other, mine, theirs), header = outweighed[0], evidence.header
    return (
        f"The target queued for {show_time(delay)} behind heavier groups: {name} in {evidence.name(other)} competes "
        f"with {show_weight(header, theirs)}, against {show_weight(header, evidence.limits(mine).shares)} for "
        f"{evidence.name(mine)}.",
        f"Match that weight: {set_weight(header, evidence.path(mine), theirs)}",
    )


def pinned(evidence: Evidence, verdict: Verdict) -> Finding:
    idle = evidence.idle_shares()
    if max(idle, default=0) >= RECORDED_CPUS:  # a thread may be allowed on one that its record has no bit for
        return None
    roomy = sum(1 << cpu for cpu, share in idle.items() if share >= ROOM)

    def is_confined(thread: Thread) -> bool:
        """Kept off a CPU that has clearly more room than any of its own."""
        own = max((share for cpu, share in idle.items() if thread.cpus >> cpu & 1), default=1)
        return bool(roomy & ~thread.cpus) and own < max(idle.values())

    confined = [thread for thread in _targets(evidence) if thread.runqueue and is_confined(thread)]
    queued = sum(thread.runqueue for thread in confined)
    if verdict.cause != "runqueue" or not confined or queued < evidence.usage.target["runqueue"] / 2:
        return None
    worst = max(confined, key=lambda thread: thread.runqueue)
    allowed = ",".join(str(cpu) for cpu in idle if worst.cpus >> cpu & 1)
    spare = max((cpu for cpu in idle if not worst.cpus >> cpu & 1), key=idle.__getitem__)
    return (
        f"{counted(len(confined), 'thread')} allowed only on CPU {allowed} queued for {show_time(queued)}, "
        f"while CPU {spare} was {show_share(min(idle[spare], 1))} idle.",
        f"Widen cpuset.cpus (--cpuset-cpus, AllowedCPUs=), or the affinity: {COMMAND}sudo taskset -apc "
        f"{allowed},{spare} {worst.pid}",
    )
