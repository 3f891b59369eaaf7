import numpy as np
import pytest
import soundfile
from PIL import Image

from station.plot import overview, plot_calls
from station.protocol.records import Call

RATE = 8000
FIRST_COLOUR = (31, 119, 180)


def test_a_short_call_survives_in_the_overview_of_a_long_stream():
    blocks = np.zeros((60, 10 * RATE), np.float32)
    blocks[42, 5 * RATE :][:400] = np.sin(2 * np.pi * 1500 * np.arange(400) / RATE)
    view = overview(blocks, RATE, 600, column_seconds=2)
    band, column = np.unravel_index(view.levels.argmax(), view.levels.shape)
    assert view.levels.shape[1] == 300
    assert (band * view.top_hz / len(view.levels), column) == (1500, 212)
    assert view.levels.max() == pytest.approx(0, abs=1)


@pytest.mark.parametrize(("seconds", "row", "rows"), [(0.3, 0, 1), (50, 1, 3), (600, 6, 12)])
def test_a_call_is_drawn_in_its_row_of_a_picture_of_bounded_size(tmp_path, seconds, row, rows):
    soundfile.write(tmp_path / "$pond_$.wav", np.zeros(int(seconds * RATE), np.int16), RATE)
    call = Call("_toad $^$", 0.55 * seconds, 0.55 * seconds + 0.1, 0.9, 1300, 20)
    plot_calls(tmp_path / "$pond_$.wav", [call], tmp_path / "calls.png")
    pixels = np.asarray(Image.open(tmp_path / "calls.png").convert("RGB"))
    assert abs(len(pixels) - (90 + 190 * rows)) <= 1
    marked = np.flatnonzero((pixels[:-40] == FIRST_COLOUR).all(axis=2).any(axis=1))  # The legend is at the foot.
    assert set((marked - 25) // 190) == {row}
