"""The live form."""

import inspect
import signal
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click

from tracer.cli.output import is_stdout
from tracer.cli.terminal import note, redrawing, show, show_json, suggest
from tracer.cli.tracing import Stop, Trace, find_target, trace
from tracer.diagnose.summary import summarise
from tracer.diagnose.verdict import diagnose
from tracer.measure.glance import Glance, completes_a_second
from tracer.measure.measures import Measures
from tracer.model.live import LiveView
from tracer.model.summary import Summary
from tracer.model.trace import STOPPED, Selection
from tracer.reconstruct.reconstruction import reconstruct
from tracer.render.text import live, report
from tracer.units import SECOND
from tracer.whatif.predict import Replays
from tracer.whatif.sample import Sampler

RECENT = 600 * SECOND  # older stalls are left out until the end, so that a second costs no more after a day


def _views(
    running: Trace, measures: Measures, sampler: Sampler, should_stop: Callable[[], bool]
) -> Generator[LiveView]:
    """One for each second, as soon as it is final."""
    header, glance = running.session.header, Glance()
    for step in reconstruct(header, running.chunks(should_stop), Selection(), with_provisional=True):
        measures.add(step)
        sampler.add(step)
        glance.add(step)
        if completes_a_second(step):
            evidence = measures.evidence(bursts_since=step.end - RECENT)
            glance.finish_second(step, evidence)
            yield LiveView(header.target, diagnose(evidence).text, list(glance.seconds), glance.worst())


def _show_views(views: Iterator[LiveView], target: str, err: bool) -> None:
    if (sys.stderr if err else sys.stdout).isatty():
        with redrawing(err) as draw:
            draw("\n".join(live.title(target)))
            for view in views:
                draw(live.screen(view))
        return
    show(live.HEADING, err)
    for view in views:
        show(live.line(view.seconds[-1]), err)
    show("", err)


def follow(running: Trace, stop: Stop, err: bool, is_done: Callable[[], bool] = lambda: False) -> Summary:
    """Shows the trace as it goes, and returns its summary."""
    measures, sampler = Measures(running.session.header), Sampler()
    views = _views(running, measures, sampler, lambda: stop() or is_done())
    try:
        _show_views(views, running.session.header.target, err)
    except OSError:
        if inspect.getgeneratorstate(views) == inspect.GEN_CLOSED:  # it was the trace that failed
            raise
        stop.request(signal.SIGPIPE)  # nobody is watching, but the recording still gets its end
        for _ in views:
            pass
    evidence = measures.evidence()
    return summarise(evidence, Replays(evidence, sampler))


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
    with trace(found, stop, duration, loader, output, force, max_size) as running:
        note(f"tracing {running.session.header.target}; Ctrl-C prints the verdict")
        summary = follow(running, stop, as_json or is_stdout(output))
    if running.session.ending != STOPPED and not output:
        note(running.session.ending)
    with ExitStack() as stack:
        if stop.signal == signal.SIGHUP:
            stack.enter_context(suppress(OSError))
        show_json(summary) if as_json else show(report.render(summary), is_stdout(output))
    if not output:
        note("to keep a recording for `cgtrace whatif` or an HTML report, add -o FILE")
    elif not is_stdout(output):
        suggest("to compare other limits", "cgtrace", "whatif", output)
