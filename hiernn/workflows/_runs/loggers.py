"""The loggers of a run: started, given its results, and closed."""

import inspect
import re
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from lightning.pytorch.loggers import (
    CSVLogger,
    Logger,
    MLFlowLogger,
    TensorBoardLogger,
    WandbLogger,
)
from lightning.pytorch.loggers.logger import DummyLogger

from hiernn._files import is_url, replacing
from hiernn._plugins import Plugin, built, load_plugin
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.cluster import global_rank
from hiernn.workflows._runs.folder import Run

_SHORT_NAMES = {
    "mlflow": "lightning.pytorch.loggers:MLFlowLogger",
    "wandb": "lightning.pytorch.loggers:WandbLogger",
}


@contextmanager
def open_loggers(config: TrainConfig, folder: Path) -> Iterator[list[Logger]]:
    """Only the first rank's write anything. A remote folder gets their files at the end.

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
    # A user's callback may insist on a logger in every rank.
    loggers = [
        DummyLogger() if global_rank() else _build_logger(name, config, folder)
        for name in config.trainer.logger
    ]
    status = "failed"
    with _plain_tensorboard_errors():
        try:
            yield loggers
            status = "success"
        finally:
            for logger in loggers:
                logger.finalize(status)
                if isinstance(logger, WandbLogger):  # A sweep's next job would join this run.
                    logger.experiment.finish(exit_code=int(status != "success"))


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
    plugin = Plugin.of(_SHORT_NAMES.get(name, name))

    def start() -> object:
        offered: dict[str, object] = {"save_dir": str(folder)}
        kind = inspect.unwrap(load_plugin(plugin, "trainer.logger"))
        if kind is MLFlowLogger and "save_dir" not in (plugin.mapping or {}):
            # Lightning would ask for a store of files, which MLflow now refuses.
            offered["tracking_uri"] = import_module("mlflow").get_tracking_uri()
        return load_plugin(plugin, "trainer.logger", **offered)()

    logger = built(start, Logger, f"trainer.logger={name}")
    if config.trainer.enable_autolog_hparams:
        logger.log_hyperparams(config.stored() | {"folder": str(folder)})
    return logger


def log_results(loggers: Sequence[Logger], run: Run, step: int) -> None:
    """The scores of validation are those of the best checkpoint, so they stay off its curves."""
    scores = {re.sub("^val/", "best/val/", key): one for key, one in run.metrics.items()}
    for logger in loggers:
        logger.log_metrics(scores, step)
        if run.verdict and isinstance(logger, TensorBoardLogger):
            logger.experiment.add_text("verdict", run.verdict, step)
        elif run.verdict:
            logger.log_hyperparams({"verdict": run.verdict})
