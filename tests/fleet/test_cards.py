import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import openpyxl
import pytest

from station.daemon.config import load_config
from station.fleet import cards
from station.fleet.folder import Fleet
from tests.support.fleet import card_config, fleet_command

INSTALLED = Path(__file__).parents[2] / "deploy" / "station.toml"
ROWS = [
    ["Station ID", "Site", "Lat", "Lon", "Time zone", "Hours", "Species", "Send audio", "Notes"],
    ["weir", 'Laguna "Ñ"', 36.991, -6.44, "europe/madrid", "20:00 to 02:00", "natterjack; Bufo bufo", "No", "gate"],
    [7, "Old\xa0weir", "", "", "", "Always", "all", "", ""],
]


@pytest.fixture(autouse=True)
def spare_the_disk(monkeypatch):
    monkeypatch.setattr(os, "sync", lambda: None)


@pytest.mark.parametrize("name", ["stations.csv", "stations.xlsx"])
def test_a_spreadsheet_gives_each_station_its_settings(fleet, tmp_path, name):
    if name.endswith("csv"):
        lines = (
            ";".join('"{}"'.format(str(cell).replace(".", ",").replace('"', '""')) for cell in row) for row in ROWS
        )
        (tmp_path / name).write_text("\r\n".join(lines), "utf-8-sig")
    else:
        book = openpyxl.Workbook()
        for row in ROWS:
            book.active.append(row)
        book.save(tmp_path / name)
    said = fleet_command("add", fleet, tmp_path / name, "--timezone", "UTC").stderr
    weir, seven = (card_config(fleet, station, tmp_path) for station in ("weir", "7"))
    assert (weir.site.name, weir.site.latitude, weir.site.timezone) == ('Laguna "Ñ"', 36.991, "Europe/Madrid")
    assert weir.site.species == ["natterjack", "Bufo bufo"] and len(weir.site.hours) == 1
    assert (weir.link.send_audio, seven.link.send_audio, seven.site.timezone) == (False, True, "UTC")
    assert (seven.site.name, seven.site.hours, seven.site.species) == ("Old weir", [], [])
    assert "will send excerpts" in said and "stops that (7)" in said and "not used: Notes" in said


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        ("station\nweir\nweir", "line 3: weir is listed twice"),
        ("station\nweir\nTotal", "row of totals"),
        ("station\nweir\nPond", "only in capitals"),
        ("station\nweir\nviewer", "cannot be a station id"),
        ("station\nweir\n../x", "cannot be a station id"),
        ("station,lat,lon\nweir,96,0", "latitude"),
        ("station,lattitude\nweir,36", 'Head it "latitude"'),
        ("station,hours\nweir,sunset to sunrise", "need latitude"),
        ("station,species\nweir,Bufo buffo", "Bufo buffo"),
        ("pond name\nweir", 'column headed "station"'),
    ],
)
def test_a_fault_in_any_row_is_named_and_adds_nothing(fleet, tmp_path, table, fault):
    (tmp_path / "stations.csv").write_text(table)
    assert fault in fleet_command("add", fleet, tmp_path / "stations.csv", status=1).output
    assert "weir" not in Fleet(fleet).register.stations and not (fleet / "cards" / "weir").exists()


class Card:
    def __init__(self, folder):
        self.boot, self.settings = folder / "boot", folder / "etc" / "station.toml"
        self.settings.parent.mkdir(parents=True)
        self.settings.write_text(INSTALLED.read_text().replace("# device = ", "device = "))

    def start(self, status=0):
        fleet_command("take-in", self.boot, "--config", self.settings, status=status)
        return load_config(self.settings)

    @property
    def left(self):
        return {path.name for path in self.boot.rglob("*") if path.is_file()}


def test_a_card_takes_in_its_folder_and_a_copy_of_it_keeps_nothing_of_that_station(fleet, tmp_path):
    card = Card(tmp_path)
    fleet_command("add", fleet, "pond", "--name", "Big pond", "--species", "natterjack", "--no-send-audio")
    shutil.copytree(fleet / "cards/pond/anuran", card.boot / "anuran")
    config = card.start()
    assert (config.link.station_id, config.site.name, config.link.send_audio) == ("pond", "Big pond", False)
    assert config.link.password_file.read_text().strip() == Fleet(fleet).register.stations["pond"].password
    assert config.link.password_file.stat().st_mode & 0o777 == 0o640 and card.left == {"outcome.txt"}
    assert card.start() == config

    fleet_command("add", fleet, "weir")
    shutil.copytree(fleet / "cards/weir", card.boot / "weir")
    copy = card.start()
    assert (copy.link.station_id, copy.site.name, copy.site.latitude, copy.site.species) == ("weir", None, None, [])
    assert copy.audio == config.audio and copy.audio.device and "# After a change" in card.settings.read_text()


@pytest.mark.parametrize("spoil", ["two stations", "password", "station.toml"])
def test_a_bad_folder_changes_nothing_and_says_why_where_a_laptop_can_read_it(fleet, tmp_path, spoil):
    card = Card(tmp_path)
    before = card.start()
    shutil.copytree(fleet / "cards/pond/anuran", card.boot / "anuran")
    if spoil == "two stations":
        shutil.copytree(fleet / "cards/marsh.2", card.boot / "marsh.2")
    else:
        (card.boot / "anuran" / spoil).write_text("")
    assert card.start(status=1) == before
    assert (card.boot / "anuran/outcome.txt").read_text().startswith("Not taken in.")


def test_wherever_the_power_is_cut_the_next_boot_finishes_the_job(fleet, tmp_path, monkeypatch):
    password = (fleet / "cards/pond/anuran/password").read_text()
    for cut in itertools.count():
        card, steps = Card(tmp_path / str(cut)), itertools.count()
        shutil.copytree(fleet / "cards/pond/anuran", card.boot / "anuran")

        def step(*_, steps=steps, cut=cut):
            if next(steps) == cut:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(os, "fsync", step)
            patch.setattr(os, "sync", step)
            cards.take_in([card.boot], card.settings, load_config)
            break
        assert card.start().link.password_file.read_text() == password and card.left == {"outcome.txt"}
    assert cut > 7
