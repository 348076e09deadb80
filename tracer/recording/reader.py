"""Reads a recording, trusting nothing in it."""

from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args, get_origin

import numpy as np
import zstandard

from tracer.errors import CgtraceError
from tracer.recording import frames
from tracer.recording.chunk import CHUNK_RECORDS, CHUNK_TIME, FORMAT_VERSION, Chunk, Header, blank_tables
from tracer.recording.frames import DamageError
from tracer.records import COLUMNS
from tracer.tables import Json, Table
from tracer.units import SECOND, counted

LONGEST_RECORDING = 366 * 86400 * SECOND
EARLIEST_RECORD = -600 * SECOND
MOST_ROWS = 2 * CHUNK_RECORDS
MOST_GAPS = 10_000
THREAD_IDS = 1 << 22
THREAD_COLUMNS = ("tid", "prev", "next", "waker")
LARGEST_NUMBER = 1 << 60
DAMAGE = (ValueError, KeyError, TypeError, zstandard.ZstdError)


def _conforms(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is dict:
        return isinstance(value, dict) and all(_conforms(each, parts[1]) for each in value.values())
    if origin in (list, tuple):
        whole = isinstance(value, list) and (origin is list or len(value) == len(parts))
        return whole and all(_conforms(each, parts[0]) for each in value)
    return isinstance(value, kind) and (kind is not int or abs(value) < 1 << 62)


def _checked(shape: type[Header] | type[Chunk], meta: Json) -> Json:
    wanted = {field.name: field.type for field in fields(shape) if field.name != "tables"}
    if not all(_conforms(meta[name], kind) for name, kind in wanted.items()):
        raise DamageError
    return {name: meta[name] for name in wanted}


def _tables(layout: list[Any], data: memoryview, start: int, end: int) -> dict[str, Table]:
    found, offset = blank_tables(), 0
    if len(layout) > sum(map(len, COLUMNS.values())):
        raise DamageError
    for name, field, count, width in layout:
        kind = COLUMNS[name][field]
        if not (0 < count <= MOST_ROWS and 0 <= width <= kind.itemsize):
            raise DamageError
        if kind.kind == "S":
            column = np.frombuffer(data[offset : offset + count * width], kind, count)
        else:
            column = frames.numbers(data[offset:], count, width)
            if field == "ts":
                column = np.cumsum(column) + start
                is_sound = (start if end else EARLIEST_RECORD) <= column[0] and column[-1] <= end
                is_sound = is_sound and bool((column[1:] >= column[:-1]).all())
            elif field in THREAD_COLUMNS:
                is_sound = column.max() < THREAD_IDS
            else:
                is_sound = True
                column = column.clip(0, LARGEST_NUMBER) if width == 8 else column
            if not is_sound:
                raise DamageError
        found[name][field] = column
        offset += count * width
    for table in found.values():
        rows = len(table["ts"])
        # A column that was added after the recording was made reads as zeros.
        table |= {
            name: np.zeros(rows, column.dtype if column.dtype.kind == "S" else np.int64)
            for name, column in table.items()
            if not len(column)
        }
        if any(len(column) != rows for column in table.values()):
            raise DamageError
    return found


class Recording:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_cut = False
        self.ending: str | None = None
        self.damaged = 0
        if not path.is_file():
            fix = "give the file that `cgtrace record -o FILE` wrote"
            raise CgtraceError(f"{path} {'is not a file' if path.exists() else 'does not exist'}; {fix}")
        with path.open("rb") as stream:
            if stream.read(len(frames.MAGIC)) != frames.MAGIC:
                raise CgtraceError(f"{path} is not a cgtrace recording; make one with `cgtrace record -o FILE`")
            try:
                meta, _ = frames.decode(next(frames.payloads(stream), None) or b"")
                if meta["format"] > FORMAT_VERSION:
                    raise CgtraceError(f"{path} has format {meta['format']}, from a newer cgtrace; upgrade to read it")
                self.header = Header(**_checked(Header, meta["header"]))
            except DAMAGE as error:
                raise CgtraceError(f"the header of {path} is cut short or damaged; copy the file again") from error
            self._body = stream.tell()

    def _chunk(self, payload: bytes, earliest: int) -> Chunk | None:
        meta, data = frames.decode(payload)
        if "ending" in meta:
            self.ending = str(meta["ending"])
            return None
        chunk = Chunk(tables={}, **_checked(Chunk, meta))
        if not earliest <= chunk.start <= chunk.end <= min(chunk.start + CHUNK_TIME, LONGEST_RECORDING):
            raise DamageError
        if len(chunk.gaps) > MOST_GAPS or not all(map(str.isdecimal, [*chunk.paths, *chunk.throttled_times])):
            raise DamageError
        chunk.tables = _tables(meta["columns"], data, chunk.start, chunk.end)
        return chunk

    def chunks(self, progress: Callable[[float], None] = lambda share: None) -> Iterator[Chunk]:
        self.damaged, time, size = 0, 0, self.path.stat().st_size
        with self.path.open("rb") as stream:
            stream.seek(self._body)
            for payload in frames.payloads(stream):
                try:
                    chunk = self._chunk(payload or b"", time)
                except DAMAGE:
                    self.damaged += 1
                    continue
                if chunk:
                    if chunk.start > time:
                        chunk.gaps.append((time, chunk.start))
                    time = chunk.end
                    progress(stream.tell() / size)
                    yield chunk
        self._is_cut = not self.ending

    def notes(self) -> list[str]:
        """What was wrong with the part of the file that has been read."""
        notes = ["The recording is incomplete: it was cut short, and is read up to the cut."] * self._is_cut
        if self.damaged:
            notes.append(f"Skipped {counted(self.damaged, 'damaged chunk')} of the recording.")
        return notes
