"""What a bundle tells its readers: its labels, whom it learnt from, and what would improve it."""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from station.detect.model import Model
from station.spreadsheet import as_text
from station.training.data.dataset import Recording

_ENOUGH_BACKGROUND_SECONDS = 1200
_ENOUGH_GROUPS = 3


def advice(recordings: Sequence[Recording]) -> list[str]:
    """What to record next."""
    lines = []
    background = sum(
        r.seconds - sum(s.end - s.start for s in r.spans or ()) for r in recordings if r.spans or not r.labels
    )
    if background < _ENOUGH_BACKGROUND_SECONDS:
        lines.append(
            f"There are {background / 60:.0f} minutes of background, so the model learnt what to ignore mostly from "
            "synthetic noise and tones. To improve it, record 20 minutes or more at your site while none of these "
            "species calls: birds, insects, rain, wind, traffic, voices and other frogs. Give them no label."
        )
    groups = Counter(label for label, _ in {(label, r.group) for r in recordings for label in r.labels})
    if scarce := sorted(label for label, count in groups.items() if count < _ENOUGH_GROUPS):
        lines.append(
            f"Fewer than {_ENOUGH_GROUPS} recordists or sites stand behind {', '.join(scarce)}. "
            "Recordings of other animals, at other temperatures and distances, would help most."
        )
    return lines


def write_card(folder: Path, model: Model, recordings: Sequence[Recording]) -> None:
    """Write card.md and credits.csv."""
    with (folder / "credits.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [(r.path.name, ";".join(r.labels), r.licence, r.credit or r.group) for r in recordings]
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([("file", "labels", "licence", "credit"), *(map(as_text, row) for row in rows)])

    lines = [
        f"# Model {model.id}",
        "",
        f"Trained with the recipe `{model.training['recipe']}` at {model.rate} Hz, on synthetic mixes of the "
        "recordings in [credits.csv](credits.csv), whose terms apply to it. Where a recording had no timed labels, "
        "its call frames are model-labelled.",
        "",
        "| Label | Recordings | Groups | Minutes | Band, Hz | Threshold |",
        "|---|---|---|---|---|---|",
    ]
    for label in model.labels:
        own = [recording for recording in recordings if label in recording.labels]
        sizes = f"{len(own)} | {len({r.group for r in own})} | {sum(r.seconds for r in own) / 60:.1f}"
        name = "".join(
            character if character.isalnum() or character in " :-" else f"&#{ord(character)};" for character in label
        )
        lines.append(
            f"| {name} | {sizes} | {' to '.join(map(str, model.bands_hz[label]))} | {model.thresholds[label]} |"
        )
    if model.training["started_from"]:
        lines += ["", f"It started from the weights of model {model.training['started_from']}, whose terms apply too."]
    for line in advice(recordings):
        lines += ["", line.replace("<", "&lt;").replace("[", "&#91;")]
    (folder / "card.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
