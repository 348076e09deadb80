"""Reads any known log into arrays."""

import gzip
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BufferedIOBase
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from tracer.arrays import tables
from tracer.errors import CgtraceError
from tracer.logs import containers, documents, otlp, values
from tracer.logs.fields import BadLineError, extract, first_lines
from tracer.logs.log import EPOCH_NANOSECONDS, Log, LogRows, show_left_out
from tracer.logs.recognise import Layout, recognise
from tracer.logs.sifting import OTHER_OUTPUT, Sieve
from tracer.model.table import UNKNOWN, Column
from tracer.units import SECOND, US, readable

BLOCK = 4 << 20  # also the longest line
MOST_REQUESTS = 20_000_000
MOST_LABELS, OTHER_LABELS = 10_000, "(other)"
LONGEST_LABEL = 200
LARGEST_VALUE = 4e18  # fits 63 bits


class _Labels:
    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def number(self, text: pl.Series) -> Column:
        """A query string is left out: it makes every URL differ, and can hold secrets. So can a user's name."""
        distinct, numbers = text.drop_nulls().unique(maintain_order=True), []
        for label in distinct.str.replace(r"\?.*", "").str.replace(r"//[^/@]*@", "//").str.slice(0, LONGEST_LABEL):
            is_listed = label in self.numbers or len(self.numbers) < MOST_LABELS
            numbers.append(self.numbers.setdefault(label if is_listed else OTHER_LABELS, len(self.numbers)))
        if not numbers:
            return np.full(len(text), UNKNOWN, np.int32)
        return text.replace_strict(distinct, numbers, default=UNKNOWN, return_dtype=pl.Int32).to_numpy()


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as raw:
        stream: BufferedIOBase = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        piece = bytearray()
        try:
            while more := stream.read1(BLOCK):
                piece += more
                if len(piece) >= BLOCK:
                    yield bytes(piece)
                    piece.clear()
        except EOFError:
            pass  # cut short; its last line shows that
        except (gzip.BadGzipFile, zlib.error) as error:
            raise CgtraceError(f"{path} is a damaged gzip file; copy it again") from error
        yield bytes(piece)


def _blocks(pieces: Iterator[bytes], layout: Layout, name: str) -> Iterator[bytes]:
    """Whole rows at a time. The last block is what follows the last newline."""
    rest = b""
    for piece in pieces:
        rest += piece
        end = rest.rfind(b"\n") + 1
        is_quoted = layout.format.syntax == "csv" and rest.count(b'"', 0, end) % 2
        while is_quoted and end and len(piece) >= BLOCK:  # a quoted field can span lines
            earlier = rest.rfind(b"\n", 0, end - 1) + 1
            is_quoted, end = is_quoted ^ rest.count(b'"', earlier, end) % 2, earlier
        end = containers.whole_lines_end(rest, end) if layout.is_wrapped else end
        if len(rest) - end > BLOCK:
            raise CgtraceError(
                f"{name} has a row of over {BLOCK >> 20} MB, or an unclosed quote; log without response bodies"
            )
        yield rest[:end]
        rest = rest[end:]
    yield rest


