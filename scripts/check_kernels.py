"""Runs the kernel variants under Oclgrind, which simulates a device and reports bad accesses and data races.

    python scripts/check_kernels.py

Each of the tests' kernel models runs in each number format, on each kind of target, with its best, a middling and its
least promising tiling. A variant fails if Oclgrind logs anything, or if the answer is not LiteRT's. Lanes that hang
over the end of a tensor store their neighbour's value again, which Oclgrind accepts as long as the values are equal.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

import kernel_models
import targets
from layers import FORMATS

from cldelegate.codegen.target import Target
from cldelegate.runtime import devices

TARGETS = ["mali", "nvidia", "matrix_persistent", "cpu16"]
RANKS = [0, 5, -1]
# Oclgrind cannot execute an inlined `restrict`, and gets some optimized vector shuffles wrong.
BUILD_OPTIONS = "-Drestrict= -cl-opt-disable -w"
OCLGRIND = ["oclgrind", "--data-races", "--local-mem-size", str(2**19), "--build-options", BUILD_OPTIONS]


def variants(names: list[str], ranks: list[int]) -> Iterator[tuple[str, kernel_models.Case, Target]]:
    for name, model, format, rank in itertools.product(names, kernel_models.MODELS, [*FORMATS, "fp16"], ranks):
        target = targets.ranked(targets.TARGETS[name], rank)
        if target.persistent:  # Oclgrind takes any exchange between groups for a race, even one ordered by atomics
            target = dataclasses.replace(target, compute_units=1)
        yield f"{name} {model.__name__} {format} rank {rank}", kernel_models.Case(model, format), target


def check(arguments: argparse.Namespace) -> int:
    device = devices.select_device("oclgrind")
    assert device is not None
    outcomes: Counter[str] = Counter()
    sources = set()
    with open(arguments.log, errors="replace") as log:
        for label, case, target in variants(arguments.targets, arguments.ranks):
            if arguments.only not in label or (source := case.plan(target).source) in sources:
                continue
            sources.add(source)
            try:
                case.check(device.with_target(target), repeats=0)
                complaint = ""
            except (AssertionError, RuntimeError) as error:
                complaint = str(error) or repr(error)
            complaint = log.read() + complaint
            outcomes["failed" if complaint else "clean"] += 1
            print(label, f"FAILED\n{complaint[:2000]}" if complaint else "clean", flush=True)
    print(f"{outcomes['clean']} programs clean, {outcomes['failed']} failed")
    return int(outcomes["failed"] > 0 or not outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--targets", nargs="+", default=TARGETS, choices=list(targets.TARGETS))
    parser.add_argument("--ranks", nargs="+", type=int, default=RANKS)
    parser.add_argument("--only", default="", help="a part of the labels to run, such as 'block int8'")
    parser.add_argument("--log", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.log:
        return check(arguments)
    if not shutil.which("oclgrind"):
        parser.error("install Oclgrind first, for example with `apt install oclgrind`")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        log.touch()
        command = [*OCLGRIND, "--max-errors", str(10**6), "--log", log, sys.executable, *sys.argv, "--log", log]
        return subprocess.run(command, env=os.environ | {"CLDELEGATE_CACHE": folder}, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
