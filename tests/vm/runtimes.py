"""What the guest `runtimes` needs: containerd, Docker, Podman, Kubernetes and two images. None runs on the host."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from hatch_build import ROOT
from tests.vm.debian import CACHE as DEBIAN
from tests.vm.matrix import DEBIAN_12

KUBERNETES, IMAGE, BUSYBOX = (ROOT / ".cache" / name for name in ("kubernetes", "image.tar", "busybox.tar"))
PROGRAMS = DEBIAN / "runtimes-amd64"
PACKAGES = ("containerd", "containernetworking-plugins", "crun", "docker.io", "podman", "runc")
FROM_CONDA_FORGE = ("etcd", "kubernetes-client", "kubernetes-node", "kubernetes-server")
SLEEPER = 'FROM scratch\nCOPY bin/ /bin/\nCMD ["/bin/sleep", "86400"]\n'


def _build_busybox():
    with tempfile.TemporaryDirectory() as work:
        (programs := Path(work, "context/bin")).mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), programs)
        for applet in ("sh", "sleep"):
            (programs / applet).symlink_to("busybox")
        programs.with_name("Containerfile").write_text(SLEEPER)
        buildah = ["buildah", "--root", f"{work}/storage", "--runroot", f"{work}/run", "--storage-driver", "vfs"]
        subprocess.run([*buildah, "build", "-q", "-t", "busybox", programs.parent], check=True)
        subprocess.run([*buildah, "push", "-q", "busybox", f"docker-archive:{BUSYBOX}:localhost/busybox"], check=True)


def prepare():
    DEBIAN_12.unpacked("runtimes", *DEBIAN_12.closure(*PACKAGES))
    if not KUBERNETES.exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--prefix", KUBERNETES, "--channel", "conda-forge"]
        subprocess.run([*create, *FROM_CONDA_FORGE], check=True)
    if not BUSYBOX.exists():
        _build_busybox()
    sources = [
        ROOT / "Containerfile",
        ROOT / "scripts/image",
        *ROOT.glob("tracer/**/*.py"),
        *ROOT.glob("bpf/**/*.[ch]"),
    ]
    if not IMAGE.exists() or any(each.stat().st_mtime > IMAGE.stat().st_mtime for each in sources):
        subprocess.run([ROOT / "scripts/image", IMAGE], check=True)
