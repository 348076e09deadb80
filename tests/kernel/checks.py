"""Comparisons with independent truth."""

from compression import zstd

import pytest

from tests.lab import MS, percentile
from tracer.recording import frames


def near(theirs):
    """Within 5% or 2 ms. The client's own delays make up that much, but never half of its figure."""
    return pytest.approx(theirs, rel=0.05, abs=min(2 * MS, theirs / 2))


def assert_matches_client(requests, latencies, figure):
    """The count is exact, and the percentiles are near."""
    ours, theirs = requests["latency_ns"], {f"p{p}": percentile(latencies, p) for p in (50, 90, 99)}
    figure("count", f"{requests['count']}/{len(latencies)}")
    for name, value in theirs.items():
        figure(name, f"{ours[name] / MS:.2f}/{value / MS:.2f} ms")
    assert requests["count"] == len(latencies)
    assert {name: ours[name] for name in theirs} == {name: near(value) for name, value in theirs.items()}


def assert_matches_cpu_stat(traced, counted, tolerance, figure):
    assert counted > 100 * MS, "the limit did not bite"
    figure("against cpu.stat", f"{traced / counted - 1:+.4%}")
    assert traced == pytest.approx(counted, rel=tolerance)


def stored_bytes(recording):
    """All that a recording holds, uncompressed."""
    with recording.file.open("rb") as stream:
        found = frames.read_frames(stream, len(frames.MAGIC))
        return b"".join(zstd.decompress(each.payload) for each in found if each.kind != frames.Kind.LOCATOR)


def latencies(timings):
    return [latency for _, latency in timings]
