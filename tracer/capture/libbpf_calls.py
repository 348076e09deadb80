"""libbpf's functions, each with its result checked. All exist from 0.3 on."""

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from cffi import FFI

from tracer.capture.old_libbpf import redirected_copy, simplified_btf
from tracer.capture.probes import open_library
from tracer.errors import CgtraceError

KERNEL_BTF = Path("/sys/kernel/btf/vmlinux")
FIRST_OWN_ERROR = 4000  # __LIBBPF_ERRNO__START

ffi = FFI()
ffi.cdef("""
int memfd_create(const char *, unsigned int);
    struct bpf_object_open_opts {
        size_t sz; char *object_name; bool relaxed_maps; char *pin_root_path; uint32_t unused;
        char *kconfig; char *btf_custom_path;
    };
    struct bpf_object_load_attr { void *obj; int log_level; char *target_btf_path; };

    void *libbpf_set_print(int (*)(int, const char *, void *));
    long libbpf_get_error(const void *);
    int libbpf_strerror(int, char *, size_t);
    void *btf__parse(const char *, void *);
    int btf__find_by_name_kind(void *, const char *, uint32_t);
    void btf__free(void *);
    void *bpf_object__open_mem(const void *, size_t, void *);
    int bpf_object__load(void *);
    int bpf_object__load_xattr(struct bpf_object_load_attr *);
    void bpf_object__close(void *);
    void *bpf_object__find_program_by_name(void *, const char *);
    int bpf_object__find_map_fd_by_name(void *, const char *);
    const char *bpf_program__section_name(void *);
    int bpf_program__set_autoload(void *, bool);
    int bpf_program__fd(void *);
    void *bpf_program__attach(void *);
    int bpf_link__fd(void *);
    int bpf_link__destroy(void *);
    int bpf_iter_create(int);
    int bpf_obj_get_info_by_fd(int, void *, uint32_t *);
    int bpf_map_lookup_elem(int, const void *, void *);
    int bpf_map_update_elem(int, const void *, const void *, uint64_t);
    int bpf_map_delete_elem(int, const void *);
    int bpf_map_get_next_key(int, const void *, void *);

    int vasprintf(char **, const char *, void *);
    void free(void *);
""")
libc: Any = ffi.dlopen(None)


class LibbpfError(CgtraceError):
    def __init__(self, function: str, number: int, reason: str) -> None:
        super().__init__(f"libbpf's {function} failed ({reason}); `cgtrace doctor` checks this host")
        self.number, self.reason = number, reason


def open_libbpf() -> Any:
    fix = "install it with `apt install libbpf1` (libbpf0 on Ubuntu 22.04) or `dnf install libbpf`"
    return open_library(ffi, ("libbpf.so.1", "libbpf.so.0"), fix)


@contextmanager
def _standard_input_kept() -> Iterator[None]:
    """When libbpf 0.3 gives up on some BTF, it closes descriptor 0."""
    with ExitStack() as afterwards:
        with suppress(OSError):  # it may be closed already
            copy = os.dup(0)
            afterwards.callback(os.close, copy)
            afterwards.callback(os.dup2, copy, 0, os.get_inheritable(0))
        yield


class Libbpf(ExitStack):
    """The host's libbpf, and the kernel's types in a form that it can read."""

    def __init__(self) -> None:
        super().__init__()
        self._use(open_libbpf(), KERNEL_BTF)
        try:
            with _standard_input_kept():
                self._types = self.call("btf__parse", self._btf_path, ffi.NULL)
        except LibbpfError:
            btf = self._in_memory(simplified_btf(KERNEL_BTF))
            self._use(ffi.dlopen(str(self._in_memory(redirected_copy(self.raw, KERNEL_BTF, btf)))), btf)
            self._types = self.call("btf__parse", self._btf_path, ffi.NULL)
        self.callback(self.raw.btf__free, self._types)

    def _use(self, library: Any, btf: Path) -> None:
        self.raw, self._btf_path = library, ffi.new("char[]", bytes(btf))
        if not os.environ.get("CGTRACE_DEBUG"):
            library.libbpf_set_print(ffi.NULL)

    def _in_memory(self, data: bytes) -> Path:
        descriptor = libc.memfd_create(b"cgtrace", 0)  # portable builds of Python, such as uv's, lack os.memfd_create
        if descriptor < 0:
            raise OSError(ffi.errno, os.strerror(ffi.errno), "memfd_create")
        self.callback(os.close, descriptor)
        path = Path(f"/proc/self/fd/{descriptor}")
        path.write_bytes(data)
        return path

    def call(self, function: str, *arguments: Any) -> Any:
        """Failure is a negative number, a null pointer or, before 1.0, an error number posing as a pointer."""
        ffi.errno = 0
        result = getattr(self.raw, function)(*arguments)
        if isinstance(result, int):
            number = (ffi.errno or errno.EPERM) if result == -1 else -result
        else:
            number = -self.raw.libbpf_get_error(result) if result else ffi.errno or errno.ENOENT
        if number > 0:
            raise LibbpfError(function, number, self._words_for(number))
        return result

    def _words_for(self, number: int) -> str:
        words = ffi.new("char[]", 128)
        if number < FIRST_OWN_ERROR or self.raw.libbpf_strerror(number, words, len(words)):
            return os.strerror(number)
        return os.fsdecode(ffi.string(words))

    def kernel_has(self, name: str, kind: int) -> bool:
        return bool(self.raw.btf__find_by_name_kind(self._types, name.encode(), kind) > 0)

    # Left to find the kernel's types by itself, libbpf searches the modules for any that is missing.
    # That needs CAP_SYS_ADMIN, and before 1.3 it fails without. So `open` or `load` names the file.

    @property
    def _takes_types_at_load(self) -> bool:
        return hasattr(self.raw, "bpf_object__load_xattr")

    def open(self, code: bytes) -> Any:
        size = ffi.sizeof("struct bpf_object_open_opts")
        options = ffi.new("struct bpf_object_open_opts *", {"sz": size, "btf_custom_path": self._btf_path})
        return self.call("bpf_object__open_mem", code, len(code), ffi.NULL if self._takes_types_at_load else options)

    def load(self, opened: Any) -> None:
        if self._takes_types_at_load:
            self.call("bpf_object__load_xattr", ffi.new("struct bpf_object_load_attr *", [opened, 0, self._btf_path]))
        else:
            self.call("bpf_object__load", opened)

    @contextmanager
    def logging(self) -> Iterator[list[tuple[int, str]]]:
        """Yields a list that gathers the level and text of all that libbpf says, the verifier's log too."""
        messages: list[tuple[int, str]] = []

        def gather(level: int, form: Any, values: Any) -> int:
            text = ffi.new("char **")
            if libc.vasprintf(text, form, values) >= 0:
                messages.append((level, os.fsdecode(ffi.string(ffi.gc(text[0], libc.free)))))
            return 0

        printer = ffi.callback("int(int, const char *, void *)", gather)
        usual = self.raw.libbpf_set_print(printer)
        try:
            yield messages
        finally:
            self.raw.libbpf_set_print(usual)
