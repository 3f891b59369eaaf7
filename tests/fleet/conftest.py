import pytest

from tests.support.fleet import FleetBroker, fleet_command
from tests.support.mosquitto import free_port


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def fleet(tmp_path, port):
    folder = tmp_path / "the fleet"
    fleet_command("init", folder, "--broker", f"localhost:{port}")
    fleet_command("add", folder, "pond", "marsh.2", "--latitude", 36.99, "--longitude", -6.44)
    return folder


@pytest.fixture
def broker(fleet, port):
    with FleetBroker(fleet, port) as running:
        yield running
