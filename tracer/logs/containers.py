"""Takes a server's own lines out of what a container runtime, kubectl or syslog has wrapped them in."""

import re

import polars as pl

_TIME = r"\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-]\d\d:?\d\d)"
_SOURCE = r"\[pod/\S+\] |[\w.-]+ +\| "  # from `kubectl logs --prefix`, and `docker compose logs`
_SYSLOG = rf"(?:\w{{3}} [ \d]\d \d\d:\d\d:\d\d|{_TIME}) [\w.-]+ [\w.-]+\[\d+\]: "
PREFIX = rf"^(?:{_SYSLOG}|(?:{_SOURCE})?(?:{_TIME} (?:std(?:out|err) [FP] )?)?)"
# A runtime cuts a line of over 16 kB into several. CRI marks those that go on with P; Docker leaves their newline out.
CRI_PART = rf"^{_TIME} std(?:out|err) P "
STREAM = r'(?:^\S+ |"stream":")std(out|err)\b'
DOCKER_LINE, DOCKER_END = '{"log":', r'\n","stream":'


def whole_lines_end(data: bytes, end: int) -> int:
    """From the end of a line, back past those that go on in the next."""
    while end:
        line = data[(start := data.rfind(b"\n", 0, end - 1) + 1) : end].decode(errors="replace")
        if not re.match(CRI_PART, line) and not (line.startswith(DOCKER_LINE) and DOCKER_END not in line):
            break
        end = start
    return end


def unwrapped(lines: pl.Series) -> pl.Series:
    """As many lines as before, so that each keeps its number."""
    is_docker = lines.str.starts_with(DOCKER_LINE)
    is_part = lines.str.contains(CRI_PART)
    own = lines.str.replace(PREFIX, "")
    if is_docker.any():
        logged = lines.str.json_path_match("$.log").str.strip_chars_end("\n")
        is_docker &= logged.is_not_null()
        is_part |= is_docker & ~lines.str.contains(DOCKER_END, literal=True)
        own = logged.zip_with(is_docker, own)
    if not is_part.any():
        return own
    parts = pl.DataFrame({"text": own, "is_part": is_part, "stream": lines.str.extract(STREAM)})
    parts = parts.with_columns(line=(~pl.col("is_part")).cum_sum().shift(fill_value=0).over("stream"))
    whole = pl.col("text").str.join("").over("stream", "line")
    return parts.select(pl.when("is_part").then(pl.lit("")).otherwise(whole)).to_series()
