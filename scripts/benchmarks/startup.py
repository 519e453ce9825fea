"""How long a user waits before anything happens, with warm caches."""

import subprocess
import sys
import tempfile
from argparse import Namespace
from functools import partial

import torch

from benchmarks.timing import medians, print_row

# The real command, ended as its first optimiser step is.
_FIRST_STEP = """
import os, sys, tempfile
from hiernn.cli import main
from hiernn.training import TrainingModule
TrainingModule.on_train_batch_end = lambda *_: os._exit(0)
main(["train", "hydra.run.dir=" + tempfile.mkdtemp(dir=sys.argv[1])])
os._exit(1)
"""


def startup(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        commands = {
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
        for name, seconds in medians(jobs, options.rounds, torch.device("cpu")).items():
            print_row([name, f"{seconds:.2f}"])
