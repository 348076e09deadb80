"""Loss, disk, and each reading command's time and memory. Usage: python -m bench.reading [MILLIONS OF SWITCHES...]"""

import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

from bench.common import (
    SCHEDULER_EVENTS,
    WITH_TRACEFS,
    estimate,
    interleaved,
    laboratory,
    on_cpu,
    pingpong,
    show,
    timed,
)
from tests import client, servers
from tests.lab import cgtrace

PEER_SWITCHES = 5_000_000


def record_switches(lab, count):
    group = lab.cgroup(100 * os.cpu_count())
    loads = [pingpong(lab, group, cpu) for cpu in range(os.cpu_count())]
    with lab.recording("--cgroup", group.path) as recording:
        for load in loads:
            load.start(count // len(loads))
        for load in loads:
            load.result()
    summary = recording.report()
    rate, size = summary["switches"] * 1e9 / summary["duration_ns"], recording.file.stat().st_size / summary["switches"]
    print(
        f"{summary['switches']:,} switches at {rate:,.0f} a second: {summary['lost_events']} lost, {size:.1f} bytes "
        "each"
    )
    assert summary["switches"] > 0.99 * count
    return recording


def beside_perf(lab, recording):
    data = lab.directory / "perf.data"
    perf = [*shlex.split("perf record -q -R -c 1 -m 16M --sample-cpu"), "-e", SCHEDULER_EVENTS, "-o", data, "--"]
    subprocess.run(
        [*WITH_TRACEFS, *perf, *on_cpu(0), lab.compiled("pingpong")],
        input=str(PEER_SWITCHES),
        text=True,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    trials = {
        "cgtrace report": lambda: timed("report", recording.file),
        "perf sched latency": lambda: timed("perf", "sched", "-i", data, "latency", cgtrace=False),
    }
    ours, theirs = interleaved(trials, 5).values()
    print(f"  perf: {data.stat().st_size / PEER_SWITCHES:.0f} bytes a switch, read in {np.median(theirs[:, 0]):.1f} s")
    print(f"  report is {estimate(np.median, theirs[:, 0] / ours[:, 0])} times as fast")
    data.unlink()


def write_logs(lab, recording):
    cgtrace("export", recording.file, "--format", "parquet", "-o", lab.directory / "rows", "--force")
    start, length = pl.col("start_time").cast(pl.Int64), pl.col("end_ns") - pl.col("start_ns") + 60_000
    rows = pl.read_parquet(lab.directory / "rows/requests.parquet")
    rows.select(start // 1000, status=200, length=length // 1000).write_csv(
        lab.directory / "h2load", separator="\t", include_header=False
    )
    stamp = pl.col("start_time").dt.to_string("%Y-%m-%dT%H:%M:%S%.9fZ")
    url = pl.format("http://localhost/item/{}", pl.int_range(pl.len()) % 20)
    rows.select(seq=pl.int_range(pl.len()), code=200, timestamp=stamp, latency=length, url=url).write_ndjson(
        lab.directory / "vegeta"
    )


def open_in_browser(file):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(file.as_uri())
        page.wait_for_selector("body[data-ready]")
        print(
            f"    the page is {file.stat().st_size / 1e6:.1f} MB and opens in "
            f"{page.evaluate('performance.now()') / 1000:.1f} s"
        )


def every_command(lab, recording):
    file, out = recording.file, lab.directory / "out"
    print(f"{json.loads(cgtrace('report', file, '--json').stdout)['requests']['count']:,} requests")
    write_logs(lab, recording)
    show("report", "report", file)
    for log in ("h2load", "vegeta"):
        show(f"report --requests ({log})", "report", file, "--requests", lab.directory / log)
    show("whatif, ten limits", "whatif", file, *(f"--limit={limit}00m" for limit in range(1, 11)))
    show("diff", "diff", file, file)
    for kind in ("json", "perfetto", "parquet"):
        show(f"export {kind}", "export", file, "--format", kind, "-o", out.with_suffix(f".{kind}"), "--force")
    show("report --html", "report", file, "--html", out.with_suffix(".html"), "--force")
    open_in_browser(out.with_suffix(".html"))


def main(millions):
    with laboratory() as lab:
        for count in (each * 1_000_000 for each in millions):
            recording = record_switches(lab, count)
            show("report", "report", recording.file)
            if count == PEER_SWITCHES:
                beside_perf(lab, recording)
            recording.file.unlink()
        server = lab.server(lab.cgroup(20))
        with lab.recording("--pid", server.pid) as recording:
            client.on_schedule(server.address, client.poisson("burn 1", 150, 7))
        every_command(lab, recording)
        server = servers.redis(lab, lab.cgroup(50))
        for count in (100_000, 1_000_000):
            with lab.recording("--pid", server.pid) as recording:
                servers.run("redis-benchmark", "-p", server.port, "-n", count, "get", "key")
            every_command(lab, recording)


if __name__ == "__main__":
    main([int(each) for each in sys.argv[1:]] or [5, 50])
