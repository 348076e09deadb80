"""Recordings that are cut, damaged or hostile."""

import json
from compression import zstd
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.formats.editing import ODD_NUMBERS, frames_of, number_columns, threads_named, with_chunks
from tests.lab import MS, Recording, cgtrace, refusal
from tests.simulator.world import write
from tracer.arrays.records import NO_RECORDS
from tracer.cli import main
from tracer.cli.reading import Reading
from tracer.errors import CgtraceError
from tracer.model.records import Removals
from tracer.recording import frames, reader


@pytest.fixture(scope="module")
def current(released, tmp_path_factory):
    return with_chunks(tmp_path_factory.mktemp("current") / "run.cgtrace", released)


def flipped(path, source, offset):
    data = bytearray(source.file.read_bytes())
    data[offset] ^= 0x40
    path.write_bytes(data)
    return Recording(path)


def chunk_frames(recording):
    """Each with its JSON."""
    plain = [each for each in frames_of(recording.file) if each.kind == frames.Kind.PLAIN]
    return [(frame, meta) for frame in plain if "start" in (meta := frames.unpack(frame.payload)[0])]


@given(st.floats(0, 1, exclude_max=True))
@settings(max_examples=40)
def test_a_file_cut_at_any_byte_opens_up_to_the_cut(tmp_path, current, share):
    whole, path, chunks = current.file.read_bytes(), tmp_path / "cut.cgtrace", chunk_frames(current)
    path.write_bytes(whole[: (length := int(share * frames_of(current.file)[-1].offset))])
    if length < chunks[0][0].offset:
        with pytest.raises(CgtraceError, match=r"not a cgtrace recording|header"):
            reader.Recording(path)
        return
    ends = [meta["end"] for frame, meta in chunks if frame.offset + frames.PREFIX.size + len(frame.payload) <= length]
    summary = Reading(path).run().summary
    assert summary.duration_ns == max(ends, default=0)
    assert "incomplete" in summary.notes[0]


@pytest.mark.parametrize("offset", [2, 3, 6, 100], ids=["marker", "kind", "length", "payload"])
def test_a_damaged_chunk_is_skipped_and_reported(tmp_path, current, offset):
    damaged = flipped(tmp_path / "damaged.cgtrace", current, chunk_frames(current)[3][0].offset + offset)
    assert "Skipped 1 damaged chunk" in damaged.summary["notes"][0]
    assert damaged.timeline["gaps"] == [{"start_ns": 1000 * MS, "end_ns": 1500 * MS}]
    assert damaged.summary["duration_ns"] == current.summary["duration_ns"]
    for kind in ("requests", "waits", "throttles"):
        spans, real = ({(e["start_ns"], e["end_ns"]) for e in each.timeline[kind]} for each in (damaged, current))
        assert len(real) / 2 < len(spans) < len(real)
        assert spans <= real


def test_damage_to_any_one_frame_leaves_the_verdict(tmp_path, current):
    for frame in frames_of(current.file):
        damaged = flipped(tmp_path / "damaged.cgtrace", current, frame.offset + frames.PREFIX.size + 4)
        assert (damaged.verdict["cause"], damaged.verdict["cgroup"]) == ("throttled", current.verdict["cgroup"])
        assert damaged.summary["cgroups"][0]["quota_us"] == 20_000
        if not damaged.timeline["gaps"] and damaged.summary["duration_ns"] == current.summary["duration_ns"]:
            assert damaged.timeline["requests"] == current.timeline["requests"]


def test_a_gate_trips_though_the_first_chunk_is_damaged(tmp_path, current):
    damaged = flipped(tmp_path / "damaged.cgtrace", current, chunk_frames(current)[0][0].offset + 100)
    cgtrace("report", damaged.file, "--fail-if", "throttled>5%", status=3)


