import json
import logging
import platform
from pathlib import Path

import click

from station.cli.run import model_option

BLOCKS_MS = (10, 800)


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option("--seconds", type=click.FloatRange(1, 3600), default=10, show_default=True, help="For each block size.")
@model_option
def command(as_json: bool, seconds: float, model: Path | None) -> None:
    """Measure latency, CPU share and headroom on this machine. It needs no microphone."""
    from station.daemon.bench import measure
    from station.demo.pond import RATE, pond

    logging.getLogger("station").setLevel(logging.WARNING)
    click.echo(f"Playing a synthetic chorus through the station, twice for {seconds:g} s.", err=True)
    chorus = pond()[-10 * RATE :].copy()
    runs = [measure(chorus, RATE, block_ms, seconds, model) for block_ms in BLOCKS_MS]
    if as_json:
        click.echo(json.dumps({"machine": platform.machine(), "rate": RATE, "seconds": seconds, "runs": runs}))
        return
    click.echo("block_ms   latency p50      p99      max   CPU, of one core   headroom   memory   dropped frames")
    for run in runs:
        latency = "".join(f"{run['latency_ms'][name]:6.2f} ms" for name in ("p50", "p99", "max"))
        click.echo(
            f"{run['block_ms']:8}     {latency}{run['cpu_percent']:17.2f} %{run['headroom']:10.0f}x"
            f"{run['memory_mb']:6.0f} MB{run['dropped_frames']:17}"
        )
    click.echo("Headroom is how many times this load one core could carry. The sound driver and MQTT add to it.")
