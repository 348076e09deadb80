"""The file's framing. Each frame is checksummed, and can be found without those before it."""

import struct
import zlib
from collections.abc import Iterator
from compression import zstd
from enum import IntEnum
from typing import Any, BinaryIO, NamedTuple

import orjson

MAGIC = b"CGTRACE\n"
SYNC = b"\xc6\x7a\x0c"
PREFIX = struct.Struct("<3sBIII")  # sync, kind, the payload's size and CRC, and the CRC of these four
JSON_SIZE = struct.Struct("<I")
LARGEST_FRAME = 64 << 20
LARGEST_JSON = 16 << 20  # the paths of 16,384 cgroups fit
SEARCH_BLOCK = 4096
QUICKEST = 1  # zstd's level; higher ones gain little on byte planes


class Kind(IntEnum):
    """A frame of any other kind is skipped."""

    PLAIN = 0xE1  # the header, a chunk or the ending
    KEYFRAME = 0xE2
    LOCATOR = 0xE3  # the last frame: where the ending starts


class DamageError(ValueError):
    """A frame that no cgtrace wrote."""


# What decoding raises for a payload that has the right checksum and the wrong content.
DAMAGE = (ValueError, KeyError, TypeError, zstd.ZstdError)


class Frame(NamedTuple):
    kind: int
    offset: int
    payload: bytes | None  # None if it is damaged, or was not asked for


def framed(payload: bytes, kind: Kind = Kind.PLAIN) -> bytes:
    start = PREFIX.pack(SYNC, kind, len(payload), zlib.crc32(payload), 0)[:-4]
    return start + struct.pack("<I", zlib.crc32(start)) + payload


def pack(meta: dict[str, Any], columns: bytes = b"") -> bytes:
    """A payload: JSON, then the bytes of the columns that it lists."""
    described = orjson.dumps(meta, default=list, option=orjson.OPT_NON_STR_KEYS)
    return zstd.compress(JSON_SIZE.pack(len(described)) + described + columns, QUICKEST)


def unpack(payload: bytes | None) -> tuple[dict[str, Any], memoryview]:
    if not payload or not JSON_SIZE.size <= (zstd.get_frame_info(payload).decompressed_size or 0) <= LARGEST_FRAME:
        raise DamageError
    data = memoryview(zstd.ZstdDecompressor().decompress(payload))  # the first frame alone, whose size is known
    (length,), data = JSON_SIZE.unpack_from(data), data[JSON_SIZE.size :]
    if length > LARGEST_JSON or not isinstance(meta := orjson.loads(data[:length]), dict):
        raise DamageError
    return meta, data[length:]


def read_frames(stream: BinaryIO, offset: int, with_payloads: bool = True) -> Iterator[Frame]:
    """A stretch of damage comes as a plain frame with no payload. A last frame that is cut short is left out."""
    while stream.seek(offset) >= 0 and len(prefix := stream.read(PREFIX.size)) == PREFIX.size:
        sync, kind, size, checksum, own_checksum = PREFIX.unpack(prefix)
        if sync != SYNC or own_checksum != zlib.crc32(prefix[:-4]) or size > LARGEST_FRAME:
            yield Frame(Kind.PLAIN, offset, None)
            offset = _next_sync(stream, offset + 1)
            continue
        payload = stream.read(size) if with_payloads else None
        if payload is not None and len(payload) < size:
            return
        yield Frame(kind, offset, payload if payload is not None and zlib.crc32(payload) == checksum else None)
        offset += PREFIX.size + size


def _next_sync(stream: BinaryIO, offset: int) -> int:
    while stream.seek(offset) >= 0 and len(block := stream.read(SEARCH_BLOCK)) >= PREFIX.size:
        if (found := block.find(SYNC)) >= 0:
            return offset + found
        offset += len(block) - len(SYNC) + 1
    return offset + SEARCH_BLOCK  # past the end
