"""What can go wrong during a trace."""

import json
import os
import re
import signal
import subprocess
import time
from itertools import count, islice
from pathlib import Path

import pytest

from bench.common import pingpong
from tests import client
from tests.kernel.checks import assert_matches_client, assert_matches_cpu_stat, latencies
from tests.lab import CGTRACE, MS, Recording, cgtrace, schedstat, wait_until

pytestmark = pytest.mark.kernel


def held_by(recording, kind):
    held = "".join(each.read_text() for each in Path(f"/proc/{recording.process.pid}/fdinfo").iterdir())
    return set(re.findall(rf"{kind}:\s+(\d+)", held))


def test_after_sigkill_the_recording_opens_and_nothing_stays_attached(lab):
    server, mounts = lab.server(lab.cgroup()), Path("/proc/self/mounts").read_text()
    recording = lab.start_recording("--pid", server.pid)
    programs = held_by(recording, "prog_id")
    client.on_schedule(server.address, client.steady("burn 0.1", 50, 2))
    recording.process.kill()
    killed = time.monotonic_ns()
    assert killed - recording.timeline["origin"]["monotonic_ns"] - recording.summary["duration_ns"] < 1000 * MS
    assert "incomplete" in recording.summary["notes"][0]
    assert recording.summary["requests"]["count"] >= 50
    assert len(programs) > 10
    loaded = ["bpftool", "prog", "show", "id"]
    wait_until(
        lambda: all(subprocess.run([*loaded, each], capture_output=True, check=False).returncode for each in programs),
        "they are unloaded",
    )
    assert Path("/proc/self/mounts").read_text() == mounts


def test_a_stopped_reader_counts_its_losses_and_invents_nothing(lab):
    group = lab.cgroup()
    server, load = lab.server(group), pingpong(lab, group)
    with lab.recording("--cgroup", group.path) as recording:
        client.back_to_back(server.address, ["sleep 5"] * 20)
        recording.process.send_signal(signal.SIGSTOP)
        load.start(800_000)
        client.back_to_back(server.address, ["sleep 5"] * 400)
        load.result()
        recording.process.send_signal(signal.SIGCONT)
        wait_until(lambda: Recording(recording.file).report()["lost_events"], "it has caught up")
        late = time.monotonic_ns()
        client.back_to_back(server.address, ["sleep 5"] * 20)
    summary, timeline = recording.summary, recording.timeline
    assert summary["lost_events"] + summary["switches"] == pytest.approx(800_000, rel=0.02)
    assert "events_lost" in recording.findings
    assert "lost" in recording.stderr
    (gap,) = timeline["gaps"]
    for each in timeline["requests"] + timeline["waits"]:
        assert each["end_ns"] <= gap["start_ns"] or each["start_ns"] >= gap["end_ns"]
    assert all(each["blocked_ns"] == pytest.approx(5 * MS, abs=2 * MS) for each in timeline["requests"])
    assert sum(each["start_ns"] + timeline["origin"]["monotonic_ns"] > late for each in timeline["requests"]) == 20


def fill_table(recording, name):
    """Fills one of this recorder's own tables with keys that no process or socket has."""
    ids = held_by(recording, "map_id")
    tables = (json.loads(subprocess.check_output(["bpftool", "-j", "map", "show", "id", each])) for each in ids)
    (table,) = (each for each in tables if each["name"] == name)
    keys = (number.to_bytes(table["bytes_key"], "little") for number in count(1 << 30))
    updates = (
        f"map update id {table['id']} key hex {key.hex(' ')} value {'0 ' * table['bytes_value']}\n"
        for key in islice(keys, table["max_entries"] + 1000)
    )
    return subprocess.run(
        ["bpftool", "batch", "file", "-"], input="".join(updates), text=True, capture_output=True, check=False
    )


def test_a_full_table_of_processes_is_counted_and_marked(lab):
    shell = lab.spawn(["sh", "-c", "read _; for i in 1 2 3; do /bin/true; done; echo; read _"], lab.cgroup())
    with lab.recording("--pid", shell.pid) as recording:
        assert "too long" in fill_table(recording, "members").stderr  # E2BIG
        began = time.monotonic_ns()
        print(file=shell.stdin, flush=True)
        shell.stdout.readline()
    assert recording.summary["lost_events"] == 3
    assert "events_lost" in recording.findings
    (gap,) = recording.timeline["gaps"]
    assert gap["start_ns"] < began - recording.timeline["origin"]["monotonic_ns"] < gap["end_ns"]


