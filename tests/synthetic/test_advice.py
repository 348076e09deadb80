"""A command only where it works on whatever manages the cgroup."""

from dataclasses import replace
from itertools import accumulate

import pytest

from tests.simulator.scripts import Run, serve, spin
from tests.simulator.world import World, write
from tracer.model.records import Role
from tracer.units import MS

ID = "3f4a1b2c9d8e" + "0" * 52
POD = "/kubepods/burstable/pod0b8f6a3c-1d2e-4f50-8a9b-7c6d5e4f3a2b"


def nested(world, path, **settings):
    """`settings` are by path."""
    for each in list(accumulate(path.split("/"), "{}/{}".format))[1:]:
        group = world.cgroups.get(each) or world.cgroup(each, **settings.get(each, {}))
    return group


def action_of(world, directory, version):
    trace = world.run(600 * MS)
    return write(directory / "run", replace(trace.header, cgroup_version=version), trace.chunks()).verdict["action"]


def raised(directory, path, version=2, period=100 * MS, above=None):
    world, limit = World(), {"quota": period // 5, "period": period}
    world.thread("busy", nested(world, path, **{path: limit, above or path: limit}), spin())
    return action_of(world, directory, version)


@pytest.mark.parametrize(
    ("path", "command"),
    [
        ("/system.slice/web.service", "sudo systemctl set-property web.service CPUQuota=40%"),
        (
            f"/system.slice/docker-{ID}.scope",
            "sudo docker update --cpus 0.4 3f4a1b2c9d8e || "
            "sudo docker update --cpu-quota 40000 --cpu-period 100000 3f4a1b2c9d8e",
        ),
        (
            f"/machine.slice/libpod-{ID}.scope/container",
            "sudo podman update --cpu-quota 40000 --cpu-period 100000 3f4a1b2c9d8e",
        ),
        (
            f"/user.slice/user@1.service/libpod-{ID}.scope",
            "podman update --cpu-quota 40000 --cpu-period 100000 3f4a1b2c9d8e",
        ),
        ("/my jobs/$(id)", "echo '40000 100000' | sudo tee '/sys/fs/cgroup/my jobs/$(id)/cpu.max'"),
        (f"{POD}/{ID}", None),
        (f"/docker/{ID}/system.slice/web.service", None),
        ("/lxc.payload.box/system.slice/web.service", None),
        ("/nomad.slice/share.slice/0b8f.web.scope", None),
        (f"/system.slice/nerdctl-{ID}.scope", None),
        (f"/default/{ID}", None),
        (f"/ecs/task/{ID}", None),
    ],
)
def test_a_higher_limit(tmp_path, path, command):
    action = raised(tmp_path, path)
    assert (action["command"], action["cgroup"], "400m" in action["text"]) == (command, path, True)
    assert ("across reboots" in action["text"]) == ("systemctl" in (command or ""))


def test_docker_is_given_the_form_that_an_unusual_period_shows(tmp_path):
    command = raised(tmp_path, f"/docker/{ID}", period=50 * MS)["command"]
    assert command == "sudo docker update --cpu-quota 20000 --cpu-period 50000 3f4a1b2c9d8e"


def test_no_more_is_asked_for_than_the_parent_allows(tmp_path):
    world = World()
    world.cgroup("/a", 30 * MS)
    world.thread("busy", world.cgroup("/a/b", 20 * MS), spin())
    action = action_of(world, tmp_path, 1)
    assert (action["cgroup"], action["quota_us"]) == ("/a/b", 30_000)


def test_twin_limits_are_raised_together_from_the_outside(tmp_path):
    command = raised(tmp_path, "/a/b", version=1, above="/a")["command"]
    assert command == "echo 40000 | sudo tee /sys/fs/cgroup/a/cpu.cfs_quota_us /sys/fs/cgroup/a/b/cpu.cfs_quota_us"


@pytest.mark.parametrize(("version", "ours", "theirs"), [(2, 205, 399), (1, 512, 1024)])
def test_a_pods_weight_is_given_on_the_kubelets_scale(tmp_path, version, ours, theirs):
    """On v2 the kubelet gives 500m a weight of 20, and one CPU 39."""
    world, other = World(), POD.replace("0b8f", "ffff")
    world.thread("app", nested(world, f"{POD}/{ID}", **{POD: {"shares": ours}}), serve(port := world.port(80)))
    for _ in range(3):
        world.thread("hog", nested(world, other, **{other: {"shares": theirs}}), spin(), role=Role.NONE)
    for time in range(MS, 500 * MS, 50 * MS):
        port.request(time, [Run(MS)])
    expected = "980m" if version == 2 else "1000m"
    assert action_of(world, tmp_path, version)["text"].endswith(f"set requests.cpu: {expected} in the pod spec.")
