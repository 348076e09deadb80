"""Logs that are one JSON document with a list of requests in it."""

import re
from collections.abc import Iterator

import polars as pl

from tracer.errors import CgtraceError
from tracer.logs.formats import FORMATS, Format

LARGEST = 256 << 20  # twice ghz's own limit of a million calls


def format_of(head: bytes) -> Format | None:
    starts = (
        (each, rf'"{each.listed_in}"\s*:\s*\[\s*\{{[^}}]*"{each.duration}"') for each in FORMATS if each.listed_in
    )
    return next((each for each, start in starts if re.search(start.encode(), head)), None)


def as_lines(pieces: Iterator[bytes], shape: Format, name: str) -> bytes:
    document = bytearray()
    for piece in pieces:
        document += piece
        if len(document) > LARGEST:
            raise CgtraceError(f"{name} is a document of over {LARGEST >> 20} MB; run {shape.name} for less time")
    listed = pl.List(pl.Struct(dict.fromkeys((shape.time, shape.duration), pl.String)))
    try:
        rows = pl.read_json(bytes(document), schema={shape.listed_in: listed})
    except pl.exceptions.PolarsError as error:
        raise CgtraceError(f"{name} is cut short, or is not whole JSON; copy {shape.name}'s output again") from error
    return rows[shape.listed_in].explode().struct.unnest().write_ndjson().encode()
