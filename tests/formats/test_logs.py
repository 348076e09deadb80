"""Each log format, written here from the traced requests so that the right answer is known."""

import gzip
import json
from datetime import datetime, timedelta, timezone

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.lab import MS, refusal
from tracer.cli.reading import Reading
from tracer.errors import CgtraceError
from tracer.logs import reader
from tracer.recording.reader import Recording

SECOND = 1000 * MS


def date(ns, form="%Y-%m-%dT%H:%M:%S.%fZ", hours=0):
    return datetime.fromtimestamp(ns / 1e9, timezone(timedelta(hours=hours))).strftime(form)


def span(start, length):
    spans = [
        {"name": "/a", "kind": kind, "startTimeUnixNano": str(start), "endTimeUnixNano": start + length}
        for kind in (2, 3)
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})


def k6_points(start, length):
    data = {
        "time": date(start + length, "%Y-%m-%dT%H:%M:%S.%f+02:00", 2),
        "value": length / MS,
        "tags": {"name": "/a?token=x"},
    }
    return "\n".join(
        json.dumps({"metric": name, "type": "Point", "data": data}) for name in ("http_reqs", "http_req_duration")
    )


# The tool, a header, and a row from a start and a duration in nanoseconds.
LOGS = {
    "k6 json": ("k6", '{"type":"Metric","data":{"name":"http_req_duration"},"metric":"http_req_duration"}', k6_points),
    "k6 csv": (
        "k6",
        "metric_name,timestamp,metric_value,name",
        lambda s, d: f"http_req_duration,{(s + d) // 1000},{d / MS},/a\nvus,1,1,",
    ),
    "vegeta json": (
        "vegeta",
        "",
        lambda s, d: json.dumps({"seq": 1, "code": 200, "timestamp": date(s), "latency": d, "url": "/a"}),
    ),
    "vegeta csv": ("vegeta", "", lambda s, d: f"{s},200,{d},0,5,,ZG9uZQ==,,1,GET,/a,"),
    "JMeter": (
        "JMeter",
        "timeStamp,elapsed,label,responseMessage",
        lambda s, d: (
            f'{s // MS},{round(d / MS)},/a,"two\nlines"\n{s // MS},9999,t,Number of samples in transaction : 1'
        ),
    ),
    "JMeter, stamping the end": (
        "JMeter",
        "timeStamp\telapsed\tlabel",
        lambda s, d: f"{(s + d) // MS}\t{round(d / MS)}\t/a",
    ),
    "JMeter, no header, local dates": (
        "JMeter",
        "",
        lambda s, d: f"{date(s, '%Y/%m/%d %H:%M:%S.%f', 5.5)[:-3]},{round(d / MS)},/a,200,OK,t,text,true,5",
    ),
    "hey": (
        "hey",
        "response-time,DNS+dialup,status-code,offset",
        lambda s, d: f"{d / 1e9:.4f},0.0000,200,{s % (10**6 * SECOND) / 1e9:.4f}",
    ),
    "h2load": ("h2load", "", lambda s, d: f"{s // 1000}\t200\t{d // 1000}"),
    "Envoy": (
        "Envoy",
        "",
        lambda s, d: (
            f'[{date(s)[:-4]}Z] "GET /a HTTP/1.1" 200 - 0 5 {round(d / MS)} 3 "-" "curl" "id" "host" "10.0.0.1:80"'
        ),
    ),
    "Istio": (
        "Envoy",
        "",
        lambda s, d: f'[{date(s)[:-4]}Z] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 5 {round(d / MS)} 3 "-" "curl"',
    ),
    "nginx": (
        "nginx",
        "",
        lambda s, d: (
            f'::1 - - [04/Jan/2027:10:00:00 +0000] "GET /a?v=1.234 HTTP/1.1" 200 5 {(s + d) / 1e9:.3f} '
            f"{d / 1e9:.3f} 9.999"
        ),
    ),
    "Envoy Gateway": (
        "Envoy",
        "",
        lambda s, d: json.dumps(
            {"start_time": date(s), "duration": round(d / MS), "response_code": 200, "x-envoy-origin-path": "/a"}
        ),
    ),
    "Caddy": (
        "Caddy",
        "",
        lambda s, d: json.dumps(
            {
                "ts": (s + d) / 1e9,
                "logger": "http.log.access",
                "request": {"method": "GET", "uri": "/a"},
                "duration": d / 1e9,
            }
        ),
    ),
    "Traefik": (
        "Traefik",
        "",
        lambda s, d: json.dumps(
            {"Duration": d, "RequestPath": "/a", "StartUTC": date(s), "time": date(s + d)[:19] + "Z"}
        ),
    ),
    "HAProxy": (
        "HAProxy",
        "",
        lambda s, d: (
            f"192.0.2.2:4000 [{date(s, '%d/%b/%Y:%H:%M:%S.%f', -8)[:-3]}] web web/s1 0/0/0/1/{round(d / MS)} 200 9 - - "
            '---- 1/1/0/0/0 0/0 "GET https://shop.test/a HTTP/2.0"'
        ),
    ),
    "oha": (
        "oha",
        "request-start,DNS,DNS+dialup,Response-delay,request-duration,bytes,status",
        lambda s, d: f"{s % (10**6 * SECOND) / 1e9},0,0,0,{d / 1e9},5,200",
    ),
    "an app's logger": (
        "JSON Lines",
        "",
        lambda s, d: json.dumps({"level": "info", "time": date(s + d), "path": "/a", "latency_ms": d / MS}),
    ),
    "OTLP": ("OTLP", "", span),
    "plain": ("CSV", "start_ns,duration_ns", lambda s, d: f"{s},{d}"),
    "plain, no units": ("CSV", "start,duration", lambda s, d: f"{s / 1e9},{d / 1e9}"),
    "plain, from a spreadsheet": (
        "CSV",
        '\ufeffLoad test\r\n\r\n"Start Time";"Latency (ms)"\r',
        lambda s, d: f"{date(s, '%d.%m.%Y %H:%M:%S,%f')};{d / MS:.3f}\r\n;\r".replace(
            f"{d / MS:.3f}", f"{d / MS:.3f}".replace(".", ",")
        ),
    ),
    "plain, start and end": ("JSON Lines", "", lambda s, d: json.dumps({"Start": date(s), "End": date(s + d)})),
    "plain, units in values": ("JSON Lines", "", lambda s, d: json.dumps({"ts": s / MS, "duration": f"{d / MS}ms"})),
}


