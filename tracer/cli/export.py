"""cgtrace export"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from tracer.cli import options
from tracer.cli import output as outputs
from tracer.cli.reading import Reading
from tracer.cli.terminal import note, progress, suggest
from tracer.measure.timeline import TimelineRows
from tracer.model.requests import Requests
from tracer.model.summary import Summary
from tracer.model.timeline import Timeline
from tracer.render.export import perfetto, timeline_json
from tracer.render.export.rows import published
from tracer.units import MS


@contextmanager
def _exporting(reading: Reading, rows: TimelineRows, output: Path) -> Iterator[tuple[Timeline, Summary]]:
    """Reads the recording, and then shows how far the writing has got through its requests."""
    read = reading.run(rows.add)
    timeline = rows.result(read.evidence, read.logged, read.labels)
    with progress(f"writing {output}") as advance:

        def requests() -> Iterator[Requests]:
            for batch in filter(len, timeline.requests()):
                advance((batch.start[0] - read.evidence.start) / max(read.evidence.duration, 1))
                yield batch

        yield replace(timeline, requests=requests), read.summary


def _export_parquet(reading: Reading, rows: TimelineRows, directory: Path, force: bool) -> None:
    from tracer.render.export import parquet  # Polars takes a while to import

    files = {name: directory / f"{name}.parquet" for name in parquet.COLUMNS}
    outputs.check_directory(directory, files.values(), force)
    with _exporting(reading, rows, directory) as (timeline, summary):
        outputs.make_directory(directory)
        for name, batches in published(timeline).items():
            with outputs.whole(files[name]) as stream:
                parquet.write(stream, name, batches, timeline.header, summary.names)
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
    """Write the timeline: throttles, bursts, waits, requests, the slowest ones' paths, and a series by second.

    \b
    Example:
      cgtrace export run.cgtrace -o - | jq '.requests | max_by(.throttled_ns)'
    """
    reading = Reading(**chosen)
    rows = TimelineRows(min_wait, with_states=kind == "perfetto", with_paths=True)
    if kind == "parquet":
        _export_parquet(reading, rows, output, force)
        return
    outputs.check(output, force, reading.file, reading.log)
    with _exporting(reading, rows, output) as (timeline, summary), outputs.whole(output) as stream:
        (perfetto if kind == "perfetto" else timeline_json).write(stream, timeline, summary)
    if kind == "perfetto":
        note(f"wrote {output}; open it at ui.perfetto.dev")
    elif not outputs.is_stdout(output):
        suggest(f"wrote {output}; to read it", "jq", ".summary.verdict", output)
