"""cgtrace report"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tracer.cli import options, output
from tracer.cli.reading import Reading, check_gates, fail_if
from tracer.cli.terminal import note, show, show_json, suggest
from tracer.model.gates import Gate
from tracer.render.text.report import render


@click.command(short_help="Give the verdict on a recording.")
@click.argument("file", type=options.FILE)
@options.as_json
@click.option("--html", type=options.FILE, metavar="OUT", help="Also write a page that needs no network.")
@options.force
@options.request_log
@options.span
@fail_if("'p99>50ms' or 'throttled>5%'")
def report(as_json: bool, html: Path | None, force: bool, gates: tuple[Gate, ...], **chosen: Any) -> int:
    """Say whether the CPU limit made requests slow, by how much, and what to change.

    \b
    Example:
      cgtrace report run.cgtrace --from 10s --html run.html --fail-if 'p99>50ms'
    """
    if any(gate.is_change for gate in gates):
        raise click.UsageError("a change such as 'p99>+10%' needs two runs; use it with `cgtrace diff`")
    reading = Reading(**chosen)
    if html:
        from tracer.cli.html_report import write_html

        output.check(html, force, reading.file, reading.log)
    read = write_html(reading, html) if html else reading.run()
    summary = read.summary
    if not output.is_stdout(html):
        # Notes about the file have gone to stderr already.
        shown = replace(summary, notes=[each for each in summary.notes if each not in read.evidence.notes])
        show_json(summary) if as_json else show(render(shown))
    if html:
        note(f"wrote {html}")
    if summary.verdict.without_limit_ns:
        suggest(
            "to compare other limits",
            "cgtrace",
            "whatif",
            reading.file,
            *(["--requests", reading.log] if reading.log else []),
        )
    elif not html:
        suggest("to see it on a time axis", "cgtrace", "report", reading.file, "--html", "report.html")
    return check_gates(gates, summary)
