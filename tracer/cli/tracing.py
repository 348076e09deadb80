"""What the commands that trace have in common."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from tracer.capture.loaders import load_probes
from tracer.capture.session import Session
from tracer.cli import output as outputs
from tracer.cli.terminal import note
from tracer.errors import CgtraceError
from tracer.host.search import SHORTEST_PAUSE, Search
from tracer.host.target import Target, cgroup_target, found_target, process_target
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
    pids: tuple[int, ...], cgroup: str | None, container: str | None, pod: str | None, unit: str | None, wait: bool
) -> Target:
    if sum(each is not None for each in (pids or None, cgroup, container if pod is None else pod, unit)) != 1:
        raise click.UsageError("give one target: --pid, --cgroup, --container, --pod or --unit")
    if pids and wait:
        raise click.UsageError("--wait needs a target that has a name, not a PID")
    if pod and pod.count("/") == 2 and container is None:  # as reports print it
        pod, _, container = pod.rpartition("/")
    return process_target(pids) if pids else cgroup_target(Search(cgroup, unit, pod, container, wait))


def _once_there(target: Target, stop: Stop) -> Target:
    if target.place or not (search := target.search):
        return target
    note(f"waiting for {target.description}; Ctrl-C gives up")
    while not (place := search.look()):
        if stop():
            raise CgtraceError(f"{target.description} did not appear, so nothing was traced; check its name and node")
        time.sleep(SHORTEST_PAUSE / SECOND)
    return found_target(search, place)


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
    stop: Stop,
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
        probes = load_probes(loader)  # before any waiting, since it takes longer than a container does to start
        stack.enter_context(probes.cleanup)
        session = Session(probes, _once_there(target, stop))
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
    place = "" if outputs.is_stdout(output) else f" in {output}"
    note(f"recorded {show_time(running.length)}{place} ({show_size(writer.size)}){ending}")
