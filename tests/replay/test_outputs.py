import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from filelock import FileLock

from tests.support import STATION
from tests.support.mosquitto import until
from tests.support.recordings import tone, wav

RAVEN = ("--format", "raven")


def results(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("[!.]*.station*")}


def test_equal_names_do_not_collide_in_one_replay_or_across_cards(replay):
    for hz, name in enumerate(["card/dune/a.wav", "card/marsh/a.wav", "card/marsh/a.WAV"]):
        wav(Path(name), tone(hz=500 + hz))
    replay("card", "--output", "out")
    first = results("out")
    assert set(first) == {"dune/a.wav.station.csv", "marsh/a.wav.station.csv", "marsh/a.WAV.station.csv"}

    changed = Path("card/dune/a.wav").stat().st_mtime_ns
    os.utime(wav(Path("card/dune/a.wav"), tone(hz=900)), ns=(changed, changed))  # another recorder's card, same slot
    for _ in range(2):
        replay("card", "--output", "out")
        assert results("out").items() > first.items()
        assert results("out").keys() - first.keys() == {"dune/a.wav.station-2.csv"}


def test_a_users_label_files_and_corrections_are_never_overwritten(replay):
    wav(Path("card/a.wav"))
    own = [Path("card", name) for name in ("a.txt", "a.Table.1.selections.txt", "a.wav.station.selections.txt")]
    for path in own:
        path.write_text("1\t2\tmine\n")
    replay("card", *RAVEN, "--output", "card")
    corrected = Path("card/a.wav.station-2.selections.txt")
    assert corrected.read_text().startswith("Selection")
    corrected.write_text("1\t2\tmine\n")

    assert "Passed over 1 file" in replay("card", *RAVEN, "--output", "card").log
    replay("card", *RAVEN, "--output", "card", "--timezone", "UTC")
    assert Path("card/a.wav.station-3.selections.txt").exists()
    for path in [*own, corrected, Path("card/a.wav")]:
        assert "may hold your own work" in replay("card", *RAVEN, "--output", path, status=1).log
    assert {path.read_text() for path in [*own, corrected]} == {"1\t2\tmine\n"}


@pytest.mark.parametrize("name", ["found.jsonl", "found.csv", "found.txt"])
def test_an_earlier_replays_document_is_replaced_but_not_by_a_replay_that_failed(replay, name):
    replay(wav(Path("a.wav")), "--output", name)
    replay(wav(Path("b.wav")), "--output", name)
    Path("c.wav").touch()
    replay("c.wav", "--output", name, status=1)
    assert "b.wav" in Path(name).read_text()
    assert {path.name for path in Path().iterdir()} == {"a.wav", "b.wav", "c.wav", name}


def test_a_result_is_made_again_when_its_settings_change_or_it_is_lost(replay):
    wav(Path("card/20270402_213000.wav"))
    result = Path("out/20270402_213000.wav.station.csv")
    replay("card", "--output", "out")
    assert "2027-04-02T21:30" not in result.read_text()
    for lose in lambda: None, result.unlink, lambda: result.write_bytes(b""):
        lose()
        with Path("out/.station-replay").open("a") as ledger:
            ledger.write('[1, "cut sho')
        assert "Replayed 1 file" in replay("card", "--output", "out", "--timezone", "UTC").log
        assert "2027-04-02T21:30" in result.read_text()
    assert "Passed over 1 file" in replay("card", "--output", "out", "--timezone", "UTC").log
    assert len(results("out")) == 1


def test_a_failed_file_is_tried_again_and_a_newer_ledger_is_refused(replay):
    Path("a.wav").touch()
    for _ in range(2):
        assert "the file is empty" in replay("a.wav", "--output", "out", status=1).log
    assert not results("out")
    Path("out/.station-replay").write_text('[2, "a", {}]\n')
    assert "newer release" in replay("a.wav", "--output", "out", status=1).log


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_replay_leaves_no_worker_and_resumes_where_it_left_off(replay, toads, stop):
    wav(Path("card/00.wav"), np.tile(toads, 2))
    for number in range(1, 20):
        os.link("card/00.wav", f"card/{number:02}.wav")
    command = [*STATION, "replay", "card", "--output", "out", "--format", "audacity", "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        until(lambda: Path("out/00.wav.station.txt").exists() or process.poll() is not None, seconds=120)
        workers = psutil.Process(process.pid).children()
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]  # which also waits for the workers' stderr
    assert len(workers) == 2
    done = len(results("out"))
    assert 0 < done < 20

    log = replay("card", "--output", "out", "--format", "audacity").log
    assert f"Passed over {done} file" in log
    assert f"Replayed {20 - done} file" in log
    assert list(results("out").values()) == [results("out")["00.wav.station.txt"]] * 20
    assert not list(Path("out").glob(".*.part"))


