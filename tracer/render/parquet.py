"""export --format parquet: tables with their host and wall-clock times, to be queried together."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tracer.analysis.attribution import PARTS
from tracer.recording.chunk import Header
from tracer.tables import Json

TIME = pa.timestamp("ns", "UTC")
TYPES: dict[str, Any] = {
    "cgroup": pa.string(),
    "label": pa.string(),
    "latency_ns": pa.struct(dict.fromkeys(("p50", "p90", "p99"), pa.int64())),
}
SERIES_TYPES = {"runqueue_ns": pa.struct(dict.fromkeys(("count", "p50", "p99"), pa.int64()))}
COLUMNS = {
    "throttles": ("cgroup", "cpu"),
    "bursts": ("cgroup", "requests_delayed"),
    "waits": ("tid", "cpu", "throttled_ns"),
    "requests": (
        "tid",
        "port",
        "label",
        "own_cpu_ns",
        "unread_ns",
        *(f"{part}_ns" for part in PARTS),
        "bytes_in",
        "bytes_out",
    ),
    "series": ("cgroup", "unseen_ns", "cpu_ns", "stalled_ns", "runqueue_ns", "requests", "latency_ns"),
    "gaps": (),
}


def write(stream: BinaryIO, name: str, batches: Iterable[Json], header: Header) -> None:
    types = TYPES | (SERIES_TYPES if name == "series" else {})
    own = pa.schema({column: types.get(column, pa.int64()) for column in ("start_ns", "end_ns", *COLUMNS[name])})

    def located(table: pa.Table) -> pa.Table:
        constants: dict[str, Any] = {
            "host": pa.scalar(header.host),
            "target": pa.scalar(header.target),
            "origin": pa.scalar(header.wall_ns, TIME),
        }
        columns: dict[str, Any] = {column: pa.repeat(value, len(table)) for column, value in constants.items()}
        columns |= {
            f"{edge}_time": pc.add(table[f"{edge}_ns"], pa.scalar(header.wall_ns)).cast(TIME)
            for edge in ("start", "end")
        }
        return pa.table(columns | {column: table[column] for column in own.names})

    with pq.ParquetWriter(stream, located(own.empty_table()).schema, compression="zstd") as writer:
        pending: list[pa.Table] = []
        for batch in batches:
            pending.append(located(pa.table({column: batch[column] for column in own.names}, schema=own)))
            if sum(map(len, pending)) > 200_000:
                writer.write_table(pa.concat_tables(pending))
                pending.clear()
        if pending:
            writer.write_table(pa.concat_tables(pending))
