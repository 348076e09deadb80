"""The live form."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from tracer.analysis.evidence import Evidence
from tracer.analysis.glance import Glance
from tracer.analysis.pipeline import Pipeline, Step
from tracer.analysis.summary import summarise
from tracer.cli.output import is_stdout
from tracer.cli.terminal import note, redrawing, show, show_json, suggest
from tracer.cli.tracing import Stop, Trace, find_target, trace
from tracer.render import live, report
from tracer.tables import Json


def _view(glance: Glance, steps: Iterator[Step], err: bool) -> None:
    with ExitStack() as stack:
        draw = stack.enter_context(redrawing(err)) if (sys.stderr if err else sys.stdout).isatty() else None
        if not draw:
            show(live.HEADING, err)
        for step in steps:
            second = glance.add(step)
            if draw:
                draw(live.screen(glance))
            elif second:
                show(live.line(glance, second), err)
    if not draw:
        show("", err)


def follow(running: Trace, stop: Stop, err: bool, is_done: Callable[[], bool] = lambda: False) -> Json:
    """Shows the trace as it goes, and returns its summary."""
    evidence = Evidence(Pipeline(running.session.header))
    steps = evidence.gather(running.chunks(lambda: stop() or is_done()))
    try:
        _view(Glance(evidence), steps, err)
    except OSError:
        if not steps.gi_frame:  # type: ignore[attr-defined]
            raise
        stop.request(signal.SIGPIPE)  # nobody is watching, but the recording still gets its end
        for _ in steps:
            pass
    return summarise(evidence)


def check_stdout(as_json: bool, output: Path | None) -> None:
    if as_json and is_stdout(output):
        raise click.UsageError("--json and -o - both need stdout; give -o a file name")


def watch(
    as_json: bool,
    output: Path | None,
    force: bool,
    duration: int | None,
    loader: str,
    max_size: int | None,
    **target: Any,
) -> None:
    check_stdout(as_json, output)
    found, stop = find_target(**target), Stop()
    with trace(found, duration, loader, output, force, max_size) as running:
        note(f"tracing {found.description}; Ctrl-C prints the verdict")
        summary = follow(running, stop, as_json or is_stdout(output))
    if running.session.ending != "stopped" and not output:
        note(running.session.ending)
    with ExitStack() as stack:
        if stop.signal == signal.SIGHUP:
            stack.enter_context(suppress(OSError))
        show_json(summary) if as_json else show(report.render(summary), is_stdout(output))
    if not output:
        note("to keep a recording for `cgtrace whatif` or an HTML report, add -o FILE")
    elif not is_stdout(output):
        suggest("to find the right limit", "cgtrace", "whatif", output)
