"""Tells a log's format from its first lines."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from tracer.errors import CgtraceError
from tracer.logs import formats
from tracer.logs.formats import FORMATS, Format

SEPARATORS = ",\t;|"
TITLE_LINES = 30


@dataclass(frozen=True)
class Layout:
    format: Format
    fields: dict[str, str]  # the log's own name for each field that it has; in a CSV, the column's number
    first_line: int = 0  # of the rows
    separator: str = ","
    width: int = 0


def _named(names: Sequence[str], stems: Sequence[str]) -> tuple[str, int | None] | None:
    """The name that is one of the stems, and the unit that it ends in."""
    bare = {re.sub(r"[\W_]", "", name): name for name in names}
    units: dict[str, int | None] = {**formats.NAMED_UNITS, "": None}
    return next(((bare[s + u], unit) for s in stems for u, unit in units.items() if s + u in bare), None)


def _plain(names: Sequence[str], syntax: Any) -> Format | None:
    start, end, duration = (
        _named(names, stems) for stems in (formats.START_NAMES, formats.END_NAMES, formats.DURATION_NAMES)
    )
    time, length = start or end, duration or (start and end)
    if not time or not length:
        return None
    name = "CSV" if syntax == "csv" else "JSON Lines"
    stamps: Any = "start" if start else "end"
    return Format(name, syntax, time[0], length[0], length[1], formats.LABEL_NAMES, stamps, time[1], not duration)


def _by_names(names: Sequence[str], syntax: str) -> Format | None:
    known = (each for each in FORMATS if each.syntax == syntax and not each.first_row)
    return next((each for each in known if set(each.required) <= set(names)), None) or _plain(names, syntax)


def _paths(value: Any, prefix: str = "") -> Iterator[str]:
    for key, inner in value.items():
        yield from (
            _paths(inner, f"{prefix}{key}.") if isinstance(inner, dict) and prefix.count(".") < 2 else [prefix + key]
        )


def _json(lines: list[str]) -> Layout | None:
    fields: dict[str, str] = {}
    first_line = None
    for number, line in enumerate(lines):
        try:
            row = orjson.loads(line)
        except orjson.JSONDecodeError:
            continue
        if isinstance(row, dict):
            first_line = number if first_line is None else first_line
            fields = {path.lower(): path for path in _paths(row)} | fields
    found = _by_names(list(fields), "json")
    return Layout(found, fields, first_line or 0) if found else None


def _delimited(number: int, line: str) -> Layout | None:
    for separator in filter(line.__contains__, SEPARATORS):
        cells = [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))]
        names = [cell.lower().lstrip("# ") for cell in cells]
        if found := _by_names(names, "csv"):
            fields = {name: str(names.index(name)) for name in names}
            return Layout(found, fields, number + 1, separator, len(cells))
        for each in FORMATS:
            if each.first_row and re.match(each.first_row, ";".join(cells), re.I):
                return Layout(
                    each, {str(index): str(index) for index in range(len(cells))}, number, separator, len(cells)
                )
    return None


def _text(number: int, line: str) -> Layout | None:
    for each in FORMATS:
        if each.syntax == "text" and all(re.search(pattern, line) for pattern in each.required):
            return Layout(each, {pattern: pattern for pattern in (*each.required, *each.labels)}, number)
    return None


def recognise(name: str, head: str) -> Layout:
    lines = [line.replace("\0", "").replace("\r", "") for line in head.split("\n", 200)[:200]]
    found = _json(lines)
    for number, line in enumerate(lines[:TITLE_LINES] if "\0" not in head[:1000] else []):
        found = found or _delimited(number, line) or _text(number, line)
    if found:
        return found
    for pattern, what, fix in formats.REFUSALS:
        if re.search(pattern, head[:100_000], re.M):
            raise CgtraceError(f"{name} is {what}; {fix}")
    if not head.strip():
        raise CgtraceError(f"{name} is empty; check that the load tool finished writing it")
    raise CgtraceError(
        f"{name} is not a request log that cgtrace knows; give one from k6, vegeta, JMeter, hey, h2load, Envoy, "
        "nginx or OTLP, or a UTF-8 CSV with the columns start and duration_ms"
    )
