"""A model pushed to many simulated stations through one Mosquitto: python -m benchmarks.push [STATIONS].

Each has its own login, TLS connection, journal and folder, checks the signature, fetches the parts and loads the model.
None listens. They share a few processes, whose CPU time is shown apart, since real stations each have their own.
"""

import multiprocessing
import resource
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from station.detect.model import Model
from station.fleet.folder import Fleet
from tests.support import station
from tests.support.fleet import FleetBroker, another_model, card_config, simulated_station
from tests.support.mosquitto import free_port

STATIONS_A_PROCESS = 25  # paho's select() takes no descriptor past 1,023.


def simulate(fleet, names, model):
    def switch(config):
        assert not config.detect.model_dir or Model.load(config.detect.model_dir).id == model

    with ExitStack() as stack:
        for name in names:
            simulated_station(stack, card_config(fleet, name, fleet.parent / name), switch)
        threading.Event().wait()


def cpu_seconds(*processes):
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)


def timed(*arguments):
    """The command's output, and its seconds on the clock and of CPU."""
    before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
    output = station("fleet", *arguments).stdout
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return output, f"{time.monotonic() - start:.1f} s, {cpu:.1f} s of CPU"


def main(count: int) -> None:
    with ExitStack() as stack:
        folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        fleet, names = folder / "fleet", [f"pond-{number}" for number in range(count)]
        station("fleet", "init", fleet, "--broker", f"localhost:{port}")
        (folder / "stations.csv").write_text("\n".join(["station", *names]))
        print(f"Adding {count} stations: {timed('add', fleet, folder / 'stations.csv')[1]}.")
        broker = stack.enter_context(FleetBroker(fleet, port)).process
        model, groups = another_model(folder / "model", "pushed"), []
        for first in range(0, count, STATIONS_A_PROCESS):
            arguments = fleet, names[first : first + STATIONS_A_PROCESS], model
            groups.append(multiprocessing.get_context("spawn").Process(target=simulate, args=arguments))
            groups[-1].start()
            stack.callback(groups[-1].join)
            stack.callback(groups[-1].kill)
        pushes = {"Connecting": ["--send=all"], "Settings": ["--species=all"], "A model": ["--model", folder / "model"]}
        for number, (what, options) in enumerate(pushes.items(), 1):
            brokers, stations = cpu_seconds(broker), cpu_seconds(*groups)
            output, took = timed("push", fleet, *options, "--wait", 180)
            assert output.count(f"Runs update {number}.\n") == count, output
            print(
                f"{what}, until all run it: {took} in the command, {cpu_seconds(broker) - brokers:.1f} s in Mosquitto, "
                f"and {(cpu_seconds(*groups) - stations) / count:.3f} s in each station."
            )
        print(f"The model is {Fleet(fleet).register.stations[names[0]].update.model.size / 1e6:.1f} MB, zipped.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
