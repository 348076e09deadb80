"""Names from the node's files, and in what is made from a recording."""

import json
import os
import shlex
from dataclasses import replace

import duckdb
import pytest
from click.testing import CliRunner

from tests.formats.test_exports import assert_fits_the_schemas
from tests.simulator.scripts import spin
from tests.simulator.world import World, write
from tracer.cli import main
from tracer.host import names
from tracer.model.names import Name
from tracer.render.text.layout import table
from tracer.units import MS, SECOND

ID, UID, HASH = "3f4a1b2c9d8e" + "0" * 52, "0a1b2c3d-1111-2222-3333-444455556666", "ab" * 16
APP, WEB = Name("shop", "web-7d9f", "app"), Name(container="web")
CRI = {"sandbox-namespace": "shop", "sandbox-name": "web-7d9f"}
CRI_O = {"pod.namespace": "shop", "pod.name": "web-7d9f", "container.name": "app"}
TASKS = "containerd/io.containerd.runtime.v2.task"


def spec(prefix, annotations):
    return {
        "process": {"env": ["KEY=secret"]},
        "annotations": {prefix + key: each for key, each in annotations.items()},
    }


def link_log(logs, name, uid, container):
    """As the kubelet does."""
    (logs / "containers").mkdir(parents=True, exist_ok=True)
    link = logs / "containers" / (f"{name.pod}_{name.namespace}_{name.container}-{container}"[:251] + ".log")
    link.symlink_to(f"/var/log/pods/{name.namespace}_{name.pod}_{uid}/{name.container}/0.log")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(names, "ROOTS", (tmp_path / "nothing", tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("file", "content", "name"),
    [
        (f"run/{TASKS}/k8s.io/{ID}/config.json", spec("io.kubernetes.cri.", CRI | {"container-name": "app"}), APP),
        (f"run/k3s/{TASKS}/k8s.io/{ID}/config.json", spec("io.kubernetes.cri.", CRI), APP._replace(container="POD")),
        (f"run/{TASKS}/default/{ID}/config.json", spec("nerdctl/", {"name": "web"}), WEB),
        (f"run/containers/storage/overlay-containers/{ID}/userdata/config.json", spec("io.kubernetes.", CRI_O), APP),
        (f"var/lib/docker/containers/{ID}/config.v2.json", {"Name": "/web"}, WEB),
        ("var/lib/containers/storage/overlay-containers/containers.json", [{"id": ID, "names": ["web"]}], WEB),
        ("var/lib/containers/storage/overlay-containers/containers.json", [1, {"id": ID, "names": 2}], None),
        (f"var/lib/docker/containers/{ID}/config.v2.json", [], None),
    ],
    ids=["containerd", "a sandbox on k3s", "nerdctl", "CRI-O", "Docker", "Podman", "a damaged list", "a damaged file"],
)
def test_a_runtimes_file(root, file, content, name):
    (root / file).parent.mkdir(parents=True)
    (root / file).write_text(json.dumps(content))
    assert names.read_names([f"/docker/{ID}"]).get(ID) == name


@pytest.mark.parametrize("name", [APP, APP._replace(pod="w" * 220)], ids=["whole", "with its id cut"])
def test_a_logs_link_names_the_container_and_its_pod(root, name):
    link_log(root / "var/log", name, UID, ID)
    link_log(root / "var/log", Name("other", "pod", "app"), HASH, "f" * 64)
    paths = [f"/kubepods/pod{UID}", f"/kubepods/pod{UID}/{ID}"]
    assert names.read_names(paths) == {UID: name._replace(container=""), ID: name}


def test_a_pipe_in_a_files_place_is_not_waited_on(root):
    (directory := root / "var/lib/containers/storage/vfs-containers").mkdir(parents=True)
    os.mkfifo(directory / "containers.json")
    assert names.read_names([f"/libpod-{ID}"]) == {}


def test_a_name_that_comes_late_is_found_once(root):
    book, paths = names.NameBook(), [f"/kubepods/pod{UID}/{ID}"]
    assert book.update(paths) == {}
    link_log(root / "var/log", APP, UID, ID)
    assert (book.update(paths), book.update(paths), book.names) == ({ID: APP}, {}, {ID: APP})


def recorded(directory, pod=f"/kubepods/burstable/pod{UID}", seconds=1):
    world = World()
    world.thread("busy", world.cgroup(f"{pod}/{ID}", 20 * MS), spin())
    trace = world.run(seconds * SECOND)
    known = {ID: APP, names.id_of(pod): APP._replace(container="")}
    chunks = (replace(chunk, names=known if number == 1 else {}) for number, chunk in enumerate(trace.chunks()))
    return write(directory / "run", trace.header, chunks)


def test_every_report_and_export_has_the_name(tmp_path):
    def printed(command, *options):
        return CliRunner().invoke(main.cgtrace, [command, *map(str, [recording.file, *options])]).stdout

    recording = recorded(tmp_path, seconds=7)
    assert_fits_the_schemas(recording.timeline)
    assert (
        recording.summary["names"][recording.verdict["cgroup"]] == recording.summary["cgroups"][0]["name"] == APP.shown
    )
    assert f"{APP.shown} (limit 200m" in recording.report("--from", "6s")["verdict"]["text"]
    assert recording.whatif("--cgroup", "app")["name"] == APP.shown
    for command in (["report"], ["whatif"], ["report", "--html", "-"], ["export", "--format", "perfetto", "-o", "-"]):
        assert APP.shown in (text := printed(*command))
        assert f"container {ID[:12]}" not in text
    printed("export", "--format", "parquet", "-o", tmp_path / "tables")
    assert duckdb.sql(f"SELECT DISTINCT cgroup_name FROM '{tmp_path}/tables/bursts.parquet'").fetchall() == [
        (APP.shown,)
    ]


@pytest.mark.parametrize(("pod", "keys"), [("burstable/pod", ["limits"]), ("pod", ["limits", "requests"])])
def test_a_pod_is_resized_within_its_class(tmp_path, pod, keys):
    words = shlex.split(recorded(tmp_path, f"/kubepods/{pod}{UID}").verdict["action"]["command"])
    assert words[:8] == ["kubectl", "-n", "shop", "patch", "pod", "web-7d9f", "--subresource=resize", "-p"]
    resources = {key: {"cpu": "400m"} for key in keys}
    assert json.loads(words[8]) == {"spec": {"containers": [{"name": "app", "resources": resources}]}}


def test_a_long_name_loses_the_pods_random_ending(monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    lines = table(["NAME", "USED"], [["payments/checkout-api-7d9f8c6b5d-x2k2p/app", "20m"]])
    assert lines[1] == "payments/checkout-api-7d9f8c6…/app   20m"


def test_a_static_pod_gets_the_lines_of_its_manifest(tmp_path):
    action = recorded(tmp_path, f"/kubepods/burstable/pod{HASH}").verdict["action"]
    assert action["command"] is None
    assert "`resources: {limits: {cpu: 400m}}` for container app in the pod's manifest" in action["text"]
