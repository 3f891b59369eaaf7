"""A fleet as `station fleet` makes it, with its broker, and stations that take updates but hear nothing."""

import subprocess
from contextlib import closing

from click.testing import CliRunner

from station.cli import main
from station.daemon.config import load_config
from station.daemon.updates import Updates
from station.detect.bundle import DEFAULT_FOLDER, read_bundle, write_bundle
from station.link.sender import Link
from tests.support import program
from tests.support.mosquitto import Mosquitto, until


def fleet_command(*arguments, status=0):
    """`station fleet ...` in this process."""
    result = CliRunner().invoke(main, ["fleet", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


class FleetBroker(Mosquitto):
    """Mosquitto on the configuration that `station fleet init` wrote, unchanged."""

    def __init__(self, fleet, port):
        self.port, self.process, self.log = port, None, fleet.parent / "mosquitto.log"
        self._fleet_config = fleet / "server" / "mosquitto.conf"

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([program("mosquitto"), "-c", self._fleet_config], stdout=log, stderr=log)
        until(self._listening)
        return self


def another_model(folder, note, **files):
    """The default model under another id, with `files` (frame=b"...") in place of its own. Gives the id."""
    manifest, own = read_bundle(DEFAULT_FOLDER)
    description = {key: value for key, value in manifest.items() if key not in ("files", "sha256", "format_version")}
    folder.mkdir(parents=True, exist_ok=True)
    write_bundle(folder, description | {"note": note}, own | {f"{name}.onnx": data for name, data in files.items()})
    return read_bundle(folder)[0]["sha256"][:12]


def card_config(fleet, station, state_dir, **link):
    return load_config(
        fleet / "cards" / station / "anuran" / "station.toml", {"link": {"state_dir": state_dir, **link}}
    )


def simulated_station(stack, config, switch):
    """A real link and real updates, which end with `stack`."""
    link = Link(config.link)
    stack.callback(link.close, 0)
    updates = stack.enter_context(closing(Updates(config)))
    updates.start(link, switch)
    return updates
