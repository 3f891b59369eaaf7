import functools
import shlex
import socket
import tempfile
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from station.errors import StationError

if TYPE_CHECKING:
    from station.daemon.config import Config
    from station.detect.model import Model
    from station.fleet.folder import Fleet
    from station.protocol.updates import Update

_RESETS = {
    "model": "model",
    "hours": "site.hours",
    "duty-cycle": "site.duty_cycle",
    "species": "site.species",
    "thresholds": "detect.thresholds",
    "send": "link.send",
    "audio-mb-per-day": "link.audio_mb_per_day",
}

folder_argument = click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))


def setting_options(command: Any) -> Any:
    """The settings that both a card and an update can hold."""
    for option in (
        click.option("--audio-mb-per-day", type=float, metavar="MB", help="The most sound to send in a day."),
        click.option("--send", type=click.Choice(["all", "clips", "summaries"]), help="Less, for a metered link."),
        click.option("--species", multiple=True, metavar="NAME", help='Repeat it for several, or give "all".'),
        click.option("--duty-cycle", metavar="TEXT", help='Minutes to listen within the hours: "1 in 10", or "off".'),
        click.option("--hours", multiple=True, metavar="SPAN", help='Such as "sunset to sunrise+1:00", or "always".'),
    ):
        command = option(command)
    return command


@click.group()
def command() -> None:
    """Set up a fleet's broker and cards at a desk, and update its stations from there."""


@command.command()
@folder_argument
@click.option(
    "--broker", metavar="HOST[:PORT]", help="Where stations will find the broker.  [default: this machine, port 8883]"
)
def init(folder: Path, broker: str | None) -> None:
    """Make a fleet's keys, certificates and broker set-up in DIR.

    Run it again to change the broker's address. The keys and passwords stay.
    """
    from station.fleet.cards import write_card
    from station.fleet.folder import REGISTER, create_fleet, open_fleet
    from station.fleet.server import broker_url, centre_options, write_server

    url = broker_url(broker) if broker is not None else None
    if not (folder / REGISTER).exists():
        create_fleet(folder, url or broker_url(socket.gethostname()))
    with open_fleet(folder) as fleet:
        fleet.register.broker = url or fleet.register.broker
        write_server(fleet)
        for station in fleet.register.stations:
            write_card(fleet, station)
    click.echo(
        f"Stations will look for the broker at {fleet.register.broker}. To change that, run this again with --broker.\n"
        f"Keep {folder} private, and back it up: its keys sign the stations' updates.\n\n"
        f"Add stations:        station fleet add {shlex.quote(str(folder))} STATION\n"
        f"Set up a server:     copy {fleet.server} to it, and run there: sudo sh install.sh\n"
        f"Or run it all here:  mosquitto -c {shlex.quote(str(fleet.server / 'mosquitto.conf'))}\n"
        f"                     station centre {shlex.join(centre_options(fleet, fleet.server))}"
    )