def test_a_full_table_of_sockets_loses_no_request(lab, figure):
    server = lab.server(lab.cgroup(20))
    with lab.recording("--pid", server.pid) as recording:
        assert fill_table(recording, "sockets").returncode == 0
        timings = client.on_schedule(server.address, client.clumps("burn 2", 25, 4, 0.53), keep_alive=False)
    assert_matches_client(recording.summary["requests"], latencies(timings), figure)
    assert recording.summary["lost_events"] == 0


def test_a_recording_says_that_its_target_exited(lab):
    target = lab.spawn(["sh", "-c", "read _"], lab.cgroup())
    recording = lab.start_recording("--pid", target.pid)
    target.stdin.close()
    assert recording.process.wait() == 0
    assert recording.summary["notes"] == ["The recording ended because the target exited."]


@pytest.mark.guest
def test_a_cgroup_that_is_removed_while_throttled_takes_its_throttle_along(lab):
    parent, removed_at = lab.cgroup(), {}
    with lab.recording("--cgroup", parent.path) as recording:
        for _ in range(20):
            job = lab.cgroup(parent=parent)
            hog = lab.hog(None)
            job.limit(1, period_ms=5)
            job.write("cgroup.procs", hog.pid)
            wait_until(lambda job=job: job.stat()["nr_throttled"] > 2, "it is throttled")
            job.remove()
            removed_at[job.path] = time.monotonic_ns()
    origin = recording.timeline["origin"]["monotonic_ns"]
    assert {each["cgroup"] for each in recording.timeline["throttles"]} == removed_at.keys()
    assert all(origin + each["end_ns"] <= removed_at[each["cgroup"]] for each in recording.timeline["throttles"])
    assert recording.verdict["action"]["command"] is None


def test_thousands_of_sleepy_threads_use_what_the_kernel_charges_them(lab, figure):
    group = lab.cgroup()
    sleepers = lab.spawn([lab.compiled("sleepers"), 5000], group)
    sleepers.stdout.readline()

    def charged():
        sleepers.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, sleepers.pid, os.WSTOPPED)
        return sum(ran for ran, _ in schedstat(sleepers.pid).values())

    before = charged()
    group.limit(10)
    with lab.recording("--pid", sleepers.pid) as recording:
        sleepers.send_signal(signal.SIGCONT)
        wait_until(lambda: group.stat()["nr_throttled"] > 20, "it is throttled")
        used = charged() - before
    group.limit(None)  # or they take seconds to exit
    figure("against schedstat", f"{recording.cgroup(group)['cpu_ns'] / used - 1:+.2%}")
    assert recording.cgroup(group)["cpu_ns"] == pytest.approx(used, rel=0.02)


def test_max_size_ends_a_recording_cleanly(lab):
    load, file = pingpong(lab, lab.cgroup()), lab.directory / "small.cgtrace"
    load.start(20_000_000)
    assert "--max-size" in cgtrace("record", "--pid", load.pid, "-o", file, "--max-size", "1M").stderr
    assert 0.3 * 2**20 < file.stat().st_size <= 2**20
    assert Recording(file).summary["notes"] == ["The recording ended because it reached --max-size 1 MiB."]


def test_a_disk_is_not_filled_and_a_failed_write_is_one_line(lab):
    load, disk = pingpong(lab, lab.cgroup()), lab.directory / "disk"
    disk.mkdir()
    load.start(20_000_000)
    script = f'mount -t tmpfs -o size=2m none {disk} && "$@" && cp {disk}/run {lab.directory}/floor'
    assert (
        "free"
        in cgtrace(
            "record", "--pid", load.pid, "-o", disk / "run", prefix=["unshare", "-m", "sh", "-c", script, "-"]
        ).stderr
    )
    (note,) = Recording(lab.directory / "floor").summary["notes"]
    assert note.startswith("The recording ended because the disk had under")
    failed = cgtrace("record", "--pid", load.pid, "-o", disk / "run", prefix=["prlimit", "--fsize=1500000"], status=1)
    assert failed.stderr.splitlines()[-1].startswith(f"cgtrace: cannot write {disk}/run: File too large")
    assert Recording(disk / "run").summary["switches"] > 100_000


