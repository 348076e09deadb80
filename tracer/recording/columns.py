"""Tables as bytes.

A layout lists each column as [table, name, rows, bytes a row]. Times are stored as differences. Numbers are stored in
planes, all their first bytes and then all their second, which compresses far better; planes of zeros are left off.
A column that the layout lacks is zeros, and one that this version does not know is passed over.
"""

from typing import Any

import numpy as np

from tracer.arrays import tables
from tracer.arrays.records import KINDS, NO_RECORDS, by_name
from tracer.model.records import Records
from tracer.model.table import Column
from tracer.model.trace import CHUNK_RECORDS
from tracer.recording.frames import DamageError

MOST_ROWS = 2 * CHUNK_RECORDS
MOST_COLUMNS = 1000
WIDEST_TEXT = 4096
# Bounds that no probe passes, and that the arithmetic on these columns relies on.
THREAD_IDS = 1 << 22
THREAD_COLUMNS = ("tid", "prev", "next", "waker", "caller", "replier", "peer")
SMALL_COLUMNS = {
    "group": 4,
    "parent": 4,
    "socket": 4,
    "stream": 4,
    "position": 4,
    "cpu": 2,
    "port": 2,
    "flags": 2,
}  # in bytes
SMALL_COLUMNS |= dict.fromkeys(("transport", "state", "cause", "type"), 1)
LARGEST_NUMBER = 1 << 60


def planes(column: Column) -> Column:
    as_bytes = np.ascontiguousarray(column).view(np.uint8)
    if column.dtype.kind == "S":
        return as_bytes
    width = column.itemsize if column.min() < 0 else (int(column.max()).bit_length() + 7) // 8
    return as_bytes.reshape(len(column), -1)[:, :width].T


def numbers(data: memoryview, rows: int, width: int) -> Column:
    if width > 8:
        raise DamageError
    column: Column = np.zeros(rows, np.uint32 if width <= 4 else np.uint64)  # the narrower is twice as quick
    for plane in np.frombuffer(data, np.uint8, rows * width).reshape(width, rows)[::-1]:
        column <<= 8
        column |= plane
    return column.astype(np.int64)


def encode(records: Records, start: int) -> tuple[list[Any], bytes]:
    layout, parts = [], []
    for name, table in by_name(records).items():
        for field, column in tables.columns(table).items() if len(table) else ():
            parts.append(planes(np.diff(column, prepend=start) if field == "ts" else column).tobytes())
            layout.append([name, field, len(column), len(parts[-1]) // len(column)])
    return layout, b"".join(parts)


def _checked(field: str, column: Column, width: int) -> Column:
    if width > SMALL_COLUMNS.get(field, 8) or (field in THREAD_COLUMNS and not (width < 3 or _are_thread_ids(column))):
        raise DamageError
    return column.clip(0, LARGEST_NUMBER) if width == 8 else column


def _are_thread_ids(column: Column) -> bool:
    return bool(column.min() >= 0 and column.max() < THREAD_IDS)


def _times(differences: Column, start: int, earliest: int, latest: int) -> Column:
    times: Column = np.cumsum(differences, out=differences)
    times += start
    if not (earliest <= times[0] and times[-1] <= latest and (times[1:] >= times[:-1]).all()):
        raise DamageError
    return times


def _table(kind: Any, found: dict[str, Column]) -> Any:
    rows, types = len(found["ts"]), tables.column_types(kind)
    if any(len(column) != rows for column in found.values()):
        raise DamageError
    return kind(*(found[field] if field in found else np.zeros(rows, dtype) for field, dtype in types.items()))


def decode(layout: list[Any], data: memoryview, start: int, earliest: int, latest: int) -> Records:
    """Times count on from `start`, and must lie between the other two."""
    found: dict[str, dict[str, Column]] = {}
    if len(layout) > MOST_COLUMNS:
        raise DamageError
    for name, field, rows, width in layout:
        if not (0 < rows <= MOST_ROWS and 0 <= width <= WIDEST_TEXT and rows * width <= len(data)):
            raise DamageError
        if dtype := tables.column_types(KINDS[name]).get(field) if name in KINDS else None:
            if dtype != "int64":
                column = np.frombuffer(data, f"S{width}", rows).copy() if width else np.zeros(rows, dtype)
            elif field == "ts":
                column = _times(numbers(data, rows, width), start, earliest, latest)
            else:
                column = _checked(field, numbers(data, rows, width), width)
            found.setdefault(name, {})[field] = column
        data = data[rows * width :]
    return Records(**by_name(NO_RECORDS) | {name: _table(KINDS[name], each) for name, each in found.items()})
