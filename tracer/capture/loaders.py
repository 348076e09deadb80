"""Picks the loader."""

from tracer.capture.hooks import TRACE_FEATURES
from tracer.capture.libbpf import LibbpfProbes
from tracer.capture.probes import Probes, require_privilege


def load_probes(loader: str) -> Probes:
    require_privilege()
    return LibbpfProbes("cgtrace", TRACE_FEATURES)
