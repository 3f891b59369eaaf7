from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from station.cli.data_options import DataOptions, data_options
from station.errors import needs_extra


@click.command()
@data_options
@click.option("--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder for the model.")
@click.option(
    "--extend",
    metavar="default|DIR",
    help="Keep all that this model knows, and teach it DATA: new species, reviewed calls, or background to ignore.",
)
@click.option("--recipe", default="networks", show_default=True, help="networks, mlp, or a winner of `station study`.")
@click.option(
    "--start",
    default="auto",
    show_default=True,
    metavar="auto|none|default|DIR",
    help="Weights to start from. auto takes the default model's when a label has few recordings.",
)
@click.option(
    "--others",
    type=click.Path(exists=True, path_type=Path),
    help="Labelled recordings of other species, which the model is to keep quiet about.",
)
@click.option("--other-folds", metavar="FOLDS", help="Folds of --others to use.  [default: all]")
@click.option("--rate", type=click.Choice([16000, 32000]), default=16000, help="32000 for calls above 7 kHz.")
@click.option("--steps", type=click.IntRange(min=1), help="Length of the training.  [default: the recipe's]")
@click.option(
    "--batch", type=click.IntRange(8, 256), default=16, show_default=True, help="Scenes in each step. More need a GPU."
)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def command(
    data: DataOptions, output: Path, extend: str | None, others: Path | None, other_folds: str | None, **options: Any
) -> None:
    """Train a model on labelled recordings, or teach one more with --extend.

    After an interruption, the same command goes on from where it stopped.
    """
    given = click.get_current_context().get_parameter_source
    for name in ("recipe", "start", "rate", "batch") if extend else ():
        if given(name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"--extend takes its settings from the model, and cannot go with --{name}.")
    with needs_extra("train"):
        from station.detect.model import Model
        from station.training import train
        from station.training.comparison import HEADINGS, Change, conclusion
        from station.training.report import plain_table

        base = train.bundle_folder(extend) if extend else None
        known = Model.load(base).labels if base else ()
        recordings = data.load(min_recordings=1 if base else 2, known_labels=known)
        known += tuple(sorted({label for recording in recordings for label in recording.labels}))
        strangers = DataOptions(others, other_folds, None, None, None).load(known_labels=known) if others else []
        job = recordings, output, train.Options(**options), strangers
        model = train.extend(base, *job) if base else train.train(*job)
    click.echo(f"Model {model.id} is in {output}, with these thresholds:")
    for label, threshold in model.thresholds.items():
        click.echo(f"  {threshold:.2f}  {label}")
    if base:
        changes = list(map(Change._make, model.training["changes"]))
        if rows := [dict(zip(HEADINGS, change, strict=True)) for change in changes]:
            click.echo(f"\n{plain_table(rows, digits=0)}")
        click.echo(f"\n{conclusion(changes)}")
