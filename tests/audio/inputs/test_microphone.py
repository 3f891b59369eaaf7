"""The choice of a device, and faults that only a stand-in for PortAudio can stage. test_run.py has the real one."""

import subprocess
import sys
import threading
from ctypes.util import find_library
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from station.audio.inputs import microphone as capture
from station.audio.inputs.microphone import Microphone, choose_input
from station.errors import StationError
from tests.support import missing
from tests.support.microphone import VirtualMicrophone
from tests.support.mosquitto import until


def named(*names):
    return [{"name": name, "index": index} for index, name in enumerate(names)]


@pytest.mark.parametrize("wanted", ["USB PnP Sound Device: Audio (hw:1,0)", "usb pnp", " USB PnP Sound Device "])
def test_a_microphone_is_found_after_its_card_number_has_changed(wanted):
    devices = named("UMIK-1: USB Audio (hw:1,0)", "USB PnP Sound Device: Audio (hw:3,0)", "default")
    assert choose_input(wanted, devices)["index"] == 1


def test_a_whole_name_wins_over_names_that_contain_it():
    assert choose_input("default", named("sysdefault", "default"))["index"] == 1


def test_of_two_identical_microphones_the_card_number_chooses():
    assert choose_input("Mic (hw:2,0)", named("Mic (hw:1,0)", "Mic (hw:2,0)"))["index"] == 1


@pytest.mark.parametrize(("wanted", "fault"), [("UMIK", "no input"), ("USB", "several inputs")])
def test_a_name_that_picks_no_single_input_gets_the_list_of_inputs(wanted, fault):
    with pytest.raises(StationError, match=f'"{wanted}" matches {fault}. Inputs: "USB One", "USB Two".'):
        choose_input(wanted, named("USB One (hw:1,0)", "USB Two (hw:2,0)"))


class Refusal(Exception):
    pass


@pytest.fixture
def card(monkeypatch):
    """A card that takes only 384 kHz. `card.streams` holds the settings of each stream that was opened."""

    def open_stream(**settings):
        if settings["samplerate"] != 384_000:
            raise Refusal("Invalid sample rate")
        card.streams.append(SimpleNamespace(**settings))
        return SimpleNamespace(start=lambda: None, close=lambda: card.close())

    find_library("portaudio") or missing("libportaudio2 is not installed")
    device = {"name": "UltraMic (hw:1,0)", "index": 0, "max_input_channels": 1, "default_samplerate": 384_000.0}
    card = SimpleNamespace(
        streams=[],
        close=lambda: None,
        RawInputStream=open_stream,
        PortAudioError=Refusal,
        query_devices=lambda: [device],
        default=SimpleNamespace(device=[0, 0]),
        _initialize=lambda: None,
        _terminate=lambda: None,
    )
    monkeypatch.setitem(sys.modules, "sounddevice", card)
    monkeypatch.setattr(capture, "WATCH_SECONDS", 0.01)
    return card


@pytest.fixture
def microphone(card):
    microphone = Microphone(rate=48000)
    microphone.start()
    until(lambda: card.streams)
    yield microphone
    microphone.close()


def deliver(stream, samples, overflow=False):
    stream.callback(samples.astype(np.float32).tobytes(), len(samples), None, SimpleNamespace(input_overflow=overflow))


def test_a_microphone_that_refuses_the_rate_is_opened_at_its_own(card, microphone):
    deliver(card.streams[0], np.linspace(0, 1, 3840), overflow=True)
    block = microphone.read(5)
    assert (block.rate, block.seconds, block.overrun) == (384_000, 0.01, True)


def test_a_stream_whose_callbacks_end_without_an_error_is_opened_again(card, microphone, monkeypatch):
    monkeypatch.setattr(capture, "STALL_SECONDS", 0.05)
    deliver(card.streams[0], np.linspace(0, 1, 3840))
    until(lambda: len(card.streams) > 1)
    assert microphone.condition[0] == "stalled"


def test_a_stream_that_gives_only_zeros_is_opened_again(card, microphone):
    for _ in range(round(100 * capture.REOPEN_SILENT_SECONDS) + 10):
        deliver(card.streams[0], np.zeros(3840))
        microphone.read(5)
    until(lambda: len(card.streams) > 1)
    assert microphone.condition[0] == "silent"


def test_a_close_that_hangs_is_given_up_on_even_if_it_returns_later(card, microphone, monkeypatch):
    monkeypatch.setattr(capture, "CLOSE_DEADLINE", 0.05)
    released = threading.Event()
    card.close = released.wait
    microphone.wanted = False
    until(lambda: microphone.needs_restart)
    assert microphone.ended
    microphone.close()
    released.set()
    microphone._thread.join()
    assert microphone.needs_restart


def test_a_portaudio_that_cannot_start_again_asks_for_a_new_process(card, microphone, monkeypatch):
    def fail():
        raise Refusal("Unanticipated host error")

    card._initialize = fail
    monkeypatch.setattr(capture, "FIRST_BLOCK_SECONDS", 0.05)
    until(lambda: microphone.needs_restart)
    assert "cannot start again" in microphone.condition[1]


def test_endless_retries_ask_for_a_new_process_before_portaudios_leak_adds_up(card, monkeypatch):
    monkeypatch.setattr(capture, "RETRY_SECONDS", 0)
    card.query_devices = list
    microphone = Microphone()
    microphone.start()
    until(lambda: microphone.needs_restart)
    assert microphone.condition[0] == "absent"


def test_a_portaudio_that_fails_as_it_is_imported_is_reported_and_tried_again(card, monkeypatch, tmp_path):
    (tmp_path / "sounddevice.py").write_text(
        "raise Exception('Error initializing PortAudio: Unanticipated host error')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice")
    monkeypatch.setattr(capture, "RETRY_SECONDS", 0.05)
    microphone = Microphone()
    microphone.start()
    assert "Unanticipated host error" in until(lambda: microphone.condition[1])
    until(lambda: sys.modules.setdefault("sounddevice", card) and card.streams)
    microphone.close()


@pytest.mark.parametrize(("sides", "opened"), [(1, 1), (2, 2)])
def test_at_long_blocks_a_sound_server_is_asked_for_a_second_channel_only_if_there_is_one(sides, opened, tmp_path):
    noise = np.random.default_rng(0).uniform(-0.1, 0.1, (20 * 48000, sides))
    soundfile.write(tmp_path / "noise.wav", noise, 48000)
    script = """
from station.audio.inputs.microphone import Microphone
microphone = Microphone(block_ms=200)
microphone.start()
while not microphone.samples:
    microphone.read(1)
print(microphone.samples // microphone.ring.rate)
microphone.close()
"""
    with VirtualMicrophone(channels=sides) as virtual:
        virtual.play(tmp_path / "noise.wav")
        assert int(subprocess.check_output([sys.executable, "-c", script], env=virtual.environment)) == opened
