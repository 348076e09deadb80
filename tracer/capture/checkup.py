"""What works on this host, and the fix for what does not."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from tracer.capture import bcc
from tracer.capture.hooks import REQUESTS, SENDFILE, TOP_FEATURES, UNTIMED_PORTS
from tracer.capture.libbpf import LibbpfProbes
from tracer.capture.libbpf_calls import KERNEL_BTF, open_libbpf
from tracer.capture.loaders import load_probes
from tracer.capture.probes import is_privileged, require_privilege
from tracer.errors import CgtraceError
from tracer.host import cgroups, processes
from tracer.model.node import Check, Checkup

FEATURE_FIXES = {
    REQUESTS: "pass the load tool's log with --requests",
    SENDFILE: "use Linux 6.5 or later, or pass the load tool's log with --requests",
    UNTIMED_PORTS: "reports cannot name the ports that they could not time",
    "MPTCP connections": "for those, pass the load tool's log with --requests",
    "throttle timers": "throttles end when a task next runs, which can be late; use a kernel with timer tracepoints",
    "idle threads": "threads are listed once they first switch; Linux 5.8 or later lists them all",
}


def _privileges() -> str:
    require_privilege()
    return "may load BPF programs"


def _btf() -> str:
    if not KERNEL_BTF.exists():
        raise CgtraceError("none, so tracing needs BCC; for top and serve, boot a kernel with CONFIG_DEBUG_INFO_BTF")
    return str(KERNEL_BTF)


def _libbpf() -> str:
    open_libbpf()
    return "installed"


def _bcc() -> str:
    try:
        bcc.open_bcc()
        bcc.scheduler_header()
    except CgtraceError:
        if KERNEL_BTF.exists():
            return "not ready, and not needed on a kernel with BTF"
        raise
    return "installed, with this kernel's headers"


def _layout() -> str:
    cpu = cgroups.cpu_hierarchy()
    is_hybrid = cpu.version == 1 and any(each.version == 2 for each in cgroups.hierarchies())
    return f"{'hybrid, with cpu on ' * is_hybrid}v{cpu.version} at {cpu.mount}"


def _bandwidth() -> str:
    mount = cgroups.cpu_hierarchy().mount
    if any(cgroups.cpu_limits(each) for each in (mount, *mount.iterdir())):
        return "CPU limits can be set"
    if (
        "cpu" in cgroups.cpu_hierarchy().controllers
        and not any(mount.glob("*/cpu.weight"))
        and not (mount / "cpu.shares").exists()
    ):
        return "no cgroup uses the cpu controller yet, so nothing is throttled"
    raise CgtraceError("CPU limits cannot be set, so nothing is throttled; boot a kernel with CONFIG_CFS_BANDWIDTH")


def _scheduler() -> str:
    if processes.has_bpf_scheduler():
        raise CgtraceError(processes.BPF_SCHEDULER_NOTE)
    return "the kernel's own"


def _lockdown() -> str:
    mode = re.search(r"\[(\w+)]", cgroups.read_value(Path("/sys/kernel/security/lockdown")) or "")
    if mode and mode[1] == "confidentiality":
        raise CgtraceError("confidentiality mode keeps BPF from reading kernel memory; boot with lockdown=integrity")
    return mode[1] if mode else "not reported by this kernel"


def _attempt(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, True, check())
    except CgtraceError as error:
        return Check(name, False, str(error))


def _hooks() -> list[Check]:
    """Attaches the real programs for a moment, with no target."""
    try:
        probes = load_probes("auto")
        with probes.cleanup:
            probes.attach()
    except CgtraceError as error:
        return [Check("tracing", False, str(error))]
    way = "tracepoints" if "sk_data_ready" in probes.hooks else "function hooks"
    checks = [Check("tracing", True, f"throttles and waits, through {probes.loader}")]
    checks += [Check(feature, False, f"{why}; {FEATURE_FIXES[feature]}") for feature, why in probes.missing.items()]
    return checks if REQUESTS in probes.missing else [*checks, Check(REQUESTS, True, f"from sockets, through {way}")]


def _top() -> str:
    """Attaches its programs for a moment, with no cgroup to count."""
    probes = LibbpfProbes("top", TOP_FEATURES)
    with probes.cleanup:
        probes.attach()
    return "; ".join(["will work", *(f"no {feature}: {why}" for feature, why in probes.missing.items())])


def examine() -> Checkup:
    named = {"privileges": _privileges, "BTF": _btf, "libbpf": _libbpf, "BCC": _bcc, "cgroups": _layout}
    named |= {"CFS bandwidth": _bandwidth, "scheduler": _scheduler, "lockdown": _lockdown}
    basics = [_attempt(*each) for each in named.items()]
    top = [_attempt("top and serve", _top)] if is_privileged() and KERNEL_BTF.exists() else []
    checks = [Check("kernel", True, os.uname().release), *basics, *_hooks(), *top]
    return Checkup(any(check.name == "tracing" and check.ok for check in checks), checks)
