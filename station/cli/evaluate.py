from pathlib import Path

import click

from station.cli.data_options import DataOptions, data_options
from station.errors import needs_extra


@click.command()
@data_options
@click.option("--model", type=click.Path(path_type=Path), metavar="DIR", help="Model bundle.  [default: the station's]")
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="evaluation",
    show_default=True,
    help="Folder for the tables and the report.",
)
def command(data: DataOptions, model: Path | None, output: Path) -> None:
    """Score a model on labelled recordings, and write a report with pictures."""
    from station.detect.model import Model

    recordings = data.load(known_labels=Model.load(model).labels)
    with needs_extra("train"):
        from station.training.evaluation.report import evaluate
        from station.training.report import plain_table

    click.echo(plain_table(evaluate(recordings, model, output), digits=3))
    click.echo(f"Report: {output / 'report.html'}", err=True)