def log_text(released, name, shift=0):
    _, header, row = LOGS[name]
    origin = Recording(released.file).header.wall_ns + shift
    rows = [row(origin + each["start_ns"], each["end_ns"] - each["start_ns"]) for each in released.timeline["requests"]]
    return "\n".join([header] * bool(header) + rows) + "\n"


def joined(released, path, text, **options):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return orjson.loads(orjson.dumps(Reading(released.file, log=path, **options).run().summary))


@pytest.mark.parametrize("name", LOGS)
def test_every_format_gives_the_answer_of_the_sockets_even_when_shifted(released, tmp_path, name):
    traced = released.summary["requests"]
    plain, shifted = (
        joined(released, tmp_path / "log", log_text(released, name, shift))["requests"] for shift in (0, 3 * SECOND)
    )
    for logged in (plain, shifted):
        assert (logged["source"], logged["count"]) == (LOGS[name][0], traced["count"])
        assert logged["matched"] >= 0.99 * traced["count"]
        assert logged["latency_ns"] == pytest.approx(traced["latency_ns"], rel=0.01, abs=MS)
        assert logged["tail"] == pytest.approx(traced["tail"], abs=0.02)
        assert [each["label"] for each in logged["labels"]] in ([], ["/a"])
    assert plain["clock_offset_ns"] - shifted["clock_offset_ns"] == pytest.approx(3 * SECOND, abs=MS)


def test_blocks_line_ends_and_gzip_change_nothing(released, tmp_path, monkeypatch):
    text = log_text(released, "JMeter")
    whole = joined(released, tmp_path / "log", text)
    monkeypatch.setattr(reader, "BLOCK", 1000)
    assert joined(released, tmp_path / "log", text.replace("\n", "\r")) == whole
    assert joined(released, tmp_path / "log", text) == whole
    assert joined(released, tmp_path / "log", gzip.compress(text.encode())) == whole


