import json

import pytest

from station.centre.ingest.receipts import ReceiptScheduler
from tests.support.centre import messages, notice, opened_ingestor
from tests.support.records import call


def times_answered(answers, seconds):
    return [now for now in seconds for _ in answers.take_due(now)]


def test_a_gap_that_is_not_filled_is_asked_for_ever_more_seldom(sqlite):
    with opened_ingestor(sqlite) as (ingestor, _):
        answers, sent = ReceiptScheduler(ingestor, 0), messages([call(0), call(1)])
        answers.schedule(ingestor.add(sent[1:]))
        assert times_answered(answers, range(2300)) == [0, 2, 6, 14, 30, 62, 126, 254, 510, 1022, 1622, 2222]
        answers.schedule(ingestor.add(sent))
        assert times_answered(answers, range(2300, 4000)) == [2300]


@pytest.mark.parametrize(("interval", "answered"), [(60, [5]), (900, [])])
def test_a_live_station_is_answered_with_its_health_and_not_for_each_record(on_sqlite, interval, answered):
    ingestor, health = on_sqlite[0], notice("health", journal="0000aaaa", interval_s=interval)
    answers = ReceiptScheduler(ingestor, 0)
    answers.schedule(ingestor.add([health]))
    assert times_answered(answers, [0]) == [0]
    answers.schedule(ingestor.add(messages([call(0)])))
    assert times_answered(answers, range(1, 800)) == answered
    answers.schedule(ingestor.add([health]))
    assert times_answered(answers, [800]) == [800]


def test_on_connecting_the_newest_journals_and_those_with_a_gap_are_answered_and_the_newest_last(on_sqlite):
    ingestor, _ = on_sqlite
    for journal in "gap", "e", "d", "c", "b", "a":
        ingestor.add(messages([call(0)], journal=journal, first=1 + (journal == "gap")))
    due = ReceiptScheduler(ingestor, 0).take_due(0)
    assert [json.loads(payload)["journal"] for _, payload in due] == ["gap", "c", "b", "a"]
