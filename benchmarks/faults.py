"""Whether any record is lost or doubled by kills, power cuts, bad links, a full disk, copied cards or a lost centre.

python -m benchmarks.faults [--rounds 20] [--seed 1]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support.faults import fault_run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="of each of the 11 faults")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcome = fault_run(Path(folder), options.rounds, options.seed)
    for fault, count in sorted(outcome.faults.items()):
        print(f"{count:6} x {fault}")
    print(f"Spells in which {outcome.disk} made commits fail: {outcome.failed_commits}")
    print(f"Journalled {outcome.owed} under {outcome.journal_ids} journal ids")
    print(f"Lost {outcome.lost}, doubled {outcome.doubled}, changed {outcome.changed}, holes {outcome.holes}")
    print(f"Worst kill -9: {outcome.worst_kill_records} records, {outcome.worst_kill_seconds:.2f} s")
    wrong = outcome.lost + outcome.doubled + outcome.changed + outcome.holes
    sys.exit(wrong > 0 or outcome.worst_kill_seconds > 1)


if __name__ == "__main__":
    main()