class _Parser:
    """The first rows settle how the times and durations are written."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._is_first = layout, True
        self.labels, self.clock, self.sieve = _Labels(), EPOCH_NANOSECONDS, Sieve(layout)
        self.is_last_resort: list[Column] = []  # for the rows of each block
        self.duration_unit: int | None = None
        shape, has = layout.format, layout.fields
        label = next((name for name in shape.labels if name in has), None)
        names = {"time": shape.time, "duration": shape.duration, "label": label}
        names = {name: name for name in shape.ruled_by} | names
        self._wanted = {role: has[name] for role, name in names.items() if name and name in has}

    def _requests(self, block: bytes) -> pl.DataFrame:
        shape, rows = self._layout.format, extract(block, self._wanted, self._layout)
        rows = pl.DataFrame([each.str.strip_chars(' \t\r"').replace("", None) for each in rows]).with_row_index("row")
        keep = pl.any_horizontal(pl.exclude("row").is_not_null())
        if shape.only:
            keep &= pl.col(shape.only[0]).str.contains(shape.only[1]).fill_null(True)
        if shape.never:
            keep &= ~pl.col(shape.never[0]).str.contains(shape.never[1]).fill_null(False)
        if shape.syntax == "csv":  # a file that is appended to repeats its header
            keep &= pl.col("time").str.to_lowercase().str.replace_all(" ", "").ne_missing(shape.time)
        rows = self.sieve.requests(rows.filter(keep))
        marks = 1 if shape.is_whole else 3  # fewer may be a fraction, but so many are an epoch time
        whole = ("time", "duration") if shape.is_whole else ("time",) if shape.syntax == "csv" else ()
        return rows.with_columns(values.without_grouping(rows[name], marks) for name in whole)

    def _durations(self, rows: pl.DataFrame, times: pl.Series) -> pl.Series:
        if self._layout.format.duration_is_end:
            return values.read_times(rows["duration"], self.clock) - times
        if self._is_suffixed:
            return values.with_unit(rows["duration"])
        return values.number(rows["duration"]) * float(self.duration_unit or 1)

    def parse(self, block: bytes) -> LogRows:
        block = self.sieve.access_lines(block)
        if not block.strip() or (rows := self._requests(block)).is_empty():
            return tables.empty(LogRows)
        if self._is_first:
            shape = self._layout.format
            self.clock, self._is_first = values.clock_of(rows["time"], shape.time_unit), False
            self._is_suffixed = values.with_unit(rows["duration"].head(1)).null_count() == 0
            is_known = self._is_suffixed or (shape.duration_is_end and self.clock.unit)
            self.duration_unit = 1 if is_known else shape.duration_unit
        times = values.read_times(rows["time"], self.clock)
        found = {"time": times.to_numpy(), "duration": self._durations(rows, times).to_numpy()}
        for name, column in found.items():
            if len(bad := np.flatnonzero(~((column >= 0) & (column < LARGEST_VALUE)))):
                line = next(islice(first_lines(block, self._layout), rows["row"][int(bad[0])], None), 0)
                value = rows[name][int(bad[0])]
                raise BadLineError(
                    line, f"has no {name}" if value is None else f"has {value[:40]!r}, not a plain {name}"
                )
        labels = self.labels.number(rows["label"]) if "label" in rows.columns else np.full(len(rows), UNKNOWN, np.int32)
        rule, is_last_resort = self._layout.format.last_resort, np.zeros(len(rows), bool)
        if rule and rule.field in rows.columns:
            is_last_resort = rows[rule.field].str.contains(rule.pattern).fill_null(False).to_numpy()
        self.is_last_resort.append(is_last_resort)
        return LogRows(found["time"], found["duration"], labels)


def _looks_cut(line: bytes, before: bytes, layout: Layout) -> bool:
    """For a last line that has no newline. It may still parse, with half of its last number."""
    if layout.format.syntax == "csv" and line.count(layout.separator.encode()) < layout.width - 1:
        return True
    endings = [re.search(rb"(\.\d*)?$", each.rstrip()) for each in [*before[-4000:].splitlines()[1:], line]]
    *usual, last = [len(each[0]) if each else 0 for each in endings]
    return len(usual) >= 5 and len(set(usual)) == 1 and last < usual[0]


def _check_count(name: str, count: int) -> None:
    if count > MOST_REQUESTS:
        raise CgtraceError(f"{name} has over {MOST_REQUESTS:,} requests; cut it down to the time that was traced")


def _read_rows(name: str, layout: Layout, pieces: Iterator[bytes]) -> Log:
    parser, line, before, found, count, cut_lines = _Parser(layout), layout.first_line + 1, b"", [], 0, 0
    for block in _blocks(pieces, layout, name):
        is_unfinished = bool(block.strip()) and not block.endswith(b"\n")
        try:
            if is_unfinished and _looks_cut(block, before, layout):
                raise BadLineError(0, "is cut short")
            others = parser.sieve.left_out[OTHER_OUTPUT]
            found.append(parser.parse(block))
            if is_unfinished and parser.sieve.left_out[OTHER_OUTPUT] > others:
                parser.sieve.left_out[OTHER_OUTPUT], cut_lines = others, 1
            _check_count(name, count := count + len(found[-1]))
        except BadLineError as error:
            if not is_unfinished:
                fix = f"mend or delete it, since the rest reads as {layout.format.name}"
                raise CgtraceError(f"line {line + error.line} of {name} {error.problem}; {fix}") from error
            cut_lines = 1
        line, before = line + block.count(b"\n"), block or before
    rows, left_out, labels = tables.concat(LogRows, found), parser.sieve.left_out, list(parser.labels.numbers)
    is_last_resort = np.concatenate([np.zeros(0, bool), *parser.is_last_resort])
    if (rule := layout.format.last_resort) and not is_last_resort.all():
        rows, left_out[rule.what] = tables.take(rows, ~is_last_resort), int(is_last_resort.sum())
    return Log(name, layout.format, parser.clock, parser.duration_unit, rows, labels, cut_lines, +left_out)


def _read_spans(name: str, pieces: Iterator[bytes], service: str | None) -> Log:
    (spans, cut_lines), labels = otlp.server_spans(pieces, name, service), _Labels()
    _check_count(name, len(spans))
    rows = LogRows(spans["time"].to_numpy(), spans["duration"].to_numpy(), labels.number(spans["label"]))
    return Log(name, otlp.FORMAT, EPOCH_NANOSECONDS, 1, rows, list(labels.numbers), cut_lines)


def read_log(path: Path, service: str | None = None) -> Log:
    if not path.exists() or path.is_dir():
        raise CgtraceError(f"there is no log file {path}; give --requests the file that the load tool wrote")
    pieces = _pieces(path)
    head = next(pieces).removeprefix(BOM_UTF8)
    if b"\n" not in head:  # spreadsheets on a Mac can end lines with a carriage return alone
        head, pieces = head.replace(b"\r", b"\n"), (piece.replace(b"\r", b"\n") for piece in pieces)
    if otlp.MARK.search(head):
        log = _read_spans(readable(path), chain([head], pieces), service)
    elif shape := documents.format_of(head):
        lines = documents.as_lines(chain([head], pieces), shape, readable(path))
        log = _read_rows(readable(path), Layout(shape, {name: name for name in shape.required}), iter([lines]))
    else:
        layout = recognise(str(path), head.decode(errors="replace"))
        rows = b"".join(head.split(b"\n", layout.first_line)[layout.first_line :])
        log = _read_rows(readable(path), layout, chain([rows], pieces))
    if not len(log.rows):
        only = f", only {show_left_out(log)}" if log.left_out else ""
        raise CgtraceError(f"{path} reads as {log.format.name} but holds no requests{only}; check that the load ran")
    if log.clock.unit and len(log.rows) > 1 and not (np.round(log.rows.time / US) % (SECOND // US)).any():
        raise CgtraceError(f"the times in {path} are whole seconds, too coarse to place in a burst; {log.format.finer}")
    return log
