"""The charts as report.js takes them: seconds and milliseconds, in packed arrays."""

from base64 import b64encode
from typing import Any

import numpy as np

from tracer.arrays import tables
from tracer.model.charts import Charts
from tracer.model.table import Column
from tracer.units import MS, SECOND

LONGEST_LABEL = 60


def _packed(column: Column, kind: str, unit: int = 1) -> dict[str, str]:
    return {"kind": kind, "data": b64encode((column / unit).astype(f"<{kind}").tobytes()).decode()}


def _moments(column: Column) -> dict[str, str]:
    return _packed(column, "f8", SECOND)


def _lengths(column: Column) -> dict[str, str]:
    return _packed(column, "f4", MS)


def chart_data(charts: Charts) -> dict[str, Any]:
    requests, bursts, periods, lanes = charts.requests, charts.bursts, charts.periods, charts.lanes
    groups, place = np.unique(bursts.group, return_inverse=True)
    return {
        "span": [charts.start / SECOND, charts.end / SECOND],
        "gaps": list(tables.rows(charts.gaps.start / SECOND, charts.gaps.end / SECOND)),
        "labels": [label[:LONGEST_LABEL] for label in charts.labels],
        "requests": {
            **{part: _lengths(column) for part, column in requests.parts.named().items()},
            "start": _moments(requests.start),
            "label": _packed(requests.label, "i2"),
        },
        "bursts": {
            "start": _moments(bursts.start),
            "length": _lengths(bursts.length),
            "delayed": _packed(bursts.delayed, "f4"),
            "group": _packed(place, "i2"),
            "names": [charts.names[group] for group in groups.tolist()],
        },
        "waits": {"end": _moments(charts.queueing.start), "length": _lengths(charts.queueing.length)},
        "periods": {
            "start": periods.start / SECOND,
            "step": periods.step / SECOND,
            "used": _lengths(periods.used),
            "quotas": [[time / SECOND, quota / MS or None] for time, quota in periods.quotas],
        },
        "lanes": {
            "names": lanes.names,
            "lane": _packed(lanes.lane, "i2"),
            "state": _packed(lanes.state, "i2"),
            "start": _moments(lanes.start),
        },
    }
