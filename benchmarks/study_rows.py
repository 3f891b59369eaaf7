"""The default recipe's cross-validated rows for docs/reference/studies.md.

    python benchmarks/study_rows.py recordings.csv MODEL...

Each clip is judged by a model that was trained on none of its groups, so the models are those of the table's folds.
"""

import sys
from pathlib import Path

import numpy as np

from station.detect.model import Model
from station.detect.votes import CLIP_FRAMES
from station.features.columns import FEATURE_NAMES, FeatureSettings
from station.features.extractor import extract
from station.studies.multilabel.mixtures import mixed_clips
from station.studies.temporal.rounds import scores
from station.studies.temporal.study import study_sounds
from station.training.data.clips import as_decisions, cut
from station.training.data.dataset import load_dataset
from station.training.data.sources import load_sources
from station.training.evaluation.evaluate import vote_on
from station.training.evaluation.metrics import Bootstrap, interval, multi_label_scores

SETTINGS = FeatureSettings()


def stranger(models, groups):
    for model in models:
        if set(groups).isdisjoint(model.training["groups"]):
            return model
    sys.exit(f"Every model was trained on one of: {', '.join(groups)}")


def samples_of(sound):
    for source in load_sources([sound.recording], SETTINGS, 0).calls:
        frames = extract(source.samples, SETTINGS)[:, : len(FEATURE_NAMES)]
        for first in range(0, len(frames), CLIP_FRAMES):
            if np.array_equal(frames[first : first + CLIP_FRAMES], sound.frames):
                return source.samples[first * SETTINGS.hop : (first + CLIP_FRAMES) * SETTINGS.hop]
    raise LookupError(sound.recording.path)


def temporal_row(recordings, models):
    """The study's own clips, each named by its highest score."""
    sounds, _, labels = study_sounds(recordings)
    clips = [vote_on(stranger(models, [sound.recording.group]), samples_of(sound)) for sound in sounds]
    votes = np.array([1 + labels.index(max(labels, key=clip.scores.get)) for clip in clips])
    found = scores(sounds, votes, Bootstrap([sound.recording.group for sound in sounds]))
    cells = [f"{score[0]:.1f}" for score in found.values()]
    cells[-1] += " ({:.0f} to {:.0f})".format(*interval(found["AUC"]))
    return f"| Default model | | {' | '.join(cells)} | | |"


def multilabel_row(recordings, models):
    """Mixes made as the study makes them, but within the folds that the models were trained by."""
    excerpts, labels = cut(recordings), list(models[0].labels)
    folds = np.unique([item.recording.fold for item in excerpts], return_inverse=True)[1]
    clips = mixed_clips(excerpts, folds, labels, 342, 0)
    judges = [stranger(models, [item.recording.group for item in sources]) for sources in clips.sources]
    said = as_decisions((vote_on(*pair).labels for pair in zip(judges, clips.samples, strict=True)), labels)
    found = multi_label_scores(clips.truth, said, Bootstrap(clips.groups), clips.unsure)
    cells = [f"{score[0]:.3f}" for score in found.values()]
    cells[0] += " ({:.3f} to {:.3f})".format(*interval(found["Hamming loss"]))
    return f"| Default model | {' | '.join(cells)} | | |"


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    recordings, models = load_dataset(Path(sys.argv[1])), [Model.load(folder) for folder in sys.argv[2:]]
    print(temporal_row(recordings, models))
    print(multilabel_row(recordings, models))
