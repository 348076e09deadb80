"""cgtrace whatif"""

import re
from typing import Any

import click

from tracer.cli import options
from tracer.cli.reading import Reading
from tracer.cli.terminal import show, show_json, suggest
from tracer.diagnose.gates import parse_gate
from tracer.model.gates import Gate
from tracer.model.limits import LONGEST_PERIOD, SHORTEST_PERIOD
from tracer.model.summary import PERCENTILES
from tracer.render.text.whatif import render
from tracer.units import NUMBER
from tracer.whatif.answer import Question

MOST_LIMITS = 50
MOST_CPUS = 10_000


def _limit(text: str) -> float | None:
    if text.strip().lower() in ("none", "max", "unlimited"):
        return None
    match = re.fullmatch(NUMBER + r"\s*(m|%|)", text.strip())
    cpus = float(match[1]) / {"m": 1000, "%": 100, "": 1}[match[2]] if match else 0
    if not 0.001 <= cpus <= MOST_CPUS:
        raise ValueError(f"{text!r} is not a CPU limit; write it like 500m, 1.5, 150% or none")
    return cpus


def _target(text: str) -> Gate:
    gate = parse_gate(text)
    if gate.metric not in PERCENTILES or gate.is_change or not gate.operator.startswith("<"):
        raise ValueError(f"{text!r} is not a target; write it like 'p99<20ms'")
    return gate


@click.command(short_help="Predict latency under other limits, and find the smallest that will do.")
@click.argument("file", type=options.FILE)
@click.option(
    "--limit",
    "limits",
    type=options.Parsed("cpus", _limit),
    multiple=True,
    help="Such as 500m, 1.5 or none. Repeatable.  [default: a ladder]",
)
@click.option("--period", type=options.DURATION, help="From 1ms to 1s.  [default: as recorded]")
@click.option("--burst", type=options.TIME, help="cpu.max.burst: quota that may be saved up.  [default: as recorded]")
@click.option(
    "--target",
    type=options.Parsed("expr", _target),
    help="Find the smallest limit that meets this, such as 'p99<20ms'.",
)
@click.option("--cgroup", metavar="PATH-OR-NAME", help="Whose limit to change.  [default: the one that bit]")
@options.request_log
@options.span
@options.as_json
def whatif(
    limits: tuple[float | None, ...],
    period: int | None,
    burst: int | None,
    target: Gate | None,
    cgroup: str | None,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Replay a recording against other quotas, periods and values of cpu.max.burst.

    \b
    Example:
      cgtrace whatif run.cgtrace --target 'p99<20ms'
    """
    if period and not SHORTEST_PERIOD <= period <= LONGEST_PERIOD:
        raise click.UsageError("the kernel takes a --period from 1ms to 1s")
    if len(limits) > MOST_LIMITS:
        raise click.UsageError(f"give at most {MOST_LIMITS} limits")
    reading = Reading(**chosen)
    result = reading.run().whatif(Question(limits, period, burst, target), cgroup)
    show_json(result) if as_json else show(render(result))
    if target or not result.has_figures:
        suggest("once you have recorded again", "cgtrace", "diff", reading.file, "after.cgtrace")
    else:
        suggest("for the smallest limit that will do", "cgtrace", "whatif", reading.file, "--target", "p99<20ms")