def test_format_1_without_its_descriptions_has_no_verdict_and_passes_no_gate(tmp_path, released):
    damaged = flipped(tmp_path / "damaged.cgtrace", released, chunk_frames(released)[0][0].offset + 100)
    assert damaged.verdict["cause"] == "unknown"
    shown = cgtrace("report", damaged.file, "--fail-if", "throttled>5%", status=1).stdout
    assert "no CPU limit" not in shown
    assert "Leave the limit" not in shown


@given(st.data())
@settings(max_examples=150)
def test_any_values_give_a_report_or_one_line(tmp_path, released, data):
    recording = reader.Recording(released.file)
    columns = number_columns(chunks := list(recording.chunks())[:4])
    for _ in range(data.draw(st.integers(1, 6))):
        column = columns[data.draw(st.integers(0, len(columns) - 1))]
        rows = slice(row := data.draw(st.integers(0, len(column) - 1)), data.draw(st.sampled_from([row + 1, None])))
        column[rows] = data.draw(st.sampled_from(ODD_NUMBERS))
    file = str(write(tmp_path / "odd.cgtrace", recording.header, chunks).file)
    for command in (["report"], ["export", "-o", "-"], ["whatif", "--limit", "500m"]):
        try:
            assert CliRunner().invoke(main.cgtrace, [*command, file], catch_exceptions=False).stdout
        except CgtraceError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize("period", [1000, 2**60])
def test_a_period_that_no_kernel_takes_is_not_believed(tmp_path, released, period):
    def change(chunk):
        groups = replace(chunk.records.group, period=np.full(len(chunk.records.group), period))
        return replace(chunk, records=replace(chunk.records, group=groups))

    file = with_chunks(tmp_path / "odd.cgtrace", released, change).file
    shown = cgtrace("report", file, "--json", "--html", tmp_path / "report.html").stdout
    assert json.loads(shown)["cgroups"][0]["period_us"] is None


def test_sizes_are_checked_before_memory_is_taken(tmp_path, released):
    recording, zeros = reader.Recording(released.file), np.zeros(5_000_000, np.int64)
    chunk = replace(next(recording.chunks()), records=replace(NO_RECORDS, removal=Removals(zeros, zeros)))
    assert list(reader.Recording(write(tmp_path / "huge.cgtrace", recording.header, [chunk]).file).chunks()) == []
    with pytest.raises(frames.DamageError):
        frames.unpack(zstd.compress(bytes(frames.LARGEST_FRAME + 1)))


def test_a_format_1_header_that_is_damaged_is_one_line(tmp_path, released):
    assert "header" in refusal("report", flipped(tmp_path / "damaged.cgtrace", released, 50).file)


def test_names_cannot_steer_a_terminal(tmp_path, released):
    steering = "\x1b]0;x\x07\x9b2J"

    def change(chunk):
        return replace(threads_named(steering)(chunk), paths=dict.fromkeys(chunk.paths, f"/{steering}$(id)"))

    file = with_chunks(tmp_path / "names.cgtrace", released, change, target=steering).file
    for shown in (cgtrace("report", file), cgtrace("whatif", file)):
        assert "\\x1b" in shown.stdout
        assert (shown.stdout + shown.stderr).replace("\n", "").isprintable()
    assert "$(id)/cpu.max'" in cgtrace("report", file).stdout


def test_a_name_cannot_pose_as_a_command(tmp_path, released):
    def change(chunk):
        return replace(chunk, paths=dict.fromkeys(chunk.paths, "/a: sudo halt #"))

    shown = cgtrace("report", with_chunks(tmp_path / "names.cgtrace", released, change).file).stdout
    assert [line.split()[0] for line in shown.splitlines() if line.startswith("    ")] == ["echo"]


def test_losses_before_the_span_are_not_its_own(tmp_path, released):
    lossy = with_chunks(
        tmp_path / "lossy.cgtrace", released, lambda each: replace(each, lost=7 * (each.end == 500 * MS))
    )
    assert [lossy.report("--from", start)["lost_events"] for start in ("0s", "1s")] == [7, 0]
