"""Whether every committed record survives kills, broker restarts, bad links and a full disk.

python -m benchmarks.faults [--faults 210] [--seed 1]
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support.faults import fault_run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=210)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outcome = fault_run(Path(folder), options.faults, options.seed)
    for fault, count in sorted(outcome.faults.items()):
        print(f"{count:6} x {fault}")
    print(f"Spells in which {outcome.disk} made commits fail: {outcome.failed_commits}")
    print(f"Committed {outcome.committed}, undelivered {outcome.undelivered}, unjournalled {outcome.unjournalled}")
    print(f"Compared {outcome.compared}, disagreeing {outcome.disagreeing}, holes {outcome.holes}")
    print(f"Arrived more than once: {outcome.repeats}")
    print(f"Worst kill -9: {outcome.worst_kill_records} records, {outcome.worst_kill_seconds:.2f} s")
    wrong = outcome.undelivered + outcome.unjournalled + outcome.disagreeing + outcome.holes
    sys.exit(wrong > 0 or outcome.worst_kill_seconds > 1)


if __name__ == "__main__":
    main()
