"""What a blocked request waited for."""

import os
import shlex
import sys
import threading
from pathlib import Path
from statistics import median

import pytest

from tests import client, servers
from tests.conftest import unavailable
from tests.lab import IS_V2, MS, wait_until
from tests.shapes import http_client, services

pytestmark = pytest.mark.kernel
HOLDER = """
import socket, sys, time
input("ready\\n")
with socket.create_connection(sys.argv[1:]) as connection:
    connection.send(b"burn 0"), connection.recv(9), print("holding")
    until = time.thread_time() + 0.05
    while time.thread_time() < until: pass
input()
"""


def main_sleep(recording):
    return recording.summary["requests"]["tail_blocked_on"][0]


@pytest.mark.guest
@pytest.mark.arm64
@pytest.mark.bcc
def test_the_thread_that_a_timer_interrupts_is_not_the_waker(lab):
    group = lab.cgroup(50)
    server = lab.server(group, "event_loop", "--background", 60_000, 0, prefix=["taskset", "-c", 0])
    with lab.recording("--pid", server.pid) as recording:
        client.back_to_back(server.address, ["sleep 317"] * 6)
    asleep = [each["blocked_ns"] for each in recording.timeline["requests"]]
    assert median(asleep) > 310 * MS
    assert min(asleep) > 260 * MS  # a stall of 50 ms may come between reading the clock and going to sleep
    assert main_sleep(recording)["kind"] == "timer"


def test_a_throttled_peer_is_named_and_the_command_that_is_given_finds_its_limit(lab):
    limited = lab.cgroup()
    redis = servers.redis(lab, limited)
    server = services.gunicorn(lab, lab.cgroup(), 1, peer=redis)
    load = [(number / 20, "/?redis=20") for number in range(12)]
    limited.limit(5)
    with lab.recording("--pid", server.pid) as recording:
        http_client.on_schedule(server.port, load)
    sleep = main_sleep(recording)
    assert (sleep["peer"], sleep["cgroup"], sleep["pid"]) == (f"127.0.0.1:{redis.port}", limited.path, redis.pid)
    assert sleep["share"] > 0.8
    assert "will not help" not in recording.verdict["text"]
    with lab.recording(*shlex.split(recording.findings["waits_outside"]["command"])[2:]) as both:
        http_client.on_schedule(server.port, load)
    assert (both.verdict["cgroup"], both.summary["requests"]["count"]) == (limited.path, 12)


@pytest.mark.parametrize(
    "host", [pytest.param("127.0.0.1", marks=[pytest.mark.guest, pytest.mark.arm64]), "::1", "unix"]
)
def test_a_call_to_another_tier_counts_once_and_is_followed_or_named(lab, host):
    group = lab.cgroup(20)
    back = lab.server(group, host=str(lab.directory / "socket") if host == "unix" else host)
    front = lab.server(lab.cgroup(), "event_loop", "--upstream", *back.address)
    with lab.recording("--pid", front.pid, "--pid", back.pid) as both, lab.recording("--pid", front.pid) as alone:
        client.back_to_back(front.address, ["burn 25"] * 8)
    assert (both.summary["requests"]["count"], both.verdict["cgroup"]) == (8, group.path)
    assert [(each["inner"], each["requests"]["count"]) for each in both.summary["ports"]] == [(False, 8), (True, 8)]
    address = {"unix": "{}", "::1": "[{}]:{}"}.get(host, "{}:{}").format(*back.address)
    assert (main_sleep(alone)["peer"], main_sleep(alone)["cgroup"]) == (address, group.path)


def test_a_worker_that_waits_for_a_throttled_tier_to_close(lab):
    server, limited = lab.server(lab.cgroup(), "process_pool", "--workers", 1), lab.cgroup()
    holder = lab.spawn([sys.executable, "-uc", HOLDER, *server.address], limited)
    holder.stdout.readline()
    limited.limit(10)
    with lab.recording("--pid", server.pid, "--pid", holder.pid) as recording:
        print(file=holder.stdin, flush=True)
        holder.stdout.readline()
        client.back_to_back(server.address, ["burn 1"])
    (request,) = recording.timeline["requests"]
    assert request["throttled_ns"] > 0.8 * (request["end_ns"] - request["start_ns"]) > 200 * MS


def test_a_lock_that_is_held_in_another_cgroup(lab):
    server, other, lock = lab.server(lab.cgroup()), lab.cgroup(), lab.directory / "lock"
    with lab.recording("--pid", server.pid) as recording:
        holder = lab.spawn(["flock", lock, "sh", "-c", "echo held; sleep 0.4"], other)
        holder.stdout.readline()
        client.back_to_back(server.address, [f"lock {lock}"])
    assert (main_sleep(recording)["kind"], main_sleep(recording)["cgroup"]) == ("thread", other.path)
    assert recording.findings["waits_outside"]["command"].startswith(f"sudo cgtrace --pid {server.pid} --pid ")


def test_the_disk(lab):
    server = lab.server(lab.cgroup())
    file = Path(__file__).parents[2] / ".cache" / f"disk-{os.getpid()}"  # /tmp may be in memory
    file.parent.mkdir(exist_ok=True)
    lab.callback(file.unlink, missing_ok=True)
    with lab.recording("--pid", server.pid) as recording:
        client.back_to_back(server.address, [f"store {file}"] * 10)
    assert main_sleep(recording)["kind"] == "disk"


@pytest.mark.guest
def test_the_freezer(lab):
    root = Path("/sys/fs/cgroup" if IS_V2 else "/sys/fs/cgroup/freezer")
    if not root.exists():
        unavailable("needs the freezer")
    freezer, server = lab.cgroup(root=root), lab.server(None if IS_V2 else lab.cgroup())
    file, frozen, thawed = ("cgroup.freeze", 1, 0) if IS_V2 else ("freezer.state", "FROZEN", "THAWED")
    freezer.write("cgroup.procs", server.pid)
    with lab.recording("--pid", server.pid) as recording:
        freezer.write(file, frozen)
        lab.callback(freezer.write, file, thawed)
        state = freezer.directory / ("cgroup.events" if IS_V2 else file)
        wait_until(lambda: any(each in state.read_text() for each in ("frozen 1", "FROZEN")), "it is frozen")
        threading.Timer(0.5, freezer.write, (file, thawed)).start()
        client.back_to_back(server.address, ["burn 0"])
    assert (main_sleep(recording)["kind"], main_sleep(recording)["share"] > 0.8) == ("freezer", True)