def test_a_second_replay_to_one_output_is_refused_and_a_closed_terminal_keeps_what_was_found(replay, toads):
    wav(Path("0.wav"), np.zeros(160))
    Path("1.wav").touch()
    wav(Path("2.wav"), toads)
    command = [*STATION, "replay", ".", "--realtime", "--output", "found.jsonl"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(1, signal.SIG_DFL)
    ) as process:
        assert any("1.wav" in line for line in process.stderr)
        assert "Another replay is writing" in replay("0.wav", "--output", "found.jsonl", status=1).log
        process.send_signal(signal.SIGHUP)
        assert "found.jsonl.partial" in process.stderr.read()
    assert "0.wav" in Path("found.jsonl.partial").read_text()
    assert not Path("found.jsonl").exists()
    with FileLock("out/.station-replay.lock"):
        assert "Another replay is writing" in replay("0.wav", "--output", "out", status=1).log


def test_a_full_disk_keeps_what_was_found_in_whole_lines(replay, toads):
    whole = replay(wav(Path("a.wav"), toads), "--format", "jsonl").out
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    command = [*STATION, "replay", "a.wav", "--output", "found.jsonl"]
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) - 10, limits[1])),
    )
    kept = Path("found.jsonl.partial").read_text()
    assert (done.returncode, kept[-2:]) == (1, "}\n")
    assert whole.startswith(kept)
    assert "found.jsonl.partial" in done.stderr


def test_a_long_name_an_unreadable_folder_or_a_blocked_result_stops_no_other(replay, monkeypatch):
    for name in "é" * 119 + "1.wav", "é" * 119 + "2.wav", "blocked/a.wav", "closed/deep/a.wav", "z.wav":
        wav(Path("card", name))
    Path("out").mkdir()
    Path("out/blocked").touch()

    def refusing(function):
        def call(path, **options):  # The tests may run as root, whom no permission stops.
            if "closed/" in str(path):
                raise PermissionError(13, "Permission denied", str(path))
            return function(path, **options)

        return call

    for name in "scandir", "lstat", "stat":
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    log = replay("card", "--output", "out", status=1).log
    assert "closed/deep: Permission denied" in log
    assert "so the result is not written" in log
    assert len(results("out")) == 3
    assert "Passed over 3 files" in replay("card", "--output", "out", status=1).log


def test_a_csv_file_with_accents_tells_a_spreadsheet_its_encoding(replay):
    for _ in range(2):
        replay(wav(Path("Doñana.wav")), "--output", "found.csv")
    replay("Doñana.wav", wav(Path("a.wav")), "--output", "out")
    assert Path("found.csv").read_bytes()[:8] == results("out")["Doñana.wav.station.csv"][:8] == b"\xef\xbb\xbftype,"
    assert results("out")["a.wav.station.csv"].startswith(b"type,")


def test_the_released_ledger_resumes_and_the_released_columns_keep_their_places(replay):
    frozen = Path(__file__).parents[1] / "fixtures/release_0_1"
    shutil.copytree(frozen / "replay", ".", dirs_exist_ok=True)
    for path in Path("recordings").rglob("*.*"):
        os.utime(path, (1746230400, 1746230400))
    command = "recordings", "--model", frozen / "bundles/networks", "--timezone", "Europe/Madrid", "--output"
    assert "Passed over 3 files" in replay(*command, "results/").log
    replay(*command, "new/")
    for name, old in results("results").items():
        assert results("new")[name].startswith(old.splitlines()[0] + b",")
