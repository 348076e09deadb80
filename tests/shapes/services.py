"""The servers that the shapes are made of. Each starts in a cgroup, and has a `port`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.conftest import needs
from tests.lab import PROGRAMS, free_port, wait_until
from tests.servers import listening, run

HAPROXY = """
global
    nbthread 1
defaults
    mode http
    timeout connect 60s
    timeout client 60s
    timeout server 60s
listen web
    bind 127.0.0.1:{port} {protocol}
    server app 127.0.0.1:{upstream} {protocol}
"""
HAPROXY_LOG = "    log stdout format raw local0\n    option httplog\n"
NGINX = """
daemon off; user root; master_process off; pid front.pid;
events {{ }}
http {{
    access_log off; keepalive_requests 1000000;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    server {{ listen 127.0.0.1:{port}; location /static {{ return 200 done; }} location / {{ {passing} }} }}
}}
"""
PHP_FPM = """
[global]
error_log = {directory}/php.log
[web]
user = root
listen = {directory}/php.sock
pm = static
pm.max_children = 4
"""
PHP = """<?php
function used() { $usage = getrusage(); return ($usage["ru_utime.tv_sec"] + $usage["ru_stime.tv_sec"]) * 1e3
    + ($usage["ru_utime.tv_usec"] + $usage["ru_stime.tv_usec"]) / 1e3; }
for ($until = used() + $_GET["burn"]; used() < $until;) md5(str_repeat("x", 10000));
header("Content-Length: 4");
echo "done";
"""
CACHE = Path(__file__).parents[2] / ".cache"
QUIET = {"stderr": subprocess.DEVNULL}


def announcing(lab, cgroup, *command):
    """For a server that prints its port."""
    needs(str(command[0]))
    server = lab.spawn(command, cgroup)
    server.port = int(server.stdout.readline())
    return server


def gunicorn(lab, cgroup, workers, threads=1, peer=None):
    port, settings = free_port(), os.environ | {"PEER_PORT": str(peer and peer.port), "HOME": str(lab.directory)}
    options = ["-b", f"127.0.0.1:{port}", "-w", workers, "--threads", threads, "--keep-alive", 60, "--chdir", PROGRAMS]
    server = lab.spawn([sys.executable, "-m", "gunicorn", *options, "web:wsgi"], cgroup, env=settings, **QUIET)
    wait_until(lambda: len(cgroup.pids()) > workers, "the workers start")
    return listening(server, port)


def uvicorn(lab, cgroup):
    port = free_port()
    options = [
        "--port",
        port,
        "--app-dir",
        PROGRAMS,
        "--lifespan",
        "off",
        "--no-access-log",
        "--timeout-keep-alive",
        60,
    ]
    return listening(lab.spawn([sys.executable, "-m", "uvicorn", *options, "web:asgi"], cgroup, **QUIET), port)


def http_server(lab, cgroup):
    """Listing its directory takes a millisecond or two."""
    port, files = free_port(), Path(tempfile.mkdtemp(dir=lab.directory))
    for number in range(150):
        (files / f"file-{number}").touch()
    command = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", files, port]
    return listening(lab.spawn(command, cgroup, **QUIET), port)


def node(lab, cgroup):
    return announcing(lab, cgroup, "node", PROGRAMS / "web.js")


def grpcio(lab, cgroup):
    return announcing(lab, cgroup, sys.executable, PROGRAMS / "grpc_server.py")


def grpc_js(lab, cgroup, *keys):
    modules = f"NODE_PATH={CACHE / 'node/node_modules'}"
    return announcing(lab, cgroup, "env", modules, "node", PROGRAMS / "grpc_server.js", *keys)


def jvm(lab, cgroup):
    return announcing(lab, cgroup, "java", "-Dsun.net.httpserver.nodelay=true", PROGRAMS / "Web.java")


def go(lab, cgroup, *options):
    return announcing(lab, cgroup, built(lab.directory, "web.go"), *options)


def built(directory, source):
    settings = os.environ | {"GOCACHE": str(CACHE / "go"), "CGO_ENABLED": "0"}
    run("go", "build", "-o", program := directory / Path(source).stem, PROGRAMS / source, env=settings)
    return program


def haproxy(lab, cgroup, upstream, protocol="", log=None):
    needs("haproxy")
    port, settings = free_port(), lab.directory / "haproxy.cfg"
    settings.write_text(HAPROXY.format(port=port, upstream=upstream.port, protocol=protocol) + HAPROXY_LOG * bool(log))
    return listening(lab.spawn(["haproxy", "-db", "-f", settings], cgroup, stdout=log, **QUIET), port)


def front(lab, cgroup, passing):
    """nginx, which answers /static itself and passes the rest on."""
    needs("nginx")
    port = free_port()
    (lab.directory / "front.conf").write_text(NGINX.format(port=port, passing=passing))
    return listening(lab.spawn(["nginx", "-p", lab.directory, "-c", "front.conf", "-e", "error.log"], cgroup), port)


def php_fpm(lab, cgroup):
    """Returns what nginx needs to pass a request to it."""
    program, directory = max(Path("/usr/sbin").glob("php-fpm*"), default="php-fpm"), lab.directory
    needs(str(program))
    (directory / "php.conf").write_text(PHP_FPM.format(directory=directory))
    (directory / "index.php").write_text(PHP)
    lab.spawn([program, "-F", "-R", "-n", "-y", directory / "php.conf"], cgroup, **QUIET)
    wait_until(lambda: len(cgroup.pids()) > 4, "the workers start")
    values = {"SCRIPT_FILENAME": directory / "index.php", "REQUEST_METHOD": "GET", "QUERY_STRING": "$args"}
    return f"fastcgi_pass unix:{directory}/php.sock; " + "".join(f"fastcgi_param {k} {v}; " for k, v in values.items())


def postgresql(lab, cgroup):
    needs("pgbench")
    programs, port = max(Path("/usr/lib/postgresql").glob("*/bin")), free_port()
    data = lab.enter_context(tempfile.TemporaryDirectory())
    shutil.chown(data, "nobody")
    unprivileged = ["setpriv", "--reuid", "nobody", "--clear-groups", "--regid", "nogroup"]
    run(*unprivileged, programs / "initdb", "-N", "-U", "bench", "-A", "trust", data, cwd=data)
    options = ["-D", data, "-p", port, "-k", data, "-h", "127.0.0.1"]
    server = lab.spawn([*unprivileged, programs / "postgres", *options], cgroup, stderr=subprocess.PIPE, cwd=data)
    lab.callback(cgroup.remove)
    assert any("ready to accept" in line for line in server.stderr)
    server.port = port
    return server
