import itertools

import pytest

from station.audio.inputs.ring import Block
from station.daemon.listening.listener import Listener
from station.demo.pond import RATE, pond
from station.detect.detector import Detector
from station.detect.model import Model


def without_id(detection):
    return vars(detection) | {"id": None}


@pytest.mark.parametrize("waiting", [[False], [True], [True, False], [False, True, True]])
def test_blocks_that_come_in_bursts_give_the_same_records_and_none_is_put_off_for_long(waiting):
    model, samples, found = Model.load(), pond()[-12 * RATE :], []
    listener = Listener(
        model, lambda detection, _: found.append((detection, count)), is_waiting=itertools.cycle(waiting).__next__
    )
    for count, block in enumerate(samples.reshape(-1, RATE // 100), 1):
        listener.hear(Block(block, RATE, arrived=count / 100))
    listener.pause()
    detector = Detector(model, RATE)
    expected = detector.feed(samples) + detector.flush()
    assert len(expected) > 10 and [without_id(detection) for detection, _ in found] == list(map(without_id, expected))
    assert listener.frames == 1200
    assert max(count / 100 - detection.end for detection, count in found) < 1
