"""Follows the guides on synthetic audio.

Blocks marked `sh` and `python` are run, and a `text` block straight after one is what it must print, numbers aside.
Blocks marked `bash` are for another machine or for root, so their `station` commands are only parsed.
"""

import io
import json
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click
import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from station.centre.review.queue import read_queue
from station.centre.review.reviews import review_call
from station.cli import main
from station.daemon.config import load_config
from station.link import wire
from station.survey.folder import opened_database, write_results
from tests.support import records
from tests.support.mosquitto import Mosquitto, until

ROOT = Path(__file__).parents[2]
GUIDES = ROOT / "docs" / "guides"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md"), *(ROOT / "models").rglob("*.md")]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    return [block for block in BLOCK.findall(page.read_text("utf-8")) if block[0] in languages]


def words(line):
    return re.sub(r"-?\d[\w.:-]*|[\s|]+", " ", line).split()


def review(folder):
    """Stands in for a person: a simulated reviewer who confirms every call."""
    with opened_database(Path(folder) / "survey.db") as engine, engine.connect() as connection:
        while items := read_queue(connection, limit=1).items:
            review_call(connection, items[0].call.sound.excerpt, "confirmed", "simulated")
        write_results(engine, Path(folder))


def run_shell(code):
    printed = ""
    for piece in re.split(r"^(station .*)\n", code, flags=re.MULTILINE):
        if not piece.startswith("station "):
            printed += subprocess.run(["sh", "-ec", piece], capture_output=True, check=True).stdout.decode("utf-8-sig")
        elif (arguments := shlex.split(piece)[1:])[0] == "review":
            review(arguments[1])
        else:
            done = CliRunner().invoke(main, arguments + ["--steps", "2"] * (arguments[0] == "train"))
            assert done.exit_code == 0, (piece, done.output, done.exception)
            printed += done.output
    return printed


def follow(guide):
    names = {}
    for language, code, promised in blocks(GUIDES / guide, "sh", "python"):
        if language == "sh":
            printed = run_shell(code)
        else:
            with redirect_stdout(io.StringIO()) as screen:
                exec(code, names)
            printed = screen.getvalue()
        if "station train" not in code:  # Two steps of training come to other conclusions.
            lines = list(map(words, printed.splitlines()))
            assert [line for line in promised.splitlines() if words(line) not in lines] == [], printed


def test_a_card_leads_to_a_checked_list_and_its_reviews_to_a_new_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("memory-card.md")
    assert Path("gbif.zip").exists()

    rng, time = np.random.default_rng(0), np.arange(8 * 16_000) / 16_000
    Path("my-frogs/Dryophytes cinereus").mkdir(parents=True)
    for name in "my-frogs/Dryophytes cinereus/ditch.wav", "my-frogs/Dryophytes cinereus/quarry.wav", "other-pond.wav":
        calls = np.sin(2 * np.pi * rng.uniform(2300, 2500) * time) * (time % 0.4 < 0.1)
        soundfile.write(name, 0.1 * calls + rng.normal(0, 0.003, len(time)), 16_000)
    follow("teach.md")
    assert "Dryophytes cinereus" in Path("spring/history.csv").read_text("utf-8-sig")


@pytest.mark.parametrize("guide", ["fleet.md", "notebook.md"])
def test_the_guide_prints_what_it_says(guide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow(guide)


def test_the_subscribers_print_what_a_station_sends(tmp_path):
    numbered = enumerate([records.deployment(), records.call(3), records.clip(0)], 1)
    sent = [record | {"station": "trial", "journal": "00000001", "seq": seq} for seq, record in numbered]
    with Mosquitto(tmp_path) as broker:
        for (_, code, _), encoding in zip(blocks(GUIDES / "subscribe.md", "python"), ["json", "compact"], strict=True):
            printed = tmp_path / encoding
            command = [sys.executable, "-c", code.replace("port=1883", f"port={broker.port}")]

            def has_printed(encoding=encoding, printed=printed):
                for record in sent:
                    broker.publish(*wire.encode(record, encoding))
                return records.LABELS[0] in printed.read_text()

            with printed.open("w") as screen, subprocess.Popen(command, stdout=screen) as subscriber:
                try:
                    until(has_printed)
                finally:
                    subscriber.terminate()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_on_a_page_has_its_options(page):
    for _, code, _ in blocks(page, "sh", "bash"):
        for line in re.findall(r"(?:^|anuran )station (\w.*)", code.replace("\\\n", " "), re.MULTILINE):
            arguments, command = shlex.split(line, comments=True), main
            while isinstance(command, click.Group):
                command = command.get_command(click.Context(command), arguments.pop(0))
                assert command, line
            options = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
            assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= options, line


def test_the_guides_settings_and_flows_are_valid(tmp_path):
    for guide in GUIDES.glob("*.md"):
        for language, code, _ in blocks(guide, "toml", "json"):
            if language == "json":
                assert json.loads(code)
            else:
                (tmp_path / "station.toml").write_text(code)
                assert load_config(tmp_path / "station.toml", environment=False)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {file}#{anchor}")
    assert broken == []
