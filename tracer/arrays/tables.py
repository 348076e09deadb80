"""Operations on any table. Each returns a new one, which may share columns with the old."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from tracer.model.table import Column, Table, TextColumn


def columns(table: Table) -> dict[str, Column]:
    return dict(vars(table))


_TYPES: dict[type, dict[str, str]] = {}
_EMPTY: dict[type, Any] = {}


def column_types(kind: Any) -> dict[str, str]:
    """Each column's name and NumPy type, for a class of table."""
    if kind not in _TYPES:
        _TYPES[kind] = {each.name: "S1" if each.type == TextColumn else "int64" for each in fields(kind)}
    return _TYPES[kind]


def empty[T: Table](kind: type[T]) -> T:
    if kind not in _EMPTY:
        _EMPTY[kind] = kind(**{name: np.zeros(0, dtype) for name, dtype in column_types(kind).items()})
    table: T = _EMPTY[kind]
    return table


def take[T: Table](table: T, rows: Column | slice) -> T:
    """`rows` are numbers, a slice, or a boolean for each row."""
    if isinstance(rows, np.ndarray) and rows.dtype == bool:
        if rows.all():
            return table
        rows = np.flatnonzero(rows)
    return type(table)(*(column[rows] for column in vars(table).values()))


def concat[T: Table](kind: type[T], tables: Iterable[T]) -> T:
    """Tables of a subclass lose their further columns."""
    filled = [table for table in tables if len(table)]
    if len(filled) <= 1:
        return narrowed(kind, filled[0]) if filled else empty(kind)
    return kind(*(np.concatenate([getattr(table, name) for table in filled]) for name in column_types(kind)))


def narrowed[T: Table](kind: type[T], table: T) -> T:
    """Only the columns of a base class, so that later steps copy less."""
    return table if type(table) is kind else kind(*(getattr(table, name) for name in column_types(kind)))


def sorted_by[T: Table](table: T, *keys: Column) -> T:
    """Stable. The first key counts most."""
    return take(table, np.lexsort(keys[::-1]))


def batches[T: Table](table: T, size: int) -> list[T]:
    return [take(table, slice(first, first + size)) for first in range(0, len(table), size)]


def rows(*columns: Column) -> Iterator[tuple[Any, ...]]:
    """Plain Python values, for the few loops that NumPy cannot do."""
    return zip(*(column.tolist() for column in columns), strict=True)


def from_rows[T: Table](kind: type[T], values: Sequence[tuple[int, ...]]) -> T:
    return kind(*np.array(values, np.int64).T) if values else empty(kind)


def text(raw: bytes) -> str:
    """One value of a text column."""
    return raw.partition(b"\0")[0].decode(errors="backslashreplace")
