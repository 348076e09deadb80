"""Lines for a terminal. All text passes through here, so none of it can steer one."""

import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click

from tracer.units import printable

WIDEST, NARROWEST_NAME = 100, 16


def width() -> int:
    return max(min(shutil.get_terminal_size((WIDEST, 24)).columns, WIDEST), 40)


def paragraph(text: str, first: str = "", rest: str = "", bold: bool = False) -> list[str]:
    prose = re.sub(r"(?<=\d) (?=(?:µs|ms|s)\b)", "\0", printable(text))  # a number keeps its unit
    lines = textwrap.wrap(
        prose, width(), initial_indent=first, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )
    lines = [line.replace("\0", " ") for line in lines]
    return [click.style(line, bold=True) if bold else line for line in lines]


def _fitted(name: str, room: int) -> str:
    """A path loses its start, and NAMESPACE/POD/CONTAINER the pod's random ending."""
    if len(name) <= room:
        return name
    container = name[name.rfind("/") :]
    if name.count("/") == 2 and "//" not in name and name[0] != "/" and len(container) < room // 2:
        return name[: room - 1 - len(container)] + "…" + container
    return "…" + name[1 - room :]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], cuts_names: bool = True) -> list[str]:
    """The first column is a name, cut if room is short; the others are figures."""
    cells = [headings, *([printable(cell) for cell in row] for row in rows)]
    if len(cells) == 1:
        return []
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    if cuts_names:
        room = max(shutil.get_terminal_size().columns, width()) if sys.stdout.isatty() else width()
        widths[0] = min(widths[0], max(room - sum(widths[1:]) - 2 * len(widths[1:]), NARROWEST_NAME))
    lines = []
    for name, *figures in cells:
        fitted = _fitted(name, widths[0])
        lines.append("  ".join([fitted.ljust(widths[0]), *map(str.rjust, figures, widths[1:], strict=True)]).rstrip())
    return [click.style(lines[0], dim=True), *lines[1:]]


def page(*sections: list[str]) -> str:
    return "\n\n".join("\n".join(section) for section in sections if section)
