"""Reads the names of pods and containers from the node's own files.

Some of those also hold a container's environment, so nothing but names leaves this module.
"""

import os
import pwd
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from tracer.host.containers import container_id, pod_id
from tracer.model.names import Name
from tracer.units import SECOND, readable

ROOTS = (Path("/"), Path("/host"))  # a debug pod has the node's files under the second
CONTAINERD_STATES = (
    "run/containerd",
    "run/k3s/containerd",
    "run/k0s/containerd",
    "var/snap/microk8s/common/run/containerd",
)
DOCKER_HOMES = ("var/lib/docker", "var/snap/docker/common/var-lib-docker")
SANDBOX = "POD"  # as CRI-O and cAdvisor call the container that only holds a pod's namespaces
SHORTEST_ID = 12  # a log's link loses the end of the id, if the names are long
LARGEST_FILE = 16 << 20
NAMED_WITHIN = 30 * SECOND  # of its cgroup being made; the kubelet links a log only once the container has started


def _listed(directory: Path) -> list[Path]:
    with suppress(OSError):
        return list(directory.iterdir())
    return []


def _json(file: Path) -> Any:
    """None if it cannot be had. A rootless runtime's files are a user's, and may be anything."""
    with suppress(OSError, ValueError), os.fdopen(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
        return orjson.loads(stream.read(LARGEST_FILE) or b"")
    return None


def _text(document: Any, *keys: str) -> str:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, str) else ""


def _pod_of(directory: str) -> tuple[str, Name]:
    """From NAMESPACE_POD_UID. None of the three may have an underscore."""
    namespace, _, rest = readable(directory).partition("_")
    pod, _, uid = rest.partition("_")
    return uid, Name(namespace, pod)


def _from_kubelet(root: Path, ids: set[str]) -> Iterator[tuple[str, Name]]:
    """/var/log/containers/POD_NAMESPACE_CONTAINER-ID.log links to /var/log/pods/NAMESPACE_POD_UID/CONTAINER/0.log."""
    yield from (_pod_of(each.name) for each in _listed(root / "var/log/pods"))
    by_start = {each[:SHORTEST_ID]: each for each in ids}
    for link in _listed(root / "var/log/containers"):
        with suppress(OSError):
            directory = link.readlink().parent
            yield (pod := _pod_of(directory.parent.name))
            if found := by_start.get(link.stem.rpartition("-")[2][:SHORTEST_ID]):
                yield found, pod[1]._replace(container=readable(directory.name))


def _from_annotations(file: Path) -> Name:
    spec = _json(file)

    def first(*keys: str) -> str:
        return next(filter(None, (_text(spec, "annotations", key) for key in keys)), "")

    pod = first("io.kubernetes.cri.sandbox-name", "io.kubernetes.pod.name")
    container = first("io.kubernetes.cri.container-name", "io.kubernetes.container.name", "nerdctl/name")
    namespace = first("io.kubernetes.cri.sandbox-namespace", "io.kubernetes.pod.namespace")
    return Name(namespace, pod, container or SANDBOX * bool(pod))


def _from_runtimes(root: Path, ids: set[str]) -> Iterator[tuple[str, Name]]:
    """containerd, CRI-O and Docker write these before the container starts."""
    tasks = [each for state in CONTAINERD_STATES for each in _listed(root / state / "io.containerd.runtime.v2.task")]
    dockers = [_text(_json(root / "etc/docker/daemon.json"), "data-root").lstrip("/"), *DOCKER_HOMES]
    for each in ids:
        specs = [task / each / "config.json" for task in tasks]
        specs.append(root / "run/containers/storage/overlay-containers" / each / "userdata/config.json")
        yield from ((each, _from_annotations(spec)) for spec in specs)
        for home in filter(None, dockers):
            name = _text(_json(root / home / "containers" / each / "config.v2.json"), "Name")
            yield each, Name(container=name.removeprefix("/"))


def _from_podman(root: Path, users: set[int]) -> Iterator[tuple[str, Name]]:
    stores = [root / "var/lib/containers/storage"]
    for user in users:
        with suppress(KeyError):
            stores.append(root / pwd.getpwuid(user).pw_dir.lstrip("/") / ".local/share/containers/storage")
    # Containers that were run with --rm are listed apart.
    for file in (file for store in stores for file in store.glob("*-containers/*containers.json")):
        for entry in listed if isinstance(listed := _json(file), list) else ():
            if (found := _text(entry, "id")) and isinstance(names := entry.get("names"), list) and names:
                yield found, Name(container=str(names[0]))


def id_of(path: str) -> str | None:
    return container_id(path) or pod_id(path)


def read_names(paths: Iterable[str]) -> dict[str, Name]:
    """Of the containers and pods among these cgroups, as far as they can be found."""
    wanted = {found: path for path in paths if (found := id_of(path))}
    names: dict[str, Name] = {}

    def take(candidates: Iterator[tuple[str, Name]]) -> None:
        for each, name in candidates if wanted else ():
            if name.shown and each in wanted:
                names[each] = name
                del wanted[each]

    users = {int(user[1]) for path in wanted.values() if (user := re.match(r"/user.slice/user-(\d{1,9})\.", path))}
    for root in ROOTS:
        take(_from_kubelet(root, set(wanted)))
        take(_from_runtimes(root, set(wanted)))
        take(_from_podman(root, users))
    return names


class NameBook:
    """Looks each name up once, or for a while if it is not there yet."""

    def __init__(self) -> None:
        self.names: dict[str, Name] = {}
        self._first_seen: dict[str, int] = {}  # by path

    def update(self, paths: Iterable[str]) -> dict[str, Name]:
        """`paths` are all the cgroups that still matter. Returns the names that are new."""
        now = time.monotonic_ns()
        self._first_seen = {path: self._first_seen.get(path, now) for path in paths}
        ids = {path: id_of(path) for path in self._first_seen}
        recent = (path for path, since in self._first_seen.items() if now - since < NAMED_WITHIN)
        fresh = read_names(path for path in recent if ids[path] not in self.names)
        self.names = {each: self.names[each] for each in ids.values() if each in self.names} | fresh
        return fresh