def test_a_storm_of_forks_and_execs(lab):
    script = "read _; for i in $(seq 1500); do /bin/true; done; echo; read _"
    shell = lab.spawn(["sh", "-c", script], lab.cgroup())
    with lab.recording("--pid", shell.pid) as recording:
        print(file=shell.stdin, flush=True)
        shell.stdout.readline()
    assert sum(thread["comm"] == "true" for thread in recording.summary["threads"]) == 1500
    assert recording.summary["lost_events"] == 0


def test_a_reused_pid_is_not_the_target(lab):
    """In a PID namespace of its own, where the next id can be chosen."""
    script = """
        mkfifo started; sleep 60 & first=$!; sleep 60 & second=$!
        "$@" record --pid $first --pid $second -o run.cgtrace 2>started & tracer=$!
        exec 3<started; read _ <&3; kill $first; wait $first
        echo $((first - 1)) >/proc/sys/kernel/ns_last_pid
        sha1sum /bin/sh & echo $first $!; wait $!; kill $tracer; wait $tracer
    """
    namespace = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "-"]
    printed = cgtrace(prefix=namespace, cwd=lab.directory, env=os.environ | {"PYTHONPATH": str(Path.cwd())}).stdout
    assert any(len(set(line.split())) == 1 for line in printed.splitlines())
    assert [thread["comm"] for thread in Recording(lab.directory / "run.cgtrace").summary["threads"]] == [
        "sleep",
        "sleep",
    ]


def test_reused_socket_addresses_start_afresh(lab):
    server = lab.server(lab.cgroup())
    with lab.recording("--pid", server.pid) as recording:
        timings = client.on_schedule(server.address, client.steady("burn 0.1", 200, 1.5), keep_alive=False)
    assert recording.summary["requests"]["count"] == len(timings)
    assert recording.summary["requests"]["latency_ns"]["max"] <= max(latency for _, latency in timings) + MS


def test_a_cgroup_removed_and_made_again(lab):
    group = lab.cgroup(20)
    with lab.recording("--cgroup", group.path) as recording:
        lab.spinner(group, 1, 0.5).run()
        throttled = group.throttled_ns()
        group.remove()
        group = lab.cgroup(30, name=group.directory.name)
        lab.spinner(group, 1, 1.5).run()
    # The new one is noticed within a period, and the last throttle of each may be cut short.
    (cgroup,), throttled = recording.summary["cgroups"], throttled + group.throttled_ns()
    assert (cgroup["quota_us"], cgroup["throttled_ns"]) == (30_000, pytest.approx(throttled, abs=300 * MS))


def test_two_tracers_at_once_one_inside_the_limit(lab, figure):
    group = lab.cgroup(40)
    spinner = lab.spinner(group, 1, 1.5)
    with lab.recording("--cgroup", group.path, cgroup=group) as inside:
        group.wait_until_unthrottled()
        with lab.recording("--pid", spinner.pid) as outside:
            before = group.throttled_ns()
            spinner.run()
            group.wait_until_unthrottled()
            counted = group.throttled_ns() - before
    assert_matches_cpu_stat(outside.cgroup(group)["throttled_ns"], counted, 0.001, figure)
    assert inside.cgroup(group)["cpu_stat_check"]["agrees"]
    assert {thread["pid"] for thread in inside.summary["threads"]} == {spinner.pid}
    assert inside.summary["threads"][0]["running_ns"] == pytest.approx(
        outside.summary["threads"][0]["running_ns"], rel=0.001
    )


def test_a_closed_stdout_still_finishes_the_recording(lab):
    spinner, file = lab.spinner(lab.cgroup()), lab.directory / "live.cgtrace"
    live = lab.spawn([*CGTRACE, "--pid", spinner.pid, "-o", file], stderr=subprocess.PIPE)
    live.stdout.readline()
    live.stdout.close()
    assert "Traceback" not in live.stderr.read()
    assert Recording(file).summary["notes"] == []


def test_a_thread_that_is_renamed(lab):
    shell = lab.spawn(["sh", "-c", "read _; printf 'new\\033name' >/proc/$$/comm; echo; read _"], lab.cgroup())
    with lab.recording("--pid", shell.pid) as recording:
        print(file=shell.stdin, flush=True)
        shell.stdout.readline()
    assert recording.summary["threads"][0]["comm"] == "new\x1bname"
    assert "new\\x1bname" in cgtrace("report", recording.file).stdout
