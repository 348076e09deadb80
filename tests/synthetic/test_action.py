"""The one action, against following it on the same arrivals."""

import random
from dataclasses import replace

import pytest

from tests.formats.test_exports import assert_fits_the_schemas
from tests.lab import percentile
from tests.simulator.scripts import TICK, Ask, Put, Read, Run, Send, Sleep, Take, repeat, serve, spin
from tests.simulator.world import World, write
from tests.synthetic.test_incomplete import run
from tracer.model.names import Name
from tracer.model.records import Role
from tracer.units import MS, SECOND, US
from tracer.whatif import sample

POD = "/kubepods/pod0b8f6a3c-1d2e-4f50-8a9b-7c6d5e4f3a2b"
CONTAINER = f"{POD}/{'a' * 64}"


def clumps(port, work, size=14, count=3, every=500 * MS):
    chance = random.Random(1)
    for clump in range(count):
        time = clump * every + chance.randrange(100) * MS
        for number in range(size + clump):
            port.request(time + number * TICK, work)


def behind_a_proxy(world, quota, period):
    front, back = world.port(80), world.port(81)
    for _ in range(16):
        world.thread("proxy", world.cgroups.get("/proxy") or world.cgroup("/proxy"), serve(front))
    world.thread("app", world.cgroup("/app", quota, period), serve(back), cpu=1)
    clumps(front, [Ask(back, [Run(3 * MS)])])


def workers_that_sleep(world, quota, period):
    port, group = world.port(80), world.cgroup("/app", quota, period)
    for _ in range(4):
        world.thread("worker", group, serve(port))
    clumps(port, [Run(4 * MS), Sleep(20 * MS)])


def a_pod_of_one_container(world, quota, period):
    world.cgroup("/kubepods")
    world.cgroup(POD, quota, period)
    world.thread("app", world.cgroup(CONTAINER, quota, period), serve(port := world.port(80)))
    clumps(port, [Run(3 * MS)])


def beside_a_busy_sibling(world, quota, period):
    port, other = world.port(80), world.port(81)
    world.thread("app", world.cgroup("/app", quota, period), serve(port))
    world.thread("sibling", world.cgroup("/sibling"), serve(other), cpu=1)
    clumps(port, [Run(3 * MS)])
    for time in range(0, SECOND, 10 * MS):
        other.request(time, [Run(5 * MS)])


def two_limits(world, quota, period):
    world.cgroup("/proxy", 25 * MS)
    front, back = world.port(80), world.port(81)
    for _ in range(16):
        world.thread("proxy", world.cgroups["/proxy"], serve(front))
    world.thread("app", world.cgroup("/app", quota, period), serve(back), cpu=1)
    clumps(front, [Run(2 * MS), Ask(back, [Run(3 * MS)])])


def dear_clumps_among_cheap_requests(world, quota, period):
    world.thread("app", world.cgroup("/app", quota, period), serve(port := world.port(80)))
    clumps(port, [Run(3 * MS)])
    for time in range(0, 1500 * MS, 40 * MS):
        port.request(time, [Run(TICK)])


def with_a_compiler(world, quota, period):
    """Requests set it off, and it runs beside them."""
    port, group, methods = world.port(80), world.cgroup("/app", quota, period), world.queue()
    world.thread("app", group, serve(port))
    world.thread("compiler", group, (step for _ in "ab" for step in (Take(methods), Run(20 * MS))), cpu=1)
    clumps(port, [Run(2 * MS)])
    for time in (20 * MS, 575 * MS):
        port.request(time, [Put(methods, 1), Run(TICK)])


def a_rare_slow_endpoint(world, quota, period):
    port, group = world.port(80), world.cgroup("/app", quota, period)
    for _ in range(4):
        world.thread("worker", group, serve(port))
    clumps(port, [Run(3 * MS)])
    for time in (80 * MS, 620 * MS, 1100 * MS):
        port.request(time, [Run(MS), Sleep(150 * MS)])


def outcome(build, quota, period=100 * MS):
    world = World()
    build(world, quota, period)
    trace = world.run(1600 * MS)
    return trace, percentile(
        [each.end - each.start for port in world.ports for each in port.requests if not each.caller], 99
    )


def about(real):
    return pytest.approx(real, rel=0.25, abs=5 * MS)


