"""Puts the compiled BPF programs and BokehJS into the package. Run it directly after editing bpf/."""

import shutil
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent
COMPILE = [sys.executable, "-m", "ziglang", "cc", "-target", "bpfel-freestanding", "-mcpu=v3"]
FLAGS = ["-O2", "-g", "-Wall", "-Werror", "-fno-sanitize=all", "-fno-unwind-tables"]
PROGRAMS = {"cgtrace": "cgtrace.bpf.c", "top": "top/top.bpf.c"}
BOKEH_FILES = ("static/js/bokeh.min.js", "static/js/bokeh-api.min.js", "licenses/LICENSE.txt")


def compile_bpf(directory: Path, source: str, output: Path) -> None:
    anonymous = [f"-ffile-prefix-map={directory}=.", "-fdebug-compilation-dir=."]
    subprocess.run([*COMPILE, *FLAGS, *anonymous, "-I.", "-c", source, "-o", str(output)], check=True, cwd=directory)


def build_probes() -> None:
    packaged = ROOT / "tracer" / "bpf"
    shutil.rmtree(packaged, ignore_errors=True)
    shutil.copytree(ROOT / "bpf", packaged)  # BCC compiles these on the user's machine
    for name, source in PROGRAMS.items():
        compile_bpf(packaged, source, packaged / f"{name}.o")


def take_bokeh() -> None:
    """The HTML report needs only its JavaScript. Its Python, with what that depends on, is over 50 MB."""
    packaged = ROOT / "tracer" / "render" / "html" / "bokeh"
    packaged.mkdir(exist_ok=True)
    for wanted in BOKEH_FILES:
        (found,) = (each for each in files("bokeh") or () if each.match(wanted))
        (packaged / found.name).write_bytes(found.read_binary())


def build() -> None:
    build_probes()
    take_bokeh()


class BuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build()


if __name__ == "__main__":
    build()
