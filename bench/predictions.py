"""Records once, predicts, then applies each limit and reruns. Usage: python -m bench.predictions [SECONDS]"""

import json
import sys

from bench.common import laboratory
from tests import client
from tests.lab import MS, cgtrace, percentile

RERUNS, RECORDED, LIMITS = 3, 30, (24, 40, None)
SERVERS = {
    "event loop": ("event_loop",),
    "thread pool": ("thread_pool",),
    "process pool": ("process_pool",),
    "background work": ("event_loop", "--background", 15, 400),
}


def run(server, schedule):
    """A connection for each request, which every kind of server can take."""
    timings = client.on_schedule(server.address, schedule, keep_alive=False)
    return percentile([latency for _, latency in timings], 99) / MS


def main(seconds):
    clumps = client.clumps("burn 2", 15, round(seconds / 0.437), 0.437)
    schedule = sorted(client.poisson("burn 2", 40, seconds) + clumps)
    with laboratory() as lab:
        print(
            "| Server | Limit | Predicted p99 (range over phases) | Three reruns | Within 25% or 5 ms "
            "|\n|---|---|---|---|---|"
        )
        for name, kind in SERVERS.items():
            group = lab.cgroup()
            server = lab.server(group, *kind)
            group.limit(RECORDED)
            with lab.recording("--pid", server.pid) as recording:
                run(server, schedule)
            limits = [f"--limit={limit * 10}m" if limit else "--limit=none" for limit in LIMITS]
            answer = json.loads(cgtrace("whatif", recording.file, "--json", *limits).stdout)
            doubts = "".join(f", {each['code']}" for each in answer["caveats"]) + ", self-check failed" * (
                not answer["self_check"]["passed"]
            )
            for limit, candidate in zip(LIMITS, answer["candidates"], strict=True):
                group.limit(limit)
                real = sorted(run(server, schedule) for _ in range(RERUNS))
                predicted, (low, high) = candidate["latency_ns"]["p99"] / MS, candidate["latency_range_ns"]["p99"]
                is_close = min(real[0] * 0.75, real[0] - 5) <= predicted <= max(real[-1] * 1.25, real[-1] + 5)
                cells = [
                    name,
                    f"{limit * 10}m" if limit else "none",
                    f"{predicted:.0f} ms ({low / MS:.0f} to {high / MS:.0f})",
                ]
                cells += [f"{real[0]:.0f} to {real[-1]:.0f} ms", ("yes" if is_close else "no") + doubts]
                print("|", " | ".join(cells), "|", flush=True)
            group.remove()


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 8)
