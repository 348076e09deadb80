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
from tracer.node.top import ORDERS, Snapshot, between, snapshot
from tracer.render.text import node
from tracer.units import SECOND, counted

LINES_ABOUT_TABLE = 3


@click.command(short_help="Show every cgroup's throttling, worst first.")
@options.subtree
@options.duration
@click.option("--sort", type=click.Choice(list(ORDERS)), default="stall", show_default=True)
@options.as_json
def top(cgroup: str | None, duration: int | None, sort: str, as_json: bool) -> None:
    """Show each cgroup's limit, use, stall, bursts and run-queue latency, with throttling left out.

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
        end, seen, is_stopped = first.time + duration if duration else None, first.groups, False
        while not is_stopped and (end is None or latest.time < end):
            stop.wait_until(min(latest.time + SECOND, end or latest.time + SECOND))
            is_stopped = stop()  # before the reading, so that the last one is taken after the signal
            previous, latest = latest, snapshot(counters)
            seen = seen | latest.groups if end else latest.groups  # a bounded run also lists those that went
            if draw:
                rows = shutil.get_terminal_size().lines - LINES_ABOUT_TABLE
                draw(node.top(between(previous, latest, sort), "The last", rows))
            elif not as_json:
                show(node.top(between(previous, latest, sort), "The last") + "\n")
    result = between(first, Snapshot(latest.time, seen), sort)
    show_json(result) if as_json else show(node.top(result, "All"))
    if counters.left_out:
        note(f"{counted(counters.left_out, 'cgroup')} did not fit; narrow it with --cgroup")
    if result.cgroups:
        suggest("to see what it does to requests", "sudo", "cgtrace", "--cgroup", result.cgroups[0].path)
