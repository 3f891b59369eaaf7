import csv
import io
import os
import pty
import re
import subprocess
import sys
import termios
import time
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from station.detect.detector import Detector
from station.detect.model import Model
from station.protocol.fields import format_time
from station.protocol.records import as_fields, as_record
from station.replay import run as running
from station.replay import workers
from station.training.data.dataset import load_dataset
from tests.support import STATION, station
from tests.support.recordings import audiomoth, guano, tone, triggered, wav, write

MIDWIFE, NATTERJACK = "Alytes obstetricans", "Epidalea calamita"
JSONL = ("--format", "jsonl")


def calls(records):
    found = [(item["start"], item["end"], item["label"]) for item in records if item["type"] == "call"]
    assert found
    return sorted(found)


def test_the_records_are_the_detectors_with_the_files_name_and_time(replay, toads):
    write(Path("pond/SITE_20270402_233000.wav"), toads, subtype="FLOAT")
    detector, start = Detector(Model.load(), 16000), datetime(2027, 4, 2, 21, 30, tzinfo=UTC)
    records = replay("pond", *JSONL, "--timezone", "Europe/Madrid").records
    context = {"file": "pond/SITE_20270402_233000.wav", "model": Model.load().id}
    assert [record | {"id": None} for record in records] == [
        as_fields(as_record(item, time=format_time(start + timedelta(seconds=item.start)), **context)) | {"id": None}
        for item in detector.feed(toads) + detector.flush()
    ]
    assert {label for *_, label in calls(records)} == {MIDWIFE, NATTERJACK}


def test_a_calls_id_follows_its_sound_and_channel_and_not_the_name_container_or_link(replay, toads):
    def ids(*arguments):
        return [item["id"] for item in replay(*arguments, *JSONL).records if item["type"] == "call"]

    sound = np.round(np.outer(toads[:240_000], [1, 1]) * 32767).astype(np.int16)
    first = ids(write(Path("a.wav"), sound))
    assert first == ids(write(Path("b.flac"), sound), "--state-dir", "state")
    others = ids("a.wav", "--channel", 2) + ids(write(Path("c.wav"), sound[:-1]))
    assert len({*first, *others}) == 3 * len(first) > 0


def test_a_real_recording_gives_its_species_and_a_plain_replay_imports_no_link(data):
    script = "import sys; from station.cli import main; main(standalone_mode=False); print(*sys.modules)"
    path = data / "europe" / MIDWIFE / "XC891961.mp3"
    done = subprocess.run([sys.executable, "-c", script, "replay", path], capture_output=True, text=True, check=True)
    *table, modules = done.stdout.splitlines()
    assert any(line.split()[3:6] == ["call", *MIDWIFE.split()] for line in table)
    assert f"{MIDWIFE}: " in done.stderr
    assert not {"pydantic", "paho", "tqdm", "distributed", "matplotlib"} & set(modules.split())


def test_clips_carry_temperatures_and_options_replace_a_files_site(replay):
    wav(Path("a.wav"), before=audiomoth(), after=guano(Loc_Position="37 -6.4"))
    wav(Path("b.wav"), after=guano(Temperature_Ext=12.5))
    moth, other = (item for item in replay(".", *JSONL).records if item["type"] == "clip")
    assert (moth["inside_temperature_c"], moth["latitude"], moth["serial"]) == (-1.5, 37, "24E144085F256163")
    assert other["temperature_c"] == 12.5
    assert "temperature_c" not in moth
    moth = replay("a.wav", *JSONL, "--latitude", 0, "--longitude", "-1.5", "--serial", "A7").records[-1]
    assert (moth["latitude"], moth["longitude"], moth["serial"]) == (0, -1.5, "A7")


def test_without_a_zone_times_are_null_and_the_user_is_told_without_a_flood(replay):
    for minute in range(10, 20):
        wav(Path(f"20270402_21{minute}00.WAV"), tone(0.1))
    run = replay(".", *JSONL)
    assert {item["time"] for item in run.records} == {None}
    assert run.log.count("--timezone") == 4
    assert "7 more files" in run.log


