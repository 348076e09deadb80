"""What the requests wait for outside the target."""

import posixpath
import shlex

from tracer.diagnose.advice import Advice
from tracer.diagnose.findings.rule import Found
from tracer.diagnose.verdict import NOTABLE_SHARE, NOTABLE_TIME, Diagnosis
from tracer.measure.evidence import Evidence
from tracer.model.summary import Sleep
from tracer.units import show_share, show_time

MOST_PIDS = 8  # in a command


def _own_pids(evidence: Evidence) -> list[int]:
    """The processes that were there from the start and did any work; --pid also takes their children."""
    early = (each for each in evidence.threads.of_target if each.thread.since <= evidence.start and each.times.running)
    return evidence.header.target_pids or sorted({each.thread.pid for each in early if each.thread.pid})


def _trace_both(evidence: Evidence, sleep: Sleep) -> Advice:
    if not sleep.cgroup:
        return Advice("It is not a process on this host, so run cgtrace where it is.")
    parents = {posixpath.dirname(path) for path in (sleep.cgroup, *evidence.header.target_cgroups)}
    pids = _own_pids(evidence)
    if sleep.pid and evidence.header.target_pids:
        options = [f"--pid {pid}" for pid in (*pids, sleep.pid)]
    elif len(parents) == 1 and (parent := parents.pop()) != "/":
        options = [f"--cgroup {shlex.quote(parent)}"]
    elif sleep.pid and 0 < len(pids) <= MOST_PIDS:
        options = [f"--pid {pid}" for pid in (*pids, sleep.pid)]
    else:
        return Advice(
            "Trace it too, to see whether a limit holds it: ", f"sudo cgtrace --cgroup {shlex.quote(sleep.cgroup)}"
        )
    return Advice("Trace both, to see whether a limit holds it: ", " ".join(["sudo cgtrace", *options]))


def waits_outside(evidence: Evidence, diagnosis: Diagnosis) -> Found | None:
    sleep = next((each for each in diagnosis.sleeps if each.peer or each.cgroup), None)
    if not sleep or sleep.share < NOTABLE_SHARE or (time := sleep.share * sum(diagnosis.times)) < NOTABLE_TIME:
        return None
    return Found(
        f"Requests in the tail wait {show_time(time)}, or {show_share(sleep.share)}, for {sleep.in_words}, which is "
        "outside the target.",
        _trace_both(evidence, sleep),
    )
