"""cgtrace demo"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from tracer.capture.probes import require_privilege
from tracer.cli import options
from tracer.cli.terminal import note, show, show_json, suggest
from tracer.cli.tracing import Stop, trace
from tracer.cli.watch import check_stdout, follow
from tracer.errors import CgtraceError
from tracer.host import cgroups, demo_workload
from tracer.host.target import process_target
from tracer.render.text.report import render
from tracer.units import SECOND

QUOTA_US, PERIOD_US = 20_000, 100_000
LONGEST = 10 * SECOND


@contextmanager
def _limited_cgroup() -> Iterator[Path]:
    hierarchy = cgroups.cpu_hierarchy()
    directory = hierarchy.mount / f"cgtrace-demo-{os.getpid()}"
    try:
        directory.mkdir()
    except OSError as error:
        raise CgtraceError(f"cannot create {directory}: {error.strerror}; run the demo as root on the host") from error
    try:
        if not cgroups.cpu_limits(directory):
            fix = f"echo +cpu | sudo tee {hierarchy.mount}/cgroup.subtree_control"
            raise CgtraceError(f"new cgroups under {hierarchy.mount} get no cpu controller; turn it on: {fix}")
        if hierarchy.version == 2:
            (directory / "cpu.max").write_text(f"{QUOTA_US} {PERIOD_US}")
        else:
            (directory / "cpu.cfs_quota_us").write_text(str(QUOTA_US))
        yield directory
    finally:
        directory.rmdir()


@contextmanager
def _workload(*arguments: str) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-IS", demo_workload.__file__, *arguments]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@click.command(short_help="Trace a built-in throttled server.")
@options.as_json
@options.output("Also keep the recording in this file.")
def demo(as_json: bool, output: Path | None, force: bool) -> None:
    """Start a small server in a throwaway cgroup limited to 200m, load it, trace it and clean up.

    \b
    Example:
      sudo cgtrace demo -o demo.cgtrace
    """
    check_stdout(as_json, output)
    require_privilege()
    stop = Stop()
    with _limited_cgroup() as cgroup, _workload() as server:
        assert server.stdout
        port = server.stdout.readline().strip()
        (cgroup / "cgroup.procs").write_text(str(server.pid))
        note(f"a server limited to 200m gets {demo_workload.CLUMP} requests of 1 ms at once, every second")
        with (
            trace(process_target((server.pid,)), stop, LONGEST, output=output, force=force) as running,
            _workload(port) as client,
        ):
            summary = follow(running, stop, True, lambda: client.poll() is not None)
    show_json(summary) if as_json else show(render(summary), str(output) == "-")
    suggest("to trace your own server", "sudo", "cgtrace", "--pid", "PID")
