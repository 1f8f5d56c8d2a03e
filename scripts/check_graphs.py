"""Runs random graphs on random targets and tilings, and compares their answers with LiteRT's.

    python scripts/check_graphs.py --count 2000

A graph's number alone decides it, so `--first N --count 1` repeats one. After a crash or a hang a new process goes on.
"""

from __future__ import annotations

import argparse
import faulthandler
import os
import subprocess
import sys
import traceback
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from random_trials import Trial

from cldelegate.runtime import devices

PATIENCE_SECONDS = 300
GRAPHS_PER_PROCESS = 100
MOST_STEPS = 12


def work(seeds: range) -> None:
    """Prints one line for each graph, and the details of a failure on standard error."""
    device = devices.select_device()
    faulthandler.enable()
    for seed in seeds:
        faulthandler.dump_traceback_later(PATIENCE_SECONDS, exit=True)
        trial = None
        try:
            trial = Trial(seed, 2 + seed % (MOST_STEPS - 1), device)
            trial.check()
            print("right", flush=True)
        except Exception:
            print(f"FAILED {trial or seed}\n{traceback.format_exc(-3)}", file=sys.stderr)
            print("wrong", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    if arguments.worker:
        work(seeds)
        return 0
    outcomes: list[str] = []
    while batch := seeds[len(outcomes) :][:GRAPHS_PER_PROCESS]:
        command = [sys.executable, __file__, "--worker", f"--first={batch.start}", f"--count={len(batch)}"]
        environment = os.environ | {"CLDELEGATE_CACHE_MB": "0"}
        found = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False).stdout.split()
        outcomes += found
        if len(found) < len(batch):
            print(f"FAILED seed {batch[len(found)]} crashed or hung", file=sys.stderr)
            outcomes.append("crashed")
        failed = [seed for seed, outcome in zip(seeds, outcomes, strict=False) if outcome != "right"]
        print(f"{len(outcomes)} graphs, {len(failed)} failed {failed or ''}", flush=True)
    return int(any(outcome != "right" for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
