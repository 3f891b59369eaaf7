import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

import station  # noqa: F401  It turns off onnxruntime's telemetry, and some tests import that first.
from tests.support import missing

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# A shell starts background jobs with SIGINT ignored. The commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings: europe/, north-america/ and formats/."""
    folder = Path(os.environ.get("ANURAN_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "europe" / "recordings.csv").exists():
        missing(f"no recordings in {folder}; set ANURAN_TEST_DATA")
    return folder
