"""Loading the programs: on kernels that have drifted, and with a libbpf that is older than the kernel."""

import json
import os
import struct
from pathlib import Path

import pytest

from tests import client, servers
from tests.kernel.checks import assert_matches_client, assert_matches_cpu_stat, latencies
from tests.lab import cgtrace, refusal, with_only
from tests.vm.userland import old_libbpf
from tracer.capture import old_libbpf as btf_format
from tracer.capture.hooks import HANDSHAKES, TOP_FEATURES, TRACE_FEATURES, WAITING_DATA
from tracer.capture.libbpf import LibbpfProbes
from tracer.capture.libbpf_calls import KERNEL_BTF, Libbpf, LibbpfError
from tracer.capture.loaders import load_probes

pytestmark = pytest.mark.kernel
SIGNED = 1 << 24
LIBBPFS = ["installed", "Debian 11's"]


def with_libbpf(lab, which):
    """A command prefix under which that libbpf is the one found."""
    if which == "installed":
        return []
    (lab.directory / "libbpf.so.1").symlink_to(old_libbpf())
    return ["env", f"LD_LIBRARY_PATH={lab.directory}"]


def with_btf(lab, btf):
    """A command prefix under which libbpf is told that the kernel has these types."""
    (lab.directory / "btf").write_bytes(btf)
    return ["unshare", "-m", "sh", "-c", f'mount --bind "$0" {KERNEL_BTF} && exec "$@"', lab.directory / "btf"]


def with_integers_changed(change):
    """The kernel's BTF, with `change(size, is_signed)` applied to every type of integer. Offsets stay."""
    btf = bytearray(KERNEL_BTF.read_bytes())
    _, _, _, body, types_at, types_size, names_at, _ = btf_format.HEADER.unpack_from(btf)
    position = body + types_at
    while position < body + types_at + types_size:
        name, info, size = btf_format.TYPE.unpack_from(btf, position)
        kind, members = info >> 24 & 0x7F, info & 0xFFFFFF
        # libbpf takes the size of a pointer from that of a long.
        if (
            kind == btf_format.INT
            and btf[body + names_at + name : body + names_at + name + 32].partition(b"\0")[0].count(b"long") != 1
        ):
            size, is_signed = change(size, bool(struct.unpack_from("<I", btf, position + 12)[0] & SIGNED))
            struct.pack_into("<II", btf, position + 8, size, SIGNED * is_signed | 8 * size)
        position += 12 + btf_format.EXTRA_BYTES.get(kind, 0) + members * btf_format.BYTES_A_MEMBER.get(kind, 0)
    return btf


def failed_checks(**options):
    checks = json.loads(cgtrace("doctor", "--json", **options).stdout)["checks"]
    return {check["name"]: check["detail"] for check in checks if not check["ok"]}


@pytest.mark.guest
@pytest.mark.bcc
@pytest.mark.arm64
def test_every_program_loads_and_attaches():
    if not KERNEL_BTF.exists():
        with (probes := load_probes("auto")).cleanup:
            probes.attach()
        assert list(probes.missing) == [HANDSHAKES, WAITING_DATA, "MPTCP connections"]
        return
    for name, features in (("cgtrace", TRACE_FEATURES), ("top", TOP_FEATURES)):
        # Under other names, even those are attached that only stand in for a missing hook.
        probes = LibbpfProbes(name, {feature.upper(): ways for feature, ways in features.items()})
        with probes.cleanup:
            probes.attach()
            probes.take_census(list)
            probes.visit_open_files()
        assert probes.missing == {}
        assert all(any(set(way.needed) <= set(probes.hooks) for way in ways) for ways in features.values())


