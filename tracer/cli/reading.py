"""What the commands that read a recording have in common."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import click

from tracer.analysis.evidence import Evidence
from tracer.analysis.gates import Gate, parse_gate, tripped
from tracer.analysis.pipeline import Pipeline, Step
from tracer.analysis.streams import IDLE
from tracer.analysis.summary import summarise
from tracer.analysis.timeline import Timeline
from tracer.cli import options
from tracer.cli.terminal import note, progress
from tracer.errors import CgtraceError
from tracer.recording.reader import Recording
from tracer.tables import Json
from tracer.units import show_time

GATE_TRIPPED = 3
LOOK_AHEAD = 6 * IDLE  # past --to, for the requests that began before it


@dataclass
class Reading:
    file: Path
    start: int = 0
    end: int | None = None
    port: int | None = None
    log: Path | None = None
    clock_offset: int | None = None
    service: str | None = None

    def __post_init__(self) -> None:
        if self.end is not None and self.end <= self.start:
            raise click.UsageError("--to must be later than --from")
        if self.clock_offset is not None and not self.log:
            raise click.UsageError("--clock-offset needs a log; add --requests LOG")
        self.recording = Recording(self.file)
        self.evidence = Evidence(Pipeline(self.recording.header, self.start, self.end, self.port))

    def run(self, timeline: Timeline | None = None, observers: Iterable[Callable[[Step], None]] = ()) -> Json:
        """Reads the recording once, and returns its summary."""
        evidence, observers = self.evidence, [*observers, *([timeline.add] if timeline else [])]
        if self.log:
            from tracer.logs.join import LogJoin

            join = LogJoin(self.log, evidence, self.service)
            observers.append(join.add)
        with progress(f"reading {self.file}") as advance:
            chunks = takewhile(
                lambda chunk: self.end is None or chunk.start < self.end + LOOK_AHEAD, self.recording.chunks(advance)
            )
            for step in evidence.gather(chunks):
                for observe in observers:
                    observe(step)
        self._check_choices()
        evidence.notes += self.recording.notes()
        if self.log:
            requests, labels = join.finish(self.clock_offset)
            if timeline:
                timeline.replace_requests(requests, labels)
        for text in evidence.notes:
            note(text)
        return summarise(evidence)

    def _check_choices(self) -> None:
        pipeline = self.evidence.pipeline
        if self.start and self.start >= pipeline.now:
            raise CgtraceError(
                f"--from is past the end of {self.file}, which lasts {show_time(pipeline.now)}; give an earlier time"
            )
        if self.port and not self.evidence.sockets.listeners:
            raise CgtraceError(f"{self.file} has no requests to port {self.port}; leave out --port to see which it has")


def fail_if(example: str) -> Callable[[options.Command], options.Command]:
    words = f"Exit with status 3 if this holds, such as {example}. Repeatable."
    return click.option("--fail-if", "gates", type=options.Parsed("expr", parse_gate), multiple=True, help=words)


def check_gates(gates: Iterable[Gate], summary: Json, baseline: Json | None = None) -> int:
    messages = list(filter(None, [tripped(gate, summary, baseline) for gate in gates]))
    for message in messages:
        note(message)
    return GATE_TRIPPED if messages else 0
