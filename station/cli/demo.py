import logging
import signal
from contextlib import suppress

import click

from station.errors import needs_extra


@click.command()
@click.option("--stay", is_flag=True, help="Keep the centre's pages up until Ctrl-C.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Of the pages.  [default: any]")
def command(stay: bool, port: int) -> None:
    """Run a synthetic pond through a station, a broker and the centre, all on this machine."""
    logging.getLogger("station").setLevel(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with needs_extra("centre"), suppress(KeyboardInterrupt):
        from station.demo.show import show

        show(click.echo, port, stay)
