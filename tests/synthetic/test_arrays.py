"""The array algorithms, against the obvious way of doing each."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.lab import percentile
from tracer.arrays import runs, tables, track
from tracer.arrays.histogram import GroupHistograms, Histogram, bucket_of, cells_of
from tracer.arrays.intervals import Intervals
from tracer.arrays.spans import disjoint, union, union_by_group
from tracer.arrays.spool import Spool
from tracer.measure import bursts
from tracer.model.table import GroupSpans, Spans

SPANS = st.lists(st.tuples(st.integers(0, 3), st.integers(-20, 80), st.integers(1, 30)), max_size=20).map(
    lambda spans: tables.from_rows(GroupSpans, [(start, start + length, key) for key, start, length in spans])
)


def rows(spans):
    return list(tables.rows(spans.group, spans.start, spans.end))


def moments(spans, key=None):
    return {time for group, start, end in rows(spans) if key in (None, group) for time in range(start, end)}


@given(SPANS, SPANS)
def test_intervals_cover_and_overlap_what_sets_do(held, asked):
    held = disjoint(held, held.group)
    intervals = Intervals(held, held.group)
    expected = [len(moments(held, key) & set(range(start, end))) for key, start, end in rows(asked)]
    assert intervals.covered(asked, asked.group).tolist() == expected
    found = intervals.overlaps(asked, asked.group)
    assert runs.sum_by(found.span, found.length, len(expected)).tolist() == expected


@given(SPANS)
def test_disjoint_spans_have_each_moment_of_their_key_once(spans):
    every = [(group, time) for group, start, end in rows(disjoint(spans, spans.group)) for time in range(start, end)]
    assert every == [(group, time) for group in range(4) for time in sorted(moments(spans, group))]


@given(SPANS, st.integers(1, 40))
def test_thinning_keeps_totals(held, grain):
    held, recent = disjoint(held, held.group), track.Track()
    recent.add(held, held.group)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"FINE_INTERVALS": 0, "GRAINS": [grain], "ALWAYS_FINE": -1}.items():
            patch.setattr(track, name, value)
        recent.forget(-99)
    everything = Spans(np.full(4, -99), np.full(4, 999))
    assert recent.covered(everything, np.arange(4)).tolist() == [len(moments(held, key)) for key in range(4)]


@given(SPANS)
def test_a_union_has_each_moment_once(spans):
    merged = union(spans)
    assert [time for span in tables.rows(merged.start, merged.end) for time in range(*span)] == sorted(moments(spans))


@given(SPANS)
def test_each_span_goes_into_a_union_of_its_own_group(spans):
    merged, went_into = union_by_group(spans)
    own = [(key, union(tables.take(spans, spans.group == key))) for key in range(4)]
    assert rows(merged) == [(key, *span) for key, each in own for span in tables.rows(each.start, each.end)]
    for (group, start, end), (into, first, last) in zip(rows(spans), rows(tables.take(merged, went_into)), strict=True):
        assert (group, first <= start, end <= last) == (into, True, True)


@given(st.lists(SPANS, max_size=4))
def test_bursts_do_not_depend_on_the_order_of_throttles(batches):
    piecemeal, at_once = bursts.BurstTally(), bursts.BurstTally()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bursts, "PAGE", 1)
        for batch in batches:
            piecemeal.add(batch)
    at_once.add(tables.concat(GroupSpans, batches))
    assert rows(piecemeal.result()) == rows(at_once.result())


@given(st.lists(st.sampled_from([0, 1, 255, 256, 65_535, 65_536, 70_000, 2**32 - 1]), max_size=30))
def test_key_order_is_a_stable_sort(keys):
    assert runs.key_order(np.array(keys, np.int64)).tolist() == sorted(range(len(keys)), key=keys.__getitem__)


@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=200))
def test_percentiles_are_within_one_percent(values):
    found = Histogram.of(np.array(values), bucket_of(np.array(values))).percentiles()
    exact = {f"p{p}": percentile(values, p) for p in (50, 90, 99)} | {"max": max(values)}
    assert found.named() == pytest.approx(exact, rel=0.01, abs=1)


@pytest.mark.parametrize("count", [10, 50_000], ids=["sparse", "dense"])
def test_the_histograms_of_many_groups(count):
    chance, histograms, expected = np.random.default_rng(1), GroupHistograms(), Counter()
    for groups in (np.array([7]), np.array([7, 2**32 - 1, 9])):
        places, values = chance.integers(len(groups), size=count), chance.integers(10**9, size=count)
        histograms.add(cells_of(groups, places, bucket_of(values), values))
        for group, bucket, value in tables.rows(groups[places], bucket_of(values), values):
            expected[group, bucket] += value
    cells = histograms.cells()
    assert {
        (group, bucket): total for group, bucket, total in tables.rows(cells.group, cells.bucket, cells.sum)
    } == expected
    assert cells.count.sum() == 2 * count


@given(st.lists(SPANS, max_size=5))
def test_a_spool_gives_every_row_back_in_order(batches):
    spool = Spool(Spans)
    for batch in batches:
        spool.add(batch)
    assert [time for batch in spool for time in batch.start] == sorted(
        time for batch in batches for time in batch.start
    )


def test_intervals_hours_apart_keep_their_lengths():
    starts = np.array([0, 10**13, 10**16])
    assert Intervals(Spans(starts, starts + 80)).covered(Spans(starts, starts + 99)).tolist() == [80] * 3
