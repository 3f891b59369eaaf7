from hypothesis import given
from hypothesis import strategies as st

from station.link.clock import clock_record
from station.link.journal.journal import Journal
from station.link.journal.meter import meter, summary_record
from station.link.journal.reader import read_journal
from station.link.sender import Link
from station.link.settings import LinkSettings
from station.protocol.records import as_fields
from tests.link.records import call, clip
from tests.support.mosquitto import until
from tests.support.records import BOOT, LABELS, MODEL

HOURLY = LinkSettings(send="summaries")


def summaries(records, cut=0):
    before, tally = meter(records[:cut], None, HOURLY)
    after, tally = meter(records[cut:], tally, HOURLY)
    return [as_fields(one) for one, _ in [*before, *after, (summary_record(tally), True)] if one.type == "summary"]


def test_a_summary_tells_time_listened_from_time_passed():
    assert summaries([clip(0, calls=3), clip(10, calls=0, noise_db=-50.0), clip(600, temperature_c=None)]) == [
        {
            "type": "summary",
            "time": "2027-04-02T19:00:00.000Z",
            "model": MODEL,
            "boot": BOOT,
            "mono": 100.0,
            "clock_set": True,
            "seconds": 610,
            "listened": 30,
            "clips": 3,
            "positive": dict.fromkeys(LABELS, 0) | {LABELS[0]: 2},
            "calls": {LABELS[0]: 8},
            "best": {LABELS[0]: 0.98},
            "bands": {LABELS[0]: [0, 0, 2]},
            "noise_db": -57.3,
            "temperature_c": 11.5,
        }
    ]


@given(st.dictionaries(st.integers(0, 2000), st.integers(0, 9), min_size=1), st.integers(0, 20))
def test_every_clip_and_call_is_in_exactly_one_hours_summary(calls, cut):
    made = summaries([clip(10 * index, count) for index, count in sorted(calls.items())], cut)
    assert len(made) == len({index // 360 for index in calls})
    assert sum(summary["clips"] for summary in made) == len(calls)
    assert sum(summary["calls"].get(LABELS[0], 0) for summary in made) == sum(calls.values())


def test_no_summary_spans_a_change_of_clock_or_model():
    made = summaries([clip(0), clock_record(BOOT, 110, 1.8e9, True), clip(10), clip(20, model="other")])
    assert [summary["clips"] for summary in made] == [1, 1, 1]


def test_replayed_records_are_never_kept_back():
    entries, tally = meter([call(1, source="ab:1"), clip(0, source="ab:1")], None, HOURLY)
    assert ([send for _, send in entries], tally) == ([True, True], None)


def test_the_summary_that_a_power_cut_left_open_is_sent_after_the_restart(settings, state_dir):
    state_dir.mkdir()
    journal = Journal(state_dir, "pond", 1e9)
    journal.open()
    entries, tally = meter([clip(0), clip(10)], None, HOURLY)
    journal.append(entries, summary=tally)
    journal.close()
    with Link(settings(send="summaries")) as link:
        until(lambda: link.figures()["last_seq"])
    assert [record["clips"] for record in read_journal(state_dir) if "seq" in record] == [2]


def test_a_summary_is_sent_when_listening_ends_and_not_at_the_next_dusk(settings, monkeypatch):
    monkeypatch.setattr("station.link.journal.writer.SUMMARY_IDLE_SECONDS", 0.1)
    with Link(settings(send="summaries")) as link:
        for night in (1, 2):
            link.send(clip(night * 86_400))
            until(lambda night=night: link.figures()["last_seq"] == night)
        assert link.figures()["last_seq"] == 2
