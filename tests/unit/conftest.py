import json
from pathlib import Path

import pytest

from tests.lab import Recording

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="session")
def released():
    """An event loop limited to 20 ms in 100, under random arrivals, as the first released format holds it."""
    return Recording(FIXTURES / "format-1.cgtrace")


@pytest.fixture(scope="session")
def witnessed():
    """What the client and cpu.stat said of that run."""
    return json.loads((FIXTURES / "format-1.json").read_text())
