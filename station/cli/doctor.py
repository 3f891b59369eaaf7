import os
from pathlib import Path
from typing import Any

import click

from station.cli.link_options import link_options
from station.cli.run import config_option, device_option

COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command()
@config_option
@device_option
@link_options
def command(path: Path | None, device: str | None, link: dict[str, Any]) -> None:
    """Check the microphone, model, clock, disk and broker, and say how to mend each."""
    from station.daemon.config import load_config
    from station.daemon.health.doctor import examine, listen

    config = load_config(path, {"audio": {"device": device}, "link": link})
    if config.fleet.public_key and config.state_dir:
        from station.daemon.updates import in_force

        config = in_force(config)
    microphone, blocks = listen(config)
    failed = False
    for verdict, name, finding in examine(config, microphone, blocks):
        click.echo(f"{click.style(f'{verdict:5}', fg=COLOURS[verdict])}{name:9}{finding}")
        failed |= verdict == "FAIL"
    if microphone.needs_restart:
        os._exit(1)  # sounddevice's exit handler could hang.
    raise SystemExit(int(failed))