@command.command()
@folder_argument
@click.argument("stations", metavar="STATION|TABLE...", nargs=-1, required=True)
@click.option("--name", help="The site's name, where it is not the station's id.")
@click.option("--latitude", type=float, metavar="DEGREES", help="South is negative.")
@click.option("--longitude", type=float, metavar="DEGREES", help="West is negative.")
@click.option("--timezone", metavar="ZONE", help="Such as Europe/Madrid.")
@click.option("--device", metavar="NAME", help="The microphone: any part of its name.")
@setting_options
@click.option("--send-audio/--no-send-audio", default=None, help="Send excerpts of calls.  [default: send]")
@click.option("--new-password", is_flag=True, help="Shut out the station's present card, as after a theft.")
def add(folder: Path, stations: tuple[str, ...], new_password: bool, **options: Any) -> None:
    """Add stations, and write for each a folder to copy to its card's boot partition.

    Give station ids, or a TABLE in CSV or a workbook. It has a column "station", and any others named as the options
    here, which fill its empty cells. Adding a station again changes it, and keeps its password.
    """
    from station.daemon.config import Config
    from station.fleet.cards import FOLDER, write_card
    from station.fleet.folder import open_fleet
    from station.fleet.members import Entry, enrol, read_entries
    from station.fleet.server import write_server
    from station.tables import WORKBOOK_SUFFIXES

    given, entries = _given(options), []
    for name in stations:
        if not (name.lower().endswith((".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)) or Path(name).is_file()):
            entries.append(Entry(name, given, ""))
            continue
        rows, unused = read_entries(Path(name))
        for row in rows:
            filled = {key: value for key, value in given.items() if row.values.get(key) is None}
            entries.append(row._replace(values={**row.values, **filled}))
        if unused:
            click.echo(f"{name}: these columns are not used: {', '.join(unused)}.", err=True)
    with open_fleet(folder) as fleet:
        enrol(fleet, entries, lambda card: _check_labels(Config().updated(card)), new_password).raise_any(stations[0])
        write_server(fleet)
        for entry in entries:
            write_card(fleet, entry.station)
            click.echo(fleet.cards / entry.station / FOLDER)
    _explain_cards(fleet, [entry.station for entry in entries])


@command.command()
@folder_argument
@click.option("--to", multiple=True, metavar="STATION", help="Repeat it for several.  [default: all]")
@click.option("--model", type=Path, metavar="DIR", help='A model bundle, or "default" for that of this release.')
@setting_options
@click.option("--threshold", multiple=True, metavar="SPECIES=SCORE", help="Repeat it for several.")
@click.option("--reset", multiple=True, type=click.Choice([*_RESETS, "all"]), help="Go back to what the card says.")
@click.option("--again", is_flag=True, help="Send the last update again, to stations that refused or missed it.")
@click.option("--wait", type=click.FloatRange(0), default=30, show_default=True, metavar="SECONDS", help="For answers.")
def push(
    folder: Path,
    to: tuple[str, ...],
    model: Path | None,
    reset: tuple[str, ...],
    again: bool,
    wait: float,
    **options: Any,
) -> None:
    """Send a model or settings to stations, also to those that are offline now.

    What you leave out stays as it was last pushed. The exit status is 1 if a station refuses the update in the wait.
    """
    from station.detect.bundle import DEFAULT_FOLDER
    from station.fleet.folder import open_fleet
    from station.fleet.members import split_list
    from station.fleet.push import Change, Pusher, archive_model

    thresholds = options.pop("threshold")
    settings = {_RESETS[key.replace("_", "-")]: value for key, value in _given(options).items()}
    if thresholds:
        settings[_RESETS["thresholds"]] = dict(map(_threshold, thresholds))
    if not (settings or model or reset or again):
        raise click.UsageError("Give --model, or a setting to change.")
    resets = frozenset(setting for name, setting in _RESETS.items() if {name, "all"} & set(reset))
    with open_fleet(folder) as fleet:
        stations = list(dict.fromkeys(split_list(to) if to else fleet.register.stations))
        if not stations or (unknown := [name for name in stations if name not in fleet.register.stations]):
            known = ", ".join(list(fleet.register.stations)[:20]) or "none; `station fleet add` adds them"
            raise StationError(
                f"{folder} has no station {unknown[0] if stations else 'to push to'}. Stations: {known}."
            )
        archive = None
        if model:
            bundle = DEFAULT_FOLDER if str(model) == "default" else model
            _try_model(bundle)
            archive = archive_model(fleet, bundle)
        with closing(Pusher(fleet)) as pusher:
            updates = pusher.plan(stations, Change(settings, archive, resets))
            _check_updates(fleet, updates)
            pusher.send(updates)
            click.echo(
                f"Update {updates[0].number} is at the broker, and waits there for any station that is away.", err=True
            )
            pusher.wait(stations, wait)
            statuses = {station: status for station in stations if (status := pusher.status(station))}
    for station, status in statuses.items():
        click.echo(f"{station}: {''.join(filter(str.isprintable, status.summary))}")
    if any(not status.pending and status.running != updates[0].number for status in statuses.values()):
        raise SystemExit(1)


@command.command("take-in", hidden=True)
@click.argument("boot", type=Path, nargs=-1)
@click.option("--config", "settings", type=Path, required=True)
def take_in(boot: tuple[Path, ...], settings: Path) -> None:
    """What anuran-card.service runs at boot: move a card's folder from the boot partition into the settings."""
    from station.daemon.config import load_config
    from station.fleet import cards

    if station := cards.take_in(boot, settings, lambda path: _check_labels(load_config(path, environment=False))):
        click.echo(f"This card is now station {station}.")


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """The settings among these options that were given, as a station's file holds them. None unsets."""
    from station.fleet.members import as_setting

    given = {
        key: ",".join(value) if isinstance(value, tuple) else value for key, value in options.items() if value != ()
    }
    return {
        key: as_setting(key, value) if isinstance(value, str) else value
        for key, value in given.items()
        if value is not None
    }


def _threshold(text: str) -> tuple[str, float]:
    species, _, score = text.rpartition("=")
    try:
        if species.strip():
            return species.strip(), float(score.replace(",", "."))
    except ValueError:
        pass
    raise click.UsageError(f'--threshold "{text}" is not a species and its score, as "Bufo bufo=0.9" is.')


@functools.cache
def _model(folder: Path | None) -> "Model":
    from station.detect.model import Model

    return Model.load(folder)


def _check_labels(config: "Config") -> None:
    """A misspelt species would otherwise be found out at the pond."""
    if config.site.species or config.detect.thresholds:
        from station.detect.detector import choose_labels

        choose_labels(_model(config.detect.model_dir).with_thresholds(config.detect.thresholds), config.site.species)


def _try_model(bundle: Path) -> None:
    from station.daemon.config import Config
    from station.daemon.deployment import Deployment

    click.echo("Trying the model here first.", err=True)
    Deployment.load(Config().updated({"detect": {"model_dir": bundle}}))


def _check_updates(fleet: "Fleet", updates: list["Update"]) -> None:
    """Refuse here what a station would refuse, as far as this folder knows its card."""
    from station.daemon.config import Config
    from station.fleet.cards import card_settings
    from station.fleet.push import archive_path
    from station.link.updates.archive import unpack

    with tempfile.TemporaryDirectory() as scratch:
        for update in updates:
            try:
                config = Config().updated(card_settings(fleet, update.station)).updated(update.tables)
                if update.model:
                    if not (path := archive_path(fleet, update.model)).exists():
                        continue  # It was pushed from a copy of this folder.
                    if not (bundle := Path(scratch, update.model.sha256)).exists():
                        unpack(path.read_bytes(), bundle)
                    config = config.updated({"detect": {"model_dir": bundle}})
                _check_labels(config)
            except StationError as error:
                raise StationError(f"Nothing was sent, since {update.station} would refuse it. {error}") from None


def _explain_cards(fleet: "Fleet", stations: list[str]) -> None:
    members = {station: fleet.register.stations[station] for station in stations}
    notes = {
        "These stations will send excerpts: a few seconds of sound around calls, screened for speech. "
        "--no-send-audio stops that": [
            name for name, member in members.items() if member.settings.get("link", {}).get("send_audio", True)
        ],
        "These have no position, so their nights go by UTC or their timezone, and cannot be mapped": [
            name for name, member in members.items() if "latitude" not in member.settings.get("site", {})
        ],
        "What was pushed to these still overrides their cards, until `station fleet push --reset`": [
            name for name, member in members.items() if member.update and member.update.settings
        ],
    }
    click.echo(
        f"\nCopy each folder named anuran to the boot partition of its card. It points to {fleet.register.broker}.\n"
        f"The broker needs the new passwords: install {fleet.server} again, or restart one that runs from there.",
        err=True,
    )
    for note, names in notes.items():
        if names:
            more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
            click.echo(f"{note} ({', '.join(names[:5])}{more}).", err=True)
