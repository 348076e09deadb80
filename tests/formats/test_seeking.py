"""Keyframes, the index, and the ending."""

import pytest

from tests.formats.editing import frames_of
from tests.lab import Recording
from tests.simulator.scripts import Run, Sleep, repeat
from tests.simulator.world import World, write
from tracer.recording import frames, reader
from tracer.units import MS, SECOND


@pytest.fixture(scope="module")
def trace():
    world = World()
    group = world.cgroup("/web", 10 * MS)
    world.thread("worker", group, repeat(Run(40 * MS), Sleep(900 * MS)))
    world.thread("idler", group, [Sleep(60 * SECOND)])
    world.at(7 * SECOND, world.kernel.set_limit, group, 20 * MS)
    return world.run(24 * SECOND)


@pytest.mark.parametrize("has_index", [True, False], ids=["with the index", "cut before the index"])
def test_a_late_span_needs_nothing_of_the_start(tmp_path, trace, has_index):
    whole = trace.recording(tmp_path)
    every, data = frames_of(whole.file), bytearray(whole.file.read_bytes())
    keyframes = [each.offset for each in every if each.kind == frames.Kind.KEYFRAME]
    for frame in (each for each in every[1:] if each.offset < keyframes[2] and each.kind == frames.Kind.PLAIN):
        data[frame.offset + frames.PREFIX.size] ^= 1
    (tmp_path / "late.cgtrace").write_bytes(data if has_index else data[: every[-2].offset])

    assert next(reader.Recording(tmp_path / "late.cgtrace").chunks(17 * SECOND)).start == 15 * SECOND
    late = Recording(tmp_path / "late.cgtrace").report("--from", "22s")
    assert late | {"notes": []} == whole.report("--from", "22s")
    assert ["incomplete" in note for note in late["notes"]] == [True] * (not has_index)
    assert late["cgroups"][0]["quota_us"] == 20_000
    for traced, real in zip(late["threads"], trace.world.threads, strict=True):
        assert traced | real.times(22 * SECOND) == traced


def test_the_report_says_why_a_recording_ended(tmp_path, trace):
    recording = write(tmp_path / "run.cgtrace", trace.header, trace.chunks(), "the target exited")
    assert recording.summary["notes"] == ["The recording ended because the target exited."]
