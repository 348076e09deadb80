"""What load tools and proxies write, as data."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tracer.units import MS, SECOND, US


class Rule(NamedTuple):
    """Rows in which a field matches an expression."""

    field: str
    pattern: str
    what: str  # one such row, for a note


@dataclass(frozen=True)
class Format:
    """Fields are column names, dotted JSON paths or, for text, expressions with one group."""

    name: str
    syntax: Literal["csv", "json", "text"]
    time: str
    duration: str
    duration_unit: int | None  # None: the name, the values or the trace must tell
    labels: tuple[str, ...] = ()  # the first that the log has
    stamps: Literal["start", "end", "either"] = "start"
    time_unit: int | None = None  # None: epoch times tell by their size
    duration_is_end: bool = False
    needs: tuple[str, ...] = ()  # further fields that tell it from other formats
    only: tuple[str, str] | None = None  # a field, and the expression that it matches in a request's row
    never: tuple[str, str] | None = None
    skip: tuple[Rule, ...] = ()  # these are counted
    last_resort: Rule | None = None  # skipped too, unless the log has nothing else
    has_sub_results: bool = False
    is_access_log: bool = False  # a server writes it, among its other output
    is_whole: bool = False  # its numbers have no fractions, so a point or a comma parts thousands
    omits_failures: bool = False
    listed_in: str = ""  # for one JSON document, the key of its list of requests
    first_row: str | None = None  # for a file with no header, whose fields are then column numbers
    finer: str = "log times to the millisecond or finer"

    @property
    def required(self) -> tuple[str, ...]:
        return self.time, self.duration, *self.needs

    @property
    def ruled_by(self) -> list[str]:
        """The fields that tell requests from other rows."""
        return [each[0] for each in (self.only, self.never, self.last_resort, *self.skip) if each]


K6_METRICS = "^(http|grpc)_req_duration$"
JMETER_FINER = "set jmeter.save.saveservice.timestamp_format=ms"
JMETER_TRANSACTION = "^Number of samples in transaction", "transaction"
JMETER_DEBUG = "^Debug (Sampler|PostProcessor)", "debug sample"
UPGRADE = "^101$", "upgraded connection"
ENVOY_TCP = "^-$", "TCP connection"
# A gateway's requests are all outbound.
ISTIO_OUTBOUND = r"^(outbound\||PassthroughCluster|BlackHoleCluster)", "outbound call"
HTTP_PATH = r'"[A-Z]+ (?:https?://[^/ "]*)?(/[^ "]*)'
HAPROXY_TIMES = r"\] \S+ \S+/\S+ (?:-?\d+/){4}"
NGINX_LABELS = ("uri", "request_uri", "request")
NGINX_FIX = "add '$msec $request_time' to its log_format"
EDGE = r"""[\s="'|,;]"""

FORMATS = (
    Format(
        "k6",
        "json",
        "data.time",
        "data.value",
        MS,
        ("data.tags.name", "data.tags.url"),
        "end",
        needs=("metric", "type"),
        only=("metric", K6_METRICS),
        never=("type", "^Metric$"),
    ),
    Format(
        "k6",
        "csv",
        "timestamp",
        "metric_value",
        MS,
        ("name", "url"),
        "end",
        needs=("metric_name",),
        only=("metric_name", K6_METRICS),
        finer="run k6 with K6_CSV_TIME_FORMAT=unix_micro, or use --out json",
    ),
    Format("vegeta", "json", "timestamp", "latency", 1, ("url",), needs=("seq", "code")),
    Format("vegeta", "csv", "0", "2", 1, ("10",), first_row=r"\d{19};\d{1,3};\d+;\d+;\d+;"),
    Format(
        "JMeter",
        "csv",
        "timestamp",
        "elapsed",
        MS,
        ("label", "url"),
        "either",
        skip=(Rule("label", *JMETER_DEBUG),),
        last_resort=Rule("responsemessage", *JMETER_TRANSACTION),
        has_sub_results=True,
        is_whole=True,
        finer=JMETER_FINER,
    ),
    Format(
        "JMeter",
        "csv",
        "0",
        "1",
        MS,
        ("2",),
        "either",
        skip=(Rule("2", *JMETER_DEBUG),),
        last_resort=Rule("4", *JMETER_TRANSACTION),
        has_sub_results=True,
        is_whole=True,
        first_row=r"(\d{13}|[\d/-]{8,10} [\d:.]{8,12});\d+;.*;(true|false)\b",
        finer=JMETER_FINER,
    ),
    Format("hey", "csv", "offset", "response-time", SECOND, time_unit=SECOND, omits_failures=True),
    Format("oha", "csv", "request-start", "request-duration", SECOND, time_unit=SECOND, omits_failures=True),
    Format("h2load", "csv", "0", "2", US, first_row=r"\d{16};-?\d{1,3};\d+(;|$)", is_whole=True),
    Format("ghz", "json", "timestamp", "latency", 1, stamps="end", listed_in="details"),
    Format(
        "nginx",
        "json",
        "msec",
        "request_time",
        SECOND,
        NGINX_LABELS,
        "end",
        skip=(Rule("status", *UPGRADE),),
        is_access_log=True,
    ),
    Format("nginx", "csv", "msec", "request_time", SECOND, NGINX_LABELS, "end", skip=(Rule("status", *UPGRADE),)),
    Format(
        "Caddy",
        "json",
        "ts",
        "duration",
        SECOND,
        ("request.uri",),
        "end",
        needs=("logger", "request.method"),
        only=("logger", r"^http\.log\.access"),
        skip=(Rule("status", *UPGRADE),),
        is_access_log=True,
        finer="leave its time_format as it is by default",
    ),
    Format(
        "Traefik",
        "json",
        "startutc",
        "duration",
        1,
        ("requestpath",),
        skip=(Rule("downstreamstatus", "^(101|0)$", UPGRADE[1]),),  # a connection that it hands over has no status
        is_access_log=True,
    ),
    Format(
        "Envoy",
        "json",
        "start_time",
        "duration",
        MS,
        ("path", "x-envoy-origin-path"),
        needs=("response_code",),
        skip=(Rule("protocol", *ENVOY_TCP), Rule("response_code", *UPGRADE)),
        last_resort=Rule("upstream_cluster", *ISTIO_OUTBOUND),
        is_access_log=True,
    ),
    Format(
        "Envoy",
        "text",
        r"^\[([^\]]+)\] ",
        r'" \d+ \S+ (?:\S+ \S+ "[^"]*" )?\d+ \d+ (\d+) ',
        MS,
        (r'"\S+ ([^ "]+)',),
        skip=(Rule(r'^\S+ "(\S+) ', *ENVOY_TCP), Rule(r'" (\d+) ', *UPGRADE)),
        last_resort=Rule(r'.*" (\S+) ', *ISTIO_OUTBOUND),
        is_access_log=True,
        finer="log %START_TIME% as it is by default",
    ),
    Format(
        "HAProxy",
        "text",
        r" \[(\d\d/\w{3}/\d{4}:[\d:]{8}\.\d+)\] ",
        rf"{HAPROXY_TIMES}\+?(\d+) ",
        MS,
        (HTTP_PATH,),
        skip=(
            Rule(rf"{HAPROXY_TIMES}\S+ (\d+) ", *UPGRADE),
            Rule(r'"<(BADREQ)>"', "BADREQ", "connection with no request"),
        ),
        is_access_log=True,
    ),
    Format(
        "nginx",
        "text",
        rf"(?:^|{EDGE})(\d{{10}}\.\d{{3}})(?:$|{EDGE})",
        rf"""(?:^|[\s"'|,;]|\b(?:rt|request_time)=)(\d{{1,6}}\.\d{{3}})(?:$|{EDGE})""",
        SECOND,
        (r'[A-Z]+ (/[^ "]*)',),
        "end",
        skip=(Rule(r'HTTP/[\d.]+" (\d+) ', *UPGRADE),),
        is_access_log=True,
    ),
)

# For a plain CSV or JSON Lines file. A name may end in a unit, such as _ms.
START_NAMES = ("start", "starttime", "startedat", "started", "begin")
TIME_NAMES = ("timestamp", "ts", "time")  # of either edge
LOGGER_NAMES = ("level", "severity", "msg", "message")  # so it is a server's output
END_NAMES = ("end", "endtime", "endedat", "finish")
DURATION_NAMES = ("duration", "latency", "elapsed", "responsetime", "dur")
LABEL_NAMES = ("label", "name", "url", "path", "endpoint", "route")
NAMED_UNITS = {
    **dict.fromkeys(("ns", "nanos", "nanoseconds", "unixnano"), 1),
    **dict.fromkeys(("us", "µs", "micros", "microseconds"), US),
    **dict.fromkeys(("ms", "millis", "milliseconds"), MS),
    **dict.fromkeys(("s", "sec", "secs", "seconds"), SECOND),
}

# What cannot be used: an expression for its start, what it is, and the setting that fixes it.
REFUSALS = (
    (r'"root_group"|http_req_duration\.\.\.', "k6's summary, with aggregates only", "run k6 with --out json=FILE"),
    (r'"latencies"\s*:|^Latencies\s+\[', "vegeta's report, with aggregates only", "pass the output of `vegeta encode`"),
    (r"\x06Result.*Attack", "vegeta's binary output", "convert it with `vegeta encode`"),
    (r"^duration \(ms\),status,error", "ghz's CSV, which has no times", "run ghz with -O json"),
    (r"^Summary:\s+Count:|\"latencyDistribution\"", "ghz's summary, with aggregates only", "run ghz with -O json"),
    (
        r"^Summary:|\"latencyPercentiles\"",
        "a summary, with aggregates only",
        "run hey with -o csv, or oha with --output-format csv",
    ),
    (r"^finished in |^starting benchmark", "h2load's summary, with aggregates only", "run h2load with --log-file FILE"),
    (
        r"Request Count.*Failure Count|Requests/s.Failures/s",
        "Locust's statistics, with aggregates only",
        "log each request with CsvRequestLogger",
    ),
    (r"# Samples", "a JMeter report, with aggregates only", "pass the file that `jmeter -l` writes"),
    (r"<testResults", "JMeter's XML", "set jmeter.save.saveservice.output_format=csv"),
    (r"^starttime\sseconds", "ab's log, whose times are whole seconds", "use `h2load --h1 --log-file` or `hey -o csv`"),
    (r'" \d+ms\s*$', "Traefik's common log, whose times are whole seconds", "set accesslog.format=json"),
    (
        r"\.\d{3}\] \S+ \S+/\S+ (?:-?\d+/){2}\+?\d+ ",
        "HAProxy's log of connections",
        "set `mode http` and `option httplog`",
    ),
    (r"\[\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d ", "an access log whose times are whole seconds", NGINX_FIX),
    (r"Z\t(info|warn)\t", "Istio's output, with no access lines", "set meshConfig.accessLogFile to /dev/stdout"),
    (r'^\{"level":\s?"\w+",\s?"ts":', "a server's output, with no access lines", "turn its access log on"),
    (r"\A\s*\[\s*\{", "one JSON array", "put each request on a line, with `jq -c '.[]'`"),
    (r"^CGTRACE$", "a recording", "give --requests the load tool's log"),
)
