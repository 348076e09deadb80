"""The cost of a switch among many cgroups and threads. Usage: python -m bench.scale [ROUNDS]"""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

from bench.common import TRACER_CPU, estimate, interleaved, laboratory, on_cpu, pingpong, runqlat, settle
from bench.switches import per_switch, print_costs, under_cgtrace
from tests.lab import CGTRACE, IS_V2
from tracer.host.processes import with_descendants

CGROUPS, THREADS = 1000, 5000
# Each wakes now and then, so that it has its place in every table.
SLEEPERS = f"""
import threading, time
def doze():
    while True: time.sleep(10)
threading.stack_size(1 << 16)
threads = [threading.Thread(target=doze) for _ in range({THREADS})]
for thread in threads: thread.start(); time.sleep(0.002)
print(*(thread.native_id for thread in threads), flush=True)
"""


def turns(load):
    """The waits that schedstat has counted."""
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[2]) for pid in with_descendants([load.pid]))


def under_top(lab, load, parent):
    top = lab.spawn([*on_cpu(TRACER_CPU), *CGTRACE, "top", "--cgroup", parent.path, "--json"], stderr=subprocess.PIPE)
    assert "counting" in top.stderr.readline()
    settle(top.pid)
    before = turns(load)
    cost = per_switch(load)
    top.send_signal(signal.SIGINT)
    assert (
        max(each["runqueue_ns"]["count"] for each in json.load(top.stdout)["cgroups"])
        > 0.99 * (turns(load) - before)
        > 0
    )
    return cost


def crowd(lab, parent):
    sleepers = lab.spawn([sys.executable, "-c", SLEEPERS], lab.cgroup(parent=parent))
    groups = [lab.cgroup(50, parent) for _ in range(CGROUPS)]
    assert not IS_V2, "threads are spread through v1's tasks files"
    for number, tid in enumerate(sleepers.stdout.readline().split()):
        groups[number % CGROUPS].write("tasks", tid)


def main(rounds):
    with laboratory() as lab:
        alone, crowded = lab.cgroup(), lab.cgroup()
        loads = {parent: pingpong(lab, lab.cgroup(200, parent)) for parent in (alone, crowded)}
        crowd(lab, crowded)

        def under_runqlat():
            with runqlat(lab):
                return per_switch(loads[alone])

        trials = {"untraced": lambda: per_switch(loads[alone]), "runqlat": under_runqlat}
        for name, parent in (("one cgroup", alone), (f"{CGROUPS} cgroups", crowded)):
            trials[f"record, {name}"] = lambda parent=parent: under_cgtrace(lab, loads[parent], parent, True)
            trials[f"top, {name}"] = lambda parent=parent: under_top(lab, loads[parent], parent)
        results = interleaved(trials, rounds)
        print_costs(dict(results))
        for command in ("record", "top"):
            few, many = (
                results[f"{command}, {name}"] - results["untraced"] for name in ("one cgroup", f"{CGROUPS} cgroups")
            )
            print(f"{command}: {estimate(lambda a, b: np.median(a) / np.median(b), many, few)} times the cost with one")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 15)
