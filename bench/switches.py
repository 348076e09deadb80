"""What tracing adds to a context switch, beside runqlat. Usage: python -m bench.switches [ROUNDS]"""

import sys

import numpy as np

from bench.common import TRACER_CPU, estimate, interleaved, laboratory, on_cpu, pingpong, runqlat, settle

SWITCHES, BURSTS = 20_000, 15


def per_switch(load):
    """The median of short runs, which a passing disturbance does not move."""
    return np.median([load.run(SWITCHES) for _ in range(BURSTS)])


def under_cgtrace(lab, load, target, is_target):
    with lab.recording("--cgroup", target.path, prefix=on_cpu(TRACER_CPU)) as recording:
        settle(recording.process.pid)
        cost = per_switch(load)
    summary = recording.report()
    assert summary["lost_events"] == 0
    assert (summary["switches"] >= SWITCHES * BURSTS * 0.99) == is_target
    recording.file.unlink()
    return cost


def under_runqlat(lab, load):
    with runqlat(lab):
        return per_switch(load)


def print_costs(results):
    base, peer = results.pop("untraced"), results["runqlat"]
    print(f"untraced: {estimate(np.median, base, form='{:.0f}')} ns a switch")
    for name, costs in results.items():
        added = estimate(np.median, costs - base, form="{:.0f}")
        ratio = estimate(lambda ours, theirs: np.median(ours) / np.median(theirs), costs - base, peer - base)
        print(f"{name}: +{added} ns, {ratio} of runqlat")


def main(rounds):
    with laboratory() as lab:
        busy, idle = lab.cgroup(200), lab.cgroup(200)
        load = pingpong(lab, busy)
        lab.spinner(idle)
        trials = {
            "untraced": lambda: per_switch(load),
            "runqlat": lambda: under_runqlat(lab, load),
            "cgtrace, the target's switch": lambda: under_cgtrace(lab, load, busy, True),
            "cgtrace, anyone else's": lambda: under_cgtrace(lab, load, idle, False),
        }
        print_costs(interleaved(trials, rounds))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 31)
