"""Compiles the programs on the spot with the distribution's BCC, for kernels without BTF."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from ctypes.util import find_library
from dataclasses import astuple
from pathlib import Path
from struct import pack
from typing import Any

from cffi import FFI

from tracer.capture.hooks import BCC_FEATURES, HANDSHAKES, KPROBES, WAITING_DATA
from tracer.capture.layouts import BPF_DIRECTORY
from tracer.capture.probes import HOOKS_OFF, Probes, function_hooks_are_off, open_library
from tracer.errors import CgtraceError
from tracer.model.limits import CpuLimits

KPROBE, RAW_TRACEPOINT = 2, 17
MPTCP_SWITCH = Path("/proc/sys/net/mptcp/enabled")  # there if the kernel has MPTCP
BLOCKED_CALLS = 4096  # threads that can sleep in one probed function at once
HEADERS_FIX = "install them with `apt install linux-headers-$(uname -r)` or `dnf install kernel-devel-$(uname -r)`"
TABLE = """
BPF_TABLE("{1}", {2}, {3}, {0}, {4});
INLINE {3} *{0}_lookup({2} *key) {{ return {0}.lookup(key); }}
INLINE long {0}_update({2} *key, {3} *value) {{ return {0}.update(key, value); }}
INLINE long {0}_delete({2} *key) {{ return {0}.delete(key); }}
"""
EVENTS = """
BPF_PERF_OUTPUT(events);
INLINE long events_output(void *ctx, void *data, u32 size) { return events.perf_submit(ctx, data, size); }
"""

ffi = FFI()
ffi.cdef("""
    void *bpf_module_create_c_from_string(const char *, unsigned, char **, int, bool, const char *);
    void bpf_module_destroy(void *);
    char *bpf_module_license(void *);
    unsigned bpf_module_kern_version(void *);
    void *bpf_function_start(void *, const char *);
    size_t bpf_function_size(void *, const char *);
    int bcc_func_load(void *, int, const char *, void *, int, char *, unsigned, int, char *, unsigned, char *, int);
    int bpf_table_fd(void *, const char *);
    int bpf_attach_raw_tracepoint(int, const char *);
    int bpf_attach_kprobe(int, int, const char *, const char *, uint64_t, int);
    int bpf_detach_kprobe(const char *);
    int bpf_lookup_elem(int, const void *, void *);
    int bpf_update_elem(int, const void *, const void *, uint64_t);
    int bpf_get_next_key(int, const void *, void *);