def test_bad_files_are_named_the_rest_are_heard_and_the_status_says_so(replay):
    wav(Path("card/z.wav"))
    for name in "empty.wav", "x.WAC", "._z.wav", "CONFIG.TXT":
        Path("card", name).write_text("" if name == "empty.wav" else "junk")
    run = replay("card", "gone.wav", "card/z.wav", *JSONL, status=1)
    assert [item["file"] for item in run.records if item["type"] == "clip"] == ["card/z.wav"]
    assert [line.split(":")[0] for line in run.log.splitlines()[:3]] == ["gone.wav", "card/empty.wav", "card/x.WAC"]
    assert "3 failed" in run.log


def test_what_comes_before_damage_is_kept(replay, toads):
    path = write(Path("a.flac"), toads[: 16000 * 16])
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 7 // 8])
    run = replay(path, *JSONL, status=1)
    assert 12 <= run.records[-1]["end"] <= 15
    assert "damaged or cut off" in run.log


def test_every_file_gets_a_clip_however_short_and_whatever_its_name(replay):
    wav(Path(os.fsdecode(b"r\xedo.wav")), np.zeros(1))
    wav(Path("río\n\x1b.wav"), np.zeros(200))
    assert [item["file"] for item in replay(".", *JSONL).records] == ["río\n\x1b.wav", "r\\xedo.wav"]
    assert "\x1b" not in replay(".").out


def test_a_dead_or_inverted_channel_hides_no_call_and_a_channel_can_be_chosen(replay, toads):
    for name, gains in {"mono": [1], "dead": [0, 1], "inverted": [1, -1]}.items():
        write(Path(f"{name}.wav"), np.outer(toads, gains), subtype="FLOAT")
    expected = calls(replay("mono.wav", *JSONL).records)
    assert calls(replay("dead.wav", *JSONL).records) == calls(replay("inverted.wav", *JSONL).records) == expected
    assert {item["type"] for item in replay("dead.wav", *JSONL, "--channel", 1).records} == {"clip"}


def test_csv_has_every_record_and_keeps_names_as_text(replay, toads):
    wav(Path("=pond, 1.wav"), toads)
    records = replay(".", *JSONL, "--species", NATTERJACK.lower()).records
    replay(".", "--output", "found.csv", "--species", NATTERJACK)
    rows = list(csv.DictReader(io.StringIO(Path("found.csv").read_text())))
    assert [(row["type"], float(row["start"])) for row in rows] == [(item["type"], item["start"]) for item in records]
    assert {row["file"] for row in rows} == {"'=pond, 1.wav"}
    assert {row["label"] for row in rows} == {NATTERJACK, ""}
    assert float(rows[-1][f"scores {NATTERJACK}"]) == records[-1]["scores"][NATTERJACK]
    assert f"scores {MIDWIFE}" not in rows[0]


@pytest.mark.parametrize(("form", "suffix"), [("raven", "selections.txt"), ("audacity", "txt")])
def test_label_files_read_back_through_crowsetta_and_our_own_reader(replay, toads, form, suffix):
    import crowsetta

    wav(Path("card/-río.wav"), toads)
    wav(Path("card/quiet.wav"), np.zeros(16000))
    expected = calls(replay("card", *JSONL).records)
    replay("card", "--format", form, "--output", "card")
    heard, quiet = load_dataset(Path("card"))
    assert [(span.start, span.end, span.label) for span in heard.spans] == expected
    assert quiet.spans == ()

    path = f"card/-río.wav.station.{suffix}"
    if form == "raven":
        theirs = [(b.onset, b.offset, b.label) for b in crowsetta.formats.bbox.Raven.from_file(path).to_bbox()]
    else:
        theirs = [
            (s.onset_s, s.offset_s, s.label) for s in crowsetta.formats.seq.AudSeq.from_file(path).to_seq().segments
        ]
    assert sorted(theirs) == expected


def test_one_raven_table_over_several_files_counts_time_through_them_and_reads_back(replay, toads):
    wav(Path("dune/a.wav"), toads)
    wav(Path("marsh/a.wav"), toads)
    expected = calls(replay("dune", *JSONL).records)
    replay("dune", "marsh", "--format", "raven", "--output", "all.txt")
    last = list(csv.DictReader(io.StringIO(Path("all.txt").read_text()), delimiter="\t"))[-1]
    assert float(last["Begin Time (s)"]) - float(last["File Offset (s)"]) == pytest.approx(len(toads) / 16000)
    assert [[(s.start, s.end, s.label) for s in item.spans] for item in load_dataset(Path())] == [expected] * 2


