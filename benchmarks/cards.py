"""How well `station survey` finds the known season on synthetic cards, and how many listens put it right.

    python -m benchmarks.cards CARDS --models DIR --folder SURVEYS

CARDS holds folders such as a0, a1 and b0, named for their fold and seed. Each has recordings under pond/, and a
truth.csv with the `night`, `file` and `species` of every frog that was mixed in. DIR holds a model for each fold, which
did not train on it. The surveys are kept in SURVEYS, so a second run costs only the verdicts.

The reviewer is simulated. It takes the first excerpt of the real queue, and confirms it if its file has that species.
"""

import argparse
import csv
import shutil
import subprocess
import tempfile
from collections import Counter
from datetime import date
from pathlib import Path

from station.centre.analysis.findings import read_findings
from station.centre.database.connection import open_database
from station.centre.review.queue import read_queue
from station.centre.review.reviews import review_call
from station.detect.model import Model
from tests.support import STATION

# The verdicts' rule was set on this fold, so the others are the test.
TUNING_FOLD = "c"


def arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cards", type=Path)
    parser.add_argument("--models", type=Path, help="default: the station's model for all, which has heard every fold")
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--only", default="*", help="a pattern for the cards' names, such as 'a*'")
    return parser


def surveys(options):
    """Each card's name, the rows of its truth, and its survey's database."""
    for card in sorted(options.cards.glob(options.only)):
        model = ["--model", options.models / card.name[0]] if options.models else []
        folder = options.folder / Model.load(*model[1:]).id / card.name
        if not (folder / "nights.csv").exists():
            command = [*STATION, "survey", card / "pond", "--output", folder, "--timezone", "UTC", *model]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with (card / "truth.csv").open(encoding="utf-8", newline="") as table:
            yield card.name, list(csv.DictReader(table)), folder / "survey.db"


def ends(nights):
    """The first and last night of each species, from pairs of species and night."""
    return {
        species: (min(theirs := [night for name, night in nights if name == species]), max(theirs))
        for species, _ in nights
    }


def verdicts(connection):
    (site,) = read_findings(connection)
    return {(name, night.night): night.verdict for name, found in site.species.items() for night in found.nights}


def judge(truth, database):
    true = {(row["species"], date.fromisoformat(row["night"])) for row in truth}
    in_file = {(row["species"], row["file"]) for row in truth}
    with tempfile.TemporaryDirectory() as scratch:
        engine = open_database(shutil.copy(database, scratch))
        with engine.connect() as connection:
            counts = Counter((verdict, key in true) for key, verdict in verdicts(connection).items())
            right = []
            while True:
                present = [key for key, verdict in verdicts(connection).items() if verdict in ("calling", "confirmed")]
                right.append(ends(present) == ends(true))
                if (queue := read_queue(connection, limit=1)).settled:
                    break
                call = queue.items[0].call
                heard = (call.species, Path(call.file).name) in in_file
                review_call(connection, call.sound.excerpt, "confirmed" if heard else "rejected", "simulated")
        engine.dispose()
    # Right by luck, and then wrong again, does not count.
    needed = max((listens + 1 for listens, is_right in enumerate(right) if not is_right), default=0)
    return counts, needed if right[-1] else None, len(right) - 1


def line(name, results):
    counts = sum((one[0] for one in results), Counter())
    true = sum(count for (_, is_true), count in counts.items() if is_true)
    hits, false = counts["calling", True], counts["calling", False]
    cells = [
        name,
        f"{counts['quiet', True]} of {true}",
        f"{hits} ({hits / true:.1%})",
        f"{hits} of {hits + false} ({hits / max(hits + false, 1):.1%})",
        counts["possible", False],
        ", ".join("never" if one[1] is None else str(one[1]) for one in results),
        ", ".join(str(one[2]) for one in results),
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main():
    by_fold = {}
    for name, truth, database in surveys(arguments(__doc__).parse_args()):
        by_fold.setdefault(name[0], []).append(judge(truth, database))
    print(
        "| fold | true nights quiet | true nights calling | calling nights true | false possible nights "
        "| listens until right | listens until settled |"
    )
    for fold, results in by_fold.items():
        print(line(fold, results))
    if len(others := [fold for fold in by_fold if fold != TUNING_FOLD]) > 1:
        print(line(" and ".join(others), [one for fold in others for one in by_fold[fold]]))


if __name__ == "__main__":
    main()
