"""cgtrace diff"""

from pathlib import Path
from typing import Any

import click

from tracer.analysis.comparison import Blocks, compare
from tracer.analysis.gates import Gate
from tracer.cli import options
from tracer.cli.reading import Reading, check_gates, fail_if
from tracer.cli.terminal import show, show_json, suggest
from tracer.render.diff import render


@click.command(short_help="Compare two recordings.")
@click.argument("before", type=options.FILE)
@click.argument("after", type=options.FILE)
@options.as_json
@options.span
@fail_if("'p99>+10%' for a change, or 'p99>50ms' for AFTER")
def diff(before: Path, after: Path, as_json: bool, gates: tuple[Gate, ...], **span: Any) -> int:
    """Put two runs side by side, and tell real changes from noise.

    \b
    Example:
      cgtrace diff main.cgtrace branch.cgtrace --from 10s --fail-if 'p99>+10%'
    """
    readings = [Reading(file, **span) for file in (before, after)]
    blocks = [Blocks(reading.evidence) for reading in readings]
    old, new = (reading.run(observers=[each.add]) for reading, each in zip(readings, blocks, strict=True))
    result = compare(old, new, *blocks)
    show_json(result) if as_json else show(render(result))
    suggest("for the verdict on the second", "cgtrace", "report", after)
    return check_gates(gates, new, old)
