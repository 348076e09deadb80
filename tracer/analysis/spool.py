"""A table too large for memory, read back in order of time."""

import tempfile
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from tracer import tables
from tracer.tables import Table
from tracer.units import LONGEST_TIME

BATCH = 50_000


class Spool:
    def __init__(self, *columns: str) -> None:
        self._columns = columns
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._pieces: list[tuple[int, int]] = []  # the rows of each, and its earliest start

    def __len__(self) -> int:
        return sum(rows for rows, _ in self._pieces)

    def __del__(self) -> None:
        self._file.close()

    def add(self, table: Table) -> None:
        if tables.size(table):
            self._file.writelines(table[name].astype(np.int64, copy=False).tobytes() for name in self._columns)
            self._pieces.append((tables.size(table), int(table["start"].min())))

    def __iter__(self) -> Iterator[Table]:
        """Rows arrive nearly in order, so few are held back."""
        self._file.seek(0)
        later = list(accumulate((start for _, start in self._pieces[:0:-1]), min, initial=LONGEST_TIME))
        held = tables.empty(*self._columns)
        for (rows, _), safe_before in zip(self._pieces, reversed(later), strict=False):
            piece = {name: np.frombuffer(self._file.read(rows * 8), np.int64) for name in self._columns}
            held = tables.concat([held, piece])
            held = tables.take(held, np.argsort(held["start"], kind="stable"))
            ready = int(np.searchsorted(held["start"], safe_before))
            for first in range(0, ready, BATCH):
                yield tables.take(held, slice(first, min(first + BATCH, ready)))
            held = tables.take(held, slice(ready, None))
