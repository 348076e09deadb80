"""Compiles the BPF programs into the package. Run it directly after editing bpf/."""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parent
COMPILE = [sys.executable, "-m", "ziglang", "cc", "-target", "bpfel-freestanding", "-mcpu=v3"]
FLAGS = ["-O2", "-g", "-Wall", "-Werror", "-fno-sanitize=all", "-fno-unwind-tables"]


def compile_bpf(source: Path, output: Path) -> None:
    anonymous = [f"-ffile-prefix-map={source.parent}=.", "-fdebug-compilation-dir=."]
    command = [*COMPILE, *FLAGS, *anonymous, "-c", source.name, "-o", str(output)]
    subprocess.run(command, check=True, cwd=source.parent)


def build() -> None:
    packaged = ROOT / "tracer" / "bpf"
    shutil.rmtree(packaged, ignore_errors=True)
    shutil.copytree(ROOT / "bpf", packaged)  # BCC compiles these on the user's machine
    for name in ("cgtrace", "top"):
        compile_bpf(packaged / f"{name}.bpf.c", packaged / f"{name}.o")


class BpfBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build()


if __name__ == "__main__":
    build()
