"""The guests, and the kernels that they boot."""

from dataclasses import dataclass

from tests.vm.debian import Archive

DEBIAN_11, DEBIAN_12, DEBIAN_13 = (Archive((suite,)) for suite in ("bullseye", "bookworm", "trixie"))
BACKPORTS = Archive(("stable-backports", "stable"))


@dataclass(frozen=True)
class Kernel:
    archive: Archive
    flavour: str = "amd64"

    def files(self):
        (image,) = self.archive.dependencies(f"linux-image-{self.flavour}", r"linux-image-\d\S+")
        # Newer images only depend on the packages that hold the kernel and its modules.
        return self.archive.unpacked(image, image, *self.archive.dependencies(image, r"linux-(?:binary|modules)-\S+"))

    def headers(self):
        """The trees that /lib/modules calls build and source."""
        (own,) = self.archive.dependencies(f"linux-headers-{self.flavour}", r"linux-headers-\d\S+")
        (common,) = self.archive.dependencies(own, r"linux-headers-\S+")
        trees = self.archive.unpacked(own, own, common) / "usr/src"
        return trees / own, trees / common


@dataclass(frozen=True)
class Guest:
    kernel: Kernel
    cgroups: int
    cpus: int = 2
    boot: str = ""
    without_btf: bool = False
    marker: str = "guest"  # of the tests that it runs
    spared: tuple[str, ...] = ()  # parts of the names of core tests that CI leaves to another guest

    @property
    def architecture(self):
        return self.kernel.archive.architecture


# Sockets are traced in the same way on every kernel from 6.5.
AS_ON_THE_HOST = ("test_incomplete", "test_messages", "test_socket_kinds", "test_http2", "udp")
GUESTS = {
    "5.10-v1": Guest(Kernel(DEBIAN_11), 1, marker="guest and not mptcp and not first_bytes"),
    "6.1-v1": Guest(
        Kernel(DEBIAN_12),
        1,
        spared=("readmes", "another_tier", "wall_clock", "never", "freezer", "installed", "top_covers", "sleepy"),
    ),
    "6.1-v2": Guest(Kernel(DEBIAN_12), 2, cpus=8),
    "6.1-bcc": Guest(Kernel(DEBIAN_12), 1, without_btf=True, marker="bcc"),
    "6.12-v1": Guest(Kernel(DEBIAN_13), 1, boot="preempt=full"),
    "6.12-v2": Guest(Kernel(DEBIAN_13), 2),
    "6.12-rt": Guest(Kernel(DEBIAN_13, "rt-amd64"), 2),
    "newest": Guest(
        Kernel(BACKPORTS),
        2,
        marker="guest or sched_ext",
        spared=("capabilities", "function_hooks", "another_tier", "sleepy", *AS_ON_THE_HOST),
    ),
    "newest-rt": Guest(Kernel(BACKPORTS, "rt-amd64"), 2),
    "arm64": Guest(Kernel(Archive(("trixie",), "arm64"), "arm64"), 2, marker="arm64", spared=("udp", "MPTCP")),
}
