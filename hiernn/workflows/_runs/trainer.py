"""Lightning's Trainer and its loggers, set up the one way that training and evaluation both need."""

import inspect
import re
import signal
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from hiernn._files import is_url, replacing
from hiernn._plugins import load_plugin
from hiernn.errors import HiernnError, Interrupted
from hiernn.training import EpochProgress, History, Row, TrainerSettings
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.cluster import cluster_environment, global_rank, launched_ranks

_NAMES_AN_ARGUMENT = re.compile(r"val_check_interval|devices=|num_nodes=")
_DEAD_WORKER = re.compile(r"DataLoader worker \(pid.*?\) (is killed|exited)")

# Says from a run's curves whether to give it up. It has to pickle, because each rank gets a copy.
IsHopeless = Callable[[Sequence[Row]], bool]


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


@contextmanager
def open_loggers(config: TrainConfig, folder: Path) -> Iterator[list[Logger]]:
    """Only the first rank has any. A remote folder gets their files at the end.

    Loggers append to their files, which Google's and Azure's storage cannot do.
    """
    if is_url(folder):
        with tempfile.TemporaryDirectory() as local:
            try:
                with open_loggers(config, Path(local)) as loggers:
                    yield loggers
            finally:
                for file in filter(Path.is_file, Path(local).rglob("*")):
                    with replacing(folder / file.relative_to(local).as_posix()) as copy:
                        copy.write(file.read_bytes())
        return
    loggers = [
        _build_logger(name, config, folder) for name in config.trainer.logger if not global_rank()
    ]
    status = "failed"
    with _plain_tensorboard_errors():
        try:
            yield loggers
            status = "success"
        finally:
            for logger in loggers:
                logger.finalize(status)


@contextmanager
def _plain_tensorboard_errors() -> Iterator[None]:
    """Leaves one OSError for a full disk. TensorBoard's thread would also print its traceback."""

    def report(failure: threading.ExceptHookArgs) -> None:
        if not type(failure.thread).__module__.startswith("tensorboard."):
            usual(failure)

    usual, threading.excepthook = threading.excepthook, report
    try:
        yield
    except ValueError as error:
        # Lightning's TensorBoard logger blames the logged value for any error, even a full disk.
        if type(error) is ValueError and isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        raise
    finally:
        threading.excepthook = usual


def _build_logger(name: str, config: TrainConfig, folder: Path) -> Logger:
    if name == "tensorboard":
        return TensorBoardLogger(str(folder), "tensorboard", version="", default_hp_metric=False)
    if name == "csv":
        return CSVLogger(str(folder), "csv")
    factory = load_plugin(name, "trainer.logger")
    takes_folder = "save_dir" in inspect.signature(factory).parameters
    try:
        logger = factory(save_dir=str(folder)) if takes_folder else factory()
    except ModuleNotFoundError as error:
        # This is how Lightning says that a logger's library is not installed.
        raise HiernnError(f"trainer.logger={name} cannot start: {error}") from None
    if not isinstance(logger, Logger):
        raise HiernnError(
            f"trainer.logger={name} gives a {type(logger).__name__}, not a Lightning logger."
        )
    logger.log_hyperparams(config.stored())
    return logger


class Pruning(Callback):
    """It has no state of its own: the curves are in last.ckpt, so a pruned run resumes as pruned."""

    def __init__(self, history: History, is_hopeless: IsHopeless | None) -> None:
        self._history, self._is_hopeless = history, is_hopeless

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._consider(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._consider(trainer)

    def _consider(self, trainer: Trainer) -> None:
        if self._is_hopeless and self._is_hopeless(self._history.rows):
            trainer.should_stop = True
