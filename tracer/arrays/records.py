"""Operations on all the tables of a chunk at once."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from tracer.arrays import tables
from tracer.model.records import Records, RecordTable

KINDS: dict[str, Any] = {each.name: each.type for each in fields(Records)}  # each table's name and class
NO_RECORDS = Records(*map(tables.empty, KINDS.values()))


def by_name(records: Records) -> dict[str, Any]:
    return dict(vars(records))


def each_table(records: Records, change: Callable[[RecordTable], RecordTable]) -> Records:
    """Empty tables are left as they are."""
    changed: list[Any] = [change(table) if len(table) else table for table in by_name(records).values()]
    return Records(*changed)


def merged(first: Records, second: Records) -> Records:
    """In order of time. Of two records at the same time, that of `first` comes first."""

    def both(name: str, earlier: RecordTable) -> Any:
        later = getattr(second, name)
        table = tables.concat(KINDS[name], [earlier, later])
        return tables.take(table, np.argsort(table.ts, kind="stable")) if len(later) else earlier

    return Records(*(both(name, table) for name, table in by_name(first).items()))


def split(records: Records, time: int) -> tuple[Records, Records]:
    """Those before a time, and the rest."""
    before = each_table(records, lambda table: tables.take(table, slice(np.searchsorted(table.ts, time))))
    return before, each_table(records, lambda table: tables.take(table, slice(np.searchsorted(table.ts, time), None)))
