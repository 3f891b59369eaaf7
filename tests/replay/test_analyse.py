from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from station.errors import StationError
from station.replay.analyse import analyse
from tests.support.recordings import wav


def test_a_file_gives_replays_calls_and_clips_as_tidy_frames(replay, toads):
    path = wav(Path("20270402_233000.wav"), toads)
    records = replay(path, "--format", "jsonl", "--timezone", "+02:00").records
    found = analyse(str(path), timezone="+02:00")
    calls, clips = pd.DataFrame(found.calls), pd.DataFrame(found.clips)
    assert calls.to_dict("records") == pd.DataFrame(r for r in records if "label" in r)[calls.columns].to_dict(
        "records"
    )
    assert calls.notna().all(axis=None)
    assert clips.notna().all(axis=None)
    assert clips.time[1] == "2027-04-02T21:30:10.000Z"


def test_samples_need_a_rate_and_one_species_can_be_named(toads):
    assert {call.label for call in analyse(toads, 16000, species="alytes obstetricans").calls} == {
        "Alytes obstetricans"
    }
    assert analyse(np.zeros(0), rate=16000) == ([], [])
    with pytest.raises(StationError, match="rate=48000"):
        analyse(toads)
