import itertools
from types import SimpleNamespace

import pytest

from station.audio.inputs.ring import Block
from station.daemon.config import Config
from station.daemon.deployment import Deployment
from station.daemon.listening.listener import Listener
from station.demo.pond import RATE, pond


def without_id(detection):
    return vars(detection) | {"id": None}


@pytest.mark.parametrize("waiting", [[False], [True], [True, False], [False, True, True]])
def test_blocks_that_come_in_bursts_give_the_same_records_and_none_is_put_off_for_long(waiting):
    deployment, samples, found = Deployment.load(Config()), pond()[-12 * RATE :], []
    audience = SimpleNamespace(found=lambda detection, *_: found.append((detection, count)))
    listener = Listener(deployment, audience, itertools.cycle(waiting).__next__)
    for count, block in enumerate(samples.reshape(-1, RATE // 100), 1):
        listener.hear(Block(block, RATE, arrived=count / 100))
    listener.pause()
    detector = deployment.detector(RATE)
    expected = detector.feed(samples) + detector.flush()
    assert len(expected) > 10 and [without_id(detection) for detection, _ in found] == list(map(without_id, expected))
    assert listener.frames == 1200
    assert max(count / 100 - detection.end for detection, count in found) < 1
