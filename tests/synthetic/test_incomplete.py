"""No request vanishes, and nothing else is taken for one."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

from tests.formats.test_exports import assert_fits_the_schemas
from tests.simulator.scripts import TICK, Ask, Run, Send, Sleep, serve, spin
from tests.simulator.world import World, write
from tracer.arrays import tables
from tracer.cli import main
from tracer.diagnose.verdict import diagnose
from tracer.errors import CgtraceError
from tracer.measure.glance import Glance, completes_a_second
from tracer.measure.measures import Measures
from tracer.model.records import Message, Transport
from tracer.model.trace import Selection
from tracer.reconstruct.reconstruction import reconstruct
from tracer.render.text import live
from tracer.units import MS, SECOND


def server(quota=0, transport=Transport.TCP):
    world = World()
    port = world.port(80, transport)
    world.thread("server", world.cgroup("/web", quota), serve(port))
    return world, port


def run(*arguments):
    """The exit status and what is printed."""
    try:
        result = CliRunner().invoke(
            main.cgtrace, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False
        )
    except CgtraceError as error:
        return 1, str(error)
    return result.return_value, result.output


def with_timeouts(directory, quota):
    world, port = server(quota)
    for number in range(40):
        port.request(number * 150 * MS, [Run(300 * MS if number % 20 == 5 else MS)], timeout=SECOND)
    directory.mkdir()
    return world.run(7 * SECOND).recording(directory), port.requests


def test_a_request_that_the_client_gave_up_counts_until_then(tmp_path):
    recording, real = with_timeouts(tmp_path / "limited", 20 * MS)
    requests, abandoned = recording.summary["requests"], [each for each in real if each.given_up]
    assert (requests["count"], requests["incomplete"]) == (40 - len(abandoned), len(abandoned))
    assert (requests["latency_ns"]["p99"], requests["latency_is_lower_bound"]) == (SECOND, True)
    for traced, each in zip(recording.timeline["incomplete_requests"], abandoned, strict=True):
        truth = each.reader.times(each.start, each.given_up)
        assert (traced["ending"], {part: traced[part] for part in truth}) == ("abandoned", truth)
    assert_fits_the_schemas(recording.timeline)
    assert recording.verdict["text"].startswith("p99 is at least 1.0 s, and 80% of the tail is CPU throttling")


def test_gates_and_diff_know_a_lower_bound(tmp_path):
    (limited, _), (free, _) = with_timeouts(tmp_path / "limited", 20 * MS), with_timeouts(tmp_path / "free", 0)
    gates = ["p99>900ms", "p99>2s", "p99<2s", "p50>900ms"]
    assert [run("report", limited.file, "--fail-if", gate)[0] for gate in gates] == [3, 1, 1, 0]
    assert "at least 1.0 s" in run("report", limited.file, "--fail-if", "p99>2s")[1]
    assert [run("diff", free.file, limited.file, "--fail-if", gate)[0] for gate in ("p99>+10%", "p99>+900%")] == [3, 1]
    assert run("diff", limited.file, free.file, "--fail-if", "p99>+10%")[0] == 0
    assert "from 300 ms to ≥ 1.0 s" in run("diff", free.file, limited.file)[1]


def stuck(transport):
    world, port = server(10 * MS, transport)
    for number in range(100):
        port.request(number * 10 * MS, [Run(TICK)])
    world.thread("keeper", world.cgroups["/web"], [Sleep(60 * SECOND)])
    port.request(SECOND, [Run(60 * SECOND)])
    for number in range(200):
        port.request(SECOND + (number + 1) * MS, [])
    return world.run(5 * SECOND)


@pytest.mark.parametrize("transport", [Transport.TCP, Transport.UDP], ids=lambda each: each.name)
def test_requests_that_are_never_read(tmp_path, transport):
    recording = stuck(transport).recording(tmp_path)
    requests = recording.summary["requests"]
    # A datagram that was read may need no answer.
    assert (requests["count"], requests["incomplete"]) == (100, 200 + (transport == Transport.TCP))
    assert requests["latency_ns"]["p99"] == pytest.approx(4 * SECOND, rel=0.03)
    assert (recording.verdict["cgroup"], requests["tail"]["throttled"]) == ("/web", pytest.approx(0.9, abs=0.01))
    assert "harmless_throttling" not in recording.findings


def test_a_read_that_a_gap_hid_does_not_hide_later_unread_requests(tmp_path):
    trace = stuck(Transport.TCP)
    reads, arrivals = trace.records.read, trace.records.arrive
    arrivals.socket[5] = reads.socket[5] = reads.socket[0]
    trace.records = replace(trace.records, read=tables.take(reads, reads.ts > reads.ts[0]))
    chunks = [replace(each, lost=1, gaps=[(0, MS)]) if each.end == SECOND // 2 else each for each in trace.chunks()]
    assert write(tmp_path / "lossy.cgtrace", trace.header, chunks).summary["requests"]["incomplete"] == 201


def test_the_live_view_shows_them_while_they_wait():
    trace = stuck(Transport.TCP)
    measures, glance, seen = Measures(trace.header), Glance(), {}
    for step in reconstruct(trace.header, trace.chunks(), Selection(), with_provisional=True):
        measures.add(step)
        glance.add(step)
        if completes_a_second(step):
            second = glance.finish_second(step, evidence := measures.evidence())
            seen[second.number] = live.line(second).split()[-6:-1], diagnose(evidence).text
    assert seen[3][0] == ["0", "≥1.9", "s", "≥2.0", "s"]
    assert seen[3][1].startswith("p99 is at least 2.0 s")
    assert len(set(glance.worst().start.tolist())) == 5


def test_requests_from_before_the_trace_count_from_its_start(tmp_path):
    world, port = server(10 * MS)
    for _ in range(50):
        port.request(0, [Run(2 * MS)]).start = -3 * SECOND
    recording = world.run(2 * SECOND).recording(tmp_path)
    requests = recording.summary["requests"]
    assert (requests["count"], requests["incomplete"], requests["latency_ns"]["max"]) == (0, 50, port.requests[-1].end)
    assert {each["ending"] for each in recording.timeline["incomplete_requests"]} == {"older"}


def test_the_ordinary_request_that_the_end_of_a_trace_cuts_decides_nothing(tmp_path):
    world, port = server()
    for number in range(21):
        port.request(number * 50 * MS, [Run(10 * MS)])
    recording = world.run(SECOND + 5 * MS).recording(tmp_path)
    requests = recording.summary["requests"]
    assert (requests["count"], requests["incomplete"], requests["latency_is_lower_bound"]) == (20, 1, False)
    assert run("report", recording.file, "--fail-if", "max>11ms")[0] == 0


def test_one_that_was_never_answered_is_booked_to_the_busy_inner_tier(tmp_path):
    world, front = server()
    back = world.port(81)
    world.thread("db", world.cgroup("/db", 10 * MS), serve(back), cpu=1)
    front.request(0, [Ask(back, [Run(MS)])])
    front.request(100 * MS, [Ask(back, [Run(SECOND)])], timeout=SECOND)
    recording = world.run(2 * SECOND).recording(tmp_path)
    assert (recording.verdict["cgroup"], recording.summary["requests"]["incomplete"]) == ("/db", 1)


def test_a_client_that_gives_up_during_its_handshake(tmp_path):
    world, port = server(10 * MS)
    port.request(0, [Run(200 * MS)])
    for number in range(50):
        port.request((number + 1) * 10 * MS, [Run(TICK)], timeout=SECOND)
    trace = world.run(4 * SECOND)
    trace.records.send.flags[1:] |= int(Message.HANDSHAKE)
    rows = trace.recording(tmp_path).timeline["incomplete_requests"]
    assert [(each["ending"], each["end_ns"] - each["start_ns"]) for each in rows] == [("abandoned", SECOND)] * 50


@pytest.mark.parametrize("timeout", [None, 2 * SECOND], ids=["kept", "closed"])
def test_a_notice_awaits_no_answer(tmp_path, timeout):
    world, port = server(10 * MS)
    port.request(50 * MS, [], is_answered=False, timeout=timeout)
    for number in range(20):
        port.request((number + 1) * 100 * MS, [Run(12 * MS)])
    requests = world.run(3 * SECOND).recording(tmp_path).summary["requests"]
    assert (requests["count"], requests["incomplete"], requests["unanswered"]) == (20, 0, 1)


def test_a_request_does_not_begin_at_the_notices_before_it(tmp_path):
    world, port = server()
    for number in range(10):
        port.request(number * 100 * MS, [], connection=1, is_answered=False)
    port.request(SECOND, [Run(MS)], connection=1)
    (traced,) = world.run(2 * SECOND).recording(tmp_path).timeline["requests"]
    assert (traced["start_ns"], traced["end_ns"]) == (SECOND, SECOND + MS)


def test_an_unrelated_stall_does_not_join_a_push_to_the_last_response(tmp_path):
    world, port = server()
    world.thread("batch", world.cgroup("/batch", 10 * MS), spin(), cpu=1)
    world.thread("push", world.cgroups["/web"], [Sleep(7 * SECOND), Send(port.request(0, [Run(MS)]), 10)])
    (traced,) = world.run(8 * SECOND).recording(tmp_path).timeline["requests"]
    assert traced["end_ns"] == MS


def test_a_read_from_a_socket_that_was_reset_adds_no_request(tmp_path):
    world, port = server()
    port.request(0, [Run(MS)])
    port.request(10 * MS, [], is_answered=False, flags=Message.HTTP)
    trace = world.run(SECOND)
    trace.records.arrive.port[1] = trace.records.read.port[1] = 0
    summary = trace.recording(tmp_path).summary
    assert ([each["port"] for each in summary["ports"]], summary["requests"]["incomplete"]) == ([80], 0)


def test_a_port_that_never_answers_has_no_requests_unless_it_speaks_http(tmp_path):
    for flags, incomplete in ((0, None), (Message.HTTP, 1)):
        world, port = server()
        port.request(0, [], is_answered=False, flags=flags)
        summary = world.run(SECOND).recording(tmp_path).summary
        assert (summary["requests"] and summary["requests"]["incomplete"], summary["ports"][0]["unanswered"]) == (
            incomplete,
            1,
        )


@pytest.mark.parametrize(
    ("quota", "work"),
    [
        (5 * MS, [Send, Run(320 * MS)]),
        (0, [Send, Sleep(60 * MS)] * 5),
        (10 * MS, [Send, Run(10 * MS)] * 8),
    ],
    ids=["headers, then six seconds throttled", "large pieces", "small pieces between stalls"],
)
def test_a_slow_response_is_one_whole_request(tmp_path, quota, work):
    world, port = server(quota)
    request = port.request(0, [])
    request.work = [Send(request, 100 if quota else 4096) if step is Send else step for step in work]
    (traced,) = world.run(7 * SECOND).recording(tmp_path).timeline["requests"]
    assert (traced["start_ns"], traced["end_ns"]) == (0, request.end)


def test_an_answer_after_130_seconds(tmp_path):
    world, port = server()
    port.request(0, [Sleep(130 * SECOND)])
    (traced,) = world.run(131 * SECOND).recording(tmp_path).timeline["requests"]
    assert (traced["end_ns"], traced["blocked_ns"]) == (130 * SECOND, 130 * SECOND)


def test_the_busiest_of_many_ports_keep_their_rows(tmp_path):
    world = World()
    for number in range(230):
        port = world.port(1000 + number)
        world.thread("server", world.cgroups["/"], serve(port), born=number * MS)
        for turn in range(1 + 9 * (number == 229)):
            port.request((number + turn) * MS, [Run(TICK)])
    summary = world.run(SECOND // 4).recording(tmp_path).summary
    rows = [(each["port"], each["requests"]["count"]) for each in summary["ports"]]
    assert (rows[0], rows[-1], summary["requests"]["count"]) == ((1229, 10), (None, 30), 239)
