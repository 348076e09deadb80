"""Lets a libbpf run on a kernel that is newer than it, as on Ubuntu 22.04 with a cloud or HWE kernel.

libbpf gives up on the kernel's BTF at the first kind of type that it does not know: 0.5 at 64-bit enums. The probes
use no such type, so they are rewritten as older kinds. libbpf takes the result for relocations, but to find the hooks
it reads a path that is compiled in. So a copy of the library, in this process's memory, gets another path.
"""

import re
import struct
from pathlib import Path
from typing import Any

from cffi import FFI

from tracer.errors import CgtraceError

# From include/uapi/linux/btf.h.
HEADER = struct.Struct("<HBBIIIII")  # magic, version, flags, its own size, then offset and size of types and names
TYPE = struct.Struct("<III")  # name, kind and count of members, size or the type referred to
INT, ARRAY, STRUCT, UNION, ENUM, CONST, PROTOTYPE, VARIABLE, SECTION = 1, 3, 4, 5, 6, 10, 13, 14, 15
FLOAT, DECLARATION_TAG, TYPE_TAG, ENUM64 = 16, 17, 18, 19
EXTRA_BYTES = {INT: 4, ARRAY: 12, VARIABLE: 4, DECLARATION_TAG: 4}
BYTES_A_MEMBER = {STRUCT: 12, UNION: 12, ENUM: 8, PROTOTYPE: 8, SECTION: 12, ENUM64: 12}
# Each stand-in keeps its place in the numbering and, with no members, its size.
STAND_INS = {FLOAT: STRUCT, DECLARATION_TAG: CONST, TYPE_TAG: CONST, ENUM64: ENUM}
UPGRADE = "install a newer libbpf, or use --loader bcc"


def simplified_btf(path: Path) -> bytes:
    btf = path.read_bytes()
    try:
        magic, version, _, body, types_at, types_size, names_at, names_size = HEADER.unpack_from(btf)
        types = _simplified_types(btf[body + types_at :][:types_size])
    except (struct.error, ValueError) as error:
        raise CgtraceError(f"libbpf cannot read {path} ({error}); {UPGRADE}") from error
    header = HEADER.pack(magic, version, 0, HEADER.size, 0, len(types), len(types), names_size)
    return header + types + btf[body + names_at :][:names_size]


def _simplified_types(types: bytes) -> bytes:
    kept, position = [], 0
    while position < len(types):
        name, info, size_or_type = TYPE.unpack_from(types, position)
        kind, members = info >> 24 & 0x7F, info & 0xFFFFFF
        if kind > ENUM64:
            raise ValueError(f"it has types of kind {kind}")
        end = position + TYPE.size + EXTRA_BYTES.get(kind, 0) + members * BYTES_A_MEMBER.get(kind, 0)
        if stand_in := STAND_INS.get(kind):
            kept.append(TYPE.pack(0 if stand_in == CONST else name, stand_in << 24, size_or_type))
        else:
            kept.append(types[position:end])
        position = end
    return b"".join(kept)


def _file_of(library: Any) -> Path:
    address = int(FFI().cast("uintptr_t", library.btf__parse))
    mappings = re.findall(r"^(\w+)-(\w+) [^/\n]*(/.*)", Path("/proc/self/maps").read_text(), re.M)
    return next(Path(file) for start, end, file in mappings if int(start, 16) <= address < int(end, 16))


def redirected_copy(library: Any, compiled_in: Path, instead: Path) -> bytes:
    """The library's file, with one path replaced by another that is no longer."""
    file, old = _file_of(library), bytes(compiled_in) + b"\0"
    code = file.read_bytes()
    if old not in code:
        raise CgtraceError(f"{file} cannot read this kernel's BTF; {UPGRADE}")
    return code.replace(old, bytes(instead).ljust(len(old), b"\0"))
