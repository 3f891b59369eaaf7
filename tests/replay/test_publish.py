import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from station.audio.files.identity import source_id
from station.centre.ingest.ingestor import Message, open_ingestor
from station.cli.replay_options import ReplayOptions
from station.link.journal.reader import read_journal
from station.protocol import topics
from station.protocol.records import as_fields
from station.replay.inputs import find_inputs
from station.replay.progress import Tally
from station.replay.run import hear
from tests.support.centre import exported, opened_ingestor
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.recordings import audiomoth, guano, tone, triggered, wav, write

LINK = ("--station-id", "pond", "--state-dir", "state", "--format", "jsonl")


def test_a_folder_replayed_twice_counts_once_at_the_centre(replay, toads, tmp_path):
    wav(Path("card/a.wav"), toads, before=audiomoth("23:30:00 02/04/2027 (UTC+2)"), after=guano(Loc_Position="37 -6.4"))
    wav(Path("card/20270403_213000.wav"), toads[:200_000])
    shutil.copytree("card", "backup")
    with Mosquitto(tmp_path) as broker, Subscriber(broker.port) as heard:
        replay("card", "--broker", broker.url, *LINK)
        printed = replay("backup", "--broker", broker.url, *LINK, "--timezone", "UTC").records
        heard.wait(lambda: len(heard.json("replay")) == 4)

    assert not {topics.parse(topic)[1] for topic, _ in heard.messages} & {"status", "health"}
    deployment = heard.json("deployment")[1]
    assert (deployment["latitude"], deployment["timezone"], deployment["serial"]) == (37, "+02:00", "24E144085F256163")
    assert sum(closing["records"] for closing in heard.json("replay")[2:]) == len(printed)
    with opened_ingestor(tmp_path / "centre.db") as (store, engine):
        store.add([Message(*message) for message in heard.messages])
        counted = [record for record in exported(engine) if record["type"] in ("call", "clip")]
    assert sorted((item["time"], item["type"]) for item in counted) == sorted((i["time"], i["type"]) for i in printed)


def test_replay_goes_on_without_the_broker_says_what_waits_and_sends_it_next_time(replay, tmp_path):
    wav(Path("a.wav"), np.zeros(16000))
    wav(Path("b.wav"), np.zeros(8000))
    with Mosquitto(tmp_path) as broker:
        broker.kill()
        run = replay("a.wav", "--broker", broker.url, *LINK)
        assert len(run.records) == 1
        assert "Still waiting in state: 3" in run.log.replace(f"{tmp_path}/", "")
        broker.start()
        with Subscriber(broker.port) as heard:
            replay("b.wav", "--broker", broker.url, *LINK)
            heard.wait(lambda: len(heard.json("replay")) == 2)
        with Subscriber(broker.port) as again:
            replay("--resend", "--broker", broker.url, *LINK)
            again.wait(lambda: len(again.json("replay")) == 2)
    assert again.json("clip") == heard.json("clip")
    assert [(clip["file"], clip["seq"]) for clip in heard.json("clip")] == [("a.wav", 2), ("b.wav", 5)]


def test_results_in_a_folder_do_not_keep_records_from_the_journal(replay):
    wav(Path("a.wav"), np.zeros(16000))
    for _ in range(2):
        replay("a.wav", "--output", "out", *LINK)
    assert [record["type"] for record in read_journal(Path("state"))] == ["deployment", "clip", "replay"] * 2
    assert len(list(Path("out").glob("*.jsonl"))) == 1


def test_a_source_is_its_sound_and_channel_whatever_the_name_tags_or_container(tmp_path):
    plain = wav(tmp_path / "a.wav")
    tagged = wav(tmp_path / "b.wav", after=guano(Note="checked"))
    packed = write(tmp_path / "c.flac", soundfile.read(plain, dtype="int16")[0])
    assert source_id(plain, None) == source_id(plain, 1) == source_id(tagged, None) == source_id(packed, None)

    other = wav(tmp_path / "d.wav", np.append(tone()[:-1], 0))
    stereo = write(tmp_path / "e.wav", np.stack([tone(), tone()], axis=1))
    silent = [wav(tmp_path / f"2027040{day}_213000.wav", np.zeros(100)) for day in (1, 2)]
    sources = [source_id(path, None) for path in (plain, other, stereo, *silent)]
    assert len({*sources, source_id(stereo, 1), source_id(stereo, 2)}) == 7


