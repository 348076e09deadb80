"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tracer.units import parse_size, parse_time

FILE = click.Path(path_type=Path, readable=False)


class Parsed(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _at_least(least: int, words: str) -> Parsed:
    def parse(text: str) -> int:
        if (time := parse_time(text)) < least:
            raise ValueError(f"{text!r} must be {words}")
        return time

    return Parsed("time", parse)


DURATION, TIME = _at_least(1, "more than zero"), _at_least(0, "zero or more")


def _together[Command: Callable[..., Any]](*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def as_json[Command: Callable[..., Any]](command: Command) -> Command:
    return click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")(command)


def force[Command: Callable[..., Any]](command: Command) -> Command:
    return click.option("--force", is_flag=True, help="Replace the output if it exists.")(command)


def duration[Command: Callable[..., Any]](command: Command) -> Command:
    return click.option("--duration", type=DURATION, help="Stop after this long, such as 30s.")(command)


def subtree[Command: Callable[..., Any]](command: Command) -> Command:
    return click.option("--cgroup", metavar="PATH", help="Only this cgroup and those below it.")(command)


def output[Command: Callable[..., Any]](purpose: str, required: bool = False) -> Callable[[Command], Command]:
    return _together(
        click.option("-o", "--output", type=FILE, metavar="FILE", required=required, help=f"{purpose} - is stdout."),
        force,
    )


def tracing[Command: Callable[..., Any]](command: Command) -> Command:
    return _together(
        click.option(
            "--pid",
            "pids",
            type=click.IntRange(1, 1 << 22),
            metavar="PID",
            multiple=True,
            help="A process, with its threads and descendants. Repeatable.",
        ),
        click.option("--cgroup", metavar="PATH", help="A cgroup and those below it."),
        click.option("-c", "--container", metavar="NAME", help="A container, by name or id. It narrows --pod."),
        click.option("--pod", metavar="NAMESPACE/NAME", help="A Kubernetes pod, also by its name alone or its UID."),
        click.option("--unit", metavar="NAME", help="A systemd unit."),
        click.option("--wait", is_flag=True, help="Wait for the target to start, and to come back whenever it ends."),
        duration,
        click.option(
            "--loader",
            type=click.Choice(["auto", "libbpf", "bcc"]),
            default="auto",
            help="auto takes bcc only where the kernel has no BTF.",
        ),
        click.option(
            "--max-size", type=Parsed("size", parse_size), help="End the recording at this size, such as 500M."
        ),
    )(command)


def span[Command: Callable[..., Any]](command: Command) -> Command:
    return _together(
        click.option("--from", "start", type=TIME, default=0, help="Leave out what came before, such as 10s."),
        click.option("--to", "end", type=TIME, help="Leave out what came after."),
        click.option("--port", type=click.IntRange(1, 65535), metavar="PORT", help="Only requests to this port."),
    )(command)


def request_log[Command: Callable[..., Any]](command: Command) -> Command:
    return _together(
        click.option(
            "--requests", "log", type=FILE, metavar="LOG", help="Take the requests from a load tool's or proxy's log."
        ),
        click.option(
            "--clock-offset",
            type=Parsed("time", parse_time),
            help="Add this to the log's times, instead of estimating it.",
        ),
        click.option("--service", metavar="NAME", help="The traced service, where OTLP spans have several."),
    )(command)
