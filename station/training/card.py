"""What a bundle tells its readers: its labels, whom it learnt from, and what would improve it."""

import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from station.detect.model import Model
from station.protocol.records import CLIP_SECONDS
from station.spreadsheet import as_text
from station.training.comparison import HEADINGS, Change, conclusion
from station.training.data.dataset import Recording

_CREDITS = "credits.csv"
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


def write_card(folder: Path, model: Model, recordings: Sequence[Recording], base: Path | None = None) -> None:
    """Write card.md and credits.csv. `base` is the bundle that the model extends, whose credits it keeps."""
    earlier = base / _CREDITS if base and (base / _CREDITS).is_file() else None
    with (folder / _CREDITS).open("w", encoding="utf-8", newline="") as file:
        file.write(earlier.read_text("utf-8", "replace") if earlier else "file,labels,licence,credit\n")
        rows = [(r.path.name, ";".join(r.labels), r.licence, r.credit or r.group) for r in recordings]
        csv.writer(file, lineterminator="\n").writerows(map(as_text, row) for row in rows)

    lines = [
        f"# Model {model.id}",
        "",
        f"Trained with the recipe `{model.training['recipe']}` at {model.rate} Hz, on synthetic mixes of the "
        "recordings in [credits.csv](credits.csv), whose terms apply to it. Where a recording had no timed labels, "
        "its call frames are model-labelled.",
        "",
        "| Label | Recordings | Groups | Minutes | Band, Hz | Threshold | False clips an hour |",
        "|---|---|---|---|---|---|---|",
    ]
    for label in model.labels:
        own = [recording for recording in recordings if label in recording.labels]
        sizes = f"{len(own)} | {len({r.group for r in own})} | {sum(r.seconds for r in own) / 60:.1f}"
        band = " to ".join(map(str, model.bands_hz[label]))
        false = f"{model.false_rates[label] * 3600 / CLIP_SECONDS:.2f}" if model.false_rates else "unknown"
        lines.append(f"| {_plain(label)} | {sizes} | {band} | {model.thresholds[label]} | {false} |")
    if model.training["started_from"]:
        lines += ["", f"It started from the weights of model {model.training['started_from']}, whose terms apply too."]
    if base:
        changes = list(map(Change._make, model.training["changes"]))
        lines += [
            "",
            f"It extends model {model.training['extended_from']}, whose terms apply too. The table counts only the "
            f"recordings that were added. {_plain(conclusion(changes))}",
            "",
            f"| {' | '.join(HEADINGS)} |",
            "|---|---|---|---|",
            *(f"| {' | '.join(_plain(str(cell)) for cell in change)} |" for change in changes),
        ]
    else:
        lines += [part for line in advice(recordings) for part in ("", _plain(line))]
    (folder / "card.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    return "".join(each if each.isalnum() or each in " :;,.-" else f"&#{ord(each)};" for each in text)