def test_a_source_is_what_the_release_called_it(tmp_path):
    frozen = Path(__file__).parents[1] / "fixtures/release_0_1"
    records = map(json.loads, (frozen / "journals/replay.export.jsonl").read_text().splitlines())
    sources = {record["file"]: record["source"] for record in records if record["type"] == "deployment"}
    assert len(sources) == 3
    assert {file: source_id(frozen / "replay" / file) for file in sources} == sources
    expanded = triggered(tmp_path / "031300T.WAV", tone(9), [(2, 3)])
    assert source_id(tmp_path / "031300T.WAV") == source_id(wav(tmp_path / "expanded.wav", expanded))


def test_a_damaged_file_gives_the_screen_and_the_centre_all_that_can_be_heard(replay, toads):
    content = write(Path("a.flac"), toads).read_bytes()
    Path("a.flac").write_bytes(content[:100_000] + bytes(9000) + content[109_000:])
    run = replay("a.flac", *LINK, status=1)
    deployment, *sent, closing = read_journal(Path("state"))
    assert (run.records[-1]["end"], deployment["seconds"]) == (40, 40)
    assert deployment["source"].startswith("damaged-")
    assert len(sent) == len(run.records) == closing["records"]


def test_plain_python_gets_the_records_that_the_centre_does_and_realtime_the_same_source(replay, toads):
    wav(Path("card/a.wav"), toads[:200_000])
    write(Path("card/b.mp3"), toads[:4000])
    Path("card/c.wav").touch()
    triggered(Path("card/dT.WAV"), tone(), [])
    replay("card", *LINK, status=1)
    tally = Tally()
    with hear(find_inputs([Path("card")], tally.fault), ReplayOptions(()).settings(), tally, jobs=2) as recordings:
        heard = [as_fields(record) for _, records in recordings for record in records]

    def lasting(records):
        passing = dict.fromkeys(("replay", "finished", "station", "journal", "seq"))
        return [record | passing for record in records]

    assert lasting(heard) == lasting(read_journal(Path("state")))
    assert (tally.failed, heard[-1]["records"]) == (1, 0)
    replay("card/b.mp3", "--realtime", "--state-dir", "live")
    assert {record["source"] for record in read_journal(Path("live"))} == {heard[-3]["source"]}


def test_an_mp3_that_the_release_sent_and_a_damaged_copy_do_not_count_twice(toads, tmp_path):
    def records(path):
        tally, settings = Tally(), ReplayOptions((), timezone="UTC").settings()
        with hear(find_inputs([path], tally.fault), settings, tally) as recordings:
            return [record for _, sent in recordings for record in sent]

    mp3, flac = (write(tmp_path / name, toads[:240_000]) for name in ("20250402_213000.mp3", "20250403_213000.flac"))
    # The release named lossy sound by another decoder's samples, and gave no length.
    deployment, *rest = (replace(record, source=f"{'0' * 24}:1") for record in records(mp3))
    damaged = tmp_path / "card" / flac.name
    damaged.parent.mkdir()
    damaged.write_bytes(flac.read_bytes()[:-9000])
    newest = records(mp3) + records(flac)
    with open_ingestor(tmp_path / "centre.db") as ingestor:
        ingestor.add_records("pond", [replace(deployment, seconds=None), *rest, *records(damaged)], [])
        ingestor.add_records("pond", records(mp3) + records(flac), [])
    with opened_ingestor(tmp_path / "centre.db") as (_, engine):
        counted = [record["id"] for record in exported(engine) if record["type"] == "call"]
    assert sorted(counted) == sorted(record.id for record in newest if record.type == "call")
