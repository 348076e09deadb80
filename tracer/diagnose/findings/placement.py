"""Where the target's threads are, and whom they compete with."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tracer.diagnose.advice import SHARES_OF_A_CPU, Advice, set_weight, show_weight, write_to
from tracer.diagnose.findings.rule import Found
from tracer.diagnose.verdict import Diagnosis
from tracer.measure.evidence import Evidence
from tracer.measure.threads import ThreadUse
from tracer.units import SECOND, counted, show_cpus, show_share, show_time

STILL_THERE = SECOND  # a thread that ended this close to the end went with the trace
HEAVIER = 1.5  # a smaller difference in weight changes little
NOTABLE_DELAY_SHARE = 0.3
WEIGHED_NEIGHBOURS = 100  # the worst; the rest cannot add up to much
ROOM = 0.3  # of a CPU, idle
RECORDED_CPUS = 256  # a thread's record has a bit for only these


def threads_split(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    processes: dict[int, list[ThreadUse]] = defaultdict(list)
    for use in evidence.threads.of_target:
        if use.thread.pid and (use.thread.until is None or use.thread.until > evidence.end - STILL_THERE):
            processes[use.thread.pid].append(use)
    if not (split := [pid for pid, uses in processes.items() if len({each.thread.group for each in uses}) > 1]):
        return None
    pid = max(split, key=lambda pid: sum(each.times.throttled for each in processes[pid]))
    threads = [each.thread for each in processes[pid]]
    main = next((thread for thread in threads if thread.tid == pid), threads[0])
    places = ", ".join(
        f"{count} in {evidence.name(group)} (limit {show_cpus(evidence.limits(group).cpus)})"
        for group, count in Counter(thread.group for thread in threads).most_common()
    )
    return Found(
        f"The {len(threads)} threads of {main.comm} (PID {pid}) are in different cgroups: {places}. "
        f"/proc/{pid}/cgroup shows only the main thread's, and writing a PID to `tasks` moves only that one.",
        write_to(evidence.header, evidence.path(main.group), "cgroup.procs", pid).after(
            f"Move all the threads of {main.comm}"
        ),
    )


class _Contest(NamedTuple):
    """Weights compete between siblings, at the level where two groups' lineages part."""

    ours: int  # our group at that level
    their_shares: int


def _contest(evidence: Evidence, own: int, other: int) -> _Contest | None:
    ours, theirs = evidence.cgroups.lineage(own), evidence.cgroups.lineage(other)
    mine = next((group for group in reversed(ours) if group not in theirs), None)
    rival = next((group for group in reversed(theirs) if group not in ours), None)
    if mine is None:
        return None
    return _Contest(mine, SHARES_OF_A_CPU if rival is None else evidence.limits(rival).shares)  # as for a bare thread


def low_weight(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    worst = max(evidence.threads.of_target, key=lambda each: each.times.runqueue, default=None)
    if diagnosis.cause != "runqueue" or not worst or worst.exempt_policy:
        return None
    delays, target = evidence.neighbours.delays, evidence.usage.target
    lost = {
        who: contest
        for who, _ in delays.most_common(WEIGHED_NEIGHBOURS)
        if who not in evidence.neighbours.real_time
        and (contest := _contest(evidence, worst.thread.group, who[1]))
        and contest.their_shares >= HEAVIER * evidence.limits(contest.ours).shares
    }
    delay = sum(delays[who] for who in lost)
    # The probes keep only a CPU's last few holders, so part of a long wait can go unnamed.
    enough = max(NOTABLE_DELAY_SHARE * delays.total(), min(NOTABLE_DELAY_SHARE * target.runqueue, target.running))
    if not lost or delay < enough:
        return None
    ((name, other), (ours, their_shares)), header = next(iter(lost.items())), evidence.header
    return Found(
        f"The target queued for {show_time(delay)} behind heavier groups: {name} in {evidence.name(other)} competes "
        f"with {show_weight(header, their_shares)}, against {show_weight(header, evidence.limits(ours).shares)} for "
        f"{evidence.name(ours)}.",
        set_weight(evidence, ours, their_shares).after(f"Give {evidence.name(ours)} the weight of its neighbour"),
    )


def pinned(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    idle = evidence.idle_shares
    if diagnosis.cause != "runqueue" or max(idle, default=0) >= RECORDED_CPUS:
        return None
    roomy = sum(1 << cpu for cpu, share in idle.items() if share >= ROOM)

    def is_confined(allowed: int) -> bool:
        """Kept off a CPU that has clearly more room than any of its own."""
        own = max((share for cpu, share in idle.items() if allowed >> cpu & 1), default=1)
        return bool(roomy & ~allowed) and own < max(idle.values())

    confined = [each for each in evidence.threads.of_target if each.times.runqueue and is_confined(each.thread.cpus)]
    queued = sum(each.times.runqueue for each in confined)
    if not confined or queued < evidence.usage.target.runqueue / 2:
        return None
    worst = max(confined, key=lambda each: each.times.runqueue).thread
    allowed = ",".join(str(cpu) for cpu in idle if worst.cpus >> cpu & 1)
    spare = max((cpu for cpu in idle if not worst.cpus >> cpu & 1), key=idle.__getitem__)
    return Found(
        f"{counted(len(confined), 'thread')} allowed only on CPU {allowed} queued for {show_time(queued)}, "
        f"while CPU {spare} was {show_share(min(idle[spare], 1))} idle.",
        Advice(
            "Widen cpuset.cpus (--cpuset-cpus, AllowedCPUs=), or the affinity: ",
            f"sudo taskset -apc {allowed},{spare} {worst.pid}",
        ),
    )
