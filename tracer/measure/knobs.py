"""Which limits one setting moves."""

from dataclasses import dataclass

from tracer.host.containers import container_id, pod_id
from tracer.measure.evidence import Evidence

NEARLY_ALL = 0.9  # of a cgroup's CPU time; a pod's pause container has a little


@dataclass(frozen=True)
class Knob:
    group: int  # the one to set, such as a container
    above: tuple[int, ...]  # those that must move with it, such as its pod; the nearest first
    ceiling: float  # in CPUs: the host's, or a limit further up that stays. More would win nothing, and may be refused

    @property
    def groups(self) -> tuple[int, ...]:
        return self.group, *self.above


def _innermost(evidence: Evidence, group: int) -> int:
    """Raising a limit does nothing if the same one lies just inside it, around the same work."""
    cpus, used = evidence.limits(group).cpus, evidence.usage.cpu
    twins = (
        each
        for each in evidence.listed_groups
        if cpus and evidence.limits(each).cpus == cpus and used[each] >= NEARLY_ALL * used[group]
    )
    lineages = (lineage for lineage in map(evidence.cgroups.lineage, twins) if group in lineage)
    return max(lineages, key=len, default=[group])[0]


def knob_of(evidence: Evidence, group: int) -> Knob:
    """The kubelet gives a pod the sum of its containers' limits, and Podman gives a scope that of its container."""
    group = _innermost(evidence, group)
    own, is_container = evidence.limits(group).cpus, bool(container_id(evidence.path(group)))

    def follows(ancestor: int) -> bool:
        cpus = evidence.limits(ancestor).cpus
        return bool(cpus) and (cpus == own or (is_container and bool(pod_id(evidence.path(ancestor)))))

    ancestors = evidence.cgroups.lineage(group)[1:]
    staying = (evidence.limits(each).cpus or 0 for each in ancestors if not follows(each))
    ceiling = min([max(evidence.header.cpus, 1), *(each for each in staying if each > (own or 0))])
    return Knob(group, tuple(filter(follows, ancestors)), ceiling)
