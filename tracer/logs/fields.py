"""Pulls the wanted fields, as text, out of a block of lines."""

import csv
import io
from collections.abc import Iterator
from typing import Any

import orjson
import polars as pl

from tracer.logs.recognise import Layout


class BadLineError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        self.line, self.problem = line, problem  # counted from the block's start


def lines_of(block: bytes) -> pl.Series:
    return pl.Series("text", block.decode(errors="replace").split("\n"))


def _nested(paths: list[list[str]]) -> dict[str, Any]:
    inner = {path[0]: [rest[1:] for rest in paths if rest[0] == path[0] and rest[1:]] for path in paths}
    return {key: pl.Struct(_nested(rest)) if rest else pl.String for key, rest in inner.items()}


def _field_at(path: list[str]) -> pl.Expr:
    return _field_at(path[:-1]).struct.field(path[-1]) if path[1:] else pl.col(path[0])


def _from_json(block: bytes, wanted: dict[str, str]) -> pl.DataFrame:
    paths = {name: path.split(".") for name, path in wanted.items()}
    try:
        rows = pl.read_ndjson(block, schema=_nested(list(paths.values())))
    except pl.exceptions.PolarsError as error:
        for number, line in enumerate(block.split(b"\n")):
            try:
                orjson.loads(line.strip() or b"{}").keys()
            except orjson.JSONDecodeError, AttributeError:
                raise BadLineError(number, "is not a JSON object") from error
        raise BadLineError(0, "begins lines whose fields change shape") from error
    return rows.select(**{name: _field_at(path) for name, path in paths.items()})


def _from_csv(block: bytes, wanted: dict[str, str], layout: Layout) -> pl.DataFrame:
    # A row of the full width first, so that a short or empty first line does not set it.
    widest = (layout.separator * (layout.width - 1) + "\n").encode()
    try:
        rows = pl.read_csv(
            widest + block,
            has_header=False,
            separator=layout.separator,
            columns=sorted(set(map(int, wanted.values()))),
            infer_schema=False,
            truncate_ragged_lines=True,
            encoding="utf8-lossy",
        )
    except pl.exceptions.PolarsError as error:
        odd = next((number for number, line in enumerate(block.split(b"\n")) if line.count(b'"') % 2), 0)
        raise BadLineError(odd, "has a quote out of place") from error
    order = sorted(set(map(int, wanted.values())))
    return rows[1:].select(**{name: pl.nth(order.index(int(index))) for name, index in wanted.items()})


def extract(block: bytes, wanted: dict[str, str], layout: Layout) -> pl.DataFrame:
    """A row for each row of the block. One that is blank has only nulls."""
    if layout.format.syntax == "json":
        return _from_json(block, wanted)
    if layout.format.syntax == "csv":
        return _from_csv(block, wanted, layout)
    lines = lines_of(block).to_frame().lazy()
    return lines.select(**{name: pl.col("text").str.extract(pattern) for name, pattern in wanted.items()}).collect()


def first_lines(block: bytes, layout: Layout) -> Iterator[int]:
    """The line on which each row of `extract` begins."""
    if layout.format.syntax == "csv":
        csv.field_size_limit(1 << 30)  # vegeta logs whole bodies
        text = block.decode(errors="replace").replace("\r", " ").replace("\0", " ")
        reader = csv.reader(io.StringIO(text), delimiter=layout.separator)
        yield 0
        yield from (reader.line_num for _ in reader)
    else:
        yield from (
            number for number, line in enumerate(block.split(b"\n")) if line.strip() or layout.format.syntax == "text"
        )
