"""Debian's own servers and load tools, set up on loopback."""

import csv
import random
import subprocess
from contextlib import closing
from http.client import HTTPConnection

from tests.conftest import needs
from tests.lab import PATIENCE, free_port, is_listening, wait_until

NGINX = """
daemon off; user root; worker_processes {workers}; pid nginx.pid; error_log error.log;
events {{ }}
http {{
    log_format timed '$remote_addr - - [$time_local] "$request" $status $body_bytes_sent $msec $request_time';
    access_log timed.log timed; access_log combined.log;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    keepalive_requests 1000000; sendfile on; root .;
    gzip on; gzip_types *; gzip_comp_level 9; gzip_http_version 1.0;
    server {{
        listen 127.0.0.1:{port} {listen};
        ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
        location /large {{ gzip off; }}
        location /proxy {{ proxy_pass http://127.0.0.1:{upstream}; }}
    }}
}}
"""
NAMED = """
options {{
    directory "{directory}"; pid-file none; session-keyfile none; recursion no; dnssec-validation no; notify no;
    listen-on port {port} {{ 127.0.0.1; }}; listen-on-v6 {{ none; }}; {options}
}};
controls {{ }};
zone "example.test" {{ type primary; file "zone"; }};
"""
ZONE = "$TTL 60\n@ SOA ns admin 1 60 60 60 60\n@ NS ns\nns A 127.0.0.1\nwww A 127.0.0.1\n"
GZIP = ["-H", "Accept-Encoding: gzip"]


def run(*command, **options):
    needs(command[0])
    words = list(map(str, command))
    return subprocess.run(words, check=True, text=True, capture_output=True, timeout=PATIENCE, **options).stdout


def listening(server, port):
    server.port = port
    wait_until(lambda: is_listening(port), "the server listens")
    return server


def certificate(directory):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
    run("openssl", "req", "-x509", *key, "-out", "cert.pem", "-subj", "/CN=localhost", cwd=directory)


def nginx(lab, cgroup, workers=1, listen="", upstream=1):
    """/page takes about a millisecond to compress."""
    needs("nginx")
    port, directory, chance = free_port(), lab.directory, random.Random(1)
    (directory / "nginx.conf").write_text(NGINX.format(workers=workers, port=port, listen=listen, upstream=upstream))
    (directory / "page").write_text(" ".join(f"word{chance.randrange(300)}" for _ in range(2000)))
    (directory / "large").write_bytes(bytes(24 << 20))
    certificate(directory)
    server = listening(lab.spawn(["nginx", "-p", directory, "-c", "nginx.conf", "-e", "error.log"], cgroup), port)
    wait_until(lambda: len(cgroup.pids()) > workers, "the workers start")
    server.url = f"{'https' if 'ssl' in listen else 'http'}://127.0.0.1:{port}"
    return server


def fetch_pages(nginx, count):
    with closing(HTTPConnection("127.0.0.1", nginx.port, timeout=PATIENCE)) as connection:
        for _ in range(count):
            connection.request("GET", "/page", headers={"Accept-Encoding": "gzip"})
            assert connection.getresponse().read()


def named(lab, cgroup, options=""):
    needs("named")
    port, directory = free_port(), lab.directory
    (directory / "named.conf").write_text(NAMED.format(directory=directory, port=port, options=options))
    (directory / "zone").write_text(ZONE)
    (directory / "queries").write_text("www.example.test A\n")
    server = lab.spawn(["named", "-g", "-n", 2, "-c", directory / "named.conf"], cgroup, stderr=subprocess.PIPE)
    assert any(line.endswith(" running\n") for line in server.stderr)
    server.port = port
    return server


def dnsperf(lab, server, *options):
    """The latency of each query that was answered."""
    printed = run("dnsperf", "-s", "127.0.0.1", "-p", server.port, "-d", lab.directory / "queries", "-v", *options)
    return [round(float(line.split()[-1]) * 1e9) for line in printed.splitlines() if line.startswith("> NOERROR")]


def redis(lab, cgroup, prefix=()):
    needs("redis-server")
    port = free_port()
    options = ["--port", port, "--bind", "127.0.0.1", "--save", "", "--unixsocket", "redis.sock"]
    return listening(lab.spawn([*prefix, "redis-server", *options], cgroup, cwd=lab.directory), port)


def hey(lab, url, *options):
    printed = run("hey", "-o", "csv", *options, url)
    (lab.directory / "hey.csv").write_text(printed)
    rows = list(csv.DictReader(printed.splitlines()))
    assert {row["status-code"] for row in rows} == {"200"}
    return [round(float(row["response-time"]) * 1e9) for row in rows]


def h2load(lab, url, *options):
    log = lab.directory / "h2load.log"
    log.unlink(missing_ok=True)
    run("h2load", f"--log-file={log}", *GZIP, *options, url)
    return [int(line.split()[2]) * 1000 for line in log.read_text().splitlines()]
