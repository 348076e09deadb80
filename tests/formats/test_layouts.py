"""The records in C, as Python reads them from the header, and as the model names them."""

import pytest

from hatch_build import compile_bpf
from tracer.arrays import tables
from tracer.arrays.records import KINDS
from tracer.capture.layouts import BIT_FIELDS, BPF_DIRECTORY, RECORDS, STRUCTS, C
from tracer.model.records import Cause, Frame, Message, QueueFlag, Role, State, Transport


def test_python_and_c_agree_on_every_layout(tmp_path):
    checks = [f'_Static_assert(sizeof(struct {name}) == {layout.itemsize}, "");' for name, layout in STRUCTS.items()]
    checks += [
        f'_Static_assert(__builtin_offsetof(struct {name}, {field}) == {offset}, "");'
        for name, layout in STRUCTS.items()
        for field, (_, offset) in layout.fields.items()
        if field not in BIT_FIELDS[name]
    ]
    source = tmp_path / "layouts.c"
    source.write_text("\n".join(['#include "compat/core.h"', '#include "records.h"', *checks]))
    compile_bpf(BPF_DIRECTORY, str(source), tmp_path / "layouts.o")
    assert {layout.itemsize for name, layout in RECORDS.items() if name not in ("thread", "group", "peer")} == {
        C.RECORD_SIZE
    }


def test_the_model_has_every_field_that_the_probes_write():
    written = {
        name: {field for field in (*layout.names, *BIT_FIELDS[f"{name}_record"]) if field[0] != "_"} - {"kind"}
        for name, layout in RECORDS.items()
    }
    assert {name: set(tables.column_types(kind)) for name, kind in KINDS.items()} == written


@pytest.mark.parametrize(
    ("prefix", "numbers"),
    [
        ("STATE_", State),
        ("ROLE_", Role),
        ("QUEUE_", QueueFlag),
        ("SOCKET_", Transport),
        ("CAUSE_", Cause),
        ("MESSAGE_", Message),
        ("FRAME_", Frame),
    ],
)
def test_the_model_has_the_numbers_of_the_probes(prefix, numbers):
    in_c = {name.removeprefix(prefix): value for name, value in vars(C).items() if name.startswith(prefix)}
    assert {each.name: each.value for each in numbers} == in_c
