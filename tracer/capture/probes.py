"""What both loaders provide."""

import errno
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cffi import FFI

from tracer.capture.hooks import CORE, HANDSHAKES, REQUESTS, SENDFILE, UNTIMED_PORTS, WAITING_DATA
from tracer.errors import CgtraceError
from tracer.host import processes
from tracer.host.cgroups import read_value
from tracer.model.limits import CpuLimits

CAPABILITIES = {"CAP_SYS_ADMIN": 21, "CAP_PERFMON": 38, "CAP_BPF": 39}
HOOKS_OFF = "kernel.ftrace_enabled=0 switches function hooks off"


def is_privileged() -> bool:
    effective = int(processes.status(os.getpid())["CapEff"], 16)
    held = {name for name, bit in CAPABILITIES.items() if effective >> bit & 1}
    return "CAP_SYS_ADMIN" in held or held == {"CAP_BPF", "CAP_PERFMON"}


def require_privilege() -> None:
    if not is_privileged():
        fix = "run it with sudo" if os.geteuid() else "start this container with --privileged"
        raise CgtraceError(f"tracing needs root, or CAP_BPF and CAP_PERFMON; {fix}")


def function_hooks_are_off() -> bool:
    """They then attach without an error, and never fire."""
    return read_value(Path("/proc/sys/kernel/ftrace_enabled")) == "0"


def open_library(ffi: FFI, names: tuple[str, ...], fix: str) -> Any:
    reasons = []
    for name in names:
        try:
            return ffi.dlopen(name)
        except OSError as error:
            reasons.append(str(error).partition(".  Additionally")[0])  # cffi goes on about its own search
    raise CgtraceError(f"{reasons[0]}; {fix}")


class Probes(ABC):
    """Programs in the kernel. They live only as long as this process holds them."""

    loader: str

    def __init__(self, ffi: FFI, lookup: Any, update: Any, next_key: Any) -> None:
        self._ffi, self._lookup, self._update, self._next_key = ffi, lookup, update, next_key
        self.cleanup = ExitStack()
        self.hooks: list[str] = []
        self._given_up: dict[str, str] = {}

    @property
    def missing(self) -> dict[str, str]:
        """Each feature that is wanted but not available, and why."""
        return {feature: why for feature, why in self._given_up.items() if self.wants(feature)}

    def wants(self, feature: str) -> bool:
        """Some features matter only with another, or only without."""
        if feature == UNTIMED_PORTS:
            return REQUESTS in self._given_up or SENDFILE in self._given_up
        return feature not in (SENDFILE, HANDSHAKES, WAITING_DATA) or REQUESTS not in self._given_up

    @abstractmethod
    def descriptor(self, table: str) -> int: ...

    @abstractmethod
    def attach(self) -> None: ...

    @abstractmethod
    def take_census(self, threads: Callable[[], Iterable[int]]) -> None:
        """Has at least these threads looked at, even if they never switch."""

    def visit_open_files(self) -> bool:
        """Has the target's sockets looked at. False if this loader or kernel cannot."""
        return False

    def share_limits(self, limits: Callable[[], dict[int, CpuLimits]]) -> None:  # noqa: B027
        """For probes that cannot read the limits themselves."""

    def give_up(self, feature: str, reason: str, fix: str = "CGTRACE_DEBUG=1 shows why") -> None:
        if feature == CORE:
            raise CgtraceError(f"cannot trace the scheduler with {self.loader}: {reason}; {fix}")
        self._given_up[feature] = reason

    def skipped_runs(self) -> int:
        return 0

    def _succeeds(self, operation: Any, table: str, *arguments: Any, unless: tuple[int, ...] = ()) -> bool:
        """False for the errors in `unless`. Any other is raised."""
        if not operation(self.descriptor(table), *arguments):
            return True
        if self._ffi.errno in unless:
            return False
        reason = os.strerror(self._ffi.errno)
        raise CgtraceError(f"cannot use the probes' table {table} ({reason}); `cgtrace doctor` checks this host")

    def lookup(self, table: str, key: int, size: int) -> bytearray:
        value = bytearray(size)
        self._succeeds(self._lookup, table, key.to_bytes(8, "little"), self._ffi.from_buffer(value))
        return value

    def update(self, table: str, key: int, value: bytes) -> None:
        self._succeeds(self._update, table, key.to_bytes(8, "little"), value, 0)

    def add(self, table: str, key: int, value: bytes) -> bool:
        """False if the table has no room."""
        no_room = errno.E2BIG, errno.ENOMEM
        return self._succeeds(self._update, table, key.to_bytes(8, "little"), value, 0, unless=no_room)

    def key_after(self, table: str, key: int | None) -> int | None:
        found = self._ffi.new("uint64_t *")
        after = self._ffi.NULL if key is None else key.to_bytes(8, "little")
        return int(found[0]) if self._succeeds(self._next_key, table, after, found, unless=(errno.ENOENT,)) else None