def test_plots_mirror_the_folders(replay, toads):
    wav(Path("card/dune/a.wav"), toads[:48000])
    replay("card", "--output", "out", "--plot")
    assert Path("out/dune/a.wav.station.png").read_bytes().startswith(b"\x89PNG")


def test_realtime_takes_as_long_as_the_sound_and_gives_the_same_records(replay, toads):
    wav(Path("a.wav"), toads[16000:40000])
    expected = replay("a.wav").out
    began = time.monotonic()
    assert replay("a.wav", "--realtime").out == expected
    assert time.monotonic() - began >= 1.5


def test_a_terminal_gets_a_progress_bar_and_results_stay_clean(tmp_path):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [*STATION, "replay", wav(tmp_path / "a.wav", np.zeros(160)), *JSONL]
    out = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, check=True).stdout
    os.close(terminal)
    shown = b""
    with suppress(OSError):
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert b"0%|" in shown
    assert out.startswith(b'{"type": "clip"')


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["nothing"], 1, "nothing: no audio files in this folder"),
        ([".", "--format", "audacity"], 1, "An Audacity track belongs to one recording"),
        ([".", "--plot", "a.png"], 1, "A picture shows one recording"),
        ([".", "--timezone", "Madrid"], 1, "neither a zone"),
        ([".", "--species", "Rana"], 1, 'no species "Rana"'),
        ([".", "--model", "nothing"], 1, "not a model bundle"),
        ([".", "--start", "2027-04-02T21:30Z"], 1, "--start belongs to one recording"),
        (["a.wav", "--start", "2027-04-02T21:30"], 2, "--start needs a zone"),
        ([".", "--threshold", "natterjack=90"], 2, "needs a score"),
        ([".", "--threshold", "Rana=0.9"], 1, 'no species "Rana"'),
        ([".", "--deployments", "gone.csv"], 1, "gone.csv: No such file"),
        ([".", "--model", "a", "--model", "b"], 2, "--model"),
        ([], 2, "Missing argument"),
        ([".", "--latitude", "37"], 2, "go together"),
        ([".", "--jobs", "2", "--realtime"], 2, "only one of"),
        ([".", "--station-id", "pond"], 2, "--station-id needs --broker"),
    ],
)
def test_a_mistake_gets_one_clear_line(replay, arguments, status, cause):
    wav(Path("a.wav"))
    wav(Path("b.wav"))
    Path("nothing").mkdir()
    run = replay(*arguments, status=status)
    assert cause in run.log
    assert not run.out


def test_several_jobs_give_the_same_output_in_the_same_order(replay, toads, tmp_path):
    wav(Path("card/0.wav"), np.tile(toads, 3))
    for number in range(1, 40):
        wav(Path(f"card/{number}.wav"), toads[number * 4000 :][:8000])
    Path("card/20.wav").write_bytes(b"")
    done = station("replay", "card", "--format", "raven", "--jobs", 3, check=False)
    assert (done.returncode, done.stdout) == replay("card", "--format", "raven", status=1)[:2]
    assert "card/20.wav: the file is empty" in done.stderr


def test_all_cores_are_used_unless_there_is_little_to_hear(replay, monkeypatch):
    asked = []
    monkeypatch.setattr(running, "_cores", lambda: 3)
    monkeypatch.setattr(workers, "local_processes", lambda jobs, _: nullcontext(lambda _: asked.append(jobs) or []))
    for number in range(4):
        wav(Path(f"short/{number}.wav"))
        wav(Path(f"long/{number}.wav"), np.zeros(600_000))
    assert "Replayed 4 files" in replay("short").log
    replay("long")
    assert asked == [3]


