"""This checkout beside another, such as the last release. Each has a process, and they take turns."""

import json
import os
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from pathlib import Path

import torch

from benchmarks import layer, steps
from benchmarks.timing import print_row, seconds
from hiernn.data import DataModule

_CPU = torch.device("cpu")
_SPIN_SECONDS = 0.02  # for which the other process's idle threads may still hold the cores


def against_checkout(options: Namespace) -> None:
    if options.checkout is None:
        raise SystemExit("The against suite needs --checkout, the folder of another version.")
    shapes = [*layer.SHAPES, "one sequence"]
    cases = [*product(("LSTM", "GRU"), shapes, options.sizes)]
    if options.root:
        sizes = sorted(steps.HIDDEN_SIZES.intersection(options.sizes))
        cases += product([str(options.root)], steps.data_sets(options.root), sizes)
    print_row(["case", "ms", "the other's", "speed-up"], is_header=True)
    with (
        _start(Path(__file__).parents[2], options) as ours,
        _start(options.checkout, options) as other,
    ):
        for case in cases:
            is_layer = case[1] in shapes
            rounds = options.rounds if is_layer else min(options.rounds, 3)
            times = [[_ask(process, case) for process in (ours, other)] for _ in range(rounds)]
            own, others = map(statistics.median, zip(*times, strict=True))
            name = f"{case[0] if is_layer else 'a step of'} {case[1]} {case[2]}"
            print_row([name, f"{1e3 * own:.1f}", f"{1e3 * others:.1f}", f"{others / own:.2f}"])


def _start(checkout: Path, options: Namespace) -> "subprocess.Popen[str]":
    """This file, with the checkout's own hiernn and benchmarks."""
    path = os.pathsep.join([str(checkout), str(checkout / "scripts")])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": str(options.threads)}
    command, pipe = [sys.executable, "-P", __file__], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def _ask(process: "subprocess.Popen[str]", case: tuple[str, str, int]) -> float:
    assert process.stdin
    assert process.stdout
    time.sleep(_SPIN_SECONDS)
    print(json.dumps(case), file=process.stdin, flush=True)
    return float(process.stdout.readline())


@cache
def _data(root: str, name: str) -> DataModule:
    return DataModule(batch_size=32, summaries=False, **steps.data_sets(Path(root))[name])


@cache
def _timer(cell_or_root: str, name: str, size: int) -> Callable[[], float]:
    if name in steps.data_sets(Path()):
        return partial(steps._step_seconds, _data(cell_or_root, name), None, size, _CPU)
    lengths = layer.draw_lengths(name) if name in layer.SHAPES else torch.tensor([1_000])
    case = layer.Case(cell_or_root, size, lengths, _CPU)
    job = case.job(layer.ours, case.ours)
    job()
    return partial(seconds, job, _CPU)


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    with steps.console(is_silent=True):
        for line in sys.stdin:
            print(_timer(*json.loads(line))(), file=answers, flush=True)
