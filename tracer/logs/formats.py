"""What load tools and proxies write, as data."""

from dataclasses import dataclass
from typing import Literal

from tracer.units import MS, SECOND, US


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
    skip: tuple[str, str] | None = None
    first_row: str | None = None  # for a file with no header, whose fields are then column numbers
    finer: str = "log times to the millisecond or finer"

    @property
    def required(self) -> tuple[str, ...]:
        return self.time, self.duration, *self.needs


K6_METRICS = "^(http|grpc)_req_duration$"
JMETER_FINER = "set jmeter.save.saveservice.timestamp_format=ms"
JMETER_TRANSACTION = "^Number of samples in transaction"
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
        skip=("type", "^Metric$"),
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
        skip=("responsemessage", JMETER_TRANSACTION),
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
        skip=("4", JMETER_TRANSACTION),
        first_row=r"(\d{13}|[\d/-]{8,10} [\d:.]{8,12});\d+;.*;(true|false)\b",
        finer=JMETER_FINER,
    ),
    Format("hey", "csv", "offset", "response-time", SECOND, time_unit=SECOND),
    Format("oha", "csv", "request-start", "request-duration", SECOND, time_unit=SECOND),
    Format("h2load", "csv", "0", "2", US, first_row=r"\d{16};-?\d{1,3};\d+(;|$)"),
    Format("nginx", "json", "msec", "request_time", SECOND, ("uri", "request_uri", "request"), "end"),
    Format("nginx", "csv", "msec", "request_time", SECOND, ("uri", "request_uri", "request"), "end"),
    Format("Envoy", "json", "start_time", "duration", MS, ("path",), needs=("response_code",)),
    Format(
        "Envoy",
        "text",
        r"^\[([^\]]+)\] ",
        r'" \d+ \S+ (?:\S+ \S+ "[^"]*" )?\d+ \d+ (\d+) ',
        MS,
        (r'"\S+ ([^ "]+)',),
        finer="log %START_TIME% as it is by default",
    ),
    Format(
        "nginx",
        "text",
        rf"(?:^|{EDGE})(\d{{10}}\.\d{{3}})(?:$|{EDGE})",
        rf"""(?:^|[\s"'|,;]|\b(?:rt|request_time)=)(\d{{1,6}}\.\d{{3}})(?:$|{EDGE})""",
        SECOND,
        (r'[A-Z]+ (/[^ "]*)',),
        "end",
    ),
)

# For a plain CSV or JSON Lines file. A name may end in a unit, such as _ms.
START_NAMES = ("start", "starttime", "startedat", "started", "begin", "timestamp", "ts", "time")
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
    (r"\[\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d ", "an access log whose times are whole seconds", NGINX_FIX),
    (r"^CGTRACE$", "a recording", "give --requests the load tool's log"),
)
