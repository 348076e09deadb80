"""What the guests run: the wheel as users install it, and for arm64 a root of its own."""

import compileall
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from hatch_build import ROOT
from tests.vm.debian import Archive
from tests.vm.matrix import DEBIAN_11

INSTALLED = ROOT / ".cache" / "installed"
ARM64 = Archive(("forky",), "arm64")  # Debian 14, the first with this Python
ARM64_PYTHON = (ROOT / ".python-version").read_text().strip()
ARM64_PACKAGES = (
    f"python{ARM64_PYTHON}",
    "libbpf1",
    "libstdc++6",
    "dash",
    "coreutils",
    "mount",
    "util-linux",
    "nginx",
    "openssl",
)
ARM64_WHEELS = ("cffi", "click", "hatchling", "hypothesis", "numpy", "orjson", "pytest", "rich")


def pip_install(target, *arguments):
    command = [sys.executable, "-m", "pip", "install", "-qq", "--target", target, *arguments]
    subprocess.run(command, check=True)


def install_wheel():
    shutil.rmtree(INSTALLED, ignore_errors=True)
    with tempfile.TemporaryDirectory() as dist:
        # By way of an sdist, which leaves the checkout's own build alone for the tests that run meanwhile.
        build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, ROOT]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        pip_install(INSTALLED, "--no-deps", *Path(dist).glob("*.whl"))


def old_libbpf():
    """0.3, which is older than Ubuntu 22.04's and knows none of the kinds of type that came after Linux 5.10."""
    return next(DEBIAN_11.unpacked("libbpf0", "libbpf0").rglob("libbpf.so.0"))


def arm64_root():
    """No arm64 program can run here, so packages are only unpacked."""
    root = ARM64.unpacked("root", *ARM64.closure(*ARM64_PACKAGES, "busybox-static", "base-passwd"))
    site = root / f"usr/local/lib/python{ARM64_PYTHON}/dist-packages"
    if not (root / "etc/passwd").exists():
        platforms = [f"--platform=manylinux_2_{glibc}_aarch64" for glibc in (17, 28, 34)]
        wheels = [f"{name}=={metadata.version(name)}" for name in ARM64_WHEELS]
        pip_install(site, *platforms, "--only-binary=:all:", f"--python-version={ARM64_PYTHON}", *wheels)
        compileall.compile_dir(root / f"usr/lib/python{ARM64_PYTHON}", quiet=2)  # slow under emulation
        for name in ("bin", "lib", "sbin"):  # as installing base-files would
            (root / name).symlink_to(f"usr/{name}")
        for name in ("group", "passwd"):
            shutil.copy(root / f"usr/share/base-passwd/{name}.master", root / "etc" / name)
    return root
