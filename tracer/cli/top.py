"""cgtrace top"""

import shutil
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import click
import numpy as np

from tracer.analysis.summary import describe_cgroup
from tracer.capture.counters import WAIT_EDGES, Counters, Watched, counting
from tracer.cli import options
from tracer.cli.terminal import note, redrawing, show, show_json, suggest
from tracer.cli.tracing import Stop
from tracer.host.processes import BPF_SCHEDULER_NOTE, has_bpf_scheduler
from tracer.render.layout import page, paragraph
from tracer.render.report import cgroup_table
from tracer.tables import Json
from tracer.units import SECOND, counted

ORDERS: dict[str, Callable[[Json], object]] = {
    "stall": lambda each: (-each["stalled_ns"], -each["runqueue_ns"]["sum"], -each["cpu_ns"]),
    "bursts": lambda each: -each["bursts"],
    "use": lambda each: -each["cpu_ns"],
    "runqueue": lambda each: -(each["runqueue_ns"]["p99"] or 0),
    "name": lambda each: each["path"],
}
MIDDLES = (WAIT_EDGES[:-1] + WAIT_EDGES[1:]) // 2
Snapshot = tuple[int, dict[int, Watched]]


def _snapshot(counters: Counters) -> Snapshot:
    counters.poll()
    return time.monotonic_ns(), {key: replace(each, totals=dict(each.totals)) for key, each in counters.groups.items()}


def _entry(now: Watched, before: Watched | None, duration: int) -> Json:
    grown = {name: total - (before.totals[name] if before else 0) for name, total in now.totals.items()}
    through = np.cumsum(grown["waits"])
    count = int(through[-1])
    ranks = {"p50": count * 0.5, "p99": count * 0.99, "max": count}
    waits = {name: int(MIDDLES[np.searchsorted(through, rank)]) if count else None for name, rank in ranks.items()}
    charged = grown["cpu"] - grown["exempt_cpu"]
    return describe_cgroup(
        now.path,
        now.limits,
        {"count": count, "sum": int(grown["waited"]), **waits},
        cpu_ns=int(grown["cpu"]),
        average_use=float(charged / duration * now.limits.period / now.limits.quota) if now.limits.quota else None,
        throttled_ns=now.throttled - (before.throttled if before else 0),
        stalled_ns=int(grown["stalled"]),
        bursts=int(grown["bursts"]),
    )


def _between(before: Snapshot, after: Snapshot, order: str) -> Json:
    duration = after[0] - before[0]
    entries = [_entry(each, before[1].get(key), duration) for key, each in after[1].items()]
    return {"duration_ns": duration, "cgroups": sorted(entries, key=ORDERS[order])}  # type: ignore[arg-type]


def _table(result: Json, title: str, rows: int | None = None) -> str:
    shown = [each for each in result["cgroups"] if each["cpu_ns"] or each["quota_us"]] or result["cgroups"]
    title = (
        f"{title} {result['duration_ns'] / SECOND:.1f} s: {len(shown):,} of {counted(len(result['cgroups']), 'cgroup')}"
    )
    return page(paragraph(f"{title} ran or have a limit") + cgroup_table(shown[:rows], result["duration_ns"]))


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
        first = latest = _snapshot(counters)
        note(f"counting in {counted(len(first[1]), 'cgroup')}; Ctrl-C ends it")
        if has_bpf_scheduler():
            note(BPF_SCHEDULER_NOTE)
        draw = stack.enter_context(redrawing()) if sys.stdout.isatty() and not as_json else None
        end, seen = first[0] + duration if duration else None, dict(first[1])
        is_stopped = False
        while not is_stopped and (end is None or latest[0] < end):
            stop.wait_until(min(latest[0] + SECOND, end or latest[0] + SECOND))
            is_stopped = stop()  # before the reading, so that the last one is taken after the signal
            previous, latest = latest, _snapshot(counters)
            seen = seen | latest[1] if end else latest[1]  # a bounded run also lists those that went
            if draw:
                draw(_table(_between(previous, latest, sort), "The last", shutil.get_terminal_size().lines - 3))
            elif not as_json:
                show(_table(_between(previous, latest, sort), "The last") + "\n")
    result = _between(first, (latest[0], seen), sort)
    show_json(result) if as_json else show(_table(result, "All"))
    if counters.left_out:
        note(f"{counted(counters.left_out, 'cgroup')} did not fit; narrow it with --cgroup")
    if result["cgroups"]:
        suggest("to see what it does to requests", "sudo", "cgtrace", "--cgroup", result["cgroups"][0]["path"])
