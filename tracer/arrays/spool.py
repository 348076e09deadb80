"""A table too large for memory, read back in order of time."""

import tempfile
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from tracer.arrays import tables
from tracer.model.table import Spans
from tracer.units import LONGEST_TIME

BATCH = 50_000  # rows; as Python objects, that many are some tens of megabytes


class Spool[S: Spans]:
    def __init__(self, kind: type[S]) -> None:
        self._kind = kind
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._pieces: list[tuple[int, int]] = []  # the rows of each, and its earliest start

    def __len__(self) -> int:
        return sum(rows for rows, _ in self._pieces)

    def __del__(self) -> None:
        self._file.close()

    def add(self, table: S) -> None:
        if len(table):
            columns = tables.columns(tables.narrowed(self._kind, table)).values()
            self._file.writelines(column.astype(np.int64, copy=False).tobytes() for column in columns)
            self._pieces.append((len(table), int(table.start.min())))

    def __iter__(self) -> Iterator[S]:
        """Rows arrive nearly in order. Only those that a later piece could come before are held back."""
        self._file.seek(0)
        earliest_to_come = list(accumulate((start for _, start in self._pieces[:0:-1]), min, initial=LONGEST_TIME))
        held = tables.empty(self._kind)
        for (rows, _), safe_before in zip(self._pieces, reversed(earliest_to_come), strict=False):
            columns = (np.frombuffer(self._file.read(rows * 8), np.int64) for _ in tables.column_types(self._kind))
            held = tables.concat(self._kind, [held, self._kind(*columns)])
            held = tables.take(held, np.argsort(held.start, kind="stable"))
            ready = int(np.searchsorted(held.start, safe_before))
            yield from tables.batches(tables.take(held, slice(ready)), BATCH)
            held = tables.take(held, slice(ready, None))
