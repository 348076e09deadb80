"""Logs as clusters write them: wrapped by a runtime, mixed with other output, and with rows that are no requests."""

import json
import random

import pytest

from tests.formats.test_logs import LOGS, SECOND, date, joined, log_text, span
from tests.lab import MS
from tracer.errors import CgtraceError
from tracer.logs import reader
from tracer.recording.reader import Recording

NOW = 1_799_000_000_123 * MS
STAMP = "2027-01-04T18:11:40.000000001Z"


def docker(text):
    return json.dumps({"log": text, "stream": "stdout", "time": STAMP}, separators=(",", ":"))


WRAPPINGS = {
    "none": lambda line: line,
    "CRI": lambda line: f"{STAMP} stdout F {line}",
    "CRI, in parts": lambda line: f"{STAMP} stdout P {line[:30]}\n{STAMP} stdout F {line[30:]}",
    "CRI, in parts around another stream": lambda line: (
        f"{STAMP} stdout P {line[:30]}\n{STAMP} stderr F \n{STAMP} stdout F {line[30:]}"
    ),
    "Docker": lambda line: docker(line + "\n"),
    "Docker, in parts": lambda line: docker(line[:30]) + "\n" + docker(line[30:] + "\n"),
    "kubectl": lambda line: f"[pod/web-7d9f/app] {STAMP} {line}",
    "compose": lambda line: f"web-1  | {line}",
    "syslog": lambda line: f"Jan  4 18:11:39 node-1 web[12]: {line}",
}
OTHER_OUTPUT = [
    f"{STAMP[:-4]}Z\tinfo\tads\treconnected",
    '{"level":"info","ts":1799000000.5,"msg":"ready","request":1,"duration":0.5}',
]


def read(tmp_path, *lines):
    (tmp_path / "log").write_text("\n".join(lines) + "\n")
    return reader.read_log(tmp_path / "log")


def milliseconds(log):
    return [round(each / MS) for each in log.rows.duration]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("name", ["Istio", "Envoy Gateway", "nginx", "Caddy", "Traefik", "HAProxy", "an app's logger"])
def test_any_access_log_may_be_wrapped_and_mixed(tmp_path, monkeypatch, name, wrapping):
    source, _, row = LOGS[name]
    first, second, third = (row(NOW + number * SECOND, length * MS) for number, length in enumerate((3, 48, 2)))
    monkeypatch.setattr(reader, "BLOCK", 60_000)
    lines = [*OTHER_OUTPUT * 120, first, *OTHER_OUTPUT * 400, second, third]
    log = read(tmp_path, *map(WRAPPINGS[wrapping], lines))
    assert (log.format.name, milliseconds(log), log.labels) == (source, [3, 48, 2], ["/a"])
    assert log.left_out == {"line of other output": 1040}


def istio(length, request="GET /a HTTP/1.1", status=200, cluster="inbound|80||"):
    return (
        f'[{date(NOW)[:-4]}Z] "{request}" {status} - via_upstream - "-" 0 9 {length} 1 "-" "curl" "id" "web" '
        f'"192.0.2.1:80" {cluster} 127.0.0.6:1 192.0.2.1:80 192.0.2.2:2 - default'
    )


def istio_json(length, request="GET /a HTTP/1.1", status=200, cluster="inbound|80||"):
    fields = {"start_time": date(NOW), "duration": length, "response_code": status, "upstream_cluster": cluster}
    return json.dumps(fields | {"protocol": None if request == "- - -" else "HTTP/1.1"})


@pytest.mark.parametrize("line", [istio, istio_json])
def test_only_what_a_sidecar_served_is_a_request(tmp_path, line):
    outbound = [line(7, cluster="outbound|81||db"), line(8, cluster="PassthroughCluster")]
    log = read(tmp_path, *outbound, line(3), line(4000, "- - -", 0), line(9000, status=101), line(48))
    assert milliseconds(log) == [3, 48]
    assert log.left_out == {"outbound call": 2, "TCP connection": 1, "upgraded connection": 1}
    assert milliseconds(read(tmp_path, *outbound)) == [7, 8], "a gateway has no other kind"


def test_jmeters_samples_count_once(tmp_path):
    def rows(*samples):
        lines = (f"{NOW // MS};{elapsed};{label};{message}" for elapsed, label, message in samples)
        return milliseconds(read(tmp_path, "timeStamp;elapsed;label;responseMessage", *lines))

    transaction = (70, "Checkout", "Number of samples in transaction : 2")
    parts = [(10, "Page-0", "Found"), (38, "Page-1", "OK"), (30, "Page-1-0", "OK"), (0, "Debug Sampler", "OK")]
    assert rows((48, "Page", "OK"), *parts, (5, "step-0", "OK"), (6, "step-1", "OK"), transaction) == [48, 5, 6]
    assert rows(transaction, transaction) == [70, 70]
    assert rows((56, "a", "OK"), ("1.061", "a", "OK"), ("12,001", "a", "OK")) == [56, 1061, 12001]


@pytest.mark.parametrize("indent", [None, 2])
def test_ghz(released, tmp_path, indent):
    origin, traced = Recording(released.file).header.wall_ns, released.timeline["requests"]
    details = [
        {"timestamp": date(origin + each["end_ns"]), "latency": each["end_ns"] - each["start_ns"], "status": "OK"}
        for each in traced
    ]
    text = json.dumps({"latencyDistribution": [{"percentage": 10, "latency": 1}], "details": details}, indent=indent)
    logged = joined(released, tmp_path / "log", text)["requests"]
    assert (logged["source"], logged["count"], logged["matched"]) == ("ghz", len(traced), len(traced))
    with pytest.raises(CgtraceError, match="cut short"):
        joined(released, tmp_path / "log", text[:-50])


