"""Small recordings, made as recorders make them."""

import struct

import numpy as np
import soundfile


def tone(seconds=1.0, rate=16000, hz=1300, level=0.25):
    return (level * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def write(path, samples=None, rate=16000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        options.setdefault("format", path.suffix[1:])
        soundfile.write(stream, tone(rate=rate) if samples is None else samples, rate, **options)
    return path


def chunk(name, body):
    return name + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)


def guano(**fields):
    lines = ["GUANO|Version:1.0", *(f"{name.replace('_', ' ')}: {value}" for name, value in fields.items())]
    return chunk(b"guan", "\n".join(lines).encode())


def comment(text):
    return chunk(b"LIST", b"INFO" + chunk(b"ICMT", text.encode().ljust(384, b"\0")))


def audiomoth(time="03:13:00 03/05/2025 (UTC)", rest=""):
    return comment(
        f"Recorded at {time} by AudioMoth 24E144085F256163 at medium gain "
        f"while battery was 4.1V and temperature was -1.5C.{rest}"
    )


def bext(date, time):
    return chunk(b"bext", (bytes(320) + date.encode() + time.encode()).ljust(602, b"\0"))


def wav(path, samples=None, rate=16000, before=b"", after=b"", data_size=None, riff_size=None):
    """16-bit mono, with other chunks `before` and `after` the samples, and sizes that may be wrong."""
    samples = tone(rate=rate) if samples is None else samples
    data = np.round(samples * 32768).astype("<i2").tobytes()
    size = struct.pack("<I", len(data) if data_size is None else data_size)
    body = b"WAVE" + chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, rate, 2 * rate, 2, 16)) + before
    body += b"data" + size + data + after
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body) if riff_size is None else riff_size) + body)
    return path
