"""Making altered copies of recordings."""

from dataclasses import replace

import numpy as np

from tests.simulator.world import write
from tracer.arrays import tables
from tracer.arrays.records import by_name
from tracer.recording import frames
from tracer.recording.reader import FIRST_FRAME, Recording

ODD_NUMBERS = (0, 1, 2, 3, 255, 65535, 2**22 - 1, 2**32 - 1, 2**62, -1)


def frames_of(file):
    with file.open("rb") as stream:
        return list(frames.read_frames(stream, FIRST_FRAME))


def with_frames(path, edited):
    """Their checksums are made to fit."""
    path.write_bytes(frames.MAGIC + b"".join(frames.framed(each.payload, each.kind) for each in edited))
    return path


def with_chunks(path, source, change=lambda chunk: chunk, **header):
    """In today's format, whatever that of the source."""
    recording = Recording(source.file)
    return write(path, replace(recording.header, **header), map(change, recording.chunks()))


def threads_named(name):
    def change(chunk):
        threads = replace(chunk.records.thread, comm=np.full(len(chunk.records.thread), name.encode(), "S16"))
        return replace(chunk, records=replace(chunk.records, thread=threads))

    return change


def number_columns(chunks):
    every = [table for chunk in chunks for table in by_name(chunk.records).values() if len(table)]
    return [column for table in every for column in tables.columns(table).values() if column.dtype.kind != "S"]
