"""Where a quota went: to requests or not, and to which family of threads."""

import re
from collections import Counter

from tracer.measure.evidence import Evidence
from tracer.measure.latencies import Latencies
from tracer.measure.ranking import Who

# The kernel keeps 15 characters of a name.
KNOWN = {
    "garbage collection": r"GC Thread#|G1 |ZWorker|ZDriver|Shenandoah|\.NET (Server GC|BGC)",
    "JIT compilation": r"C[12] CompilerThre|\.NET Tiered",
    "io_uring's polling thread": r"iou-sqp-",
    "exec probes": r"runc:\[",
}
NUMBERING = r"([-_#:./ ]+\d+)+( \(.*)?$"  # as in Python's "Thread-7 (work)"; python3 and sha256 keep their digits
FEWEST_BRIEF = 3  # under one name; fewer may be a single job


def _brief_names(evidence: Evidence) -> set[str]:
    """Those that only processes had which came and went within the trace."""
    brief: Counter[str] = Counter()
    lasting = set()
    for thread in (each.thread for each in evidence.threads.of_target):
        if thread.tid == thread.pid and thread.since > evidence.start and thread.until is not None:
            brief[thread.comm] += 1
        else:
            lasting.add(thread.comm)
    return {name for name, count in brief.items() if count >= FEWEST_BRIEF} - lasting


def _family(name: str, brief_names: set[str]) -> str:
    if known := next((family for family, pattern in KNOWN.items() if re.match(pattern, name)), None):
        return known
    return f"short-lived {name} processes" if name in brief_names else re.sub(NUMBERING, "", name) or name


def by_family(evidence: Evidence, limiting: int) -> Counter[Who]:
    """Who spent a group's quota in its throttled periods. http-exec-1 and http-exec-2 are both http-exec."""
    brief_names, found = _brief_names(evidence), Counter[Who]()
    for (name, group), cpu in evidence.spending_of(limiting).by_name.items():
        found[_family(name, brief_names), group] += cpu
    return found


def requests_share(evidence: Evidence, limiting: int) -> float | None:
    """Of the CPU time under a group. None unless the sockets show every request."""
    ports, requests = evidence.ports, evidence.ports.paired()
    if not requests.total or ports.multiplexed() or ports.untimed() or not evidence.usage.cpu[limiting]:
        return None

    def used_by(each: Latencies) -> float:
        costs = each.mean_own_cpu().items()
        return each.total * sum(cost for group, cost in costs if limiting in evidence.cgroups.lineage(group))

    # A call that could not be linked to its request is still an inner tier's own request.
    used = max(used_by(requests), *(used_by(each.timed) for each in ports.listeners))
    return min(used / evidence.usage.cpu[limiting], 1)
