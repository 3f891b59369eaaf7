import io
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from station.link.updates.archive import pack, unpack
from station.protocol.updates import MAX_MODEL_BYTES, Refused, describe, verify


def zipped(*members, mode=0o100644, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members:
            member = zipfile.ZipInfo(name)
            member.external_attr = mode << 16
            archive.writestr(member, content, method)
    return stream.getvalue()


@pytest.mark.parametrize(
    "name", ["../model.json", "{}/model.json", "a/model.json", "..\\model.json", "x.py", "x.pth", "x.so", "x.kernel"]
)
def test_an_archive_with_a_path_or_a_program_writes_nothing(tmp_path, name):
    with pytest.raises(Refused, match="no file of a bundle"):
        unpack(zipped(("frame.onnx", b"1"), (name.format(tmp_path), b"2")), tmp_path / "bundle")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("mode", [0o120777, 0o104755])
def test_a_link_or_an_executable_becomes_a_plain_file(tmp_path, mode):
    unpack(zipped(("model.json", b"elsewhere"), mode=mode), tmp_path)
    assert (tmp_path / "model.json").lstat().st_mode & ~0o666 == 0o100000


def test_a_small_archive_of_too_much_is_refused_unread(tmp_path):
    for content in zipped(("a.onnx", bytes(MAX_MODEL_BYTES + 1))), zipped(*((f"{n}.md", b"") for n in range(17))):
        with pytest.raises(Refused, match="too large"):
            unpack(content, tmp_path)
    with pytest.raises(Refused, match="not an archive"):
        unpack(zipped(("a.onnx", b"1"), method=zipfile.ZIP_BZIP2), tmp_path)
    assert not list(tmp_path.iterdir())


@given(place=st.integers(0, 200), byte=st.integers(0, 255))
def test_a_damaged_archive_is_refused_or_gives_what_was_packed(tmp_path_factory, place, byte):
    files, folder = {"frame.onnx": b"frog" * 50, "model.json": b"{}"}, tmp_path_factory.mktemp("bundle")
    content = bytearray(pack(files))
    content[place] = byte
    with suppress(Refused):
        unpack(bytes(content), folder)
        assert {path.name: path.read_bytes() for path in folder.iterdir()}.items() <= files.items()


@given(st.binary() | st.text().map(lambda text: f'{{"update": "{text}", "signature": "{text}"}}'.encode()))
def test_no_noise_passes_for_an_update_or_upsets_the_centre(message):
    with pytest.raises(Refused):
        verify(message, "bv/vWSjgiOhFaiJ8HeNHR3TWxpaos5po1AJt1CtA5BU=", "pond")
    assert describe(message.decode(errors="replace"), None) is None
