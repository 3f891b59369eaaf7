import pytest
from joblib import parallel_config

from tests.support.whistles import write_whistles


@pytest.fixture(scope="session")
def whistles(tmp_path_factory):
    return write_whistles(tmp_path_factory.mktemp("whistles"))


@pytest.fixture(scope="module", autouse=True)
def one_process():
    """Workers would take longer to start than these small studies take to run."""
    with parallel_config("sequential"):
        yield
