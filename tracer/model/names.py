"""What Kubernetes, Docker and Podman call things."""

from collections.abc import Mapping
from typing import NamedTuple


class Name(NamedTuple):
    """A pod has no container, and a container outside Kubernetes has nothing else."""

    namespace: str = ""
    pod: str = ""
    container: str = ""

    @property
    def shown(self) -> str:
        return "/".join(filter(None, self))


Names = Mapping[str, Name]  # by a container's id or a pod's UID
