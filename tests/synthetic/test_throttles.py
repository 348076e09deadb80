"""Pairing sightings into throttles, against what the simulated kernel really did."""

from dataclasses import replace

import pytest

from tests.simulator.probes import ERAS
from tests.simulator.scripts import Run, Sleep, repeat, spin
from tests.simulator.world import World, write
from tracer.arrays import tables
from tracer.arrays.records import NO_RECORDS
from tracer.units import MS, SECOND


def traced(recording):
    return sorted(
        (each["cgroup"], each["cpu"], each["start_ns"], each["end_ns"]) for each in recording.timeline["throttles"]
    )


def without(trace, kind, is_dropped):
    table = getattr(trace.records, kind)
    return replace(trace, records=replace(trace.records, **{kind: tables.take(table, ~is_dropped(table))}))


def test_the_simulator_throttles_as_the_kernel_is_documented_to():
    world = World()
    world.thread("spinner", world.cgroup("/a", 30 * MS), spin())
    assert world.run(250 * MS).throttles == [
        ("/a", 0, start * MS, end * MS) for start, end in ((30, 100), (130, 200), (230, 250))
    ]


@pytest.mark.parametrize("era", ERAS)
def test_each_throttle_is_exact_on_every_cpu_and_level(tmp_path, era):
    world = World(era=era)
    pod = world.cgroup("/pod", 50 * MS)
    app = world.cgroup("/pod/app", 15 * MS, period=70 * MS)
    world.thread("busy", app, spin())
    world.thread("sleepy", app, repeat(Run(3 * MS), Sleep(37 * MS)), cpu=1)
    world.thread("sidecar", pod, spin(), cpu=1)
    trace = world.run(2101 * MS)  # just past a refill of both, which shows the throttles that wake-ups began
    recording = trace.recording(tmp_path)
    assert {each[:2] for each in trace.throttles} == {(path, cpu) for path in ("/pod", "/pod/app") for cpu in (0, 1)}
    assert traced(recording) == trace.throttles
    assert [each["cpu_stat_check"]["agrees"] for each in recording.summary["cgroups"]] == [True, True]


def test_a_burst_is_the_throttles_of_all_cpus_merged(tmp_path):
    world = World()
    group = world.cgroup("/a", 40 * MS)
    world.thread("early", group, spin())
    world.thread("late", group, [Sleep(60 * MS), Run(MS)], cpu=1)
    recording = world.run(110 * MS).recording(tmp_path)
    assert [(each["start_ns"], each["end_ns"]) for each in recording.timeline["bursts"]] == [(40 * MS, 100 * MS)]
    assert (recording.cgroup(group)["throttled_ns"], recording.cgroup(group)["stalled_ns"]) == (100 * MS, 60 * MS)


@pytest.mark.parametrize("era", ERAS)
def test_a_throttle_that_only_the_total_shows(tmp_path, era):
    """A wake-up begins it and a write to the limit ends it, so no switch or timer sees it."""
    world = World(era=era)
    group = world.cgroup("/a", 10 * MS)
    world.thread("spender", group, [Run(10 * MS)], cpu=1)
    world.thread("sleeper", group, [Sleep(20 * MS), Run(MS)])
    world.at(50 * MS, world.kernel.set_limit, group, 10 * MS)
    trace = world.run(90 * MS)
    assert ("/a", 0, 20 * MS, 50 * MS) in trace.throttles
    assert traced(trace.recording(tmp_path)) == trace.throttles


@pytest.mark.parametrize("has_removal", [True, False], ids=["removal seen", "removal not seen"])
def test_a_throttle_ends_with_its_cgroup(tmp_path, has_removal):
    world = World()
    job = world.cgroup("/job", MS, period=5 * MS)
    world.thread("job", job, spin())
    world.at(23 * MS, world.kernel.remove, job)
    trace = world.run(400 * MS)
    if has_removal:
        recording = trace.recording(tmp_path)
        assert traced(recording) == trace.throttles
        assert [(each["command"], "removed" in each["advice"]) for each in recording.verdict["findings"]] == [
            (None, True)
        ]
    else:
        recording = without(trace, "removal", lambda table: table.ts > 0).recording(tmp_path)
        # The last one is known only to have begun.
        assert traced(recording) == [*trace.throttles[:-1], ("/job", 0, 21 * MS, 21 * MS)]


def test_a_cgroup_that_is_made_again_still_gets_its_command(tmp_path):
    world = World()
    first = world.cgroup("/job", 10 * MS)
    world.thread("job", first, spin())
    world.at(450 * MS, world.kernel.remove, first)
    trace = world.run(500 * MS)
    chunks = list(trace.chunks())
    again = replace(
        trace.records.group, group=trace.records.group.group + 1000, ts=trace.records.group.ts * 0 + 500 * MS
    )
    chunks.append(
        replace(chunks[-1], start=500 * MS, records=replace(NO_RECORDS, group=again), paths={first.id + 1000: "/job"})
    )
    (finding,) = write(tmp_path / "again", trace.header, chunks).verdict["findings"]
    assert finding["command"].endswith("/sys/fs/cgroup/job/cpu.max")


def test_the_check_against_cpu_stat_notices_missing_throttles(tmp_path):
    world = World()
    group = world.cgroup("/a", 20 * MS, period=110 * MS)
    world.thread("spinner", group, spin())
    recording = without(world.run(2 * SECOND), "queue", lambda table: table.ts < SECOND).recording(tmp_path)
    check = recording.cgroup(group)["cpu_stat_check"]
    assert (check["kernel_ns"], check["traced_ns"], check["agrees"]) == (13 * 90 * MS, 4 * 90 * MS, False)
    assert "cpu.stat grew by" in recording.summary["notes"][0]
