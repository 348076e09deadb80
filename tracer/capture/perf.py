"""One CPU's perf buffer."""

import mmap
import os
import platform
import struct
from collections.abc import Iterator
from typing import Any

from cffi import FFI

from tracer.errors import CgtraceError

PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
TYPE_SOFTWARE, BPF_OUTPUT, SAMPLE_RAW, WATERMARK, CLOSE_ON_EXEC = 1, 10, 1 << 10, 1 << 14, 8
TIME_ENABLED, RECORD_SAMPLE = 1, 9
HEAD, TAIL = 128, 129  # 64-bit words of struct perf_event_mmap_page

ffi = FFI()
ffi.cdef("""
    long syscall(long, const void *, long, long, long, long);
    int pthread_spin_init(int *, int);
    int pthread_spin_lock(int *);
    int pthread_spin_unlock(int *);
""")
libc: Any = ffi.dlopen(None)


class MemoryBarrier:
    """Python has none. Releasing a lock and taking it again is a full one, on x86-64 and on arm64."""

    def __init__(self) -> None:
        self._lock = ffi.new("int *")
        libc.pthread_spin_init(self._lock, 0)
        libc.pthread_spin_lock(self._lock)

    def __call__(self) -> None:
        libc.pthread_spin_unlock(self._lock)
        libc.pthread_spin_lock(self._lock)


class PerfBuffer:
    def __init__(self, cpu: int, size: int) -> None:
        attributes = struct.pack(
            "<IIQQQQQI12x", TYPE_SOFTWARE, 64, BPF_OUTPUT, 1, SAMPLE_RAW, TIME_ENABLED, WATERMARK, size // 4
        )
        if platform.machine() not in PERF_EVENT_OPEN:
            raise CgtraceError(f"cannot trace on {platform.machine()}; use an x86-64 or arm64 host")
        self.fd: int = libc.syscall(PERF_EVENT_OPEN[platform.machine()], attributes, -1, cpu, -1, CLOSE_ON_EXEC)
        if self.fd < 0:
            reason = os.strerror(ffi.errno)
            raise CgtraceError(f"cannot open a perf buffer on CPU {cpu} ({reason}); run as root, or add CAP_SYS_ADMIN")
        try:
            self._memory = mmap.mmap(self.fd, mmap.PAGESIZE + size)
        except OSError as error:
            os.close(self.fd)
            fix = "grant CAP_IPC_LOCK or raise `ulimit -l`"
            raise CgtraceError(f"cannot map a perf buffer on CPU {cpu} ({error.strerror}); {fix}") from error
        self._control = memoryview(self._memory).cast("Q")
        self._size, self._barrier = size, MemoryBarrier()

    def samples(self) -> Iterator[memoryview]:
        head, tail = self._control[HEAD], self._control[TAIL]
        self._barrier()  # or the data could be older than the head
        first, length = tail % self._size, head - tail
        wrapped = max(first + length - self._size, 0)
        start = mmap.PAGESIZE
        data = memoryview(self._memory[start + first : start + first + length] + self._memory[start : start + wrapped])
        self._barrier()  # or the kernel could overwrite data that is yet to be read
        self._control[TAIL] = head
        offset = 0
        while offset < length:
            kind, size = struct.unpack_from("<I2xH", data, offset)
            if kind == RECORD_SAMPLE:
                yield data[offset + 12 : offset + size]
            offset += size

    def is_dead(self) -> bool:
        """The time for which it has been enabled stands still."""
        return os.read(self.fd, 16) == os.read(self.fd, 16)

    def close(self) -> None:
        self._control.release()
        self._memory.close()
        os.close(self.fd)
