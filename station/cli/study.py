"""`station study`: repeat a paper's comparison on labelled recordings."""

from collections.abc import Callable
from pathlib import Path

import click

from station.cli.data_options import DataOptions, data_options
from station.errors import needs_extra


@click.group()
def command() -> None:
    """Repeat a paper's comparison on your own recordings."""


def study_options(study: Callable[..., None]) -> Callable[..., None]:
    folder = click.Path(file_okay=False, path_type=Path)
    study = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Seed of splits and samples.")(
        study
    )
    study = click.option("--quick", is_flag=True, help="Every method, on less data and small grids.")(study)
    study = click.option("--output", required=True, type=folder, help="Folder for the tables and the report.")(study)
    return data_options(study)


@command.command()
@study_options
@click.option(
    "--patterns",
    type=click.Path(exists=True, path_type=Path),
    help="Recordings to train on, in any form that DATA takes.  [default: the cleanest of DATA]",
)
def temporal(data: DataOptions, output: Path, quick: bool, seed: int, patterns: Path | None) -> None:
    """Compare ways of using time to name a recording's species (Luque et al. 2018)."""
    with needs_extra("train"):
        from station.studies.temporal.study import run
        from station.training.report import plain_table

    recordings = data.load()
    labels = sorted({label for recording in recordings for label in recording.labels})
    marked = data._replace(path=patterns, folds=None).load(known_labels=labels) if patterns else []
    click.echo(plain_table(run(recordings, output, marked, quick, seed), digits=2))
    click.echo(f"Report: {output / 'report.html'}", err=True)


@command.command()
@study_options
@click.option(
    "--network",
    "networks",
    multiple=True,
    metavar="NAME[=LAYER,...]",
    help="A timm model or an ONNX file; may be repeated.  [default: vgg16.tv_in1k; resnet18.a1_in1k if quick]",
)
@click.option("--caffe", is_flag=True, help="The ONNX files take Caffe's pixels: BGR, 0 to 255, less the mean.")
@click.option("--clips", type=click.IntRange(30, 10_000), help="Most clips to use.  [default: 342; 120 if quick]")
@click.option(
    "--cache", type=click.Path(file_okay=False, path_type=Path), help="Folder of embeddings.  [default: OUTPUT/cache]"
)
def multilabel(
    data: DataOptions,
    output: Path,
    quick: bool,
    seed: int,
    networks: tuple[str, ...],
    caffe: bool,
    clips: int | None,
    cache: Path | None,
) -> None:
    """Compare spectrograms, ImageNet layers and classifiers on clips with several species (Xie 2017)."""
    with needs_extra("train"):
        from station.studies.multilabel.embeddings import Network
        from station.studies.multilabel.study import run
        from station.training.report import plain_table

    parsed = [Network.parse(text, caffe) for text in networks or ["resnet18.a1_in1k" if quick else "vgg16.tv_in1k"]]
    rows = run(data.load(), output, parsed, clips or (120 if quick else 342), cache or output / "cache", quick, seed)
    click.echo(plain_table(rows, digits=3))
    click.echo(f"Report: {output / 'report.html'}", err=True)
