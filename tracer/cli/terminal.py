"""Results go to stdout; progress, notes and errors go to stderr."""

import os
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click
import orjson

from tracer.units import printable

QUIET_SECONDS = 1.0


def note(text: str) -> None:
    with suppress(OSError):  # the terminal may have hung up
        click.echo(f"cgtrace: {printable(text)}", err=True)


def suggest(purpose: str, *command: object) -> None:
    note(f"{purpose}: {shlex.join(map(str, command))}")


def show(text: str, err: bool = False) -> None:
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def show_json(value: Any) -> None:
    click.echo(orjson.dumps(value, option=orjson.OPT_INDENT_2))


@contextmanager
def redrawing(err: bool = False) -> Iterator[Callable[[str], None]]:
    """Yields a function that replaces what is on the screen."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(stderr=err), screen=True, auto_refresh=False) as live:
        yield lambda text: live.update(Text.from_ansi(text, no_wrap=True, overflow="crop"), refresh=True)


@contextmanager
def progress(doing: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the share done. Quick work shows nothing."""
    is_terminal = sys.stderr.isatty()
    due = first_due = time.monotonic() + (QUIET_SECONDS if is_terminal else 5 * QUIET_SECONDS)

    def advance(share: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + (0.1 if is_terminal else 5 * QUIET_SECONDS)
            click.echo(
                f"cgtrace: {printable(doing)}, {share:.0%}" + ("\r" if is_terminal else "\n"), err=True, nl=False
            )

    try:
        yield advance
    finally:
        if is_terminal and due != first_due:
            click.echo("\x1b[K", err=True, nl=False)
