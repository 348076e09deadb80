"""Server spans from OTLP JSON: one document, or one on each line."""

import re
from collections.abc import Iterator
from typing import Any

import orjson
import polars as pl

from tracer.errors import CgtraceError
from tracer.logs.formats import Format

# A collector may write all three to one file.
MARK = re.compile(rb'\A.{0,1000}"resource(?:Spans|Metrics|Logs)"', re.S)
FORMAT = Format("OTLP", "json", "startTimeUnixNano", "endTimeUnixNano", 1, is_access_log=True)
SERVER_KINDS = (2, "SPAN_KIND_SERVER")
LARGEST_DOCUMENT = 64 << 20
SCHEMA = {"service": pl.String, "label": pl.String, "time": pl.Float64, "duration": pl.Float64}


def _spans(document: Any) -> Iterator[tuple[str, str, float, float]]:
    for resource in document.get("resourceSpans", ()):
        attributes = {
            each.get("key"): each.get("value") or {} for each in resource.get("resource", {}).get("attributes", ())
        }
        service = str(attributes.get("service.name", {}).get("stringValue", "unknown"))
        for scope in resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans", ()):
            for span in scope.get("spans", ()):
                if span.get("kind") in SERVER_KINDS:
                    start, end = int(span[FORMAT.time]), int(span[FORMAT.duration])
                    if not 0 < start <= end < 1 << 62:
                        raise ValueError
                    yield service, str(span.get("name", "")), float(start), float(end - start)


def _documents(pieces: Iterator[bytes], name: str) -> Iterator[tuple[bytes, bool]]:
    """Each, and whether it lacks its newline."""
    rest, is_lines = b"", None
    for piece in pieces:
        rest += piece
        if is_lines is None and b"\n" in rest.lstrip():
            is_lines = rest.lstrip().partition(b"\n")[0].rstrip().endswith(b"}")
        if is_lines:
            *lines, rest = rest.split(b"\n")
            yield from ((line, False) for line in lines)
        if len(rest) > LARGEST_DOCUMENT:
            raise CgtraceError(
                f"{name} has a document of over {LARGEST_DOCUMENT >> 20} MB; export a batch on each line"
            )
    yield rest, bool(is_lines)


def server_spans(pieces: Iterator[bytes], name: str, service: str | None) -> tuple[pl.DataFrame, int]:
    """The spans, and how many lines were cut short."""
    found, pending, cut, has_spans = [], [], 0, False
    for number, (document, is_unfinished) in enumerate(_documents(pieces, name), 1):
        has_spans = has_spans or (FORMAT.time.encode() in document and b'"spans"' in document)
        try:
            pending += list(_spans(orjson.loads(document.strip() or b"{}")))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            if not is_unfinished:
                line = number - 1 + getattr(error, "lineno", 1)
                raise CgtraceError(f"line {line} of {name} is not OTLP JSON; mend or delete it") from error
            cut = 1
        if len(pending) > 100_000:
            found.append(pl.DataFrame(pending, SCHEMA, orient="row"))
            pending = []
    spans = pl.concat([*found, pl.DataFrame(pending, SCHEMA, orient="row")])
    if spans.is_empty():
        what = "spans, but none of a server" if has_spans else "no spans"
        raise CgtraceError(f"{name} is OTLP with {what}; export those of the traced service's own handlers")
    services = sorted(spans["service"].unique())
    if (len(services) > 1 or service) and service not in services:
        raise CgtraceError(
            f"{name} has server spans of {', '.join(services[:10]) or 'no service'}; name the traced one with --service"
        )
    return spans.filter(pl.col("service") == service) if service else spans, cut
