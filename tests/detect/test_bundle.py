import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from station.audio.files.reader import read_audio
from station.detect.bundle import DEFAULT_FOLDER, TRAINING_FILES, read_bundle, write_bundle
from station.detect.detector import Detector
from station.detect.model import Model
from station.errors import StationError
from tests.support import station

RELEASED = Path(__file__).parents[1] / "fixtures" / "release_0_1"


def flip_a_bit(content):
    return content[:5000] + bytes([content[5000] ^ 1]) + content[5001:]


@pytest.fixture
def bundle(tmp_path):
    return shutil.copytree(DEFAULT_FOLDER, tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("frame.onnx", lambda content: content[:-1], "damaged: frame.onnx is missing or cut short"),
        ("model.json", lambda content: content[:200], "damaged: model.json cannot be read"),
        ("model.json", lambda content: b"[]", "damaged: model.json cannot be read"),
        ("context.onnx", flip_a_bit, "altered: context.onnx"),
        ("model.json", lambda content: content.replace(b"Bufo bufo", b"Bufo spinosus"), "altered: model.json"),
        ("model.json", lambda content: content.replace(b'version": ', b'version": 9'), "newer than this program"),
    ],
)
def test_a_bad_bundle_is_refused_with_the_reason(bundle, name, change, message):
    (bundle / name).write_bytes(change((bundle / name).read_bytes()))
    with pytest.raises(StationError, match=message):
        Model.load(bundle)


def test_a_missing_file_is_one_line_from_the_command(bundle, data):
    (bundle / "context.onnx").unlink()
    done = station("replay", data / "formats/codecs/wav_pcm_16.wav", "--model", bundle, check=False)
    assert done.returncode != 0
    assert done.stderr.count("\n") == 1
    assert "damaged: context.onnx is missing" in done.stderr


def test_line_ends_and_a_byte_order_mark_from_windows_do_no_harm(bundle):
    manifest = bundle / "model.json"
    manifest.write_bytes(b"\xef\xbb\xbf" + manifest.read_bytes().replace(b"\n", b"\r\n"))
    assert Model.load(bundle).id == Model.load().id


@pytest.mark.parametrize("name", ["networks", "mlp"])
def test_a_released_bundle_gives_the_records_that_it_gave_then(name):
    samples, rate = read_audio(RELEASED / "replay/recordings/20250502_223000.flac")
    detector = Detector(Model.load(RELEASED / "bundles" / name), rate)
    found = json.loads(json.dumps(list(map(asdict, detector.feed(samples) + detector.flush()))))
    frozen = map(json.loads, (RELEASED / f"bundles/{name}.records.jsonl").read_text().splitlines())
    for now, then in zip(found, frozen, strict=True):
        for field in then.keys() - {"type", "time", "file"}:
            # Taking the offset away can tip one frame that lies on the edge.
            assert now[field] == pytest.approx(then[field], abs=1 if field == "votes" else 0.0011), field


@pytest.mark.parametrize(
    "change",
    [
        lambda m: {"labels": [*m["labels"], m["labels"][0]]},
        lambda m: {"context": {"step": 0, "delay": 50}},
        lambda m: {"verifier": m["verifier"] | {"delay": 10**9}},
        lambda m: {"thresholds": dict.fromkeys(m["labels"], 7)},
    ],
)
def test_a_bundle_that_contradicts_its_networks_is_refused_although_its_checksums_hold(tmp_path, change):
    manifest, files = read_bundle(DEFAULT_FOLDER)
    write_bundle(tmp_path, manifest | change(manifest), files)
    with pytest.raises(StationError, match="damaged"):
        Model.load(tmp_path)


def test_a_station_needs_none_of_the_files_for_training(bundle):
    for name in TRAINING_FILES:
        (bundle / name).unlink()
    assert Model.load(bundle).id == Model.load().id
