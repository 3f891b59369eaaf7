import shutil
from pathlib import Path

import numpy as np
import soundfile

from station.audio.files.identity import source_id
from station.centre.ingest.ingestor import Message
from station.link.journal.reader import read_journal
from station.protocol import topics
from tests.support.centre import exported, opened_ingestor
from tests.support.mosquitto import Mosquitto, Subscriber
from tests.support.recordings import audiomoth, guano, tone, wav, write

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
