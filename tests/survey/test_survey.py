"""A synthetic card of three nights: midwife toads on the first, wind on the second, and one whistle on the third."""

import csv
import re
import shutil
import signal
import subprocess
import time

import httpx
import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from station.audio.resample import resample
from station.centre.review.calls import read_audio
from station.centre.review.queue import read_queue
from station.centre.review.reviews import review_call
from station.cli import main
from station.demo import pond
from station.excerpts.reading import read_sound
from station.survey.folder import opened_database
from tests.support import STATION

RATE = 16_000
ZONE = ("--timezone", "Europe/Madrid")


@pytest.fixture(scope="module")
def sounds():
    samples = resample(pond.pond(), pond.RATE, RATE)
    wind, toads = samples[: 10 * RATE], samples[10 * RATE : 20 * RATE]
    return {"wind": wind, "toads": np.tile(toads, 5), "few": toads}


def record(folder, name, samples):
    folder.mkdir(parents=True, exist_ok=True)
    # No two real recordings have the same samples.
    hiss = np.random.default_rng(list(f"{folder.name}{name}".encode())).normal(0, 1e-4, len(samples))
    soundfile.write(folder / f"{name}.wav", samples + hiss, RATE)


@pytest.fixture
def card(sounds, tmp_path):
    for name, sound in ("20260402_230000", "toads"), ("20260403_230000", "wind"), ("20260405_013000", "few"):
        record(tmp_path / "april" / "pond", name, sounds[sound])
    return tmp_path / "april"


def survey(card, output, *options, code=0):
    done = CliRunner().invoke(main, ["survey", str(card), "--output", str(output), "--jobs", "1", *options])
    assert done.exit_code == code, (done.output, done.exception)
    return done.output


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def midwife(output, name="nights.csv"):
    return [row for row in table(output / name) if row["species"] == pond.MIDWIFE]


def test_a_card_gives_its_nights_and_excerpts_that_hold_their_calls(card, tmp_path):
    output = tmp_path / "survey"
    printed = survey(card, output, *ZONE, "--latitude", "37.01234", "--longitude", "-6.45678")
    assert [(row["site"], row["night"], row["verdict"], float(row["listened_s"])) for row in midwife(output)] == [
        ("pond", "2026-04-02", "calling", 50),
        ("pond", "2026-04-03", "quiet", 10),
        ("pond", "2026-04-04", "possible", 10),
    ]
    assert list(midwife(output, "history.csv")[0].values())[2:] == ["1", "0", "NA"]
    assert re.search(r"Alytes obstetricans\) +calling +on 2026-04-02; 1 more night to check", printed)
    with opened_database(output / "survey.db") as engine, engine.connect() as connection:
        call = read_queue(connection).items[0].call
        samples, rate = read_sound(read_audio(connection, call.sound.excerpt))
    during = samples[round(call.sound.offset * rate) :][: round(call.seconds * rate)]
    assert during.std() > 10 * np.median(np.abs(samples))

    report = (output / "report.html").read_text("utf-8")
    assert midwife(output)[0]["model"] in report
    assert "near 37.05, -6.45" in report
    assert not re.search(r"37\.012|6\.456|src=|href=", report)
    survey(card, output, *ZONE, "--latitude", "37.01234", "--longitude", "-6.45678", "--exact-positions")
    assert "37.01234, -6.45678" in (output / "report.html").read_text("utf-8")


def test_next_months_card_is_added_and_reviews_are_kept_with_nothing_counted_twice(card, sounds, tmp_path, caplog):
    output = tmp_path / "survey"
    survey(card, output, *ZONE)
    with opened_database(output / "survey.db") as engine, engine.connect() as connection:
        review_call(connection, read_queue(connection).items[0].call.sound.excerpt, "confirmed", "simulated")
    record(tmp_path / "may" / "pond", "20260502_230000", sounds["toads"])
    shutil.copytree(card, tmp_path / "may", dirs_exist_ok=True)
    survey(tmp_path / "may", output, *ZONE)
    assert "Passed over 3 files" in caplog.text
    before = midwife(output)
    assert [row["verdict"] for row in before] == ["confirmed", "quiet", "possible", "calling"]

    (output / ".station-survey").unlink()
    survey(tmp_path / "may", output, *ZONE)
    assert midwife(output) == before
    (output / "survey.db").unlink()
    survey(tmp_path / "may", output, *ZONE)
    assert [row["calls"] for row in midwife(output)] == [row["calls"] for row in before]


def test_a_renamed_file_moves_to_its_new_night_and_the_same_sound_twice_counts_twice(card, tmp_path):
    output, folder = tmp_path / "survey", card / "pond"
    survey(card, output, *ZONE)
    (folder / "20260402_230000.wav").rename(folder / "20260401_230000.wav")
    shutil.copyfile(folder / "20260401_230000.wav", folder / "20260409_230000.wav")
    for options in (), ("--serial", "24E1"):
        survey(card, output, *ZONE, *options)
        calling = [row["night"] for row in midwife(output) if row["verdict"] == "calling"]
        assert calling == ["2026-04-01", "2026-04-09"]


def test_undated_files_give_species_totals_and_advice_that_works(card, tmp_path):
    output = tmp_path / "survey"
    assert "--timezone" in survey(card, output)
    (total,) = midwife(output, "species.csv")
    assert total["verdict"] == "calling"
    assert not midwife(output)
    assert "--timezone" not in survey(card, output, *ZONE)
    assert len(midwife(output)) == 3
    assert midwife(output, "species.csv")[0]["calls"] == total["calls"]


def test_a_bad_file_stops_no_other_and_a_users_own_table_is_not_written_over(card, tmp_path):
    (card / "pond" / "20260406_230000.wav").write_text("no sound")
    (card / "pond").rename(card / "<b>pond")
    survey(card, tmp_path / "survey", *ZONE, code=1)
    assert len(midwife(tmp_path / "survey")) == 3
    assert "<b>pond" not in (tmp_path / "survey" / "report.html").read_text("utf-8")

    (tmp_path / "species.csv").write_text("mine")
    assert "may hold your own work" in survey(card, tmp_path, code=1)
    assert (tmp_path / "species.csv").read_text() == "mine"


def test_the_tables_follow_a_review_made_on_the_pages(card, tmp_path):
    output = tmp_path / "survey"
    survey(card, output, *ZONE)
    with subprocess.Popen([*STATION, "review", output, "--no-browser"], stdout=subprocess.PIPE, text=True) as pages:
        try:
            address = re.search(r"http://\S+/", pages.stdout.readline())[0]
            assert httpx.get(f"{address}review", timeout=30).status_code == 200
            review = {"site": "pond", "species": pond.MIDWIFE, "night": "2026-04-04", "verdict": "confirmed"}
            httpx.put(f"{address}api/reviews", json=review, timeout=30).raise_for_status()
            while midwife(output, "history.csv")[0]["2026-04-04"] != "1":
                time.sleep(0.05)
        finally:
            pages.send_signal(signal.SIGINT)
    assert pages.returncode == 0
    assert "1 night had been" in (output / "report.html").read_text("utf-8")
