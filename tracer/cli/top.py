"""cgtrace top"""

import shutil
import sys
from contextlib import ExitStack

import click

from tracer.capture.counters import counting
from tracer.cli import options
from tracer.cli.terminal import note, redrawing, show, show_json, suggest
from tracer.cli.tracing import Stop
from tracer.host.processes import BPF_SCHEDULER_NOTE, has_bpf_scheduler
from tracer.node.top import ORDERS, between, snapshot, worth_tracing
from tracer.render.text import node
from tracer.units import SECOND, counted

LINES_ABOUT_TABLE = 3
PIPED_ROWS = 10  # each second; the closing table has them all


@click.command(short_help="Show which containers stall, worst first.")
@options.subtree
@options.duration
@click.option("--sort", type=click.Choice(list(ORDERS)), default="stall", show_default=True)
@options.as_json
def top(cgroup: str | None, duration: int | None, sort: str, as_json: bool) -> None:
    """Show each container's or service's limit, use, stalls and run-queue latency, with throttling left out.

    \b
    Example:
      sudo cgtrace top --cgroup /kubepods.slice --duration 5s
    """
    stop = Stop()
    with counting(cgroup) as counters, ExitStack() as stack:
        first = latest = snapshot(counters)
        note(f"counting in {counted(len(first.groups), 'cgroup')}; Ctrl-C ends it")
        if has_bpf_scheduler():
            note(BPF_SCHEDULER_NOTE)
        draw = stack.enter_context(redrawing()) if sys.stdout.isatty() and not as_json else None
        end, seen, is_stopped = first.time + duration if duration else None, first, False
        while not is_stopped and (end is None or latest.time < end):
            stop.wait_until(min(latest.time + SECOND, end or latest.time + SECOND))
            is_stopped = stop()  # before the reading, so that the last one is taken after the signal
            previous, latest = latest, snapshot(counters)
            seen = latest.with_those_gone_since(seen) if end else latest  # only a bounded run can keep them
            if draw:
                rows = shutil.get_terminal_size().lines - LINES_ABOUT_TABLE
                draw(node.top(between(previous, latest, sort), "The last", rows, cuts_names=True))
            elif not as_json:
                show(node.top(between(previous, latest, sort), "The last", PIPED_ROWS) + "\n")
    result = between(first, seen, sort)
    show_json(result) if as_json else show(node.top(result, "All", cuts_names=bool(draw)))
    if counters.left_out:
        note(f"{counted(counters.left_out, 'cgroup')} did not fit; narrow it with --cgroup")
    if worst := worth_tracing(result):
        sudo = ["sudo"] if shutil.which("sudo") else []  # a debug pod has none
        suggest(f"to see what that does to {worst.name}", *sudo, "cgtrace", *worst.target)
