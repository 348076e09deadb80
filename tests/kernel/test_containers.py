"""Targets named by their runtime's id, and targets in other namespaces."""

import hashlib
import json
import os
import sys
import uuid

import pytest

from tests import client
from tests.lab import CPU_ROOT, IS_V2, PROGRAMS, cgtrace, refusal, with_only
from tracer.host import processes

pytestmark = pytest.mark.kernel
ID = hashlib.sha256(str(os.getpid()).encode()).hexdigest()
UID = str(uuid.UUID(ID[32:]))
POD_SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
OWN_CGROUPFS = f"umount {CPU_ROOT} && mount -t {'cgroup2' if IS_V2 else 'cgroup -o cpu'} none {CPU_ROOT}"


def nested(lab, path):
    group = lab.cgroup()
    for name in path.split("/"):
        group = lab.cgroup(parent=group, name=name)
    return group


@pytest.mark.parametrize(
    ("path", "option", "given", "shown"),
    [
        (f"docker/{ID}", "--container", ID[:12], f"container {ID[:12]}"),
        (f"mesos/{UID}", "--container", UID[:8], f"container {UID[:12]}"),
        (f"{POD_SLICE}/cri-containerd-{ID}.scope", "--container", f"containerd://{ID}", f"container {ID[:12]}"),
        (f"{POD_SLICE}/crio-{ID}.scope", "--pod", UID, f"container {ID[:12]}"),
        (f"system.slice/cgtrace-{ID[:6]}.service", "--unit", f"cgtrace-{ID[:6]}", f"cgtrace-{ID[:6]}.service"),
    ],
    ids=["docker", "mesos", "containerd", "pod", "unit"],
)
def test_a_target_is_found_by_its_runtimes_name(lab, path, option, given, shown):
    group = nested(lab, path)
    group.limit(20)
    lab.hog(group)
    verdict = json.loads(cgtrace(option, given, "--duration", "0.6s", "--json").stdout)["verdict"]
    assert verdict["cgroup"] == group.path
    assert f" {shown} (" in verdict["text"]


def test_an_ambiguous_prefix_lists_the_matches(lab):
    groups = [nested(lab, f"docker/{ID[:63]}{last}") for last in "ab"]
    line = refusal("--container", ID[:12])
    assert all(group.path in line for group in groups)


@pytest.mark.guest
@pytest.mark.parametrize("is_inside", [False, True], ids=["from the host", "from inside"])
def test_a_server_in_its_own_namespaces(lab, is_inside):
    parent = lab.cgroup(50)
    own, sibling = lab.cgroup(parent=parent), lab.cgroup(parent=parent)
    script = f'{OWN_CGROUPFS} && exec "$@"'
    namespaces = ["unshare", "--pid", "--fork", "--cgroup", "--mount-proc", "sh", "-c", script, "-"]
    server = lab.server(own, prefix=namespaces)
    (pid,) = set(own.pids()) - {server.pid}
    lab.hog(sibling)
    inside = ["nsenter", "-t", pid, "--pid", "--mount", "--cgroup", f"--wd={PROGRAMS.parents[1]}"]
    recording = lab.start_recording("--pid", 1 if is_inside else pid, prefix=inside * is_inside)
    timings = client.on_schedule(server.address, client.steady("burn 1", 43, 2))
    (tracer,) = (
        processes.with_descendants([recording.process.pid]) - {recording.process.pid}
        if is_inside
        else [recording.process.pid]
    )
    os.kill(tracer, 15)
    assert recording.process.wait() == 0
    assert (recording.verdict["cause"], recording.verdict["cgroup"]) == (
        "throttled",
        "/.." if is_inside else parent.path,
    )
    assert {"ancestor_limit", "quota_spent_by_others"} <= set(recording.findings)
    assert recording.summary["requests"]["count"] == len(timings)
    assert recording.summary["threads"][0]["pid"] == (1 if is_inside else pid)
    limits = {each["path"]: each["quota_us"] for each in recording.summary["cgroups"]}
    assert limits == ({"/..": 50_000, "/": None} if is_inside else {parent.path: 50_000, own.path: None})


def test_two_containers_on_the_same_port_are_not_confused(lab):
    own_network = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    servers = [lab.server(lab.cgroup(), "event_loop", "--port", 8080, prefix=own_network) for _ in range(2)]
    with lab.recording("--pid", servers[0].pid) as recording:
        for server, requests in zip(servers, (["sleep 20"] * 7, ["burn 0"] * 50), strict=True):
            script = f"from tests import client; client.back_to_back({server.address}, {requests})"
            assert lab.spawn(["nsenter", "-t", server.pid, "--net", sys.executable, "-c", script]).wait() == 0
    assert recording.summary["requests"]["count"] == 7


@pytest.mark.guest
def test_doctor_says_what_will_work(lab):
    assert "Tracing will work" in cgtrace("doctor").stdout
    powerless = cgtrace("doctor", "--json", status=1, prefix=with_only())
    assert {check["name"] for check in json.loads(powerless.stdout)["checks"] if not check["ok"]} == {
        "privileges",
        "tracing",
    }
