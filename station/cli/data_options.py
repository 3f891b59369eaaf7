"""The DATA arguments and their options, shared by `train`, `evaluate` and `study`."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

if TYPE_CHECKING:
    from station.training.data.dataset import Recording

channel_option = click.option(
    "--channel", type=click.IntRange(min=1), metavar="N", help="Channel to listen to, from 1.  [default: a mix of all]"
)


class DataOptions(NamedTuple):
    path: Path | Sequence[Path]
    folds: str | None
    label_column: str | None
    label_map: Path | None
    channel: int | None
    species: str | None = None

    def load(self, min_recordings: int = 1, known_labels: Sequence[str] = ()) -> "list[Recording]":
        from station.training.data.dataset import load_dataset

        return load_dataset(
            self.path,
            self.folds,
            label_column=self.label_column,
            label_map=self.label_map,
            species=self.species,
            channel=self.channel,
            min_recordings=min_recordings,
            known_labels=known_labels,
        )


def data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Hand the command its argument `data`, a `DataOptions`."""

    @click.argument("data", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
    @click.option("--folds", metavar="FOLDS", help="Folds of DATA to use, as in ab or 1,2.  [default: all]")
    @click.option("--label-column", metavar="NAME", help="Column of the labels, in a table or a Raven selection table.")
    @click.option(
        "--label-map",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Table with the columns code and label, which turns codes into labels.",
    )
    @click.option("--species", metavar="NAME", help="The species of recordings and selections that have no label.")
    @channel_option
    @functools.wraps(command)
    def with_data(data: tuple[Path, ...], **options: Any) -> None:
        command(data=DataOptions(data, *(options.pop(name) for name in DataOptions._fields[1:])), **options)

    return with_data
