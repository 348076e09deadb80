"""How container runtimes and systemd name their cgroups."""

import re
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from tracer.errors import CgtraceError
from tracer.host import cgroups

UUID = r"[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}"
# Monitors (crio-conmon-ID, libpod-conmon-ID) carry the id but are not the container.
CONTAINER = re.compile(
    r"(?:(?:docker|cri-containerd|containerd|crio|libpod|nerdctl)-|.*:(?:cri-containerd|docker|crio):)?"
    r"([0-9a-f]{64})(?:\.scope)?"
)
POD = re.compile(rf"(?:.*-)?pod({UUID}|[0-9a-f]{{32}})(?:\.slice)?")
UNIT_SUFFIXES = (".service", ".scope", ".slice")
LISTED_MATCHES = 8


def container_id(path: str) -> str | None:
    parent, _, name = path.rpartition("/")
    if parent.endswith("/mesos") and re.fullmatch(UUID, name):
        return name
    match = CONTAINER.fullmatch(name)
    return match[1] if match else None


def pod_id(path: str) -> str | None:
    match = POD.fullmatch(path.rpartition("/")[2])
    return match[1].replace("_", "-") if match else None


def short_name(path: str) -> str:
    """'container 3f4a1b2c9d8e' or the like, and otherwise the path."""
    parent, _, name = path.rpartition("/")
    if found := container_id(path):
        return f"container {found[:12]}"
    if found := pod_id(path):
        return f"pod {found[:8]}"
    if name.endswith(UNIT_SUFFIXES):
        return name
    return f"{short_name(parent)}/{name}" if container_id(parent) else path


class Manager(Enum):
    KUBERNETES = "kubelet"
    DOCKER = "docker"
    PODMAN = "podman"
    SYSTEMD = "systemd"
    NOMAD = "nomad"
    OTHER = "other"  # such as containerd by itself, ECS, a user's systemd, or whatever runs inside a container
    HOST = "host"  # the cgroup lies outside the tracer's namespace
    NOBODY = "nobody"


class Owner(NamedTuple):
    manager: Manager
    name: str = ""  # of the container, pod or unit, as that manager knows it


def _container_owner(parts: list[str], place: int) -> Owner:
    """`place` is that of the container in the path. Podman may put a cgroup of its own inside."""
    name, inside = parts[place], parts[place + 1 :]
    container = container_id("/".join(parts[: place + 1])) or ""
    if name.startswith("libpod-") and inside in ([], ["container"]):
        return Owner(Manager.PODMAN, container)
    is_dockers = name.startswith("docker-") or ":docker:" in name or parts[:place] == ["", "docker"]
    return Owner(Manager.DOCKER, container) if is_dockers and not inside else Owner(Manager.OTHER)


def owner_of(path: str) -> Owner:
    """Who would undo a write to this cgroup, or must be asked instead."""
    parts = path.split("/")
    if "kubepods" in path or any(map(pod_id, parts)):
        return Owner(Manager.KUBERNETES, container_id(path) or pod_id(path) or "")
    if ".." in parts:
        return Owner(Manager.HOST)
    if parts[1:2] in (["nomad"], ["nomad.slice"]):
        return Owner(Manager.NOMAD)
    for place in range(len(parts)):
        if container_id("/".join(parts[: place + 1])):
            return _container_owner(parts, place)
    if not path.endswith(UNIT_SUFFIXES) or parts[-1].startswith("-"):
        return Owner(Manager.NOBODY)
    is_the_hosts = all(each.endswith(".slice") for each in parts[1:-1])
    return Owner(Manager.SYSTEMD, parts[-1].removeprefix("_")) if is_the_hosts else Owner(Manager.OTHER)


def is_called(path: str, name: str) -> bool:
    """By the end of its path, its short name, or the start of its container's id."""
    is_id = bool(name) and (container_id(path) or "").startswith(name)
    return is_id or name == short_name(path) or path.endswith("/" + name.strip("/"))


def _find(what: str, matches: Callable[[str], bool], fix: str) -> tuple[cgroups.Hierarchy, Path]:
    unified = [each for each in cgroups.hierarchies() if each.version == 2]
    for hierarchy in dict.fromkeys([cgroups.cpu_hierarchy(), *unified]):
        found = [each for each in cgroups.subtree(hierarchy.mount) if matches(hierarchy.path(each))]
        found = [each for each in found if not any(other in each.parents for other in found)]
        if len(found) == 1:
            return hierarchy, found[0]
        if found:
            listed = ", ".join(hierarchy.path(each) for each in found[:LISTED_MATCHES])
            more = ", ..." if len(found) > LISTED_MATCHES else ""
            raise CgtraceError(f"{what} matches {len(found)} cgroups: {listed}{more}; give one to --cgroup")
    raise CgtraceError(f"no cgroup belongs to {what}; {fix}")


def find_container(given: str) -> tuple[cgroups.Hierarchy, Path]:
    prefix = given.rpartition("://")[2].lower()  # Kubernetes prints containerd://ID

    def matches(path: str) -> bool:
        # containerd's own clients name the cgroup /NAMESPACE/ID, with any id.
        return bool(prefix) and ((container_id(path) or "").startswith(prefix) or path == f"/default/{given}")

    return _find(f"container {given}", matches, "give the id that `docker ps` or `crictl ps` shows, not the name")


def find_pod(given: str) -> tuple[cgroups.Hierarchy, Path]:
    prefix = given.lower().replace("_", "-")
    fix = "run on the pod's node, with the UID from `kubectl get pod NAME -o jsonpath={.metadata.uid}`"
    return _find(f"pod {given}", lambda path: bool(prefix) and (pod_id(path) or "").startswith(prefix), fix)


def find_unit(given: str) -> tuple[cgroups.Hierarchy, Path]:
    name = given if given.endswith(UNIT_SUFFIXES) else f"{given}.service"
    fix = f"check `systemctl status {name}`, or give its main process to --pid"
    # systemd puts an underscore before names that could clash with the kernel's files.
    return _find(f"unit {name}", lambda path: path.rpartition("/")[2] in (name, f"_{name}"), fix)
