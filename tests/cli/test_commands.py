"""The commands that read a recording, and the command line itself."""

import json
import os
import subprocess

import pytest

from tests.lab import CGTRACE, MS, cgtrace, refusal
from tracer.cli.main import COMMANDS
from tracer.host.containers import short_name
from tracer.units import parse_time

ID, UID = "3f4a1b2c9d8e" + "0" * 52, "0a1b2c3d-1111-2222-3333-444455556666"


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--pid", 4194000], 1, "no process has PID 4194000"),
        (["--cgroup", "/no/such"], 1, "no cgroup /no/such"),
        (["--container", "f" * 40], 1, "docker ps"),
        (["--pid", 1, "--unit", "x"], 2, "one target"),
        (["--duration", "5s"], 2, "one target"),
        (["--pid", 1, "--duration", "soon"], 2, "30s"),
        (["--json", "report", "x"], 2, "after the command"),
        (["report", "missing.cgtrace"], 1, "does not exist"),
        (["report", __file__], 1, "not a cgtrace recording"),
        (["report", "FILE", "--from", "1h"], 1, "past the end"),
        (["report", "FILE", "--from", "2s", "--to", "1s"], 2, "later than"),
        (["report", "FILE", "--port", 1], 1, "no requests to port 1"),
        (["report", "FILE", "--fail-if", "p99>50"], 2, "wrong unit"),
        (["report", "FILE", "--fail-if", "p99>+10%"], 2, "cgtrace diff"),
        (["export", "FILE", "-o", "/no/such/out.json"], 1, "create it first"),
        (["export", "FILE", "-o", "FILE", "--force"], 1, "also the input"),
        (["export", "FILE", "-o", "/dev/full"], 1, "No space left"),
        (["whatif", "FILE", "--limit", "lots"], 2, "500m"),
    ],
)
def test_bad_input_gets_one_line_with_the_fix(released, arguments, status, said):
    assert said in refusal(*(released.file if each == "FILE" else each for each in arguments), status=status)


def test_an_output_is_replaced_only_with_force_and_never_through_a_symlink(released, tmp_path):
    kept, link = tmp_path / "kept", tmp_path / "link"
    kept.write_text("precious")
    link.symlink_to(kept)
    assert "--force" in refusal("export", released.file, "-o", kept)
    assert "symlink" in refusal("report", released.file, "--html", link, "--force")
    refusal("export", released.file, "-o", kept, "--force", "--from", "1h")
    assert kept.read_text() == "precious"
    cgtrace("export", released.file, "-o", kept, "--force")
    assert json.loads(kept.read_text()) == released.timeline


def test_a_closed_pipe_ends_quietly(released):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run(
        [*CGTRACE, "export", released.file, "-o", "-"], stdout=writing, stderr=subprocess.PIPE, check=False
    )
    os.close(writing)
    assert result.stderr == b""


def test_a_closed_stdout_is_one_line(released):
    closing = ["sh", "-c", 'exec "$@" >&-', "sh"]
    assert "stdout" in refusal("export", released.file, "-o", "-", prefix=closing)


def test_from_and_to_divide_the_trace(released):
    halves = released.report("--to", "2s"), released.report("--from", "2s")
    assert halves[0]["duration_ns"] == 2000 * MS
    assert sum(half["requests"]["count"] for half in halves) == released.summary["requests"]["count"]
    assert sum(half["switches"] for half in halves) == released.summary["switches"] > halves[0]["switches"] > 0
    for key in ("throttled_ns", "stalled_ns", "cpu_ns"):
        assert sum(half["cgroups"][0][key] for half in halves) == released.summary["cgroups"][0][key]


def test_the_series_adds_up_to_the_summary(released):
    for key in ("stalled_ns", "cpu_ns"):
        assert sum(row[key] for row in released.timeline["series"]) == released.summary["cgroups"][0][key]
    assert sum(row["requests"] for row in released.timeline["series"]) == released.summary["requests"]["count"]


def test_gates(released):
    tripped = cgtrace(
        "report", released.file, "--fail-if", "p99>5ms", "--fail-if", "throttled>5%", "--fail-if", "p50>1h", status=3
    )
    assert [line.split()[2] for line in tripped.stderr.splitlines() if "tripped" in line] == ["p99>5ms", "throttled>5%"]
    cgtrace("report", released.file, "--fail-if", "p99>1h", "--fail-if", "blocked>50%")
    assert (
        "no requests were measured"
        in cgtrace("report", released.file, "--to", "1us", "--fail-if", "p99>1h", status=1).stderr
    )


@pytest.mark.parametrize("command", [[], *([each] for each in COMMANDS)], ids=str)
def test_help_has_an_example(command):
    assert f"cgtrace {''.join(command)}" in cgtrace(*command, "--help").stdout.partition("Example:")[2]


def test_shell_completion():
    asked = {"_CGTRACE_COMPLETE": "bash_complete", "COMP_WORDS": "cgtrace export --form", "COMP_CWORD": "2"}
    assert cgtrace(env=os.environ | asked).stdout.split() == ["plain,--format"]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        (f"/docker/{ID}", "container 3f4a1b2c9d8e"),
        (f"/system.slice/docker-{ID}.scope", "container 3f4a1b2c9d8e"),
        (f"/machine.slice/libpod-{ID}.scope/container", "container 3f4a1b2c9d8e"),
        (f"/kubepods/burstable/pod{UID}/{ID}", "container 3f4a1b2c9d8e"),
        (f"/system.slice/kubepods-pod{UID}.slice:cri-containerd:{ID}", "container 3f4a1b2c9d8e"),
        (f"/kubepods/besteffort/pod{UID}", "pod 0a1b2c3d"),
        (f"/machine.slice/libpod-conmon-{ID}.scope", f"libpod-conmon-{ID}.scope"),
        ("/system.slice/nginx.service", "nginx.service"),
        ("/app", "/app"),
    ],
)
def test_short_names(path, name):
    assert short_name(path, {}) == name


def test_times():
    assert [parse_time(each) // MS for each in ("30", "1m30s", "250 MS", "-1.5s")] == [30_000, 90_000, 250, -1500]
