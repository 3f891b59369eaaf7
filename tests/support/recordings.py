"""Small recordings, made as recorders make them."""

import struct

import av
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


def wamd(entries):
    """Wildlife Acoustics' chunk, from its entries' numbers and texts."""
    bodies = {0: b"\1\0"} | {number: text.encode() for number, text in entries.items()}
    return chunk(b"wamd", b"".join(struct.pack("<HI", number, len(body)) + body for number, body in bodies.items()))


def encode(path, samples=None, rate=16000, codec="aac", form=None, tags=None, video=False):
    """Through FFmpeg's encoders, as a phone would. Samples are mono, or of shape (samples, channels)."""
    samples = np.ascontiguousarray(tone(rate=rate) if samples is None else samples, np.float32)
    layout = "mono" if samples.ndim == 1 else f"{samples.shape[1]}c"
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", form) as container:
        container.metadata.update(tags or {})
        pictures = container.add_stream("mpeg4", 1, width=16, height=16) if video else None
        track = container.add_stream(codec, rate, layout=layout, bit_rate=12200 if "amr" in codec else 64000)
        if pictures:
            container.mux([*pictures.encode(av.VideoFrame(16, 16, "yuv420p")), *pictures.encode(None)])
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
        frame.rate, frame.pts = rate, 0
        container.mux([*track.encode(frame), *track.encode(None)])
    return path


def triggered(path, samples, heard, rate=16000):
    """As an AudioMoth writes the samples when only the `heard` stretches, in seconds, pass its threshold.

    Returns what is left of the samples once the file is expanded.
    """
    header = audiomoth(rest=" Amplitude threshold was 512 with 0s minimum trigger duration.")
    lead = -(44 + len(header)) % 512 // 2
    blocks = samples[lead : lead + (len(samples) - lead) // 256 * 256].reshape(-1, 256).copy()
    times = (lead + 256 * np.arange(len(blocks))) / rate
    kept = np.any([(start <= times) & (times < end) for start, end in heard] or [times < 0], axis=0)
    blocks[~kept] = 0
    parts = [np.zeros(lead)]
    for run in np.split(np.arange(len(blocks)), np.flatnonzero(np.diff(kept)) + 1):
        count = np.pad([1 if len(run) >> bit & 1 else -1 for bit in range(32)], (0, 224)) / 32768
        parts.append(blocks[run].ravel() if kept[run[0]] else count)
    wav(path, np.concatenate(parts), rate, before=header)
    return np.concatenate([np.zeros(lead), blocks.ravel()])
