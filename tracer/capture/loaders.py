"""Picks the loader."""

from tracer.capture.hooks import TRACE_FEATURES
from tracer.capture.libbpf import LibbpfProbes
from tracer.capture.libbpf_calls import KERNEL_BTF
from tracer.capture.probes import Probes, require_privilege
from tracer.errors import CgtraceError


def load_probes(loader: str) -> Probes:
    require_privilege()
    if loader == "libbpf" or (loader == "auto" and KERNEL_BTF.exists()):
        return LibbpfProbes("cgtrace", TRACE_FEATURES)
    from tracer.capture.bcc import BccProbes

    try:
        return BccProbes()
    except CgtraceError as error:
        raise CgtraceError(f"{'this kernel has no BTF, and ' * (loader == 'auto')}{error}") from error
