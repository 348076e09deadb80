"""cgtrace serve"""

import time

import click
from prometheus_client import CollectorRegistry, start_http_server

from tracer.capture.counters import counting
from tracer.cli import options
from tracer.cli.terminal import note
from tracer.cli.tracing import Stop
from tracer.errors import CgtraceError
from tracer.host.processes import BPF_SCHEDULER_NOTE, has_bpf_scheduler
from tracer.node.metrics import MetricsSource
from tracer.render.export.metrics import CgroupCollector
from tracer.units import SECOND

LOOPBACK = "127.0.0.1"
DISCOVERY = 5 * SECOND


def _address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ValueError(f"{text!r} has no port; write it like 127.0.0.1:9753")
    return host.strip("[]") or LOOPBACK, int(port)


@click.command(short_help="Serve top's figures to Prometheus.")
@options.subtree
@click.option("--listen", type=options.Parsed("host:port", _address), default=f"{LOOPBACK}:9753", show_default=True)
def serve(cgroup: str | None, listen: tuple[str, int]) -> None:
    """Serve each cgroup's stalls and run-queue latency at /metrics.

    \b
    Example:
      sudo cgtrace serve --cgroup /kubepods.slice
    """
    (host, port), stop = listen, Stop()
    with counting(cgroup) as counters:
        source, registry = MetricsSource(counters), CollectorRegistry()
        registry.register(CgroupCollector(source.read))
        try:
            server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise CgtraceError(
                f"cannot listen on {host}:{port}: {error.strerror}; choose another with --listen"
            ) from error
        note(f"serving http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics; Ctrl-C ends it")
        if has_bpf_scheduler():
            note(BPF_SCHEDULER_NOTE)
        while not stop():
            stop.wait_until(time.monotonic_ns() + DISCOVERY)
            source.poll()
        server.shutdown()
