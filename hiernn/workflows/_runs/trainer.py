"""Lightning's Trainer, set up the one way that training and evaluation both need."""

import re
import signal
import threading
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO, Precision
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from hiernn._plugins import Plugin, built, load_plugin
from hiernn.errors import HiernnError, Interrupted
from hiernn.training import EpochProgress, TrainerSettings
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.cluster import cluster_environment, launched_ranks

_NAMES_AN_ARGUMENT = re.compile(
    r"val_check_interval|devices=|num_nodes=|Received both|Tried to step"
)
_DEAD_WORKER = re.compile(r"DataLoader worker \(pid.*?\) (is killed|exited)")


def build_trainer(
    settings: TrainerSettings,
    callbacks: Sequence[Callback] = (),
    plugins: Sequence[CheckpointIO] = (),
    logs: Path | None = None,
    loggers: Sequence[Logger] = (),
) -> Trainer:
    # Lightning's own fast_dev_run would skip the checkpoints, so it is spelled out as limits.
    arguments = settings.model_dump(exclude={"logger", "plugins", "fast_dev_run"})
    if batches := int(settings.fast_dev_run):
        limits = {f"limit_{split}_batches": batches for split in ("train", "val", "test")}
        arguments |= {"max_epochs": 1, **limits}
    if launched_ranks() == 1:
        arguments["strategy"] = "auto"
    elif isinstance(settings.strategy, Plugin):
        # Any other would shard the weights, or deal the batches in its own way.
        arguments["strategy"] = _part(settings.strategy, "trainer.strategy", DDPStrategy)
    if isinstance(settings.profiler, Plugin):
        arguments["profiler"] = _part(settings.profiler, "trainer.profiler", Profiler)
    users = [load_plugin(one, "trainer.plugins")() for one in settings.plugins]
    if settings.precision == "32-true" and any(isinstance(one, Precision) for one in users):
        arguments["precision"] = None
    if settings.enable_progress_bar and not any(isinstance(one, ProgressBar) for one in callbacks):
        callbacks = [*callbacks, EpochProgress()]
    arguments |= {
        "accelerator": accelerator_of(settings),
        "default_root_dir": settings.default_root_dir or (logs and str(logs)),
        "overfit_batches": settings.overfit_batches or 0,
        "enable_autolog_hparams": False,  # The loggers get the whole config as they start.
        "enable_checkpointing": any(isinstance(one, Checkpoint) for one in callbacks),
        "use_distributed_sampler": False,  # Lightning's would repeat samples to even out the ranks.
    }
    with lightning_errors():
        return Trainer(
            **arguments,
            callbacks=[*callbacks],
            plugins=[*plugins, *users, cluster_environment()],
            logger=loggers,
        )


def users_callbacks(config: TrainConfig, folder: Path) -> list[Callback]:
    """One that writes files is offered a folder of its own, apart from the run's checkpoints."""
    return [
        _part(one, f"callbacks.{name}", Callback, dirpath=str(folder / "callbacks" / name))
        for name, one in config.callbacks.items()
    ]


def _part(plugin: Plugin, key: str, kind: type, **offered: object) -> Any:
    with lightning_errors():
        return built(load_plugin(plugin, key, **offered), kind, f"{key}={plugin}")


def accelerator_of(settings: TrainerSettings) -> str:
    """Lightning's "auto" could choose Apple's GPU, which lacks the float64 that the metrics use."""
    if settings.accelerator == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    return settings.accelerator


@contextmanager
def lightning_errors() -> Iterator[None]:
    """Turns the ways in which a Trainer stops into hiernn's own errors."""
    try:
        yield
    except (MisconfigurationException, ValueError) as error:
        if isinstance(error, ValueError) and not _NAMES_AN_ARGUMENT.search(str(error)):
            raise
        reason = " ".join(str(error).split())
        raise HiernnError(f"The trainer's settings do not work: {reason}") from None
    except (RuntimeError, OSError, EOFError) as error:
        if not _is_of_dead_worker(error):
            raise
        # torch's handler of SIGCHLD would raise again, at whichever line runs when the signal comes.
        if threading.current_thread() is threading.main_thread() and hasattr(signal, "SIGCHLD"):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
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


def _is_of_dead_worker(error: Exception) -> bool:
    """torch may notice the death itself, or may only fail to fetch the worker's last batch."""
    functions = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
    is_cut_off = isinstance(error, ConnectionError | EOFError | FileNotFoundError)
    is_noticed = bool(_DEAD_WORKER.search(str(error)))
    return is_noticed or (is_cut_off and "rebuild_storage_fd" in functions)
