"""cgtrace export"""

from pathlib import Path
from typing import Any

import click

from tracer.analysis.timeline import Timeline
from tracer.cli import options
from tracer.cli import output as outputs
from tracer.cli.reading import Reading
from tracer.cli.terminal import note, progress, suggest
from tracer.errors import CgtraceError
from tracer.render import perfetto, timeline_json
from tracer.render.rows import published
from tracer.units import MS


def _export_parquet(reading: Reading, timeline: Timeline, directory: Path, force: bool) -> None:
    try:
        from tracer.render import parquet
    except ImportError as error:
        raise CgtraceError(
            "Parquet export needs pyarrow; install cgtrace with the extra, as 'cgtrace[parquet]'"
        ) from error
    files = {name: directory / f"{name}.parquet" for name in parquet.COLUMNS}
    outputs.check_directory(directory, files.values(), force)
    reading.run(timeline)
    outputs.make_directory(directory)
    with progress(f"writing {directory}") as timeline.progress:
        for name, batches in published(timeline).items():
            with outputs.whole(files[name]) as stream:
                parquet.write(stream, name, batches, reading.evidence.header)
    suggest(f"wrote {directory}; to query it", "duckdb", "-c", f'FROM "{files["requests"]}"')


@click.command(short_help="Write a recording's timeline as JSON, Perfetto or Parquet.")
@click.argument("file", type=options.FILE)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["json", "perfetto", "parquet"], case_sensitive=False),
    default="json",
    show_default=True,
)
@options.output("The file, or for Parquet the directory.", required=True)
@click.option("--min-wait", type=options.TIME, default=MS, help="Leave out shorter run-queue waits.  [default: 1ms]")
@options.request_log
@options.span
def export(kind: str, output: Path, force: bool, min_wait: int, **chosen: Any) -> None:
    """Write the timeline: throttles, bursts, waits, requests and a series by second.

    \b
    Example:
      cgtrace export run.cgtrace -o - | jq '.requests | max_by(.throttled_ns)'
    """
    reading = Reading(**chosen)
    timeline = Timeline(reading.evidence, min_wait, with_running=kind == "perfetto")
    if kind == "parquet":
        _export_parquet(reading, timeline, output, force)
        return
    outputs.check(output, force, reading.file, reading.log)
    summary = reading.run(timeline)
    with outputs.whole(output) as stream, progress(f"writing {output}") as timeline.progress:
        (perfetto if kind == "perfetto" else timeline_json).write(stream, timeline, summary)
    if kind == "perfetto":
        note(f"wrote {output}; open it at ui.perfetto.dev")
    elif not outputs.is_stdout(output):
        suggest(f"wrote {output}; to read it", "jq", ".summary.verdict", output)
