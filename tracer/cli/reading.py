"""What the commands that read a recording have in common: running it through the stages."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracer.cli import options
from tracer.cli.terminal import note, progress
from tracer.diagnose.gates import parse_gate, tripped
from tracer.diagnose.summary import summarise
from tracer.diagnose.verdict import diagnose
from tracer.errors import CgtraceError
from tracer.measure.evidence import Evidence
from tracer.measure.measures import Measures
from tracer.model.gates import Gate
from tracer.model.requests import Requests
from tracer.model.summary import Summary
from tracer.model.trace import Selection
from tracer.model.whatif import WhatIf
from tracer.reconstruct.reconstruction import LEAD_IN, LEAD_OUT, Step, reconstruct
from tracer.recording.reader import Recording
from tracer.units import LONGEST_TIME, show_time
from tracer.whatif.answer import Question, answer, group_named
from tracer.whatif.predict import Replays
from tracer.whatif.sample import Sampler

if TYPE_CHECKING:
    from tracer.logs.join import Joined
    from tracer.logs.log import Log

GATE_TRIPPED = 3
Observer = Callable[[Step], None]


@dataclass(frozen=True)
class Read:
    evidence: Evidence
    replays: Replays
    logged: Requests | None  # a log's requests, if one was given
    labels: list[str]  # and their labels

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.evidence, self.replays)

    def whatif(self, question: Question, cgroup: str | None = None) -> WhatIf:
        """Of the limit that the verdict blames, unless another is named."""
        group = (cgroup is None and diagnose(self.replays.evidence).culprit) or group_named(self.evidence, cgroup)
        return answer(self.replays, group, question)


def _read_log(path: Path, service: str | None) -> Log:
    from tracer.logs.reader import read_log  # Polars takes a while to import

    return read_log(path, service)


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

    def _steps(self) -> Iterator[Step]:
        selection = Selection(self.start, LONGEST_TIME if self.end is None else self.end, self.port)
        with progress(f"reading {self.file}") as advance:
            chunks = self.recording.chunks(self.start - LEAD_IN, advance)
            wanted = takewhile(lambda chunk: chunk.start < selection.end + LEAD_OUT, chunks)
            yield from reconstruct(self.recording.header, wanted, selection)

    def _measure(self, observers: Iterable[Observer]) -> Evidence:
        measures = Measures(self.recording.header)
        for step in self._steps():
            for observe in (measures.add, *observers):
                observe(step)
        if self.start and self.start >= step.chunk.end:
            lasts = show_time(step.chunk.end)
            raise CgtraceError(f"--from is past the end of {self.file}, which lasts {lasts}; give an earlier time")
        evidence = replace(measures.evidence(), notes=self.recording.notes())
        if self.port and not evidence.ports.listeners:
            raise CgtraceError(f"{self.file} has no requests to port {self.port}; leave out --port to see which it has")
        return evidence

    def _measure_with(self, path: Path, observers: Iterable[Observer]) -> tuple[Joined, list[str]]:
        from concurrent.futures import ThreadPoolExecutor

        from tracer.logs.join import join
        from tracer.logs.traced import TracedCollector

        reading, traced = (
            ThreadPoolExecutor(1).submit(_read_log, path, self.service),
            TracedCollector(),
        )  # on another CPU

        def check_log(step: Step) -> None:
            if reading.done():
                reading.result()  # a bad log need not wait for a long recording

        evidence = self._measure([check_log, traced.add, *observers])
        return join(log := reading.result(), traced.take(evidence), evidence, self.clock_offset), log.labels

    def run(self, *observers: Observer) -> Read:
        """Reads the recording once, and shows each step to the observers."""
        sampler = Sampler()
        observers = (*observers, sampler.add)
        if self.log:
            joined, labels = self._measure_with(self.log, observers)
            replays = Replays(joined.for_verdict, sampler, joined.requests if joined.for_verdict.logged else None)
            read = Read(joined.evidence, replays, joined.requests, labels)
        else:
            read = Read(evidence := self._measure(observers), Replays(evidence, sampler), None, [])
        for text in read.evidence.notes:
            note(text)
        return read


def fail_if[Command: Callable[..., Any]](example: str) -> Callable[[Command], Command]:
    words = f"Exit with status 3 if this holds, such as {example}. Repeatable."
    return click.option("--fail-if", "gates", type=options.Parsed("expr", parse_gate), multiple=True, help=words)


def check_gates(gates: Iterable[Gate], summary: Summary, baseline: Summary | None = None) -> int:
    messages = list(filter(None, [tripped(gate, summary, baseline) for gate in gates]))
    for message in messages:
        note(message)
    return GATE_TRIPPED if messages else 0
