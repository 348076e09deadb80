"""The verdict and the action against reruns. bench/verdicts.py runs every shape, for longer."""

import pytest

from tests.lab import percentile
from tests.shapes.shapes import SHAPES
from tests.shapes.trial import run_command, try_out

pytestmark = pytest.mark.kernel
QUICK = (
    "haproxy, then GUNICORN",
    "REDIS",
    "PHP-FPM",
    "HTTP.SERVER",
    "GO, Sleep",
    "POSTGRESQL",
    "busy with its own",
    "GRPC-JS",
)


@pytest.mark.parametrize("name", [name for name in SHAPES if any(part in name for part in QUICK)])
def test_a_shape(lab, figure, name):
    trial = try_out(lab, SHAPES[name], seconds=3)
    figure("throttled", " to ".join(f"{each:.0%}" for each in trial.requests["tail_throttled_range"]))
    figure("the tail's parts", " ".join(f"{share:.0%}" for share in trial.requests["tail"].values()))
    figure("saved", f"{trial.saved:.0%}")
    assert trial.misses() == []
    assert trial.requests["unanswered"] == sum(each["unanswered"] for each in trial.recording.summary["ports"]) == 0
    if "HTTP.SERVER" not in name:  # whose threads, in a crowd, really do burn that much on Python's lock
        assert "request_exceeds_quota" not in trial.recording.findings
    if (action := trial.recording.verdict["action"])["quota_us"]:
        run_command(action)
        assert percentile(trial.load(), 99) < percentile(trial.limited, 99)
    else:
        assert trial.shape.has_timers
