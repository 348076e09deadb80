"""How container runtimes and systemd name their cgroups."""

import re
from enum import Enum
from typing import NamedTuple

from tracer.model.names import Names

UUID = r"[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}"
# Monitors (crio-conmon-ID, libpod-conmon-ID) carry the id but are not the container.
CONTAINER = re.compile(
    r"(?:(?:docker|cri-containerd|containerd|crio|libpod|libpod-payload|nerdctl)-|.*:(?:cri-containerd|docker|crio):)?"
    r"([0-9a-f]{64})(?:\.scope)?"
)
POD = re.compile(rf"(?:.*-)?pod({UUID}|[0-9a-f]{{32}})(?:\.slice)?")
SHORT_ID = 12  # as `docker ps` prints a container's
UNIT_SUFFIXES = (".service", ".scope", ".slice")


def container_id(path: str) -> str | None:
    parent, _, name = path.rpartition("/")
    if parent.endswith("/mesos") and re.fullmatch(UUID, name):
        return name
    match = CONTAINER.fullmatch(name)
    return match[1] if match else None


def pod_id(path: str) -> str | None:
    match = POD.fullmatch(path.rpartition("/")[2])
    return match[1].replace("_", "-") if match else None


def short_name(path: str, names: Names) -> str:
    """'shop/web/app', 'container 3f4a1b2c9d8e' or the like, and otherwise the path."""
    parent, _, name = path.rpartition("/")
    container, pod = container_id(path), pod_id(path)
    if known := names.get(container or pod or ""):
        return known.shown
    if container:
        own_pod = names.get(pod_id(parent) or "")
        return f"{own_pod.shown}/{container[:SHORT_ID]}" if own_pod else f"container {container[:SHORT_ID]}"
    if pod:
        return f"pod {pod[:8]}"
    if name.endswith(UNIT_SUFFIXES):
        return name
    if not container_id(parent):
        return path
    is_podmans_own = name == "container" and "/libpod-" in parent
    return short_name(parent, names) + f"/{name}" * (not is_podmans_own)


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


def is_called(path: str, name: str, names: Names) -> bool:
    """By the end of its path or of its short name, or by the start of its container's id."""
    is_id = bool(name) and (container_id(path) or "").startswith(name)
    return is_id or any(f"/{each}".endswith("/" + name.strip("/")) for each in (path, short_name(path, names)))
