"""What the benchmarks share. Each runs as root: python -m bench.NAME"""

import compileall
import os
import random
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import tracer
from tests.lab import CGTRACE, Lab, wait_until

WITH_TRACEFS = ["unshare", "-m", "sh", "-c", 'mount -t tracefs none /sys/kernel/tracing && exec "$@"', "-"]
SCHEDULER_EVENTS = "sched:sched_switch,sched:sched_waking,sched:sched_stat_runtime,sched:sched_migrate_task"
MEASURE = """
import resource, subprocess, sys, time
start = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""
LOAD_CPU, TRACER_CPU = os.cpu_count() - 1, 0


def on_cpu(cpu):
    return ["taskset", "-c", str(cpu)]


@contextmanager
def laboratory():
    print(f"Linux {os.uname().release}, {os.cpu_count()} CPUs")
    compileall.compile_dir(Path(tracer.__file__).parent, quiet=1)  # as pip does for a wheel
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        yield lab


def pingpong(lab, cgroup, cpu=LOAD_CPU, prefix=()):
    process = lab.spawn([*prefix, *on_cpu(cpu), lab.compiled("pingpong")], cgroup)
    process.start = lambda switches: print(switches, file=process.stdin, flush=True)
    process.result = lambda: float(process.stdout.readline())
    process.run = lambda switches: process.start(switches) or process.result()
    process.run(1000)
    return process


@contextmanager
def runqlat(lab):
    process = lab.spawn([*WITH_TRACEFS, *on_cpu(TRACER_CPU), "stdbuf", "-oL", "runqlat"])
    assert "Tracing" in process.stdout.readline()
    yield
    process.send_signal(signal.SIGINT)
    assert "usecs" in process.communicate()[0], "runqlat saw nothing"


def interleaved(trials, rounds):
    """Runs every trial once a round, in a fresh order, so that drift falls on all alike."""
    results, chance = {name: [] for name in trials}, random.Random(1)
    for _ in range(rounds):
        for name in chance.sample(list(trials), len(trials)):
            results[name].append(trials[name]())
    return {name: np.array(values) for name, values in results.items()}


def estimate(statistic, *samples, form="{:.2f}"):
    """The statistic, with a 95% interval from resampling whole rounds."""
    chance, rounds = np.random.default_rng(1), len(samples[0])
    draws = [statistic(*(each[rows] for each in samples)) for rows in chance.integers(rounds, size=(2000, rounds))]
    return f"{form} ({form} to {form})".format(statistic(*samples), *np.percentile(draws, [2.5, 97.5]))


def timed(*command, cgtrace=True):
    """Seconds and peak megabytes."""
    words = [*(CGTRACE if cgtrace else []), *map(str, command)]
    # A child's peak starts at its parent's size, so a small parent does the measuring.
    result = subprocess.run([sys.executable, "-IS", "-c", MEASURE, *words], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return tuple(map(float, result.stdout.split()))


def show(title, *command):
    seconds, megabytes = np.median([timed(*command) for _ in range(3)], axis=0)
    print(f"  {title}: {seconds:.2f} s, {megabytes:.0f} MB")


def cpu_seconds(pid):
    return sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir()) / 1e9


def settle(pid):
    """Waits until a tracer has finished starting up."""
    seen = [-1.0]

    def is_quiet():
        seen.append(cpu_seconds(pid))
        return seen[-1] - seen[-2] < 0.001

    wait_until(is_quiet, "the tracer is quiet")
