"""Changes to a cgroup, spelled for whatever manages it. Where no command is sure to work there, only words."""

import math
import posixpath
import shlex
from dataclasses import dataclass

from tracer.diagnose import kubernetes
from tracer.host.containers import SHORT_ID, Manager, owner_of, pod_id
from tracer.measure.evidence import Evidence
from tracer.measure.knobs import Knob
from tracer.model.limits import USUAL_PERIOD, weight_of
from tracer.model.trace import Header
from tracer.units import US

SHARES_OF_A_CPU = 1024
SHARES_A_WEIGHT = 262142 / 9999  # the kubelet maps shares 2 to 262144 onto weights 1 to 10000, in a line
PERSISTS = "(systemd keeps this across reboots, unless you add --runtime)"
PLACES = {
    Manager.NOMAD: "in the resources of its Nomad job",
    Manager.OTHER: "in whatever started it",
    Manager.HOST: "on the enclosing cgroup, from the host",
}


@dataclass(frozen=True)
class Advice:
    words: str = ""
    command: str | None = None  # follows the words, and can be pasted as it is

    def after(self, opening: str) -> Advice:
        """`opening` is a sentence without its end."""
        words = " ".join(filter(None, [opening, self.words])) if self.command else f"{opening}: {self.words}"
        return Advice(words + (": " if self.command else "."), self.command)


def _write(header: Header, paths: list[str], file: str, value: object) -> str:
    inside = (path.removeprefix(header.cgroup_root).lstrip("/") for path in paths)
    files = [posixpath.join(header.cgroup_mount, each, file) for each in inside]
    return f"echo {shlex.quote(str(value))} | sudo tee {shlex.join(files)}"


def write_to(header: Header, path: str, file: str, value: object) -> Advice:
    return Advice(command=_write(header, [path], file, value))


def _without_command(evidence: Evidence, group: int, manager: Manager) -> Advice | None:
    if manager in PLACES:
        return Advice(f"set that {PLACES[manager]}")
    path = evidence.path(group)
    is_gone = all(each.removed_at is not None for each in evidence.cgroups.values() if each.path == path)
    if is_gone and not path.endswith(".service"):  # a service's settings outlive its cgroup
        return Advice("set that in whatever makes this cgroup, since it has been removed")
    return None


def _update(manager: Manager, path: str, container: str, *choices: str) -> Advice:
    """Tries each choice of options in turn."""
    is_rootless = path.startswith("/user.slice/")
    program = f"{'' if is_rootless else 'sudo '}{manager.value}"
    return Advice(command=" || ".join(f"{program} update {each} {container[:SHORT_ID]}" for each in choices))


def _set_property(unit: str, *properties: str) -> Advice:
    return Advice(PERSISTS, shlex.join(["sudo", "systemctl", "set-property", unit, *properties]))


def _write_limit(evidence: Evidence, knob: Knob, quota_us: int, period_us: int) -> Advice:
    """On cgroup v1 no child may have more than its parent, even between two writes."""
    header, outermost_first = evidence.header, [evidence.path(each) for each in reversed(knob.groups)]
    if header.cgroup_version == 2:
        return Advice(command=_write(header, outermost_first, "cpu.max", f"{quota_us} {period_us}"))
    commands = [_write(header, outermost_first, "cpu.cfs_quota_us", quota_us)]
    if period_us * US != evidence.limits(knob.group).period:
        commands.insert(0, _write(header, outermost_first[::-1], "cpu.cfs_period_us", period_us))
    return Advice(command=" && ".join(commands))


def set_limit(evidence: Evidence, knob: Knob, quota_us: int, period_us: int) -> Advice:
    path, cpus = evidence.path(knob.group), quota_us / period_us
    (manager, name), is_new_period = owner_of(path), period_us * US != evidence.limits(knob.group).period
    in_ms = f"{period_us / 1000:g}ms"
    if manager == Manager.KUBERNETES:
        return Advice(*kubernetes.set_limit(path, evidence.cgroups.names, cpus, in_ms * is_new_period))
    if words := _without_command(evidence, knob.group, manager):
        return words
    if manager in (Manager.DOCKER, Manager.PODMAN):
        choices = [f"--cpu-quota {quota_us} --cpu-period {period_us}"]
        if manager == Manager.DOCKER and evidence.limits(knob.group).period == USUAL_PERIOD:
            choices.insert(0, f"--cpus {cpus:g}")  # Docker takes only the form that the container was made with
        return _update(manager, path, name, *choices)
    if manager == Manager.SYSTEMD and not knob.above:
        quota = f"CPUQuota={math.ceil(round(cpus * 100, 6))}%"
        return _set_property(name, quota, *[f"CPUQuotaPeriodSec={in_ms}"] * is_new_period)
    if manager == Manager.SYSTEMD:
        return Advice(f"set CPUQuota={cpus:.0%} on {', '.join(map(evidence.name, knob.groups))}")
    return _write_limit(evidence, knob, quota_us, period_us)


def _request(path: str, shares: int, version: int) -> Advice:
    """On cgroup v2, the kubelet sets a pod's weight, but each runtime has its own scale for a container's."""
    if version == 2 and pod_id(path):
        shares = 2 + math.ceil((weight_of(shares) - 1) * SHARES_A_WEIGHT)
    elif version == 2 or not owner_of(path).name:
        return Advice("raise requests.cpu in the pod spec")
    return Advice(f"set requests.cpu: {math.ceil(shares / SHARES_OF_A_CPU * 100) * 10}m in the pod spec")


def set_weight(evidence: Evidence, group: int, shares: int) -> Advice:
    path, weight, version = evidence.path(group), weight_of(shares), evidence.header.cgroup_version
    manager, name = owner_of(path)
    if manager == Manager.KUBERNETES:
        return _request(path, shares, version)
    if words := _without_command(evidence, group, manager):
        return words
    if manager in (Manager.DOCKER, Manager.PODMAN):
        if version == 2:
            return Advice(f"raise its --cpu-shares until cpu.weight reads {weight}")
        return _update(manager, path, name, f"--cpu-shares {shares}")
    if manager == Manager.SYSTEMD:
        return _set_property(name, f"CPUWeight={weight}")
    return write_to(evidence.header, path, *(("cpu.weight", weight) if version == 2 else ("cpu.shares", shares)))


def show_weight(header: Header, shares: int) -> str:
    return f"cpu.weight {weight_of(shares)}" if header.cgroup_version == 2 else f"cpu.shares {shares}"
