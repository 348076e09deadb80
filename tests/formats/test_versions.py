"""Recordings from earlier and later releases."""

import gzip
import json
import subprocess
import sys
from dataclasses import asdict

import pytest

from tests.conftest import FIXTURES
from tests.formats.editing import frames_of, with_chunks, with_frames
from tests.kernel.checks import assert_matches_client, assert_matches_cpu_stat
from tests.lab import Recording, refusal
from tracer.recording import frames, reader
from tracer.recording.schema import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_format_opens_whole(version, figure):
    """Beside each recording is what the client and cpu.stat said of that run."""
    file = FIXTURES / f"format-{version}.cgtrace"
    summary, witnessed = Recording(file).summary, json.loads(file.with_suffix(".json").read_text())
    assert reader.Recording(file).format == version
    assert_matches_client(summary["requests"], witnessed["latencies_ns"], figure)
    assert_matches_cpu_stat(summary["cgroups"][0]["throttled_ns"], witnessed["throttled_ns"], 0.001, figure)
    assert (summary["verdict"]["cause"], summary["notes"]) == ("throttled", [])


def without_new_keys(now, then):
    if isinstance(then, dict):
        return {key: without_new_keys(now[key], value) for key, value in then.items()}
    return [without_new_keys(*each) for each in zip(now, then, strict=True)] if isinstance(then, list) else now


def test_format_1_gives_the_figures_of_the_release_that_wrote_it(released, tmp_path):
    then = json.loads(gzip.decompress((FIXTURES / "format-1.figures.json.gz").read_bytes()))
    verdict, predicted = then["export"]["summary"]["verdict"], then.pop("whatif")
    del verdict["text"]  # words and predictions are not figures of the recording
    verdict["findings"] = [{"code": each["code"]} for each in verdict["findings"]]
    for recording in (released, with_chunks(tmp_path / "migrated.cgtrace", released)):
        assert without_new_keys({"export": recording.timeline}, then) == then
        answer = without_new_keys(recording.whatif("--limit=500m"), predicted)
        assert [answer[key] for key in ("cgroup", "recorded", "requests")] == [
            predicted[key] for key in ("cgroup", "recorded", "requests")
        ]


def with_layouts(path, source, change):
    """`change` takes each chunk's columns, as pairs of a layout entry and its bytes."""
    edited = []
    for frame in frames_of(source.file):
        meta, data = frames.unpack(frame.payload)
        if "columns" in meta:
            columns = []
            for entry in meta["columns"]:
                columns.append((entry, bytes(data[: entry[2] * entry[3]])))
                data = data[entry[2] * entry[3] :]
            columns = change(columns)
            meta["columns"], data = [entry for entry, _ in columns], b"".join(part for _, part in columns)
        edited.append(frame._replace(payload=frames.pack(meta | {"novelty": [1]}, bytes(data))))
    return Recording(with_frames(path, [*edited[:2], frames.Frame(0xEE, 0, b"a new kind of frame"), *edited[2:]]))


def test_what_a_later_release_adds_is_ignored(released, tmp_path):
    def add(columns):
        rows = {table: rows for (table, _, rows, _), _ in columns}
        novel = [([table, "novelty", count, 2], b"\xff" * 2 * count) for table, count in rows.items()]
        return [(["novelties", "ts", 3, 1], b"abc"), *novel, *columns]

    assert with_layouts(tmp_path / "later.cgtrace", released, add).timeline == released.timeline


def test_a_column_that_an_earlier_release_lacked_has_its_default(released, tmp_path):
    lacking = {("switch", "waker"), ("group", "burst"), ("thread", "affinity"), ("read", "left")}

    def drop(columns):
        return [(entry, part) for entry, part in columns if tuple(entry[:2]) not in lacking]

    assert with_layouts(tmp_path / "earlier.cgtrace", released, drop).timeline == released.timeline


def test_a_newer_format_asks_for_an_upgrade(tmp_path, released):
    opening = frames.pack({"format": FORMAT_VERSION + 1, "header": asdict(reader.Recording(released.file).header)})
    (tmp_path / "new.cgtrace").write_bytes(frames.MAGIC + frames.framed(opening))
    assert "upgrade" in refusal("report", tmp_path / "new.cgtrace")


def test_reading_needs_nothing_of_bpf(released):
    script = "import sys; sys.modules['cffi'] = None; from tracer.cli.main import main; main()"
    for command in (["report"], ["export", "-o", "-"], ["whatif"], ["diff", released.file]):
        assert subprocess.check_output([sys.executable, "-c", script, *command, released.file])