@pytest.mark.parametrize(
    "build",
    [
        behind_a_proxy,
        workers_that_sleep,
        a_pod_of_one_container,
        beside_a_busy_sibling,
        dear_clumps_among_cheap_requests,
        with_a_compiler,
    ],
)
def test_the_action_keeps_its_promise(tmp_path, build):
    (trace, limited), (_, lifted) = outcome(build, 15 * MS), outcome(build, 0)
    recording = trace.recording(tmp_path)
    action, enough = recording.verdict["action"], lifted + (limited - lifted) / 10
    assert recording.verdict["without_limit_ns"]["p99"] == about(lifted)
    assert action["p99_ns"] == about(followed := outcome(build, action["quota_us"] * US)[1])
    assert followed <= enough < outcome(build, action["quota_us"] * US * 2 // 3 // TICK * TICK)[1]
    assert action["cgroup"] == recording.verdict["cgroup"] == (CONTAINER if build is a_pod_of_one_container else "/app")
    (candidate,) = recording.whatif("--limit", action["quota_us"] / action["period_us"])["candidates"]
    assert candidate["latency_ns"]["p99"] == action["p99_ns"]
    assert_fits_the_schemas(recording.timeline)


def test_a_rare_sleep_is_not_taken_for_the_limits_doing(tmp_path):
    verdict = outcome(a_rare_slow_endpoint, 15 * MS)[0].recording(tmp_path).verdict
    assert verdict["without_limit_ns"]["p99"] == about(outcome(a_rare_slow_endpoint, 0)[1])


def test_the_report_opens_with_the_verdict_and_the_action(tmp_path):
    file = outcome(behind_a_proxy, 15 * MS)[0].recording(tmp_path).file
    assert run("report", file)[1].splitlines()[:3] == [
        "p99 is 296 ms. Without the CPU limit on /app (150m) it would be about 41 ms.",
        "Raise it to 550m for a p99 of about 41 ms:",
        "    echo '55000 100000' | sudo tee /sys/fs/cgroup/app/cpu.max",
    ]
    assert run("report", file)[1].count("sudo tee") == 1


def test_another_tiers_limit_stays_and_can_be_chosen(tmp_path):
    recording = outcome(two_limits, 15 * MS)[0].recording(tmp_path)
    assert recording.verdict["without_limit_ns"]["p99"] == about(outcome(two_limits, 0)[1])
    other = recording.whatif("--cgroup", "proxy", "--limit", "none")
    assert other["cgroup"] == "/proxy"
    assert other["candidates"][0]["latency_ns"]["p99"] == about(recording.summary["requests"]["latency_ns"]["p99"])
    assert run("whatif", recording.file, "--cgroup", "db") == (
        1,
        "the recording has no cgroup db; give --cgroup one of /app, /proxy",
    )


def test_a_short_period_is_lengthened(tmp_path):
    def build(world, quota, period):
        world.thread("app", world.cgroup("/app", quota, period), serve(port := world.port(80)))
        for number in range(10):
            port.request(number * 143 * MS, [Run(24 * MS)])

    action = outcome(build, 4 * MS, 10 * MS)[0].recording(tmp_path).verdict["action"]
    assert action["text"] == "Lengthen its period from 10 ms to 100 ms for a p99 of about 24 ms:"
    assert action["p99_ns"] == about(outcome(build, action["quota_us"] * US, action["period_us"] * US)[1])


def test_a_log_is_replayed_like_the_sockets(tmp_path):
    trace, _ = outcome(workers_that_sleep, 15 * MS)
    recording, log = trace.recording(tmp_path), tmp_path / "h2load.log"
    starts = ((each, trace.header.wall_ns + each.start) for each in trace.world.ports[0].requests)
    log.write_text("".join(f"{start // US}\t200\t{(each.end - each.start) // US}\n" for each, start in starts))
    ours, theirs = (recording.whatif("--limit=none", *each)["candidates"][0] for each in ([], ["--requests", log]))
    assert theirs["latency_ns"]["p99"] == about(ours["latency_ns"]["p99"])


def test_a_sample_of_a_long_trace_gives_the_same_answer(tmp_path, monkeypatch):
    world = World(cpus=1)
    world.thread("app", world.cgroup("/app", 15 * MS), serve(port := world.port(80)))
    clumps(port, [Run(3 * MS)], 11, 5, 4 * SECOND)
    for time in range(0, 20 * SECOND, 40 * MS):
        port.request(time, [Run(TICK)])
    recording = world.run(20 * SECOND).recording(tmp_path)
    whole = recording.whatif("--limit=250m", "--limit=none")
    monkeypatch.setattr(sample, "MOST_PERIODS", 60)
    part = recording.whatif("--limit=250m", "--limit=none")
    assert part["sampled_ns"] <= 6 * SECOND < whole["sampled_ns"]
    assert [each["latency_ns"]["p99"] for each in part["candidates"]] == [
        about(each["latency_ns"]["p99"]) for each in whole["candidates"]
    ]


def web(quota):
    world = World()
    world.thread("server", world.cgroup("/web", quota), serve(port := world.port(80)))
    return world, port


def steady(port, every, *work, since=MS, until=2 * SECOND):
    for time in range(since, until, every):
        port.request(time, work)


def test_a_saturated_server_gets_a_step_and_no_figure(tmp_path):
    world, port = web(20 * MS)
    steady(port, 7 * MS, Run(2 * MS))
    recording = world.run(2 * SECOND).recording(tmp_path)
    verdict, answer = recording.verdict, recording.whatif()
    assert (verdict["without_limit_ns"], verdict["action"]["p99_ns"], verdict["action"]["quota_us"]) == (
        None,
        None,
        40_000,
    )
    assert "needs more than 200m" in verdict["text"]
    assert {(each["stalled_ns"], each["latency_ns"]["p50"]) for each in answer["candidates"]} == {(None, None)}
    assert "P99" not in run("whatif", recording.file)[1]


@pytest.mark.parametrize("is_random", [False, True], ids=["a fixed pause", "random pauses"])
def test_clients_that_think_between_requests_get_no_figure(tmp_path, is_random):
    world, chance = World(), random.Random(2)
    port = world.port(80)

    def serve_and_let_think():
        while True:
            request = yield Read(port)
            yield Run(5 * MS)
            yield Send(request)
            pause = round(chance.expovariate(1 / 50) if is_random else 50) * MS + MS
            port.request(
                world.kernel.now + pause, connection=None if is_random else request.work[0]
            ).work = request.work

    world.thread("server", world.cgroup("/web", 30 * MS), serve_and_let_think())
    for client in range(4):
        port.request(client * 13 * MS, [client], connection=client)
    recording = world.run(3 * SECOND).recording(tmp_path)
    assert recording.verdict["without_limit_ns"] is None
    assert recording.whatif()["caveats"][0]["code"] == "closed_loop"


def test_a_call_that_a_helper_thread_makes_is_replayed(tmp_path):
    def build(world, quota, period):
        front, back, proxy = world.port(80), world.port(81), world.cgroup("/proxy")
        world.thread("app", world.cgroup("/app", quota, period), serve(back), cpu=1)
        for _ in range(16):
            jobs, done = world.queue(), world.queue()
            world.thread("helper", proxy, call(back, jobs, done))
            world.thread("proxy", proxy, relay(front, jobs, done))
        clumps(front, [])

    def call(port, jobs, done):
        while True:
            yield Take(jobs)
            yield Ask(port, [Run(3 * MS)])
            yield Put(done, 1)

    def relay(port, jobs, done):
        while True:
            request = yield Read(port)
            yield Put(jobs, 1)
            yield Take(done)
            yield Send(request)

    summary = outcome(build, 15 * MS)[0].recording(tmp_path).summary
    assert summary["verdict"]["without_limit_ns"]["p99"] == about(outcome(build, 0)[1])
    assert summary["quota_use"]["requests_share"] > 0.95


def test_health_checks_do_not_speak_for_a_consumer(tmp_path):
    world, port = web(20 * MS)
    world.thread("consumer", world.cgroups["/web"], repeat(Run(70 * MS), Sleep(200 * MS)), cpu=1)
    steady(port, SECOND, Run(TICK), since=450 * MS)
    recording = world.run(2 * SECOND).recording(tmp_path)
    assert recording.summary["requests"]["delayed_by_throttle"] == 0
    assert (recording.verdict["cause"], "harmless_throttling" in recording.findings) == ("throttled", False)
    assert recording.verdict["action"]["quota_us"] > 20_000


@pytest.mark.parametrize("successor", [CONTAINER, f"{POD}/{'b' * 64}"], ids=["at its path", "under its name"])
def test_a_restarted_container_has_one_limit(tmp_path, successor):
    def restarted(quota):
        world = World()
        for number, path in enumerate([CONTAINER, successor]):
            made, port = number * SECOND, world.port(80 + number)
            world.thread("app", group := world.cgroup(path, quota, made=made), serve(port), born=made)
            world.cgroups[f"incarnation {number}"] = group  # or the second would replace the first
            for time in range(100 * MS, 110 * MS, TICK):
                port.request(made + time, [Run(3 * MS)])
        return world.run(2 * SECOND), percentile([each.end - each.start for each in port.requests], 99)

    (trace, _), names = restarted(15 * MS), {each * 64: Name("shop", "web", "app") for each in "ab"}
    recording = write(tmp_path / "run", trace.header, (replace(each, names=names) for each in trace.chunks()))
    assert [(each["path"], each["bursts"]) for each in recording.summary["cgroups"]] == [(successor, 8)]
    assert recording.verdict["without_limit_ns"]["p99"] == about(restarted(0)[1])
    action = recording.verdict["action"]
    assert (action["cgroup"], action["p99_ns"]) == (successor, about(restarted(action["quota_us"] * US)[1]))


def test_a_slow_start(tmp_path):
    world, port = web(20 * MS)
    world.thread("start", world.cgroups["/web"], [Run(150 * MS)], cpu=1)
    steady(port, 20 * MS, Run(TICK), since=SECOND)
    verdict = world.run(2 * SECOND).recording(tmp_path).verdict
    assert (verdict["cause"], verdict["cgroup"]) == ("throttled", "/web")
    assert verdict["text"].startswith("The 50 requests came only after the stalls, as after a slow start")
    assert verdict["action"]["text"] == "Raise it to 800m to end nine tenths of the stalls:"


def test_a_sidecars_stalls_are_not_the_targets(tmp_path):
    world = World()
    world.cgroup("/pod", 150 * MS)
    world.thread("app", world.cgroup("/pod/app"), serve(port := world.port(80)))
    world.thread("sidecar", world.cgroup("/pod/sidecar", 10 * MS), spin(), cpu=1, role=Role.SHARER)
    steady(port, 50 * MS, Run(MS))
    recording = world.run(2 * SECOND).recording(tmp_path)
    assert (recording.summary["worst_bursts"], recording.findings, recording.verdict["action"]) == ([], {}, None)
    assert recording.verdict["text"].startswith("Not throttled. p99 is 1.0 ms")


@pytest.mark.parametrize("is_own_thread", [True, False], ids=["the worker spins", "a poller"])
def test_spinning_is_not_demand(tmp_path, is_own_thread):
    def spins_after(script):
        step = next(script)
        while True:
            answer = yield step
            if isinstance(step, Send):
                yield Run(40 * MS)
            step = script.send(answer)

    world = World()
    group, port = world.cgroup("/web", 40 * MS), world.port(80)
    world.thread("worker-1", group, spins_after(serve(port)) if is_own_thread else serve(port))
    if not is_own_thread:
        world.thread("iou-sqp-77", group, spin(), cpu=1)
    steady(port, 93 * MS, Run(2 * MS))
    recording = world.run(2 * SECOND).recording(tmp_path)
    name = "worker" if is_own_thread else "io_uring's polling thread"
    assert recording.summary["quota_use"]["requests_share"] == pytest.approx(0.05, abs=0.01)
    assert recording.summary["quota_use"]["families"][0]["name"] == name
    assert list(recording.findings) == ["quota_spent_on_other_work"]
    assert (name in recording.verdict["action"]["text"], recording.verdict["action"]["quota_us"]) == (True, None)


def test_memory_thrash_is_not_demand(tmp_path):
    world, port = web(30 * MS)
    steady(port, 130 * MS, Run(36 * MS))
    trace = world.run(2 * SECOND)
    chunks = [replace(each, refaults={"/web": each.end // 20_000}) for each in trace.chunks()]
    verdict = write(tmp_path / "thrash.cgtrace", trace.header, chunks).verdict
    assert verdict["action"]["text"] == "Raise the memory limit of /web, not its CPU limit."
    assert "50,000 pages a second" in verdict["findings"][0]["text"]


def test_a_single_stall_is_told_as_an_event(tmp_path):
    world, port = web(30 * MS)
    world.thread("job", world.cgroups["/web"], [Sleep(3 * SECOND), Run(28 * MS)], cpu=1)
    steady(port, 10 * MS, Run(MS), until=8 * SECOND)
    verdict = world.run(8 * SECOND).recording(tmp_path).verdict
    assert verdict["text"].startswith("One stall of 7")
    assert "UTC held 7 of 800 requests" in verdict["text"]
    assert verdict["action"] is None


def test_the_largest_part_is_named_however_small(tmp_path):
    world, port = web(0)
    world.thread("other", world.cgroup("/other"), spin(), role=Role.NONE)
    steady(port, 47 * MS)
    assert "waiting for a busy CPU" in world.run(SECOND).recording(tmp_path).verdict["text"]
