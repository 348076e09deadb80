"""The BPF programs that only tests load. They are compiled outside the guests, which are slow."""

from hatch_build import ROOT, compile_bpf

OBJECT = ROOT / ".cache" / "throttle_probe.o"
SCHEDULER = ROOT / ".cache" / "plain_scheduler.o"


def build():
    OBJECT.parent.mkdir(exist_ok=True)
    for output in (OBJECT, SCHEDULER):
        compile_bpf(ROOT / "tests/programs", f"{output.stem}.bpf.c", output)
