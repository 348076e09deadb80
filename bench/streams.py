"""What following HTTP/2's frames costs a saturated nginx. Usage: python -m bench.streams [ROUNDS]"""

import sys
from functools import partial

import numpy as np

from bench.common import LOAD_CPU, TRACER_CPU, cpu_seconds, estimate, interleaved, laboratory, on_cpu, settle, show
from tests import servers

STREAMS, RUNS = 20_000, 3


def per_stream(server, at_once):
    """The worker's CPU time, in nanoseconds: the median of short runs."""

    def once():
        before = cpu_seconds(server.worker)
        servers.run(*on_cpu(TRACER_CPU), "h2load", "-c", 8, "-m", at_once, "-n", STREAMS, f"{server.url}/small")
        return (cpu_seconds(server.worker) - before) * 1e9 / STREAMS

    return np.median([once() for _ in range(RUNS)])


def under_cgtrace(lab, server, at_once):
    with lab.recording("--pid", server.pid, prefix=on_cpu(TRACER_CPU)) as recording:
        settle(recording.process.pid)
        cost = per_stream(server, at_once)
    summary = recording.report()
    assert (summary["lost_events"], summary["requests"]["count"]) == (0, RUNS * STREAMS)
    recording.file.replace(lab.directory / "last")
    return cost


def main(rounds):
    with laboratory() as lab:
        group = lab.cgroup(200)
        server = servers.nginx(lab, group, listen="http2; location /small { return 200 done; } access_log off")
        (server.worker,) = set(group.pids()) - {server.pid}
        servers.run("taskset", "-pc", LOAD_CPU, server.worker)
        for at_once in (1, 10):
            trials = {
                "untraced": partial(per_stream, server, at_once),
                "cgtrace": partial(under_cgtrace, lab, server, at_once),
            }
            base, traced = interleaved(trials, rounds).values()
            added, size = estimate(np.median, traced - base, form="{:+.0f}"), (lab.directory / "last").stat().st_size
            print(f"{at_once} at once on a connection: {np.median(base):.0f} ns a stream, {added} traced")
            show(
                f"report on {RUNS * STREAMS:,}, of {size / RUNS / STREAMS:.1f} bytes each",
                "report",
                lab.directory / "last",
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 11)
