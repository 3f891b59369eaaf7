"""`station review`"""

import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from station.errors import needs_extra

exact_positions_option = click.option(
    "--exact-positions", is_flag=True, help="Give the sites' exact positions in report.html.  [default: to 0.1 degree]"
)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--port", type=click.IntRange(0, 65_535), default=0, help="Of the pages.  [default: any that is free]")
@click.option("--no-browser", is_flag=True, help="Print the pages' address, and open no browser.")
@exact_positions_option
def command(folder: Path, port: int, no_browser: bool, exact_positions: bool) -> None:
    """Listen to a survey's calls in a browser, and say what they are. Its tables and report follow each answer."""
    with needs_extra("centre"):
        from station.centre.service import WebSettings, serving
        from station.centre.web.app import make_app
        from station.survey.folder import find_database, opened_database, write_results

    database = find_database(folder)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with opened_database(database) as engine:
        follow = partial(write_results, engine, database.parent, exact_positions)
        with (
            suppress(KeyboardInterrupt),
            serving(make_app(engine, after_review=follow), WebSettings(port=port)) as address,
        ):
            click.echo(f"Review at {address}review and press Ctrl-C here when you have finished.")
            if not no_browser:
                import webbrowser

                webbrowser.open(f"{address}review")
            while True:
                time.sleep(3600)
        follow()
    click.echo(f"The tables and report.html in {database.parent} are up to date.", err=True)
