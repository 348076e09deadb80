"""Boots a guest under emulation, and runs one command in it."""

import lzma
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hatch_build import ROOT
from tests.vm.userland import ARM64_PYTHON, INSTALLED, arm64_root

MODULES = (
    *("virtio", "virtio_ring", "virtio_pci_modern_dev", "virtio_pci_legacy_dev", "virtio_pci"),
    *("fscache", "netfs", "9pnet", "9pnet_virtio", "9p", "overlay", "veth"),
)
MOUNT_CGROUPS = {
    1: "mount -t tmpfs none . && cd $PWD && mkdir cpu && mount -t cgroup -o cpu none cpu"
    " && mkdir freezer && mount -t cgroup -o freezer none freezer",
    2: "mount -t cgroup2 none . && cd $PWD && echo +cpu +memory >cgroup.subtree_control",
}
LONGEST_RUN = 1500


@dataclass(frozen=True)
class Machine:
    qemu: str
    boot: str
    root: Path
    python: str
    busybox: Path


def machine_for(guest):
    """Each CPU is the oldest that NumPy runs on; emulating newer ones is several times slower."""
    if guest.architecture == "arm64":
        root, qemu = arm64_root(), "qemu-system-aarch64 -M virt -cpu cortex-a72"
        return Machine(qemu, "console=ttyAMA0", root, f"/usr/bin/python{ARM64_PYTHON}", root / "usr/bin/busybox")
    qemu, busybox = "qemu-system-x86_64 -cpu Nehalem", Path(shutil.which("busybox"))
    return Machine(qemu, "console=ttyS0 tsc=reliable", Path("/"), sys.executable, busybox)


def hide_btf(guest):
    build, source = guest.kernel.headers()
    return [
        "mount -t tmpfs none /sys/kernel/btf && mkdir -p /lib/modules/$(uname -r) && cd /lib/modules/$(uname -r)",
        shlex.join(["ln", "-s", str(build), "build"]),
        shlex.join(["ln", "-s", str(source), "source"]),
    ]


def job_for(guest, machine, arguments):
    settings = {
        "PATH": os.environ["PATH"],
        "CI": "true",
        "CGTRACE_GUEST": "1",
        "CGTRACE_COMMAND": shlex.join(["env", f"PYTHONPATH={INSTALLED}", machine.python, f"{INSTALLED}/bin/cgtrace"]),
        "HOME": "/root",
        "LANG": "C.UTF-8",
    }
    command = ["env", *(f"{name}={value}" for name, value in settings.items()), machine.python, *arguments]
    return [
        "set -e",
        f"cd /sys/fs/cgroup && {MOUNT_CGROUPS[guest.cgroups]}",
        *(hide_btf(guest) if guest.without_btf else []),
        f"cd {shlex.quote(str(ROOT))}",
        shlex.join(command) + " </dev/null 2>&1",
    ]


def initramfs(directory, image, machine, job):
    (directory / "bin").mkdir(parents=True)
    (directory / "modules").mkdir()
    shutil.copy(machine.busybox, directory / "bin")
    shutil.copyfile(Path(__file__).with_name("init.sh"), directory / "init")
    (directory / "init").chmod(0o755)
    (directory / "job").write_text("\n".join(job))
    (directory / "checkout.path").write_text(str(ROOT))
    for order, name in enumerate(MODULES):
        for module in image.rglob(f"{name}.ko*"):
            code = module.read_bytes()
            (directory / f"modules/{order:02}.ko").write_bytes(
                lzma.decompress(code) if module.suffix == ".xz" else code
            )
    subprocess.run("find . | cpio --quiet -o -H newc >../initrd", shell=True, cwd=directory, check=True)
    return directory.with_name("initrd")


def run_python(guest, arguments, name):
    """Returns whether it succeeded."""
    image, machine = guest.kernel.files(), machine_for(guest)
    shares = {"root": machine.root, "checkout": ROOT}
    with tempfile.TemporaryDirectory() as work:
        qemu = [
            *("timeout", str(LONGEST_RUN), *machine.qemu.split(), "-accel", "tcg,thread=multi"),
            *("-smp", str(guest.cpus), "-m", guest.memory, "-nic", "none", "-display", "none", "-serial", "stdio"),
            *("-no-reboot", "-kernel", next(image.rglob("vmlinuz*"))),
            *("-initrd", initramfs(Path(work, "root"), image, machine, job_for(guest, machine, arguments))),
            *("-append", f"{machine.boot} quiet loglevel=0 panic=-1 mitigations=off {guest.boot}"),
        ]
        for tag, path in shares.items():
            qemu += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none,readonly=on,multidevs=remap"]
        passed = False
        with subprocess.Popen(
            qemu, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, errors="replace"
        ) as running:
            for line in running.stdout:
                print(f"{name} | {line}", end="", flush=True)
                passed |= line.strip() == "guest status 0"
        return passed