@pytest.mark.parametrize("libbpf", LIBBPFS)
def test_the_programs_load_if_every_field_changes_width(lab, libbpf):
    narrowed = with_integers_changed(lambda size, is_signed: (max(size // 2, 1), is_signed))
    assert failed_checks(prefix=[*with_btf(lab, narrowed), *with_libbpf(lab, libbpf)]) == {}


def test_figures_are_right_if_every_field_changes_sign(lab, figure):
    changed = with_integers_changed(lambda size, is_signed: (size, not is_signed))
    group = lab.cgroup(20)
    server = lab.server(group)
    group.wait_until_unthrottled()
    with lab.recording("--pid", server.pid, prefix=with_btf(lab, changed)) as recording:
        before = group.throttled_ns()
        timings = client.back_to_back(server.address, ["burn 25"] * 10)
        group.wait_until_unthrottled()
    assert_matches_client(recording.summary["requests"], latencies(timings), figure)
    assert_matches_cpu_stat(recording.cgroup(group)["throttled_ns"], group.throttled_ns() - before, 0.001, figure)


@pytest.mark.parametrize("libbpf", LIBBPFS)
def test_a_field_that_is_gone_is_named(lab, libbpf):
    renamed = KERNEL_BTF.read_bytes().replace(b"nr_cpus_allowed\0", b"nr_cpus_granted\0")
    prefix = [*with_btf(lab, renamed), *with_libbpf(lab, libbpf)]
    for message in (refusal("--pid", os.getpid(), prefix=prefix), failed_checks(prefix=prefix, status=1)["tracing"]):
        assert "the kernel refused sched_" in message
        assert "it has no field task_struct.nr_cpus_allowed" in message
        assert "5.10" not in message


@pytest.mark.parametrize("libbpf", LIBBPFS)
def test_an_instruction_that_is_refused_is_named(lab, libbpf):
    widened = with_integers_changed(lambda size, is_signed: (8 if size == 4 else size, is_signed))
    message = refusal("--pid", os.getpid(), prefix=[*with_btf(lab, widened), *with_libbpf(lab, libbpf)])
    assert "the kernel refused sched_" in message
    assert "at instruction" in message
    assert "member pid" in message


@pytest.mark.parametrize("libbpf", LIBBPFS)
def test_btf_that_nothing_can_read_is_one_line(lab, libbpf):
    prefix = [*with_btf(lab, KERNEL_BTF.read_bytes()[:100_001]), *with_libbpf(lab, libbpf)]
    assert "libbpf" in refusal("--pid", os.getpid(), prefix=prefix)


@pytest.mark.parametrize("libbpf", LIBBPFS)
def test_the_load_command_keeps_its_input(lab, libbpf):
    server, copy = lab.server(lab.cgroup()), lab.directory / "copy"
    arguments = ["--pid", server.pid, "-o", lab.directory / "run.cgtrace", "--", "tee", copy]
    cgtrace("record", *arguments, prefix=with_libbpf(lab, libbpf), input="GET /")
    assert copy.read_text() == "GET /"


def test_a_call_that_fails_is_raised():
    with Libbpf() as libbpf:
        with pytest.raises(LibbpfError, match="bpf_object__open_mem"):
            libbpf.open(b"not an object")
        with pytest.raises(LibbpfError, match=r"bpf_iter_create.*Bad file descriptor"):
            libbpf.call("bpf_iter_create", 9999)


@pytest.mark.guest
@pytest.mark.parametrize("libbpf", LIBBPFS)
def test_the_documented_capabilities_trace_requests(lab, figure, libbpf):
    paranoia = Path("/proc/sys/kernel/perf_event_paranoid")
    if "CGTRACE_GUEST" in os.environ:  # or CAP_SYS_ADMIN would be needed anyway
        paranoia.write_text("2")
    kept = ["bpf", "perfmon", "ipc_lock", *["sys_admin"] * (int(paranoia.read_text()) > 2)]
    if b"bpf_map_charge_memlock\0" in KERNEL_BTF.read_bytes():
        assert "ulimit -l" in refusal("--pid", os.getpid(), prefix=["prlimit", "--memlock=65536", *with_only(*kept)])
        kept.append("sys_resource")
    group = lab.cgroup(20)
    server = lab.server(group)
    with lab.recording("--pid", server.pid, prefix=[*with_libbpf(lab, libbpf), *with_only(*kept)]) as recording:
        loaded = Path(f"/proc/{recording.process.pid}/maps").read_text()
        timings = client.back_to_back(server.address, ["burn 25"] * 10)
    assert (str(old_libbpf().resolve()) in loaded) == (libbpf != "installed")
    assert_matches_client(recording.summary["requests"], latencies(timings), figure)
    assert (recording.verdict["cgroup"], len(recording.summary["notes"])) == (
        group.path,
        b"bpf_task_pt_regs\0" not in KERNEL_BTF.read_bytes(),
    )


@pytest.mark.guest
@pytest.mark.arm64
def test_the_readmes_commands(lab):
    """In the guests, these run from an installed wheel."""
    demo = json.loads(cgtrace("demo", "--json").stdout)
    assert (demo["verdict"]["cause"], demo["requests"]["count"]) == ("throttled", 250)

    group = lab.cgroup()
    nginx = servers.nginx(lab, group)
    group.limit(5)
    with lab.watching("--pid", nginx.pid) as live:
        servers.fetch_pages(nginx, 60)
    assert (live.summary["verdict"]["cause"], live.summary["verdict"]["cgroup"]) == ("throttled", group.path)
    assert live.summary["requests"]["count"] == 60
