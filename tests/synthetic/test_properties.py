"""In random worlds: how a trace is cut up changes nothing, and no stage changes what it is given."""

import random
from dataclasses import replace

import pytest

from tests.simulator.probes import ERAS
from tests.simulator.scripts import TICK, Call, Run, Sleep, hand_off, repeat, serve, work_on
from tests.simulator.world import World
from tracer.arrays import tables
from tracer.arrays.records import by_name
from tracer.diagnose.summary import summarise
from tracer.logs.traced import TracedCollector
from tracer.measure.charts import charts_of
from tracer.measure.glance import Glance
from tracer.measure.measures import Measures
from tracer.measure.timeline import TimelineRows
from tracer.measure.variation import Variation
from tracer.model.records import Role, Transport
from tracer.model.table import Table
from tracer.model.trace import Selection
from tracer.reconstruct.reconstruction import reconstruct
from tracer.recording import keyframes, reader
from tracer.units import MS, SECOND
from tracer.whatif.answer import Question, answer
from tracer.whatif.predict import Replays
from tracer.whatif.sample import Sampler

SEEDS = range(24)
COUNTED = ("cpu_ns", "throttled_ns", "stalled_ns")


def random_trace(seed, duration=2 * SECOND):
    chance, world = random.Random(seed), World(era=ERAS[seed % len(ERAS)])

    def ticks(low, high):
        return chance.randint(low, high) * TICK

    world.cgroup("/pod", chance.choice([0, ticks(70, 120)]))
    app, side = (
        world.cgroup("/pod/app", (period := chance.choice([50 * MS, 100 * MS])) // 25 + ticks(0, 6), period),
        world.cgroup("/pod/side"),
    )
    ports = [world.port(80), world.port(53, Transport.UDP), world.port(81)]
    for port in ports[:2]:
        world.thread(f"server {port.number}", app, serve(port), cpu=chance.randrange(2))
    jobs = world.queue()
    world.thread("reader", app, hand_off(ports[2], jobs))
    world.thread("worker", app, work_on(jobs), cpu=1)
    world.thread("sharer", side, repeat(Run(ticks(1, 40)), Sleep(ticks(20, 200))), cpu=1, role=Role.SHARER)
    world.thread("hog", world.cgroup("/hog"), repeat(Run(ticks(1, 20)), Sleep(ticks(10, 60))), role=Role.NONE)
    world.thread("keeper", side, [Sleep(duration)])
    for number in range(3):
        world.thread(f"job {number}", side, [Run(ticks(1, 60))], born=ticks(1, duration // TICK - 1))
    for _ in range(30 * duration // SECOND):
        work = [Run(ticks(1, 12)), *chance.choice([[], [], [Sleep(ticks(1, 30))], [Call(ticks(4, 30))]]), Run(TICK)]
        chance.choice(ports).request(ticks(0, duration // TICK - 1), work)
    return world.run(duration), chance


def canonical(timeline):
    """Rows that start at the same time may come in any order."""
    return {name: sorted(rows, key=str) if isinstance(rows, list) else rows for name, rows in timeline.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_moving_chunk_boundaries_changes_nothing(tmp_path, seed):
    trace, chance = random_trace(seed)
    # Half of them fall on the very moment of some record.
    edges = [chance.randrange(1, trace.duration) for _ in range(12)] + chance.choices(
        trace.records.switch.ts.tolist(), k=12
    )
    usual, moved = (canonical(trace.recording(tmp_path, each).export("--min-wait", 0)) for each in ([], edges))
    assert usual["summary"]["requests"]["delayed_by_throttle"]
    assert moved == usual


@pytest.mark.parametrize("seed", SEEDS)
def test_cutting_a_span_changes_nothing(tmp_path, seed):
    trace, chance = random_trace(seed)
    recording, cut = trace.recording(tmp_path), f"{chance.randrange(1, trace.duration)}ns"
    whole, halves = recording.timeline, [recording.export("--to", cut), recording.export("--from", cut)]
    assert sorted(halves[0]["requests"] + halves[1]["requests"], key=str) == sorted(whole["requests"], key=str)
    assert sum(each["summary"]["switches"] for each in halves) == whole["summary"]["switches"]
    for table, name, keys in (("cgroups", "path", COUNTED), ("threads", "comm", trace.world.threads[0].times())):
        for row in whole["summary"][table]:
            parts = [each for half in halves for each in half["summary"][table] if each[name] == row[name]]
            assert {key: sum(each[key] for each in parts) for key in keys} == {key: row[key] for key in keys}


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_starting_at_a_keyframe_changes_nothing(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(keyframes, "INTERVAL", SECOND)
    trace, chance = random_trace(seed, 8 * SECOND)
    recording, start = trace.recording(tmp_path), chance.randrange(6 * SECOND, 7500 * MS)
    assert next(reader.Recording(recording.file).chunks(start - 5 * SECOND)).start >= SECOND
    sought = recording.export("--from", f"{start}ns")
    monkeypatch.setattr(reader.Recording, "_keyframe_before", lambda *_: None)
    assert canonical(sought) == canonical(recording.export("--from", f"{start}ns"))


def frozen(value):
    """Any write to a column now fails."""
    if isinstance(value, Table):
        for column in tables.columns(value).values():
            column.flags.writeable = False
    elif hasattr(value, "__dataclass_fields__"):
        for each in vars(value).values():
            frozen(each)
    return value


def test_no_stage_writes_to_its_input():
    trace, _ = random_trace(0)
    chunks = [replace(chunk, records=frozen(chunk.records)) for chunk in trace.chunks()]
    measures, rows, sampler = Measures(trace.header), TimelineRows(0, with_states=True), Sampler()
    stages = [measures, rows, sampler, Glance(), Variation(), TracedCollector()]
    for step in reconstruct(trace.header, chunks, Selection(), with_provisional=True):
        for stage in stages:
            stage.add(frozen(step))
    evidence = frozen(measures.evidence())
    before = summarise(evidence, replays := Replays(evidence, sampler))
    assert len(charts_of(rows.result(evidence, None, []), evidence).requests) == evidence.requests.total
    assert answer(replays, evidence.limited_group(), Question()).requests == before.requests.count
    assert summarise(measures.evidence(), Replays(evidence, sampler)) == before
    assert all(not table.ts.flags.writeable for chunk in chunks for table in by_name(chunk.records).values())
