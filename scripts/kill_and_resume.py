"""Kill a run again and again at random moments, and check that it ends as an uninterrupted one does.

python scripts/kill_and_resume.py [--kills 50] [--seed 0] [KEY=VALUE ...]
"""

import argparse
import logging
import multiprocessing
import os
import random
import signal
import tempfile
import time
from pathlib import Path

import torch

import hiernn.workflows  # before forking, so that no attempt waits for its imports
from hiernn.errors import Interrupted
from hiernn.training._checkpoints import BEST, LAST

# Everything that makes an epoch's order hard to reproduce, and a save before every step.
_DEFAULTS = (
    "model=small data.max_items=600 data.chunks=3 trainer.accumulate_grad_batches=2 "
    "optimizer.schedule=cosine trainer.max_epochs=6 early_stopping.patience=null "
    "checkpoint_minutes=1e-9 trainer.accelerator=cpu trainer.enable_progress_bar=false report=false"
)
_FORK = multiprocessing.get_context("fork")


def _train(arguments: list[str]) -> None:
    logging.getLogger("hiernn").setLevel(logging.ERROR)
    try:
        hiernn.workflows.train(arguments)
    except Interrupted as stop:
        os._exit(128 + stop.signal_number)


def attempt(
    arguments: list[str], folder: Path, seconds: float | None = None, number: int = 0
) -> tuple[bool, float]:
    """Start or resume the run, and send the signal `seconds` after its first save.

    Returns whether it was killed, and how long it ran after that save.
    """
    last = folder / LAST
    before = last.stat().st_mtime_ns if last.exists() else None
    process = _FORK.Process(
        target=_train,
        args=([f"resume={folder}"] if before else [*arguments, f"hydra.run.dir={folder}"],),
    )
    process.start()
    while process.is_alive() and (not last.exists() or last.stat().st_mtime_ns == before):
        time.sleep(0.005)
    start = time.monotonic()
    process.join(seconds)
    if process.is_alive() and process.pid:
        os.kill(process.pid, number)
    process.join()
    if process.exitcode not in (0, -number, 128 + number):
        raise SystemExit(f"The run failed with status {process.exitcode}.")
    return process.exitcode != 0, time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_intermixed_args()
    arguments, draw = [*_DEFAULTS.split(), *options.overrides], random.Random(options.seed)
    with tempfile.TemporaryDirectory() as home:
        whole, killed = Path(home, "whole"), Path(home, "killed")
        _, seconds = attempt(arguments, whole)
        for kill in range(1, options.kills + 1):
            number = draw.choice([signal.SIGKILL] * 3 + [signal.SIGTERM])
            if not attempt(arguments, killed, draw.uniform(0, seconds / options.kills), number)[0]:
                raise SystemExit(f"The run ended before kill {kill}. Raise trainer.max_epochs.")
            step = torch.load(killed / LAST, weights_only=True)["global_step"]
            print(f"kill {kill}: {number.name}; the checkpoint is at step {step}", flush=True)
        attempt(arguments, killed)
        for name in (LAST, BEST):
            found, expected = (
                torch.load(run / name, weights_only=True)["state_dict"] for run in (killed, whole)
            )
            torch.testing.assert_close(found, expected, rtol=0, atol=0)
    print(f"After {options.kills} kills, the last and best weights equal the uninterrupted run's.")


if __name__ == "__main__":
    main()
