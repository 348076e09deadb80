"""cgtrace record"""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from tracer.cli import options
from tracer.cli.output import is_stdout
from tracer.cli.terminal import note, suggest
from tracer.cli.tracing import Stop, find_target, trace
from tracer.host.load import check_command, start_load
from tracer.units import counted


def _await_load(load: subprocess.Popen[bytes], stop: Stop) -> int:
    """Returns its status as a shell would. A Ctrl-C has reached it already, so it gets a moment first."""
    while load.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            load.wait(0.5)
        if number := stop.signal:
            stop.request(0)
            with suppress(subprocess.TimeoutExpired):
                load.wait(2 if number == signal.SIGINT else 0)
            load.terminate()
    return load.returncode if load.returncode >= 0 else 128 - load.returncode


@click.command(
    context_settings={"allow_interspersed_args": False}, short_help="Record a trace to a file, also around a load test."
)
@options.tracing
@options.output("The recording.", required=True)
@click.argument("command", nargs=-1, metavar="[-- LOAD COMMAND...]")
def record(
    output: Path,
    force: bool,
    duration: int | None,
    loader: str,
    max_size: int | None,
    command: tuple[str, ...],
    **target: Any,
) -> int:
    """Record a trace to a file.

    A load command starts once the probes are live, as the user who ran sudo. The recording ends with
    it, and cgtrace exits with its status.

    \b
    Example:
      sudo cgtrace record --pid 2932859 -o run.cgtrace -- hey -z 30s http://localhost:8080/
    """
    found, stop, load, lost = find_target(**target), Stop(), None, 0
    if command:
        check_command(command, found)
    try:
        with trace(found, stop, duration, loader, output, force, max_size) as running:
            if command:
                load = start_load(command, found, sys.stderr.fileno() if is_stdout(output) else None)
            note(f"recording {running.session.header.target}; " + ("running the load" if command else "Ctrl-C ends it"))
            lost = sum(chunk.lost for chunk in running.chunks(lambda: stop() or bool(load and load.poll() is not None)))
    except BaseException:
        stop.request(signal.SIGTERM)
        raise
    finally:
        status = _await_load(load, stop) if load else 0
    if lost:
        note(f"{counted(lost, 'event')} lost; give cgtrace CPU time, outside any limited cgroup")
    if not is_stdout(output):
        suggest("to see the verdict", "cgtrace", "report", output)
    return status
