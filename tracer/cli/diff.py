"""cgtrace diff"""

from pathlib import Path
from typing import Any

import click

from tracer.cli import options
from tracer.cli.reading import Reading, check_gates, fail_if
from tracer.cli.terminal import show, show_json, suggest
from tracer.diagnose.comparison import compare
from tracer.measure.variation import Variation
from tracer.model.gates import Gate
from tracer.render.text.diff import render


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
    variations = Variation(), Variation()
    old, new = (reading.run(each.add).summary for reading, each in zip(readings, variations, strict=True))
    result = compare(old, new, *(each.result() for each in variations))
    show_json(result) if as_json else show(render(result))
    suggest("for the verdict on the second", "cgtrace", "report", after)
    return check_gates(gates, new, old)
