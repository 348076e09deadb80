"""Reading the end of a long recording, and one of many short-lived cgroups. Usage: python -m bench.seeking"""

import time
from dataclasses import replace

from bench.common import laboratory, show
from tests import client
from tests.lab import IS_V2
from tests.simulator.world import write
from tracer.arrays.records import by_name
from tracer.diagnose.action import prognosis_of
from tracer.diagnose.verdict import diagnose
from tracer.measure.measures import Measures
from tracer.model.records import Records
from tracer.model.trace import Selection
from tracer.reconstruct.reconstruction import reconstruct
from tracer.recording.reader import Recording
from tracer.units import SECOND
from tracer.whatif.predict import Replays
from tracer.whatif.sample import Sampler

HOUR, LOOP = 3600, 10
JOBS = """
for number in $(seq $1); do
    job=$0/job-$number
    mkdir $job
    echo 1000 >$job/$2
    sh -c 'echo $$ >$0/cgroup.procs; exec true' $job
    until rmdir $job 2>/dev/null; do :; done
done
"""


def shifted(chunk, by):
    tables = {name: replace(table, ts=table.ts + by) for name, table in by_name(chunk.records).items()}
    clock = tuple(each + by for each in chunk.clock)
    return replace(chunk, start=chunk.start + by, end=chunk.end + by, clock=clock, records=Records(**tables))


def an_hour(lab):
    """Ten real seconds of a throttled server, over and over."""
    server = lab.server(lab.cgroup(50), "thread_pool")
    with lab.recording("--pid", server.pid) as recording:
        client.on_schedule(
            server.address, sorted(client.poisson("burn 0.2", 600, LOOP + 1) + client.clumps("burn 1", 40, LOOP, 1.03))
        )
    source = Recording(recording.file)
    opening, *loop = (chunk for chunk in source.chunks() if chunk.end <= LOOP * SECOND)
    turns = (shifted(chunk, start * SECOND) for start in range(0, HOUR, LOOP) for chunk in loop)
    return write(lab.directory / "hour.cgtrace", source.header, (each for part in ([opening], turns) for each in part))


def replay_of(recording):
    """What the replay adds to a report: keeping its sample, and then all that the verdict asks of it."""
    source, sampler, keeping = Recording(recording.file), Sampler(), 0
    measures = Measures(source.header)
    for step in reconstruct(source.header, source.chunks(), Selection()):
        measures.add(step)
        began = time.perf_counter()
        sampler.add(step)
        keeping += time.perf_counter() - began
    evidence, began = measures.evidence(), time.perf_counter()
    prognosis = prognosis_of(evidence, diagnose(evidence), Replays(evidence, sampler))
    print(f"  the replay adds {keeping:.2f} + {time.perf_counter() - began:.2f} s: {prognosis.text}")


def short_lived(lab, count):
    parent = lab.cgroup()
    if IS_V2:
        parent.write("cgroup.subtree_control", "+cpu")
    with lab.recording("--cgroup", parent.path) as recording:
        lab.spawn(["sh", "-c", JOBS, parent.directory, count, "cpu.max" if IS_V2 else "cpu.cfs_quota_us"]).wait()
    assert len(recording.report()["cgroups"]) >= count
    return recording


def main():
    with laboratory() as lab:
        hour = an_hour(lab)
        last = hour.report("--from", f"{HOUR - LOOP}s")
        print(
            f"An hour, {hour.file.stat().st_size / 1e6:.0f} MB; its last {LOOP} s have {last['switches']:,} switches "
            f"and {last['requests']['count']:,} requests"
        )
        replay_of(hour)
        show("report --from", "report", hour.file, "--from", f"{HOUR - LOOP}s")
        hour.file.write_bytes(hour.file.read_bytes()[:-1])
        show("the same, cut short and so with no index", "report", hour.file, "--from", f"{HOUR - LOOP}s")
        for count in (400, 4000, 12_000):
            show(f"report, {count:,} short-lived cgroups", "report", short_lived(lab, count).file)


if __name__ == "__main__":
    main()
