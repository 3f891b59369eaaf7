from pathlib import Path

import click

from station.cli.data_options import channel_option


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="A .csv or .npy file.")
@click.option("--rate", type=click.Choice([16000, 32000]), default=16000, show_default=True, help="Analysis rate.")
@channel_option
def command(file: Path, output: Path, rate: int, channel: int | None) -> None:
    """Write the MPEG-7 features of every 10 ms of a recording."""
    from station.audio.files.reader import AudioFile
    from station.features.columns import FeatureSettings
    from station.features.table import write_features

    with AudioFile(file, channel) as audio:
        write_features(audio, output, FeatureSettings.for_rate(rate))
