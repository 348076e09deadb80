"""A cluster of one node: etcd, the API server, the scheduler, the DaemonSet controller, the kubelet and containerd."""

import json
import os
from pathlib import Path

from tests.lab import wait_until
from tests.runtimes.node import daemon, run, succeeds
from tests.vm.runtimes import BUSYBOX, IMAGE

NODE, ADDRESS = "node1", "192.0.2.1"  # the kubelet refuses a loopback address; the guest has no network
CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:latest"
disable_apparmor = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "/run/networks" }
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24"}}],
}
KUBECONFIG = {
    "current-context": "test",
    "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}}],
    "users": [{"name": "test", "user": {"token": "test"}}],
    "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": ADDRESS,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"},
    "resolvConf": "",
}
API_SERVER = (
    *("--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certificates", "--token-auth-file=tokens"),
    *("--bind-address=127.0.0.1", f"--advertise-address={ADDRESS}", "--service-cluster-ip-range=203.0.113.0/24"),
    *("--service-account-issuer=test", "--service-account-key-file=key", "--service-account-signing-key-file=key"),
    *(
        "--allow-privileged",
        "--disable-admission-plugins=ServiceAccount",
        "--kubelet-preferred-address-types=InternalIP",
    ),
)


def kubectl(*arguments, **options):
    return run("kubectl", *arguments, **options)


def start(lab):
    files = {"kubeconfig": KUBECONFIG, "kubelet.json": KUBELET, "/run/networks/pods.conflist": NETWORK}
    Path("/run/networks").mkdir()
    for name, value in files.items():
        (lab.directory / name).write_text(json.dumps(value))
    (lab.directory / "containerd.toml").write_text(CONTAINERD)
    (lab.directory / "tokens").write_text("test,test,test,system:masters\n")
    run("openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", lab.directory / "key")
    run("ip", "address", "add", ADDRESS, "dev", "lo")
    os.environ["KUBECONFIG"] = str(lab.directory / "kubeconfig")

    daemon(lab, "etcd", "--data-dir=/run/etcd", "--heartbeat-interval=1000", "--election-timeout=5000")
    daemon(lab, "containerd", "--config", "containerd.toml")
    daemon(lab, "kube-apiserver", *API_SERVER)
    wait_until(Path("/run/containerd/containerd.sock").exists, "containerd listens")
    for image in (BUSYBOX, IMAGE):
        run("ctr", "-n", "k8s.io", "images", "import", image)
    wait_until(lambda: succeeds("kubectl", "get", "--raw", "/readyz"), "the API server is ready")
    alone = ("--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0")
    daemon(lab, "kube-scheduler", *alone)
    daemon(lab, "kube-controller-manager", *alone, "--controllers=daemonset")
    identity = (f"--hostname-override={NODE}", f"--node-ip={ADDRESS}")
    daemon(lab, "kubelet", "--config=kubelet.json", "--kubeconfig=kubeconfig", *identity)
    kubectl("create", "namespace", "shop")
