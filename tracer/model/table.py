"""What every table is: a frozen dataclass of equally long NumPy columns.

Times are nanoseconds from the start of the trace. Columns are 64-bit integers unless they say otherwise, and nobody
writes to one once it is in a table. tracer/arrays/tables.py has the operations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]
TextColumn = NDArray[np.bytes_]  # as the kernel has it: bytes of any encoding, up to a NUL

UNKNOWN = -1  # in a column that may not have been measured


class Table:
    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))


@dataclass(frozen=True)
class Spans(Table):
    """Stretches of time, each from `start` up to but not including `end`."""

    start: Column
    end: Column

    @property
    def length(self) -> Column:
        length: Column = self.end - self.start
        return length


@dataclass(frozen=True)
class GroupSpans(Spans):
    group: Column  # the id of a cgroup
