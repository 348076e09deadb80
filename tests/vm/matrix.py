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
    memory: str = "3G"
    boot: str = ""
    directory: str = "tests/kernel"
    without_btf: bool = False
    marker: str = "guest"  # of the tests that it runs
    quick: tuple[str, ...] = ()  # those of them that CI has time for, besides ESSENTIAL

    @property
    def architecture(self):
        return self.kernel.archive.architecture


LOADING = "test_loading.py::test_every_program_loads_and_attaches"
ESSENTIAL = (
    LOADING,
    "test_throttles.py::test_throttles_sum_to_cpu_stat[many threads]",
)
EACH_THROTTLE = "test_guest_only.py::test_each_throttle_matches_a_probe_on_the_kernels_function[busy]"
HTTP2 = "test_http2.py::test_streams_that_arrive_during_a_stall"
MPTCP = "test_socket_kinds.py::test_every_request_is_timed[MPTCP]"
ON_OLDER_KERNELS = (
    "test_loading.py::test_the_documented_capabilities_trace_requests[Debian 11's]",
    "test_socket_kinds.py::test_every_request_is_timed[splice and sendfile]",
)
ON_CGROUP_V2 = (
    "test_host.py::test_top_matches_the_kernel_and_leaves_throttling_out_of_the_queue",
    "test_waits.py::test_the_freezer",
)
GUESTS = {
    "5.10-v1": Guest(Kernel(DEBIAN_11), 1, marker="guest and not mptcp and not first_bytes"),
    "6.1-v1": Guest(Kernel(DEBIAN_12), 1, quick=(EACH_THROTTLE, HTTP2, *ON_OLDER_KERNELS)),
    "6.1-v2": Guest(Kernel(DEBIAN_12), 2, cpus=8),
    "6.1-bcc": Guest(Kernel(DEBIAN_12), 1, without_btf=True, marker="bcc"),
    "runtimes": Guest(Kernel(DEBIAN_13), 2, memory="6G", directory="tests/runtimes", marker="runtimes"),
    "6.12-v1": Guest(Kernel(DEBIAN_13), 1, boot="preempt=full"),
    "6.12-v2": Guest(Kernel(DEBIAN_13), 2),
    "6.12-rt": Guest(Kernel(DEBIAN_13, "rt-amd64"), 2),
    "newest": Guest(Kernel(BACKPORTS), 2, marker="guest or sched_ext", quick=(MPTCP, *ON_CGROUP_V2)),
    "newest-rt": Guest(Kernel(BACKPORTS, "rt-amd64"), 2),
    "arm64": Guest(Kernel(Archive(("trixie",), "arm64"), "arm64"), 2, marker="arm64", quick=(HTTP2,)),
}
