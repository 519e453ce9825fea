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
from typing import NamedTuple

import torch

# This is imported before any fork, so that no attempt has to wait for it.
from hiernn.errors import Interrupted
from hiernn.training._checkpoints import BEST, LAST
from hiernn.workflows import train  # Each attempt is a fork, so it need not import this again.

# Everything that makes an epoch's order hard to reproduce, and a save before every step.
_DEFAULTS = (
    "model=small data.max_items=600 data.chunks=3 trainer.accumulate_grad_batches=2 "
    "optimizer.schedule=cosine trainer.max_epochs=10 early_stopping.patience=null "
    "checkpoint_minutes=1e-9 trainer.accelerator=cpu trainer.enable_progress_bar=false report=false"
)
_FORK = multiprocessing.get_context("fork")


class Kill(NamedTuple):
    """A signal that is sent `seconds` after the run has saved `saves` times.

    Counting saves spreads the kills over the whole run, on a machine of any speed.
    """

    signal: signal.Signals
    saves: int
    seconds: float


def _train(arguments: list[str]) -> None:
    logging.getLogger("hiernn").setLevel(logging.ERROR)
    try:
        train(arguments)
    except Interrupted as stop:
        os._exit(128 + stop.signal_number)


def attempt(arguments: list[str], folder: Path, kill: Kill | None = None) -> bool:
    """Start or resume the run. Returns whether it was killed before it ended."""
    last = folder / LAST

    def stamp() -> int:
        return last.stat().st_mtime_ns if last.exists() else 0

    stamps = {stamp()}
    command = [f"resume={folder}"] if last.exists() else [*arguments, f"hydra.run.dir={folder}"]
    process = _FORK.Process(target=_train, args=(command,))
    process.start()
    while kill and process.is_alive() and len(stamps) <= kill.saves:
        stamps.add(stamp())
        time.sleep(0.001)
    process.join(kill.seconds if kill else None)
    if kill and process.is_alive() and process.pid:
        os.kill(process.pid, kill.signal)
    process.join()
    if process.exitcode and not (kill and process.exitcode in (-kill.signal, 128 + kill.signal)):
        raise SystemExit(f"The run failed with status {process.exitcode}.")
    return process.exitcode != 0


def _step(folder: Path) -> int:
    return torch.load(folder / LAST, weights_only=True)["global_step"]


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
        attempt(arguments, whole)
        steps, step = _step(whole), 0
        for count in range(options.kills):
            share = (steps - step) // (options.kills - count + 2)
            number = draw.choice([signal.SIGKILL] * 3 + [signal.SIGTERM])
            kill = Kill(number, 1 + draw.randint(share // 2, share), draw.uniform(0, 0.03))
            if not attempt(arguments, killed, kill):
                raise SystemExit(f"The run ended after {count} kills. Raise trainer.max_epochs.")
            step = _step(killed)
            print(f"{number.name} left the checkpoint at step {step} of {steps}", flush=True)
        attempt(arguments, killed)
        for name in (LAST, BEST):
            found, expected = (
                torch.load(run / name, weights_only=True)["state_dict"] for run in (killed, whole)
            )
            torch.testing.assert_close(found, expected, rtol=0, atol=0)
    print(f"After {options.kills} kills, the last and best weights equal the uninterrupted run's.")


if __name__ == "__main__":
    main()
