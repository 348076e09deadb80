"""Loads the precompiled programs."""

import errno
import os
import resource
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from tracer.capture.hooks import HANDSHAKES, REQUESTS, Features
from tracer.capture.layouts import BPF_DIRECTORY
from tracer.capture.libbpf_calls import KERNEL_BTF, Libbpf, LibbpfError, ffi
from tracer.capture.probes import HOOKS_OFF, Probes, function_hooks_are_off
from tracer.capture.refusals import explain
from tracer.errors import CgtraceError

BTF_TYPEDEF, BTF_FUNCTION = 8, 12
SYMBOLS = {"tp_btf": ("btf_trace_", BTF_TYPEDEF), "iter": ("bpf_iter_", BTF_FUNCTION)}
RECURSION_MISSES_OFFSET = 208  # in struct bpf_prog_info
FIX_FOR_OLD_KERNEL = "use Linux 5.10 or later"
FIX_FOR_DENIAL = "check for a seccomp, SELinux or lockdown policy that forbids BPF"
FIX_FOR_MEMORY_LOCK = "run `ulimit -l unlimited` first, or grant CAP_SYS_RESOURCE"
FIX_FOR_REFUSAL = "upgrade cgtrace or try --loader bcc, and report this with what CGTRACE_DEBUG=1 prints"


def _lift_memory_lock() -> bool:
    """Before 5.11, maps count against this limit. Returns whether it is gone."""
    for limit in (resource.getrlimit(resource.RLIMIT_MEMLOCK)[1], resource.RLIM_INFINITY):
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))
    return resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] == resource.RLIM_INFINITY


class LibbpfProbes(Probes):
    loader = "libbpf"

    def __init__(self, name: str, features: Features) -> None:
        if not KERNEL_BTF.exists():
            raise CgtraceError(f"this kernel has no BTF ({KERNEL_BTF}); use --loader bcc")
        lib = self._lib = Libbpf()
        raw = lib.raw
        super().__init__(ffi, raw.bpf_map_lookup_elem, raw.bpf_map_update_elem, raw.bpf_map_get_next_key)
        self.cleanup.enter_context(lib)
        self._lacks_memory = not _lift_memory_lock() and lib.kernel_has("bpf_map_charge_memlock", BTF_FUNCTION)
        self._code = (BPF_DIRECTORY / f"{name}.o").read_bytes()
        self._programs = {hook for ways in features.values() for w in ways for hook in w.needed + w.optional}
        self._links: dict[str, Any] = {}
        self._features = self._choose(features)
        if REQUESTS in features and not lib.kernel_has("bpf_task_pt_regs", BTF_FUNCTION):
            self.give_up(HANDSHAKES, "this kernel cannot tell them from requests, as Linux 5.15 can")
        self._object = self._load_most()
        self.cleanup.callback(raw.bpf_object__close, self._object)

    def _program(self, opened: Any, hook: str) -> Any:
        return self._lib.call("bpf_object__find_program_by_name", opened, hook.encode())

    def _choose(self, features: Features) -> dict[str, list[str]]:
        """For each feature, the best hooks that this kernel has."""
        lib, opened, chosen = self._lib, self._lib.open(self._code), {}
        sections = {hook: lib.call("bpf_program__section_name", self._program(opened, hook)) for hook in self._programs}
        places = {hook: os.fsdecode(ffi.string(section)).split("/") for hook, section in sections.items()}
        lib.raw.bpf_object__close(opened)

        def exists(hook: str) -> bool:
            kind, name = places[hook]
            prefix, btf_kind = SYMBOLS.get(kind, ("", BTF_FUNCTION))
            return lib.kernel_has(prefix + name, btf_kind)

        for feature, ways in features.items():
            if not (way := next((way for way in ways if all(map(exists, way.needed))), None)):
                absent = next(hook for hook in ways[0].needed if not exists(hook))
                self.give_up(feature, f"the kernel has no {absent} hook", FIX_FOR_OLD_KERNEL)
            elif hooks := [*way.needed, *filter(exists, way.optional)]:
                if places[hooks[0]][0] not in SYMBOLS and function_hooks_are_off():
                    self.give_up(feature, HOOKS_OFF)
                else:
                    chosen[feature] = hooks
        return chosen

    def _load(self, features: list[str]) -> Any:
        opened = self._lib.open(self._code)
        try:
            for hook in self._programs:
                wanted = any(hook in self._features[feature] for feature in features)
                self._lib.call("bpf_program__set_autoload", self._program(opened, hook), wanted)
            self._lib.load(opened)
        except LibbpfError:
            self._lib.raw.bpf_object__close(opened)
            raise
        return opened

    def _load_most(self) -> Any:
        """A refused hook costs only its feature."""
        with suppress(LibbpfError):
            return self._load(list(self._features))
        for feature in list(self._features):
            with self._lib.logging() as log:
                try:
                    self._lib.raw.bpf_object__close(self._load([feature]))
                except LibbpfError as error:
                    self._refused(feature, explain(log, self._features.pop(feature)[0], error.reason), error)
        return self._load(list(self._features))

    def _refused(self, feature: str, reason: str, error: LibbpfError) -> None:
        denial = FIX_FOR_MEMORY_LOCK if self._lacks_memory else FIX_FOR_DENIAL
        self.give_up(feature, reason, denial if error.number == errno.EPERM else FIX_FOR_REFUSAL)

    def descriptor(self, table: str) -> int:
        return int(self._lib.call("bpf_object__find_map_fd_by_name", self._object, table.encode()))

    def delete(self, table: str, key: int) -> None:
        self._lib.call("bpf_map_delete_elem", self.descriptor(table), key.to_bytes(8, "little"))

    def attach(self) -> None:
        self.cleanup.callback(lambda: self._detach(list(self._links)))
        for feature, hooks in self._features.items():
            for hook in hooks if self.wants(feature) else ():
                try:
                    self._links[hook] = self._lib.call("bpf_program__attach", self._program(self._object, hook))
                except LibbpfError as error:
                    self._detach(hooks)
                    self._refused(feature, f"the kernel refused {hook} ({error.reason})", error)
                    break
        self.hooks = list(self._links)

    def _detach(self, hooks: list[str]) -> None:
        for hook in self._links.keys() & hooks:
            self._lib.call("bpf_link__destroy", self._links.pop(hook))

    def _iterate(self, hook: str) -> bool:
        if hook in self._links:
            walk = self._lib.call("bpf_iter_create", self._lib.call("bpf_link__fd", self._links[hook]))
            with os.fdopen(walk, "rb", buffering=0) as stream:
                # The kernel breaks off after a million objects that print nothing, and the read then gives None.
                while stream.read(1) is None:
                    pass
        return hook in self._links

    def take_census(self, threads: Callable[[], Iterable[int]]) -> None:
        self._iterate("census")

    def visit_open_files(self) -> bool:
        return self._iterate("open_files")

    def skipped_runs(self) -> int:
        """The kernel skips a program that would interrupt itself."""
        total = 0
        for hook in self._links:
            info = bytearray(RECURSION_MISSES_OFFSET + 8)
            program = self._lib.call("bpf_program__fd", self._program(self._object, hook))
            self._lib.call("bpf_obj_get_info_by_fd", program, ffi.from_buffer(info), ffi.new("uint32_t *", len(info)))
            total += struct.unpack_from("<Q", info, RECURSION_MISSES_OFFSET)[0]
        return total
