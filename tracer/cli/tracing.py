"""What the commands that trace have in common."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from tracer.capture.session import Session, tracing
from tracer.cli import output as outputs
from tracer.cli.terminal import note
from tracer.errors import CgtraceError
from tracer.host import cgroups, containers
from tracer.host.target import Target, cgroup_target, process_target
from tracer.model.trace import STOPPED, Chunk
from tracer.recording.writer import Writer
from tracer.units import SECOND, show_size, show_time


class Stop:
    """Ctrl-C, SIGTERM and SIGHUP all ask for a clean end."""

    def __init__(self) -> None:
        self.signal = 0
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # respect nohup
                signal.signal(number, self.request)

    def request(self, number: int, frame: object = None) -> None:
        self.signal = number

    def wait_until(self, monotonic_ns: int) -> None:
        while not self.signal and (left := monotonic_ns - time.monotonic_ns()) > 0:
            time.sleep(min(left / SECOND, 0.1))

    def __call__(self) -> bool:
        return bool(self.signal)


def find_target(
    pids: tuple[int, ...], cgroup: str | None, container: str | None, pod: str | None, unit: str | None
) -> Target:
    finders: list[tuple[str | None, Callable[[str], tuple[cgroups.Hierarchy, Path]]]] = [
        (cgroup, cgroups.locate),
        (container, containers.find_container),
        (pod, containers.find_pod),
        (unit, containers.find_unit),
    ]
    given = [(name, find) for name, find in finders if name is not None]
    if len(given) + bool(pids) != 1:
        raise click.UsageError("give one target: --pid, --cgroup, --container, --pod or --unit")
    if pids:
        return process_target(pids)
    ((name, find),) = given
    return cgroup_target(*find(name))


@dataclass
class Trace:
    session: Session
    writer: Writer | None
    duration: int | None
    publish: Callable[[], None] = lambda: None  # gives the recording its name
    length: int = 0

    def chunks(self, should_stop: Callable[[], bool]) -> Iterator[Chunk]:
        self.publish()
        for chunk in self.session.chunks(
            self.duration, lambda: should_stop() or bool(self.writer and self.writer.full)
        ):
            if self.writer:
                self.writer.append(chunk)
            self.length = self.length if self.writer and self.writer.full else chunk.end
            yield chunk


@contextmanager
def trace(
    target: Target,
    duration: int | None,
    loader: str = "auto",
    output: Path | None = None,
    force: bool = False,
    max_size: int | None = None,
) -> Iterator[Trace]:
    if output:
        outputs.check(output, force)
        if outputs.is_stdout(output) and sys.stdout.isatty():
            raise click.UsageError("a recording is binary; redirect stdout, or give -o a file name")
    with ExitStack() as stack:
        session = stack.enter_context(tracing(target, loader))
        for feature, reason in session.header.missing.items():
            note(f"not tracing {feature}: {reason}")
        if not output:
            yield Trace(session, None, duration)
            return
        try:
            with outputs.growing(output) as (stream, publish):
                writer = Writer(stream, session.header, max_size)
                yield (running := Trace(session, writer, duration, publish))
                writer.finish(session.ending)
        except BrokenPipeError:
            raise
        except OSError as error:
            fix = "what was written until then can be read; free some space and record again"
            raise CgtraceError(f"cannot write {output}: {error.strerror}; {fix}") from error
    ending = f"; it ended because {writer.full or session.ending}" if writer.full or session.ending != STOPPED else ""
    note(f"recorded {show_time(running.length)} in {output} ({show_size(writer.size)}){ending}")
