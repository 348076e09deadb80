"""Each thread's running, throttled, run-queue and blocked time, to the nanosecond."""

import pytest

from tests.simulator.probes import ERAS
from tests.simulator.scripts import Run, Sleep, repeat, spin
from tests.simulator.world import World
from tracer.model.records import Policy, Role
from tracer.units import MS, SECOND


def assert_exact(recording, threads, start=0, end=None):
    summary = recording.report("--from", f"{start}ns", *(["--to", f"{end}ns"] if end else []))
    found = {each["comm"]: {key: each[key] for key in threads[0].times()} for each in summary["threads"]}
    assert found == {thread.comm: thread.times(start, end) for thread in threads}
    return summary


@pytest.mark.parametrize("era", ERAS)
def test_threads_that_share_cpus_and_limits(tmp_path, era):
    world = World(era=era)
    world.cgroup("/pod", 70 * MS)
    app, other = world.cgroup("/pod/app", 25 * MS), world.cgroup("/pod/other")
    threads = [
        world.thread("busy", app, spin()),
        world.thread("sleepy", app, repeat(Run(2 * MS), Sleep(11 * MS))),
        world.thread("brief", other, [Run(80 * MS), Sleep(600 * MS), Run(MS)], cpu=1, born=300 * MS),
    ]
    world.thread("sharer", other, spin(), cpu=1, role=Role.SHARER)
    world.thread("stranger", world.cgroup("/elsewhere"), repeat(Run(4 * MS), Sleep(9 * MS)), role=Role.NONE)
    # It ends soon after a refill, since a wait that follows a sleep is known only once it is over.
    recording = world.run(2 * SECOND + 15 * MS).recording(tmp_path)
    assert all(all(thread.times().values()) for thread in threads[1:])
    assert_exact(recording, threads, end=2 * SECOND)
    assert_exact(recording, threads, 437 * MS, 901 * MS)


def test_a_wait_is_throttled_only_on_the_cpu_whose_queue_was(tmp_path):
    world = World()
    group = world.cgroup("/a", 20 * MS)
    mover = world.thread("mover", group, [Run(25 * MS)])
    world.thread("hog", world.cgroup("/b"), spin(), cpu=1, role=Role.NONE, born=98 * MS + MS // 2)
    world.at(60 * MS, world.kernel.migrate, mover, 1)
    recording = world.run(200 * MS).recording(tmp_path)
    assert mover.times()["throttled_ns"] == 80 * MS
    assert mover.times()["runqueue_ns"] > 0
    assert_exact(recording, [mover])


def test_a_thread_that_moves_takes_its_time_to_the_new_cgroup(tmp_path):
    world = World()
    free, limited = world.cgroup("/free"), world.cgroup("/limited", 10 * MS)
    thread = world.thread("mover", free, [Run(50 * MS), Sleep(100 * MS), Run(25 * MS)])
    world.at(100 * MS, world.kernel.move, thread, limited)
    recording = world.run(400 * MS).recording(tmp_path)
    assert_exact(recording, [thread])
    assert [recording.cgroup(group)["cpu_ns"] for group in (free, limited)] == [50 * MS, 25 * MS]
    assert [each["path"] for each in recording.report("--from", "200ms")["cgroups"]] == ["/free", "/limited"]


def test_a_reused_id_is_another_thread(tmp_path):
    world = World()
    group = world.cgroup("/a")
    threads = [world.thread(f"life {n}", group, [Run(n * MS)], tid=7, born=n * 200 * MS) for n in (1, 2, 3)]
    assert_exact(world.run(SECOND).recording(tmp_path), threads)


@pytest.mark.parametrize("policy", [Policy.FIFO, Policy.EXT])
def test_a_limit_neither_holds_nor_charges_an_exempt_thread(tmp_path, policy):
    world = World()
    group = world.cgroup("/a", 10 * MS)
    threads = [
        world.thread("normal", group, spin()),
        *(world.thread(name, group, spin(), policy=policy) for name in "ab"),
    ]
    summary = assert_exact(world.run(SECOND).recording(tmp_path), threads)
    assert [thread.times()["throttled_ns"] > 0 for thread in threads] == [True, False, False]
    assert (summary["cgroups"][0]["cpu_ns"], summary["cgroups"][0]["average_use"]) == (SECOND, pytest.approx(1))


def test_neighbours_and_spenders(tmp_path):
    world = World()
    group = world.cgroup("/a", 30 * MS)
    own = world.thread("own", group, spin())
    sharer = world.thread("sharer", group, spin(), cpu=1, role=Role.SHARER)
    world.thread("hog", world.cgroup("/b"), repeat(Run(3 * MS), Sleep(97 * MS)), role=Role.NONE)
    recording = world.run(SECOND + MS // 2).recording(tmp_path)
    summary = recording.report("--to", "1s")
    assert summary["neighbours"] == [{"comm": "hog", "cgroup": "/b", "delay_ns": own.times(0, SECOND)["runqueue_ns"]}]
    assert {each["comm"]: each["cpu_ns"] for each in summary["spenders"]} == {
        thread.comm: thread.times(0, SECOND)["running_ns"] for thread in (own, sharer)
    }


def test_switches_follow_the_span(tmp_path):
    world = World()
    world.thread("sleepy", world.cgroup("/a"), repeat(Run(MS), Sleep(9 * MS)))
    recording = world.run(2 * SECOND).recording(tmp_path)
    spans = [], ["--to", "300ms"], ["--from", "1250ms"], ["--from", "100ms", "--to", "200ms"]
    assert [recording.report(*span)["switches"] for span in spans] == [400, 60, 150, 20]
