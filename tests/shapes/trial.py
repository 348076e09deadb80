"""Runs a shape with no limit, and then on the same arrivals under one while cgtrace records."""

import os
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.kernel.checks import near
from tests.lab import MS, percentile

POINTS = 0.15  # how far the throttled share may lie from the saving
SEED, RERUNS = 1, 3
SHORTEST_QUOTA_MS = 1


def tail_mean(latencies):
    tail = sorted(latencies)[-max(round(len(latencies) / 100), 10) :]
    return sum(tail) / len(tail)


def _agrees(ours, theirs):
    """Under a millisecond, most of the client's figure is its own time."""
    return ours == near(theirs) or 0 < ours < theirs < MS


@dataclass
class Trial:
    shape: object
    culprit: str
    recording: object
    limited: list[int]  # the client's latencies
    lifted: list[int]
    cgroup: object  # with the limit
    quota_ms: float
    load: Callable  # sends the same arrivals again, and returns the latencies

    @property
    def saved(self):
        return 1 - tail_mean(self.lifted) / tail_mean(self.limited)

    @property
    def requests(self):
        return self.recording.summary["requests"]

    def percentiles(self):
        """Ours and the client's."""
        return {p: (self.requests["latency_ns"][f"p{p}"], percentile(self.limited, p)) for p in (50, 90, 99)}

    def misses(self):
        requests, (low, high) = self.requests, self.requests["tail_throttled_range"]
        checks = {
            "count": (requests["count"], requests["incomplete"]) == (len(self.limited), 0),
            **{f"p{p}": _agrees(ours, theirs) for p, (ours, theirs) in self.percentiles().items()},
            "blame": self.recording.verdict["cgroup"] == self.culprit,
            "share too high": low - POINTS <= self.saved,
            "share too low": self.saved <= high + POINTS or self.shape.piles_up,
            "needless range": low == high or self.shape.has_timers,
        }
        return [name for name, holds in checks.items() if not holds]


@dataclass
class Outcome:
    """Of following the action. Each p99 is the median of the reruns."""

    verdict: dict
    limited: int
    lifted: int
    followed: int | None  # None if the action is not a limit
    asks_too_much: bool

    def promises(self):
        """Each figure that was given, and the real one."""
        without_limit, action = self.verdict["without_limit_ns"], self.verdict["action"]
        pairs = [(without_limit and without_limit["p99"], self.lifted), (action and action["p99_ns"], self.followed)]
        return [pair for pair in pairs if pair[0]]

    def misses(self, shape):
        checks = {
            "no action": self.verdict["action"],
            "withheld": len(self.promises()) == 2 or shape.has_timers,
            "worse": (self.followed or 0) <= self.limited,
            "too much": not self.asks_too_much,
        }
        return [name for name, holds in checks.items() if not holds]


def is_kept(promised, real):
    return abs(promised - real) <= max(0.25 * real, 5 * MS)


def run_command(action):
    subprocess.run(action["command"].replace("sudo ", ""), shell=True, check=True, stdout=subprocess.DEVNULL)


def follow(trial):
    """Runs the action's own command. A limit really does if every rerun wins nine tenths of what lifting it wins."""

    def p99s(count):
        return (percentile(trial.load(), 99) for _ in range(count))

    verdict, limited = trial.recording.verdict, percentile(trial.limited, 99)
    action, followed, asks_too_much = verdict["action"], None, False
    trial.cgroup.limit(None)
    lifted = median([percentile(trial.lifted, 99), *p99s(RERUNS - 1)])
    if action and action["quota_us"]:
        run_command(action)
        followed = median(p99s(RERUNS))
        if (smaller := 0.99 * action["quota_us"] / 1000 / 1.5) > trial.quota_ms:
            trial.cgroup.limit(smaller)
            asks_too_much = all(each <= lifted + (limited - lifted) / 10 for each in p99s(RERUNS))
    return Outcome(verdict, limited, lifted, followed, asks_too_much)


def _cpu_seconds(cgroup):
    """Of its processes, with their threads that have ended."""
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in cgroup.pids())
    return sum(int(each[11]) + int(each[12]) for each in stats) / os.sysconf("SC_CLK_TCK")


def try_out(lab, shape, seconds, seed=SEED, speed=1):
    """The limit follows from the use, so that it bites alike on any machine."""
    pod = lab.cgroup()
    limited, other = lab.cgroup(parent=pod), lab.cgroup(parent=pod)
    server, arrivals = shape.start(lab, limited, other), shape.arrivals(seconds, seed, speed)
    for warming in ([(0, shape.paths[0])], [(number / 200, shape.paths[-1]) for number in range(60)]):
        shape.client(server.port, warming)

    def load():
        return shape.client(server.port, arrivals)

    before, lifted = _cpu_seconds(limited), load()
    quota_ms = max(round((_cpu_seconds(limited) - before) / seconds * 100 / shape.use, 1), SHORTEST_QUOTA_MS)
    limited.limit(quota_ms)
    with lab.recording("--cgroup", pod.path) as recording:
        latencies = load()
    return Trial(shape, limited.path, recording, latencies, lifted, limited, quota_ms, load)