def test_csv_gives_local_time_night_and_model_and_the_summary_nights_and_best_scores(replay, toads):
    wav(Path("card/20250403_013000.wav"), toads)
    wav(Path("card/20250403_213000.wav"), toads)
    run = replay("card", "--format", "csv", "--timezone", "Europe/Madrid", "--calls-only", "--species", "natterjack")
    rows = list(csv.DictReader(io.StringIO(run.out)))
    assert {(row["type"], row["common_name"], row["model"]) for row in rows} == {
        ("call", "Natterjack toad", Model.load().id)
    }
    assert all(rows[0][name] for name in rows[0].keys() - {"latitude", "longitude", "serial", "site"})
    assert (rows[0]["local_time"][:17], rows[0]["local_time"][-6:]) == ("2025-04-03T01:30:", "+02:00")
    assert (rows[0]["night"], rows[-1]["night"]) == ("2025-04-02", "2025-04-03")
    assert re.search(r"best score (0\.9\d|1\.00), 2 nights: 2025-04-02, 2025-04-03 \(Natterjack toad\)", run.log)


def test_a_card_that_spans_a_change_of_clocks_or_gives_no_local_zone_gets_a_note(replay):
    for day in 29, 30:
        wav(Path(f"card/202503{day}_213000.wav"), tone(0.1))
    assert "clocks of Europe/Madrid changed" in replay("card", "--timezone", "Europe/Madrid").log
    assert "changed" not in replay("card", "--timezone", "+01:00").log
    assert "nights are those of UTC" in replay(wav(Path("moth.wav"), before=audiomoth())).log


def test_a_least_score_hides_weak_calls_and_a_threshold_changes_one_species(replay, toads):
    wav(Path("a.wav"), toads)
    every = [item for item in replay("a.wav", *JSONL).records if item["type"] == "call"]
    least = float(np.median([item["score"] for item in every]))
    strong = replay("a.wav", *JSONL, "--min-score", least).records
    assert [item for item in strong if item["type"] == "call"] == [item for item in every if item["score"] >= least]
    assert sum(count for item in strong for count in item.get("calls", {}).values()) == len(calls(strong)) < len(every)
    scores = sorted(item["score"] for item in every if item["label"] == MIDWIFE)
    raised = calls(replay("a.wav", *JSONL, "--threshold", f"midwife toad={scores[0] + 0.001}").records)
    assert sum(label == MIDWIFE for *_, label in raised) < len(scores)
    assert [call for call in raised if NATTERJACK in call] == [call for call in calls(every) if NATTERJACK in call]


def test_a_triggered_recording_gives_true_times_and_only_what_it_holds_is_listened_to(replay, toads):
    whole = calls(replay(wav(Path("a.wav"), toads), *JSONL).records)
    triggered(
        Path("031300T.WAV"), np.concatenate([np.zeros(16000 * 600), toads, np.zeros(16000)]), [(1, 3), (600, 640)]
    )
    records = replay("031300T.WAV", *JSONL).records
    # The recorder's blocks shift the frames, which can split or join one call.
    starts = np.array([start - 600 for start, *_ in calls(records)])
    assert abs(len(starts) - len(whole)) <= 1
    assert max(np.abs(starts - start).min() for start, *_ in whole) < 0.3
    assert next(item["time"] for item in records if item["type"] == "call").startswith("2025-05-03T03:23:")
    assert sum(item["end"] - item["start"] for item in records if item["type"] == "clip") == pytest.approx(40, abs=0.1)


@pytest.mark.parametrize(("gain", "ceiling", "is_noted"), [(1, 1, False), (30, 0.9999, True), (30, 0.5, True)])
def test_clipping_is_mentioned(replay, toads, gain, ceiling, is_noted):
    samples = np.concatenate([tone(hz=1000, level=0.9), np.clip(toads * gain, -ceiling, ceiling)])
    assert ("clipped" in replay(wav(Path("a.wav"), samples)).log) == is_noted


def test_a_closed_standard_output_is_named_unless_the_results_go_to_a_file(tmp_path):
    def run(*options):
        command = [*STATION, "replay", wav(tmp_path / "a.wav"), *options]
        return subprocess.run(command, stderr=subprocess.PIPE, text=True, check=False, preexec_fn=lambda: os.close(1))

    assert ((done := run()).returncode, done.stderr.count("\n")) == (1, 1)
    assert "Standard output is closed" in done.stderr
    assert run("--output", tmp_path / "a.csv").returncode == 0
    assert "\nclip," in (tmp_path / "a.csv").read_text()
