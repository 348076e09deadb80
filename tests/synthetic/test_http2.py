"""Streams of one connection, against the same requests on a connection each."""

from dataclasses import replace

import pytest

from tests.simulator.http2 import as_streams
from tests.simulator.scripts import Run, Send, Sleep, serve
from tests.simulator.world import World, write
from tests.synthetic.test_action import behind_a_proxy, outcome, workers_that_sleep
from tracer.arrays import tables
from tracer.arrays.records import each_table
from tracer.units import MS, SECOND


def one_thread(world, quota, period):
    world.thread("app", world.cgroup("/app", quota, period), serve(port := world.port(80)))
    for number in range(40):
        port.request(number // 10 * 400 * MS + number % 10 * MS, [Run((1 + number % 5) * MS)])


def rows(recording):
    return [{key: each[key] for key in each if key != "id"} for each in recording.timeline["requests"]]


@pytest.mark.parametrize("build", [one_thread, workers_that_sleep, behind_a_proxy])
def test_a_stream_is_a_request_like_any_other(tmp_path, build):
    trace, _ = outcome(build, 15 * MS)
    (tmp_path / "plain").mkdir()
    plain, streams = trace.recording(tmp_path / "plain"), as_streams(trace)
    for recording in (streams.recording(tmp_path), streams.recording(tmp_path, range(7 * MS, SECOND, 33 * MS))):
        assert rows(recording) == rows(plain)
        assert recording.verdict == plain.verdict
        assert len({each["id"] for each in recording.timeline["requests"]}) == len(rows(plain))


@pytest.mark.parametrize(
    ("work", "quota", "counts"),
    [
        ([Send, Sleep(50 * MS)] * 6, 0, (0, 1)),
        ([Send, Sleep(700 * MS)] * 2, 0, (0, 1)),
        ([Send, Sleep(50 * MS)] * 2, 0, (1, 0)),
        ([Sleep(1500 * MS)], 0, (1, 0)),
        ([Send, Run(20 * MS)] * 8, 10 * MS, (1, 0)),
    ],
    ids=["events", "rare events", "a few pieces", "a slow answer", "pieces that a limit holds apart"],
)
def test_what_is_a_streaming_call(tmp_path, work, quota, counts):
    world = World()
    world.thread("app", world.cgroup("/app", quota), serve(port := world.port(80)))
    port.request(MS, work)
    (found,) = as_streams(world.run(2 * SECOND)).recording(tmp_path).summary["ports"]
    assert ((found["requests"] or {}).get("count", 0), found["streams"]) == counts


def test_streams_in_a_gap_are_counted_by_their_numbers(tmp_path):
    world = World()
    world.thread("app", world.cgroup("/app"), serve(port := world.port(80)))
    for number in range(20):
        port.request((10 + 50 * number) * MS, [Run(2 * MS)])
    trace, (start, end) = as_streams(world.run(2 * SECOND)), (111 * MS, 300 * MS)
    trace.records = each_table(trace.records, lambda table: tables.take(table, (table.ts < start) | (table.ts > end)))
    chunks = [
        replace(each, gaps=[(start, end)], lost=9) if each.start < start < each.end else each for each in trace.chunks()
    ]
    summary = write(tmp_path / "gap.cgtrace", trace.header, chunks).summary
    assert (summary["requests"]["count"], summary["requests"]["incomplete"], summary["ports"][0]["missed"]) == (
        16,
        0,
        4,
    )
