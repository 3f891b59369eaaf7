"""How many excerpts are held back for speech: with synthetic voices over real sound, and without.

    python -m benchmarks.speech DATA [FOLDS]

Needs espeak-ng. Each excerpt is the 6 s around a call that the default model finds. A voice says a few words
somewhere in it, 10 dB over the excerpt's mean level, frogs included, or 10 dB over its median level.
"""

import csv
import io
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import soundfile

from station.audio.files.reader import AudioFile
from station.audio.resample import resample
from station.detect.detector import Detector
from station.detect.model import Model
from station.excerpts.speech import RATE, THRESHOLD, speech_score
from station.protocol.records import Call

PHRASES = {
    "en": ["Mind the fence.", "I left the keys in the car, can you get them?", "Hello, who is there?"],
    "es": ["Vamos a casa.", "Mañana volvemos con las botas y la linterna.", "¿Has oído eso?"],
    "fr": ["Il fait froid ce soir.", "Attention, c'est profond par ici."],
    "de": ["Komm mal her.", "Wir treffen uns um acht am Parkplatz."],
}
VOICES = ["m1", "m3", "m7", "f1", "f2", "f4", "klatt", "klatt3"]


def voice(rng):
    language = rng.choice(list(PHRASES))
    command = ["espeak-ng", "--stdout", "-v", f"{language}+{rng.choice(VOICES)}", "-s", str(rng.integers(130, 200))]
    wav = subprocess.run([*command, rng.choice(PHRASES[language])], capture_output=True, check=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    return np.trim_zeros(resample(samples, rate, RATE))[: 5 * RATE]


def excerpts(data, folds, rng):
    model = Model.load()
    with (data / "europe/recordings.csv").open(encoding="utf-8") as table:
        rows = [row for row in csv.DictReader(table) if row["labels"] and row["fold"] in folds]
    for row in rows:
        with AudioFile(data / "europe" / row["file"]) as audio:
            samples = resample(np.concatenate(list(audio.blocks())), audio.rate, RATE)
        starts = {found.start // 4 * 4 for found in Detector(model).feed(samples) if isinstance(found, Call)}
        for start in rng.permutation(sorted(starts))[:5]:
            if len(sound := samples[max(int((start - 1) * RATE), 0) :][: 6 * RATE]) == 6 * RATE:
                yield row["file"], start, sound


def main(data, folds="abc"):
    rng, scores = np.random.default_rng(0), defaultdict(list)
    for file, start, sound in excerpts(Path(data), folds, rng):
        scores["no voice added"].append(score := speech_score(sound, RATE))
        if score >= THRESHOLD:
            print(f"held back: {file} at {start:g} s, {score:.2f}", file=sys.stderr)
        levels = sound.reshape(-1, RATE // 10).std(axis=1)
        for name, level in (
            ("a voice 10 dB over everything", sound.std()),
            ("10 dB over the background", np.median(levels)),
        ):
            words, mixed = voice(rng), sound.copy()
            mixed[rng.integers(len(sound) - len(words)) :][: len(words)] += words * level * 10**0.5 / words.std()
            scores[name].append(speech_score(mixed, RATE))
    for name, found in scores.items():
        shares = ", ".join(f"{np.mean(np.array(found) >= bar):.1%} at {bar}" for bar in (0.5, THRESHOLD, 0.9))
        print(f"{name}: of {len(found)} excerpts, held back {shares}")


if __name__ == "__main__":
    main(*sys.argv[1:])
