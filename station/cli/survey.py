"""`station survey`"""

from pathlib import Path

import click

from station.cli.replay_options import ReplayOptions, replay_options
from station.cli.review import exact_positions_option
from station.errors import needs_extra


@click.command()
@click.option(
    "--output",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The survey's folder. Give the same one again to add more cards.",
)
@replay_options
@exact_positions_option
def command(options: ReplayOptions, output: Path, exact_positions: bool) -> None:
    """Find which species called at which site on which nights, and cut excerpts to check them by.

    A file that cannot be read is named, the rest are surveyed, and the exit status is 1.
    """
    with needs_extra("centre"):
        from station.survey.folder import DATABASE, opened_database, write_results
        from station.survey.run import add_recordings
        from station.survey.summary import summarise

    failed = add_recordings(options.paths, output, options.settings(), options.jobs, options.cluster)
    if (output / DATABASE).exists():
        with opened_database(output / DATABASE) as engine:
            write_results(engine, output, exact_positions)
            with engine.connect() as connection:
                click.echo(summarise(connection, output))
    if failed:
        raise SystemExit(1)
