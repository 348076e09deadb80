"""Runs a shape under its limit while cgtrace records, and then on the same arrivals without it."""

from dataclasses import dataclass

from tests.kernel.checks import near
from tests.lab import MS, percentile
from tests.shapes import http_client

POINTS = 0.15  # how far the throttled share may lie from the saving
SEED = 1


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


def try_out(lab, shape, seconds, seed=SEED):
    pod = lab.cgroup()
    limited, other = lab.cgroup(parent=pod), lab.cgroup(parent=pod)
    server, arrivals = shape.start(lab, limited, other), shape.arrivals(seconds, seed)
    for warming in ([(0, shape.paths[0])], [(number / 200, shape.paths[-1]) for number in range(60)]):
        http_client.on_schedule(server.port, warming)
    limited.limit(shape.quota_ms)
    with lab.recording("--cgroup", pod.path) as recording:
        latencies = http_client.on_schedule(server.port, arrivals)
    limited.limit(None)
    return Trial(shape, limited.path, recording, latencies, http_client.on_schedule(server.port, arrivals))