def test_otlp_among_metrics_and_with_an_empty_attribute(tmp_path):
    document = json.loads(span(NOW, 3 * MS))
    document["resourceSpans"][0]["resource"] = {"attributes": [{"key": "host.name"}]}
    assert milliseconds(read(tmp_path, '{"resourceMetrics":[]}', json.dumps(document))) == [3]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([span(NOW, MS).replace('"kind": 2', '"kind": 1')], "spans, but none of a server"),
        (['{"start":17990', *[json.dumps({"start": date(NOW), "duration_ms": 3})] * 2], "^line 1 of"),
        ([istio(4000, "- - -", 0)] * 2, "no requests, only 2 TCP connections"),
        ([f"{STAMP} stdout F {OTHER_OUTPUT[0]}"], "no access lines"),
        (['::1 - - [04/Jan/2027:10:00:00 +0000] "GET / HTTP/1.1" 200 5 "-" "-" 1 "web" "-" 3ms'], "accesslog.format"),
        (["192.0.2.2:4000 [04/Jan/2027:18:11:39.101] web web/s1 0/0/5007 212 -- 0/0/0/0/3 0/0"], "option httplog"),
        (["duration (ms),status,error", "1.43,OK,"], "-O json"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, lines, cause):
    with pytest.raises(CgtraceError, match=cause):
        read(tmp_path, *lines)


@pytest.mark.parametrize(("name", "edge"), [("plain, units in values", "start"), ("an app's logger", "end")])
def test_which_edge_a_time_marks_is_found_and_said(released, tmp_path, name, edge):
    summary = joined(released, tmp_path / "log", log_text(released, name))
    assert summary["requests"]["stamps"] == edge
    assert f"Its times are the {edge}s of the requests, as found from the trace." in summary["notes"]


@pytest.mark.parametrize("seed", range(6))
def test_a_log_of_another_run_gets_no_verdict(released, tmp_path, seed):
    chance, origin, traced = random.Random(seed), Recording(released.file).header.wall_ns, released.timeline["requests"]
    first, last = min(each["start_ns"] for each in traced), max(each["end_ns"] for each in traced)
    starts = [origin + chance.randrange(first, last) for _ in range(300)]
    text = "".join(f"{start},{chance.randrange(MS, (5, 200)[seed % 2] * MS)}\n" for start in starts)
    with pytest.raises(CgtraceError, match="does not fit this trace"):
        joined(released, tmp_path / "log", "start_ns,duration_ns\n" + text)


def rewritten(released, name, change):
    """`change` gives the rows that the log has for a traced start and length."""
    origin, (_, header, row) = Recording(released.file).header.wall_ns, LOGS[name]
    traced = ((origin + each["start_ns"], each["end_ns"] - each["start_ns"]) for each in released.timeline["requests"])
    return "\n".join([header, *(row(*each) for pair in traced for each in change(*pair))]).lstrip() + "\n"


def test_the_clock_wins_over_a_busier_run_in_the_same_log(released, tmp_path):
    text = rewritten(released, "h2load", lambda s, d: [(s, d), *[(s + 60 * SECOND, d)] * 5])
    logged = joined(released, tmp_path / "log", text)["requests"]
    assert (logged["count"], logged["clock_offset_ns"]) == (260, pytest.approx(0, abs=MS))


def test_a_rerun_on_the_same_schedule_is_not_moved_onto_the_trace(released, tmp_path):
    with pytest.raises(CgtraceError, match="does not overlap"):
        joined(
            released, tmp_path / "log", rewritten(released, "h2load", lambda s, d: [(s + 60 * SECOND, min(d, 4 * MS))])
        )


def test_other_replicas_requests_are_left_out(released, tmp_path):
    chance = random.Random(1)
    text = rewritten(released, "Caddy", lambda s, d: [(s, d), *((s + chance.randrange(300 * MS), MS) for _ in "ab")])
    logged = joined(released, tmp_path / "log", text)["requests"]
    assert (logged["count"], logged["latency_ns"]) == (
        260,
        pytest.approx(released.summary["requests"]["latency_ns"], abs=MS),
    )


@pytest.mark.parametrize("length", [0, MS])
def test_a_log_that_starts_its_clock_at_the_read_does_not_clear_the_limit(released, tmp_path, length):
    summary = joined(released, tmp_path / "log", rewritten(released, "nginx", lambda s, d: [(s + d - length, length)]))
    assert (summary["verdict"], summary["requests"]["source"]) == (released.verdict, "nginx")


def test_a_log_from_across_a_network_fits(released, tmp_path):
    chance, origin, rows = random.Random(1), Recording(released.file).header.wall_ns, ["start_ns,end_ns"]
    for each in released.timeline["requests"]:
        there, back = (chance.randrange(5 * MS, 9 * MS) for _ in range(2))
        rows.append(f"{origin + each['start_ns'] - there},{origin + each['end_ns'] + back}")
    assert joined(released, tmp_path / "log", "\n".join(rows) + "\n")["verdict"]["cause"] == "throttled"
