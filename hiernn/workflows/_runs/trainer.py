"""Lightning's Trainer, set up the one way that training and evaluation both need."""

import re
import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from hiernn.errors import HiernnError, Interrupted
from hiernn.training import EpochProgress
from hiernn.workflows._config.trainer_settings import TrainerSettings
from hiernn.workflows._runs.cluster import cluster_environment, launched_ranks

_NAMES_AN_ARGUMENT = re.compile(r"val_check_interval|devices=|num_nodes=")
_DEAD_WORKER = re.compile(r"DataLoader worker \(pid.*?\) (is killed|exited)")


def build_trainer(
    settings: TrainerSettings,
    callbacks: Sequence[Callback] = (),
    plugins: Sequence[CheckpointIO] = (),
    logs: Path | None = None,
) -> Trainer:
    arguments = settings.model_dump(exclude={"logger"})
    # Lightning's own fast_dev_run would skip the checkpoints, so it is spelled out as limits.
    if batches := int(arguments.pop("fast_dev_run")):
        limits = {f"limit_{split}_batches": batches for split in ("train", "val", "test")}
        arguments |= {"max_epochs": 1, **limits}
    arguments["accelerator"] = accelerator_of(settings)
    if launched_ranks() == 1:
        arguments["strategy"] = "auto"
    with lightning_errors():
        return Trainer(
            **arguments,
            callbacks=[*callbacks, *([EpochProgress()] if settings.enable_progress_bar else [])],
            plugins=[*plugins, cluster_environment()],
            logger=False,
            default_root_dir=logs and str(logs),
            enable_checkpointing=False,
            # Lightning's sampler would repeat samples to even out the ranks.
            use_distributed_sampler=False,
        )


def accelerator_of(settings: TrainerSettings) -> str:
    """Lightning's "auto" could choose Apple's GPU, which lacks the float64 that the metrics use."""
    if settings.accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return settings.accelerator


@contextmanager
def lightning_errors() -> Iterator[None]:
    """Turns the ways in which a Trainer stops into hiernn's own errors."""
    try:
        with _one_error_for_dead_workers():
            yield
    except (MisconfigurationException, ValueError) as error:
        if isinstance(error, ValueError) and not _NAMES_AN_ARGUMENT.search(str(error)):
            raise
        reason = " ".join(str(error).split())
        raise HiernnError(f"The trainer's settings do not work: {reason}") from None
    except (RuntimeError, OSError, EOFError) as error:
        if not _is_of_dead_worker(error):
            raise
        raise HiernnError(
            "A loader worker was killed, perhaps for lack of memory. Any checkpoints are intact. "
            "Try a lower data.num_workers or data.chunk_megabytes."
        ) from None
    except SIGTERMException:
        # Left alone, this would end the program with status 0.
        raise Interrupted(signal.SIGTERM) from None
    except SystemExit as error:
        # Lightning turns a KeyboardInterrupt into SystemExit.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise


@contextmanager
def _one_error_for_dead_workers() -> Iterator[None]:
    """torch's handler of SIGCHLD would raise again, at whichever line runs when the signal comes."""
    try:
        yield
    except Exception as error:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and hasattr(signal, "SIGCHLD") and _is_of_dead_worker(error):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        raise


def _is_of_dead_worker(error: Exception) -> bool:
    """torch may notice the death itself, or may only fail to fetch the worker's last batch."""
    functions = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
    is_cut_off = isinstance(error, ConnectionError | EOFError | FileNotFoundError)
    return bool(_DEAD_WORKER.search(str(error))) or (
        is_cut_off and "rebuild_storage_fd" in functions
    )
