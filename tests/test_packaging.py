"""Installing, and the files that go with the package."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from hatch_build import ROOT
from tests.conftest import needs


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """The working tree as a repository of its own, with its sdist and the wheel built from that."""
    needs("git")
    copy, dist = tmp_path_factory.mktemp("repository"), tmp_path_factory.mktemp("dist")
    shutil.copytree(ROOT, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git", ".venv", ".*cache"))
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init"], ["add", "."], ["commit", "-m", "test"], ["clean", "-xfd"]):
        run(*git, *step)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, copy)
    return {"wheel": next(dist.glob("*.whl")), "sdist": next(dist.glob("*.tar.gz"))}


@pytest.mark.kernel
@pytest.mark.parametrize("kind", ["wheel", "sdist"])
def test_it_installs_with_no_compiler_and_traces(lab, sources, kind):
    installed, environment = lab.directory / "installed", os.environ | {"PATH": str(lab.directory)}
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", installed, sources[kind], env=environment)
    outside = {"cwd": lab.directory, "env": environment | {"PYTHONPATH": str(installed)}}
    assert run(sys.executable, "-c", "import tracer; print(tracer.__file__)", **outside).startswith(str(installed))

    group = lab.cgroup(20)
    lab.hog(group)
    trace = ["--cgroup", group.path, "--duration", "0.5s", "--json", "-o", "run"]
    assert json.loads(run(installed / "bin/cgtrace", *trace, **outside))["verdict"]["cgroup"] == group.path
    assert "CPU throttling" in run(installed / "bin/cgtrace", "report", "run", "--html", "-", **outside)
    assert (installed / "tracer/bpf/bcc/tracer.c").exists()
    assert "Anaconda" in (installed / "tracer/render/html/bokeh/LICENSE.txt").read_text()


def test_the_vagrantfile_is_valid(tmp_path):
    needs("vagrant")
    homes = {"VAGRANT_HOME": str(tmp_path / "home"), "VAGRANT_DOTFILE_PATH": str(tmp_path / "dot")}
    environment = os.environ | homes | {"VAGRANT_CHECKPOINT_DISABLE": "1"}
    assert "validated" in run("vagrant", "validate", "--ignore-provider", cwd=ROOT / "vagrant", env=environment)
    run("sh", "-n", ROOT / "vagrant/provision.sh")
