"""Lines for a terminal. All text passes through here, so none of it can steer one."""

import re
import shutil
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


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The first column is a name, cut from the left if room is short; the others are figures."""
    cells = [headings, *([printable(cell) for cell in row] for row in rows)]
    if len(cells) == 1:
        return []
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    widths[0] = min(widths[0], max(width() - sum(widths[1:]) - 2 * len(widths[1:]), NARROWEST_NAME))
    lines = []
    for name, *figures in cells:
        fitted = name if len(name) <= widths[0] else "…" + name[1 - widths[0] :]
        lines.append("  ".join([fitted.ljust(widths[0]), *map(str.rjust, figures, widths[1:], strict=True)]).rstrip())
    return [click.style(lines[0], dim=True), *lines[1:]]


def page(*sections: list[str]) -> str:
    return "\n\n".join("\n".join(section) for section in sections if section)
