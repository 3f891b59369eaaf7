from pathlib import Path
from typing import Any

import click

from station.cli.data_options import DataOptions, data_options
from station.errors import needs_extra


@click.command()
@data_options
@click.option("--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder for the model.")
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
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True)
def command(data: DataOptions, output: Path, others: Path | None, other_folds: str | None, **options: Any) -> None:
    """Train a model on labelled recordings.

    After an interruption, the same command goes on from where it stopped.
    """
    with needs_extra("train"):
        from station.training.train import Options, train

        recordings = data.load(min_recordings=2)
        known = sorted({label for recording in recordings for label in recording.labels})
        strangers = DataOptions(others, other_folds, None, None, None).load(known_labels=known) if others else []
        model = train(recordings, output, Options(**options), strangers)
    click.echo(f"Model {model.id} is in {output}, with these thresholds:")
    for label, threshold in model.thresholds.items():
        click.echo(f"  {threshold:.2f}  {label}")
