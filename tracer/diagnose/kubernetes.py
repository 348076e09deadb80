"""A new CPU limit in Kubernetes's terms."""

import posixpath
import shlex

import orjson

from tracer.host.containers import container_id, pod_id
from tracer.model.names import Name, Names
from tracer.units import show_cpus


def _resize(name: Name, resources: dict[str, dict[str, str]]) -> str:
    """The node's files do not tell a sidecar that is an init container from the others, so both lists are tried."""
    start = ["kubectl", "-n", name.namespace, "patch", "pod", name.pod, "--subresource=resize", "-p"]
    changes = [{"name": name.container, "resources": resources}]
    patches = (orjson.dumps({"spec": {each: changes}}).decode() for each in ("containers", "initContainers"))
    return " || ".join(shlex.join([*start, each]) for each in patches)


def set_limit(path: str, names: Names, cpus: float, new_period: str) -> tuple[str, str | None]:
    """Words, and a command if one will work."""
    limit, uid = show_cpus(cpus), pod_id(posixpath.dirname(path)) or ""
    period = f", and the kubelet's cpuCFSQuotaPeriod: {new_period}" * bool(new_period)
    if pod_id(path):
        return f"set containers' limits.cpu to add up to {limit} in the pod spec{period}", None
    if not (name := names.get(container_id(path) or "")) or not name.pod:
        return f"set limits.cpu: {limit} in the pod spec{period}", None
    # A pod stays in the class Guaranteed only if it requests all of its limit.
    keys = ["limits"] if "burstable" in path or "besteffort" in path else ["limits", "requests"]
    lines = f"resources: {{{', '.join(f'{key}: {{cpu: {limit}}}' for key in keys)}}}"
    if "-" not in uid:  # a static pod's is a hash, and the API server cannot change it
        return f"set `{lines}` for container {name.container} in the pod's manifest on the node{period}", None
    if new_period:
        return f"set `{lines}` for container {name.container} in the pod spec{period}", None
    lasting = f"(to keep it, set `{lines}` for container {name.container} in the workload's spec)"
    return f"{lasting}. From Kubernetes 1.33, this resizes the running pod", _resize(
        name, {key: {"cpu": limit} for key in keys}
    )
