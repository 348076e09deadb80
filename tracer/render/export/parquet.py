"""export --format parquet: tables with their host and wall-clock times, to be queried together."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl

from tracer.model.requests import PARTS
from tracer.model.table import UNKNOWN, Column
from tracer.model.trace import Header
from tracer.render.export.rows import Batch

TIME = pl.Datetime("ns", "UTC")
TYPES: dict[str, Any] = {  # any other is a whole number
    **dict.fromkeys(
        ("cgroup", "label", "ending", "state", "throttled_by", "blocked_on", "peer", "peer_cgroup"), pl.String
    ),
    "latency_ns": pl.Struct(dict.fromkeys(("p50", "p90", "p99"), pl.Int64)),
}
SERIES_TYPES = TYPES | {"runqueue_ns": pl.Struct(dict.fromkeys(("count", "p50", "p99"), pl.Int64))}
REQUEST_COLUMNS = (
    "tid",
    "port",
    "label",
    "own_cpu_ns",
    "unread_ns",
    *(f"{part}_ns" for part in PARTS),
    "bytes_in",
    "bytes_out",
    "id",
)
COLUMNS = {
    "throttles": ("cgroup", "cpu"),
    "bursts": ("cgroup", "requests_delayed"),
    "waits": ("tid", "cpu", "throttled_ns"),
    "requests": REQUEST_COLUMNS,
    "incomplete_requests": (*REQUEST_COLUMNS, "ending"),
    "inner_requests": (*REQUEST_COLUMNS, "ending"),
    "paths": ("request", "tid", "cgroup", "state", "throttled_by", "blocked_on", "peer", "peer_cgroup"),
    "series": ("cgroup", "unseen_ns", "cpu_ns", "stalled_ns", "runqueue_ns", "requests", "latency_ns"),
    "gaps": (),
}


def _series(name: str, values: Column | list[Any], kind: Any) -> pl.Series:
    if isinstance(values, list):
        return pl.Series(name, [vars(each) for each in values] if isinstance(kind, pl.Struct) else values, kind)
    return pl.Series(name, values).cast(kind).replace(UNKNOWN, None)


def write(stream: BinaryIO, name: str, batches: Iterable[Batch], header: Header, names: dict[str, str]) -> None:
    """Batches wait in temporary files, since the table may not fit in memory."""
    types = SERIES_TYPES if name == "series" else TYPES
    schema = {column: types.get(column, pl.Int64) for column in ("start_ns", "end_ns", *COLUMNS[name])}
    with tempfile.TemporaryDirectory() as directory:
        parts = [Path(directory, "none")]
        pl.DataFrame(schema=schema).write_parquet(parts[0])
        for batch in batches:
            parts.append(Path(directory, str(len(parts))))
            frame = pl.DataFrame([_series(column, batch[column], kind) for column, kind in schema.items()])
            frame.write_parquet(parts[-1], compression="lz4", statistics=False)
        located = pl.scan_parquet(parts, glob=False).select(
            pl.lit(header.host).alias("host"),
            pl.lit(header.target).alias("target"),
            pl.lit(header.wall_ns, pl.Int64).cast(TIME).alias("origin"),
            *((pl.col(f"{edge}_ns") + header.wall_ns).cast(TIME).alias(f"{edge}_time") for edge in ("start", "end")),
            *schema,
            *[pl.col("cgroup").replace(names).alias("cgroup_name")] * ("cgroup" in schema),
        )
        located.sink_parquet(whole := Path(directory, "whole"), compression="zstd")
        with whole.open("rb") as finished:  # copied here, so that a failed write is an ordinary OSError
            shutil.copyfileobj(finished, stream)
