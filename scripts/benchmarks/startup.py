"""How long a user waits for a command to start, and for a first useful model."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from functools import partial

import torch

from benchmarks.timing import medians, print_row, seconds

_CPU = torch.device("cpu")
# The real command, ended as its first optimiser step is.
_FIRST_STEP = """
import os, sys, tempfile
from hiernn.cli import main
from hiernn.training import TrainingModule
TrainingModule.on_train_batch_end = lambda *_: os._exit(0)
main(["train", "hydra.run.dir=" + tempfile.mkdtemp(dir=sys.argv[1])])
os._exit(1)
"""
# The real command, ended by the first validation that reaches a score.
_UNTIL_A_SCORE = """
import os, sys
from hiernn.cli import main
from hiernn.training import TrainingModule
metric, goal, *arguments = sys.argv[1:]
def end_at_the_goal(module):
    if module.scores[metric] >= float(goal):
        os._exit(0)
TrainingModule.on_validation_end = end_at_the_goal
main(arguments)
sys.exit(f"The run never reached a {metric} of {goal}.")
"""
_MISTYPED = "from hiernn.cli import main; assert main(['train', 'model.dropuot=0'])"
_GOALS = {
    "physionet": ("val/auroc", 0.84, ["data.val_fraction=0.2"]),
    "online_retail": ("val/auroc", 0.73, []),
    "star": ("val/accuracy", 0.98, []),
}


def startup(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "import torch": ["-c", "import torch"],
            "a mistyped key's refusal": ["-c", _MISTYPED],
            "import torch and Lightning": [
                "-c",
                "import os, torch, lightning.pytorch; os._exit(0)",
            ],
            "the demo, to the end of its first step": ["-c", _FIRST_STEP, folder],
            "`hiernn --help`": ["-m", "hiernn", "--help"],
        }
        jobs = {
            name: partial(
                subprocess.run, [sys.executable, *command], check=True, capture_output=True
            )
            for name, command in commands.items()
        }
        for job in jobs.values():
            job()
        print_row(["command", "seconds"], is_header=True)
        for name, taken in medians(jobs, options.rounds, _CPU).items():
            print_row([name, f"{taken:.2f}"])


def first_runs(options: Namespace) -> None:
    """With --root, also the time from raw files to a validation score."""
    print_row(["job", "first run, seconds", "a later one", "ratio"], is_header=True)
    _first_and_later("the demo, for 5 steps", ["-m", "hiernn", "train", "trainer.max_steps=5"])
    for recipe, (metric, goal, keys) in _GOALS.items() if options.root else ():
        train = ["train", f"experiment={recipe}", f"data.root={options.root}", *keys]
        _first_and_later(
            f"`{recipe}`, to a {metric} of {goal}",
            ["-c", _UNTIL_A_SCORE, metric, str(goal), *train],
        )


def _first_and_later(name: str, command: Sequence[str]) -> None:
    """The first run finds no compiled kernels and no prepared data."""
    with tempfile.TemporaryDirectory() as home:
        caches = {"NUMBA_CACHE_DIR": f"{home}/kernels", "XDG_CACHE_HOME": f"{home}/cache"}

        def run(folder: str) -> None:
            arguments = [sys.executable, *command, f"hydra.run.dir={home}/{folder}"]
            done = subprocess.run(
                arguments, env=os.environ | caches, capture_output=True, text=True, check=False
            )
            if done.returncode:
                raise SystemExit(done.stderr)

        first, later = (seconds(partial(run, folder), _CPU) for folder in ("first", "later"))
    print_row([name, f"{first:.1f}", f"{later:.1f}", f"{first / later:.1f}"])