def test_requests_that_match_nothing_take_the_parts_of_the_whole_target(released, tmp_path):
    burst = max(released.timeline["bursts"], key=lambda each: each["end_ns"] - each["start_ns"])
    text = f"start_ns,duration_ms\n{burst['start_ns'] + 2 * MS},20\n"
    requests = joined(released, tmp_path / "log", text, clock_offset=0)["requests"]
    assert (requests["matched"], requests["clock_offset_is"], requests["tail"]["throttled"]) == (0, "given", 1)


@pytest.mark.parametrize("name", ["k6 json", "hey", "nginx", "OTLP", "h2load"])
def test_a_last_line_cut_short_is_dropped_and_counted(released, tmp_path, name):
    text, count = log_text(released, name), released.summary["requests"]["count"]
    cut = joined(released, tmp_path / "log", text[: -3 if name == "hey" else -15])["requests"]
    assert (cut["count"], cut["cut_lines"]) == (count - 1, 1)
    assert joined(released, tmp_path / "log", text.rstrip())["requests"]["count"] == count


@pytest.mark.parametrize("name", ["k6 json", "JMeter", "plain, from a spreadsheet", "OTLP"])
def test_a_bad_line_is_named(released, tmp_path, name):
    lines = log_text(released, name).split("\n")
    lines.insert(31, "oops,1;2")
    with pytest.raises(CgtraceError, match=r"^line 32 of"):
        joined(released, tmp_path / "log", "\n".join(lines))


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("metric_name,timestamp,metric_value\n" + "http_req_duration,1799000000,5\n" * 3, "K6_CSV_TIME_FORMAT"),
        ('::1 - - [04/Jan/2027:10:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "curl"\n', "$msec $request_time"),
        ("Type,Name,Request Count,Failure Count\nGET,/,5,0\n", "aggregates only"),
        ('{"root_group":{},"metrics":{}}', "--out json"),
        ("start_ms,duration_ms\n1600000000123,5\n1600000000456,5\n", "--clock-offset"),
        ("start_ms,duration_ms\n", "no requests"),
        ("", "empty"),
        ("dear diary\n", "not a request log"),
    ],
)
def test_an_unusable_log_is_refused_with_the_fix(released, tmp_path, text, fix):
    (tmp_path / "log").write_text(text)
    assert fix in refusal("report", released.file, "--requests", tmp_path / "log")


def test_a_log_from_an_hour_later_needs_its_offset(released, tmp_path):
    text = log_text(released, "h2load", 3600 * SECOND)
    with pytest.raises(CgtraceError, match="does not overlap"):
        joined(released, tmp_path / "log", text)
    assert joined(released, tmp_path / "log", text, clock_offset=-3600 * SECOND)["verdict"]["cause"] == "throttled"


@given(
    st.sampled_from(list(LOGS)),
    st.lists(
        st.tuples(st.integers(0, 1500), st.integers(0, 30), st.text('",;\t\n\0\r{}[]:-.e9 \\', max_size=12)), max_size=4
    ),
)
@settings(max_examples=120)
def test_a_mangled_log_gives_a_report_or_one_line(released, tmp_path, name, edits):
    text = log_text(released, name)[:3000]
    for place, removed, inserted in edits:
        text = text[:place] + inserted + text[place + removed :]
    try:
        assert joined(released, tmp_path / "log", text)["requests"]["count"]
    except CgtraceError as error:
        assert "\n" not in str(error)


def test_a_comma_that_may_part_thousands_is_named(released, tmp_path):
    with pytest.raises(CgtraceError, match=r"^line 3 .*'1,234'"):
        joined(released, tmp_path / "log", 'start_ms,duration_ms\n10,56\n20,"1,234"\n')


def test_the_zone_of_a_log_far_longer_than_the_trace(released, tmp_path):
    name, count = "JMeter, no header, local dates", released.summary["requests"]["count"]
    origin = Recording(released.file).header.wall_ns
    later = "".join(LOGS[name][2](origin + second * SECOND, MS) + "\n" for second in range(10, 3600))
    requests = joined(released, tmp_path / "log", log_text(released, name) + later)["requests"]
    assert (requests["count"], requests["clock_offset_ns"]) == (count, pytest.approx(-19_800 * SECOND, abs=MS))
