"""Predictions, against rerunning the same arrivals under the other limit."""

import random

import pytest

from tests.lab import percentile
from tests.simulator.scripts import TICK, Run, Sleep, repeat, serve
from tests.simulator.world import World
from tracer.units import MS, SECOND

PERIOD = 100 * MS
SHAPES = {"CPU only": ([Run(2 * MS)], False), "beside background work": ([Run(2 * MS)], True)}


def run(quota, work, has_background=False, shift=0):
    """Returns the trace, and the latencies. `shift` moves the load within the period."""
    world, chance = World(), random.Random(1)
    group, port = world.cgroup("/web", quota), world.port(80)
    world.thread("server", group, serve(port))
    if has_background:
        world.thread("background", group, repeat(Sleep(49 * MS), Run(2 * MS)), cpu=1)
    for clump in range(6):
        time = shift + clump * 400 * MS + chance.randrange(100) * MS
        for number in range(chance.randint(10, 24)):
            port.request(time + number * TICK, work)
    trace = world.run(3 * SECOND)
    return trace, [each.end - each.start for each in port.requests if each.end]


@pytest.mark.parametrize(("work", "has_background"), SHAPES.values(), ids=SHAPES)
def test_each_limit_is_predicted_as_it_turns_out(tmp_path, work, has_background):
    answer = (
        run(20 * MS, work, has_background)[0].recording(tmp_path).whatif("--limit=150m", "--limit=350m", "--limit=none")
    )
    assert (answer["self_check"]["passed"], answer["caveats"]) == (True, [])
    for candidate in answer["candidates"]:
        quota = (candidate["quota_us"] or 0) * 1000
        reruns = [percentile(run(quota, work, has_background, shift)[1], 99) for shift in (0, PERIOD // 2)]
        lowest, highest = candidate["latency_range_ns"]["p99"]
        assert all(lowest - 3 * MS <= each <= highest + 3 * MS for each in reruns)
    assert answer["candidates"][-1]["latency_ns"]["p99"] == pytest.approx(reruns[0], abs=1000)


def test_the_recorded_limit_is_replayed_exactly(tmp_path):
    trace, latencies = run(21 * MS, [Run(2 * MS)])
    replayed = trace.recording(tmp_path).whatif()["self_check"]["replayed"]
    assert replayed["latency_ns"]["max"] == pytest.approx(max(latencies), abs=TICK)
    assert replayed["stalled_ns"] == pytest.approx(sum(end - start for _, _, start, end in trace.throttles), rel=0.01)


def test_the_recommended_limit_meets_the_target_and_a_smaller_one_does_not(tmp_path):
    work = [Run(2 * MS)]
    quota = run(0, work)[0].recording(tmp_path).whatif("--target", "p99<60ms")["recommended"]["quota_us"] * 1000
    # A response whose work ends with the last of the pool is a tie, which the simulator loses.
    at_phases = [
        [percentile(run(each, work, shift=shift * MS)[1], 99) for shift in (0, 25, 50, 75)]
        for each in (quota + TICK, quota - 5 * MS)
    ]
    assert max(at_phases[0]) < 60 * MS <= max(at_phases[1])


def test_a_saturated_server_gets_no_recommendation(tmp_path):
    answer = run(10 * MS, [Run(4 * MS)])[0].recording(tmp_path).whatif("--target", "p99<1s")
    assert ([each["code"] for each in answer["caveats"]], answer["recommended"]) == (["saturated", "incomplete"], None)
