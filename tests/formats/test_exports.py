"""Exports, their schemas, and the examples in the docs."""

import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import duckdb
import jsonschema
import pytest

from tests.conftest import needs
from tests.lab import cgtrace

DOCS = Path(__file__).parents[2] / "docs"


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / "exports.md").read_text(), re.S)


def assert_fits_the_schemas(timeline):
    for name, value in (("timeline", timeline), ("summary", timeline["summary"])):
        jsonschema.validate(value, json.loads((DOCS / "schemas" / f"{name}.schema.json").read_text()))


@pytest.mark.parametrize("span", [[], ["--to", "1us"]], ids=["whole", "empty"])
def test_real_output_fits_the_schemas(released, span):
    assert_fits_the_schemas(timeline := released.export(*span))
    assert timeline["summary"] == released.report(*span)


def test_the_jq_examples(released, tmp_path):
    needs("jq")
    cgtrace("export", released.file, "-o", tmp_path / "run.json")
    lines = [line for block in examples("sh") for line in block.splitlines() if line.startswith("jq")]
    slowest, path, worst, stalled = (
        json.loads(subprocess.check_output(line, shell=True, cwd=tmp_path)) for line in lines
    )
    assert slowest["end_ns"] - slowest["start_ns"] == released.summary["requests"]["latency_ns"]["max"]
    assert (path[0]["start_ns"], path[-1]["end_ns"]) == (slowest["start_ns"], slowest["end_ns"])
    assert worst["requests_delayed"] == released.summary["worst_bursts"][0]["requests_delayed"]
    assert stalled == released.summary["requests"]["delayed_by_throttle"]


def test_the_duckdb_example_joins_recordings(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name in "ab":
        cgtrace("export", released.file, "--format", "parquet", "-o", f"runs/{name}")
    (query,) = examples("sql")
    ((host, count, p99_ms, _),) = duckdb.sql(query).fetchall()
    assert (host, count) == (released.summary["host"]["name"], 2 * released.summary["requests"]["count"])
    assert p99_ms * 1e6 == pytest.approx(released.summary["requests"]["latency_ns"]["p99"], rel=0.01)
    for name in ("throttles", "bursts", "waits", "requests", "incomplete_requests", "paths", "series", "gaps"):
        assert duckdb.sql(f"SELECT count(*) FROM 'runs/a/{name}.parquet'").fetchall()[0] == (
            len(released.timeline[name]),
        )
    (first,) = duckdb.sql(
        "SELECT strftime(min(start_time) AT TIME ZONE 'UTC', '%xT%X') FROM 'runs/a/series.parquet'"
    ).fetchall()[0]
    assert released.timeline["origin"]["time"].startswith(first)


def test_perfetto_slices_nest_and_requests_pair(released):
    events, tracks = released.export("--format", "perfetto")["traceEvents"], defaultdict(list)
    for event in (each for each in events if each["ph"] == "X"):
        tracks[event["pid"], event["tid"]].append((round(event["ts"] * 1000), -round(event["dur"] * 1000)))
    for slices in tracks.values():
        open_until = []
        for start, negative_length in sorted(slices):
            open_until = [end for end in open_until if end > start]
            assert start >= 0 and all(start - negative_length <= end for end in open_until)
            open_until.append(start - negative_length)
    assert sum(each["name"] == "throttle" for each in events) == len(released.timeline["throttles"])
    begun, ended = ({each["id2"]["local"] for each in events if each["ph"] == phase} for phase in "be")
    assert begun == ended
    assert len(begun) == released.summary["requests"]["count"]
    assert {each["name"] for each in events if each["ph"] == "X"} == {
        "throttle",
        "burst",
        "running",
        "runnable",
        "throttled",
    }
