import logging
import signal
from contextlib import suppress
from pathlib import Path

import click

from station.errors import needs_extra


@click.command()
@click.option("--stay", is_flag=True, help="Keep the centre's pages up until Ctrl-C.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Of the pages.  [default: any]")
@click.option(
    "--card",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Only write a synthetic memory card, to try `station survey` on.",
)
def command(stay: bool, port: int, card: Path | None) -> None:
    """Run a synthetic pond through a station, a broker and the centre, all on this machine."""
    if card:
        from station.demo.card import write_card

        click.echo(f"Wrote {write_card(card)} synthetic recordings to {card}. Their times are those of Europe/Madrid.")
        return
    logging.getLogger("station").setLevel(logging.WARNING)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with needs_extra("centre"), suppress(KeyboardInterrupt):
        from station.demo.show import show

        show(click.echo, port, stay)
