"""Tells a log's format from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import orjson
import polars as pl

from tracer.errors import CgtraceError
from tracer.logs import formats
from tracer.logs.containers import unwrapped
from tracer.logs.formats import FORMATS, Format

SEPARATORS = ",\t;|"
TITLE_LINES = 30
SAMPLED_LINES = 3000  # of JSON
LONGEST_MATCHED = 10_000  # characters of a line


@dataclass(frozen=True)
class Layout:
    format: Format
    fields: dict[str, str]  # the log's own name for each field that it has; in a CSV, the column's number
    first_line: int = 0  # of the rows
    separator: str = ","
    width: int = 0
    is_wrapped: bool = False  # by a container runtime or the like
    is_mixed: bool = False  # with lines of other output


def _named(names: Sequence[str], stems: Sequence[str]) -> tuple[str, int | None] | None:
    """The name that is one of the stems, and the unit that it ends in."""
    bare = {re.sub(r"[\W_]", "", name): name for name in names}
    units: dict[str, int | None] = {**formats.NAMED_UNITS, "": None}
    return next(((bare[s + u], unit) for s in stems for u, unit in units.items() if s + u in bare), None)


def _plain(names: Sequence[str], syntax: Any) -> Format | None:
    kinds = formats.START_NAMES, formats.END_NAMES, formats.TIME_NAMES, formats.DURATION_NAMES
    start, end, either, duration = (_named(names, stems) for stems in kinds)
    start = start or (either if end else None)
    time, length = start or end or either, duration or (start and end)
    if not time or not length:
        return None
    name = "CSV" if syntax == "csv" else "JSON Lines"
    stamps: Any = "start" if start else "end" if end else "either"
    found = Format(name, syntax, time[0], length[0], length[1], formats.LABEL_NAMES, stamps, time[1], not duration)
    if syntax != "json" or not any(each in names for each in formats.LOGGER_NAMES):
        return found
    # A label tells a request from whatever else the server times.
    return replace(found, is_access_log=True, needs=tuple(each for each in found.labels if each in names)[:1])


def _by_names(names: Sequence[str], syntax: str) -> Format | None:
    known = (each for each in FORMATS if each.syntax == syntax and not each.first_row and not each.listed_in)
    return next((each for each in known if set(each.required) <= set(names)), None) or _plain(names, syntax)


def _paths(value: Any, prefix: str = "") -> Iterator[str]:
    for key, inner in value.items():
        yield from (
            _paths(inner, f"{prefix}{key}.") if isinstance(inner, dict) and prefix.count(".") < 2 else [prefix + key]
        )


def _json(lines: list[str]) -> Layout | None:
    """By the fields of the likeliest line, since a server's other output may have some of the same names."""
    shapes: dict[tuple[str, ...], Format | None] = {}
    fields: dict[Format, dict[str, str]] = {}
    found: Counter[Format] = Counter()
    for line in islice((each for each in lines if each.lstrip().startswith("{")), SAMPLED_LINES):
        try:
            own = {path.lower(): path for path in _paths(orjson.loads(line))}
        except orjson.JSONDecodeError:
            continue
        if (names := tuple(own)) not in shapes:
            shapes[names] = _by_names(names, "json")
        if shape := shapes[names]:
            found[shape] += 1
            fields[shape] = own | fields.get(shape, {})
    best = max(found, key=lambda each: (each in FORMATS, bool(each.needs), found[each]), default=None)
    return Layout(best, fields[best], is_mixed=best.is_access_log) if best else None


def _delimited(number: int, line: str) -> Layout | None:
    for separator in filter(line.__contains__, SEPARATORS):
        cells = [
            cell.strip()
            for cell in next(csv.reader([line[:LONGEST_MATCHED]], delimiter=separator, skipinitialspace=True))
        ]
        names = [cell.lower().lstrip("#").replace(" ", "") for cell in cells]
        if found := _by_names(names, "csv"):
            fields = {name: str(names.index(name)) for name in names}
            return Layout(found, fields, number + 1, separator, len(cells))
        for each in FORMATS:
            if each.first_row and re.match(each.first_row, ";".join(cells), re.I):
                return Layout(
                    each, {str(index): str(index) for index in range(len(cells))}, number, separator, len(cells)
                )
    return None


def _text(lines: list[str]) -> Layout | None:
    """A server may print a lot before its first access line."""
    text = pl.Series([line for line in lines if not line.lstrip().startswith("{")], dtype=pl.String)
    known = [each for each in FORMATS if each.syntax == "text"]
    counts = [int((text.str.contains(each.time) & text.str.contains(each.duration)).sum()) for each in known]
    best = known[counts.index(max(counts))]
    patterns = (*best.required, *best.labels, *best.ruled_by)
    return Layout(best, dict(zip(patterns, patterns, strict=True)), is_mixed=True) if max(counts) else None


def recognise(name: str, head: str) -> Layout:
    lines = head.replace("\0", "").replace("\r", "").split("\n")
    own = unwrapped(pl.Series(lines)).to_list()
    is_text = "\0" not in head[:1000]
    tables = (_delimited(number, line) for number, line in enumerate(lines[:TITLE_LINES] if is_text else []))
    is_wrapped = own != lines
    as_json = _json(own)
    as_json = replace(as_json, is_wrapped=True, is_mixed=True) if as_json and is_wrapped else as_json
    if as_json and as_json.format in FORMATS:
        return as_json
    # A server's other output may be JSON that only looks like requests.
    as_text = _text(own) if is_text else None
    as_text = as_text and replace(as_text, is_wrapped=is_wrapped)
    if found := (None if as_json else next(filter(None, tables), None)) or as_text or as_json:
        return found
    if is_wrapped and is_text and (found := _text(lines)):  # what looked like a prefix was its own
        return found
    starts = head[:100_000], "\n".join(own)[:100_000]
    for pattern, what, fix in formats.REFUSALS:
        if any(re.search(pattern, each, re.M) for each in starts):
            raise CgtraceError(f"{name} is {what}; {fix}")
    if not head.strip():
        raise CgtraceError(f"{name} is empty; check that the load tool finished writing it")
    raise CgtraceError(
        f"{name} is not a request log that cgtrace knows; give one from k6, vegeta, JMeter, hey, oha, h2load, "
        "ghz, Envoy, nginx, Caddy, Traefik, HAProxy or OTLP, or a UTF-8 CSV with the columns start and duration_ms"
    )
