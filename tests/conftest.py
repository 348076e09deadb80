import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.lab import Lab, Recording
from tracer.host.cgroups import read_value

FIXTURES = Path(__file__).parent / "fixtures"

pytest.register_assert_rewrite("tests.kernel.checks")

settings.register_profile(
    "quick", derandomize=True, max_examples=100, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def needs(*programs):
    if missing := [each for each in programs if not shutil.which(each)]:
        unavailable(f"needs {', '.join(missing)}; scripts/test installs it")


def pytest_collection_modifyitems(config, items):
    """A host may have MPTCP switched off, and that is not the tests' to change. The guests have it."""
    if not os.environ.get("CGTRACE_GUEST"):
        has_mptcp = read_value(Path("/proc/sys/net/mptcp/enabled")) == "1"
        markers = ["only_guest"] + ["mptcp"] * (not has_mptcp)
        for_guests = [item for item in items if any(map(item.get_closest_marker, markers))]
        config.hook.pytest_deselected(items=for_guests)
        items[:] = [item for item in items if item not in for_guests]


@pytest.fixture
def lab(tmp_path):
    if os.geteuid():
        unavailable("needs root")
    with Lab(tmp_path) as fresh:
        yield fresh


@pytest.fixture(scope="session")
def released():
    """An event loop limited to 20 ms in 100, under random arrivals, as the first released format holds it."""
    return Recording(FIXTURES / "format-1.cgtrace")


@pytest.fixture
def figure(request):
    """Keeps a measured value for the closing table, from which the docs take theirs."""
    return lambda name, value: request.node.user_properties.append((name, value))


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("passed", []) + terminalreporter.stats.get("failed", []):
        if report.user_properties:
            values = ", ".join(f"{name} {value}" for name, value in report.user_properties)
            terminalreporter.line(f"measured: {report.nodeid.partition('::')[2]}: {values}")