""")


def open_bcc() -> Any:
    fix = "install it with `apt install libbpfcc` or `dnf install bcc`"
    return open_library(ffi, (find_library("bcc") or "libbcc.so.0",), fix)


def scheduler_header() -> Path:
    modules = Path("/lib/modules", os.uname().release)
    for tree in (os.environ.get("BCC_KERNEL_SOURCE") or modules / "source", modules / "build"):
        if (header := Path(tree, "include/linux/sched.h")).exists():
            return header
    raise CgtraceError(f"BCC needs the headers of kernel {os.uname().release}; {HEADERS_FIX}")


def _source() -> str:
    declared = "".join((BPF_DIRECTORY / name).read_text() for name in ("common.h", "maps.h", "bcc/compat.h"))
    maps = re.findall(r"^MAP\((\w+), (\w+), ([\w ]+), ([\w ]+), (\w+)\);", declared, re.M)
    tables = "".join(TABLE.format(*each) for each in maps) + EVENTS
    return (BPF_DIRECTORY / "bcc/tracer.c").read_text().replace("/* TABLES */", tables)


def _flags(header: Path) -> list[str]:
    fields = header.read_text()
    probes = {"HAS_SCHED_DELAYED": r"\bsched_delayed;", "HAS_TASK_CPU": r"Current CPU: \*/\s+unsigned int\s+cpu;"}
    return [
        f"-I{BPF_DIRECTORY}",
        "-Werror=implicit-function-declaration",
        *(f"-D{name}" for name, field in probes.items() if re.search(field, fields)),
    ]


@contextmanager
def _quietly() -> Iterator[None]:
    """BCC prints to stderr by itself, at length."""
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(saved if os.environ.get("CGTRACE_DEBUG") else sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved, 2)
            os.close(saved)


class BccProbes(Probes):
    loader = "bcc"

    def __init__(self) -> None:
        lib = self._lib = open_bcc()
        super().__init__(ffi, lib.bpf_lookup_elem, lib.bpf_update_elem, lib.bpf_get_next_key)
        if function_hooks_are_off():
            raise CgtraceError(f"BCC needs kprobes, but {HOOKS_OFF}; set it to 1 with sysctl")
        flags = [ffi.new("char[]", os.fsencode(flag)) for flag in _flags(scheduler_header())]
        with _quietly():
            self._module = lib.bpf_module_create_c_from_string(_source().encode(), 0, flags, len(flags), True, ffi.NULL)
        if not self._module:
            raise CgtraceError("BCC cannot compile the probes for this kernel; CGTRACE_DEBUG=1 shows why")
        self.cleanup.callback(lib.bpf_module_destroy, self._module)
        self._programs: dict[str, int] = {}
        self._attached: dict[str, tuple[int, bytes]] = {}

    def descriptor(self, table: str) -> int:
        return int(self._lib.bpf_table_fd(self._module, table.encode()))

    def _program(self, name: str, kind: int) -> int:
        if name not in self._programs:
            lib, module = self._lib, self._module
            code = lib.bpf_function_start(module, name.encode()), lib.bpf_function_size(module, name.encode())
            terms = lib.bpf_module_license(module), lib.bpf_module_kern_version(module)
            self._programs[name] = lib.bcc_func_load(
                module, kind, name.encode(), *code, *terms, 0, ffi.NULL, 0, ffi.NULL, -1
            )
            if self._programs[name] >= 0:
                self.cleanup.callback(os.close, self._programs[name])
        return self._programs[name]

    def _attach(self, hook: str) -> bool:
        event = re.sub(r"\W", "_", f"cgtrace_{hook}").encode()
        if hook in KPROBES:
            function, is_return = hook.removesuffix("%return").encode(), hook.endswith("%return")
            program = self._program(KPROBES[hook], KPROBE)
            # More return slots than the default are to be had only through tracefs.
            tries = [BLOCKED_CALLS, 0] if is_return and "recvmsg" in hook else [0]
            links = (self._lib.bpf_attach_kprobe(program, is_return, event, function, 0, slots) for slots in tries)
            link = next((each for each in links if each >= 0), -1)
        else:
            link = self._lib.bpf_attach_raw_tracepoint(self._program(hook, RAW_TRACEPOINT), hook.encode())
        if link >= 0:
            self._attached[hook] = link, event
        return bool(link >= 0)

    def _detach(self, hooks: Iterable[str]) -> None:
        for hook in self._attached.keys() & hooks:
            link, event = self._attached.pop(hook)
            os.close(link)
            if "recvmsg%return" in hook:
                with _quietly():
                    self._lib.bpf_detach_kprobe(event)

    def attach(self) -> None:
        self.cleanup.callback(lambda: self._detach(list(self._attached)))
        with _quietly():
            for feature, ways in (each for each in BCC_FEATURES.items() if self.wants(each[0])):
                for way in ways:
                    if not (refused := next((hook for hook in way.needed if not self._attach(hook)), None)):
                        for hook in way.optional:
                            self._attach(hook)
                        break
                    self._detach(way.needed)
                else:
                    self.give_up(feature, f"the kernel refused {refused}")
        self.hooks = list(self._attached)
        self.give_up(HANDSHAKES, "BCC cannot tell them from requests")
        self.give_up(WAITING_DATA, "BCC cannot list the target's sockets")
        if MPTCP_SWITCH.exists():
            self.give_up("MPTCP connections", "BCC cannot see inside them")

    def take_census(self, threads: Callable[[], Iterable[int]]) -> None:
        for tid in threads():
            with suppress(OSError):
                Path(f"/proc/{tid}/task/{tid}/stat").read_bytes()

    def share_limits(self, limits: Callable[[], dict[int, CpuLimits]]) -> None:
        for group, each in limits().items():
            self.update("limits_of", group, pack("<4Q", *astuple(each)))
