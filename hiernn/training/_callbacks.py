"""The callbacks that follow a run's scores: its curves, its best weights, and its progress bar."""

import csv
import io
import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from hiernn._files import write_csv
from hiernn._lightning import batches_done
from hiernn.errors import HiernnError
from hiernn.ragged import Batch
from hiernn.tasks import is_minimized
from hiernn.training._module import TrainingModule

_log = logging.getLogger(__name__)

CURVES = "curves.csv"

_PLATEAU_FACTOR = 0.5
_PLATEAU_PATIENCE = 2  # The rate is cut after every this many validations without progress.
_SECONDS_BETWEEN_DRAWS = 0.2

Row = dict[str, float]  # of curves.csv


class History(Callback):
    """Writes a row for each validation or epoch, to curves.csv and to the loggers.

    The rows are part of last.ckpt, so a resumed run neither loses nor repeats one. The Trainer is
    given the loggers only for a user's callbacks, because it delays the first step to start them.
    """

    def __init__(self, folder: Path, loggers: Sequence[Logger]) -> None:
        self._path, self._loggers = folder / CURVES, loggers
        self.rows: list[Row] = []
        # The items and seconds of training since the last row, and when they were last counted.
        self._items, self._seconds, self._counted_at = 0, 0.0, 0.0
        self._epochs = self._rate = 0.0
        self._is_held_open = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        _module(trainer)._loggers = self._loggers

    def on_before_optimizer_step(self, trainer: Trainer, *_: Any) -> None:
        # A scheduler then moves on.
        self._rate = float(trainer.optimizers[0].param_groups[0]["lr"])

    def on_train_start(self, *_: Any) -> None:
        self._counted_at = time.monotonic()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, index: int
    ) -> None:
        self._items += batch.count(len(batch.offsets))
        self._seconds += time.monotonic() - self._counted_at
        self._counted_at = time.monotonic()
        self._epochs = trainer.current_epoch + (index + 1) / trainer.num_training_batches

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._record(trainer, _validation_scores(trainer))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._record(trainer, {})

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # This brings the file up to date if another program held it open before.
        if trainer.is_global_zero and self.rows:
            self._write()

    def _record(self, trainer: Trainer, scores: Row) -> None:
        if self._seconds:
            scores = {
                **{f"train/{key}": loss for key, loss in _module(trainer)._epoch_losses().items()},
                "lr": self._rate,
                "seconds": self._seconds,
                "items_per_second": self._items * trainer.world_size / self._seconds,
                **scores,
            }
            self.rows.append({"step": trainer.global_step, "epoch": self._epochs})
        if scores and self.rows:
            scores = {key: value for key, value in scores.items() if not math.isnan(value)}
            self.rows[-1] |= scores
            if trainer.is_global_zero:
                self._write()
                for logger in self._loggers:
                    logger.log_metrics(scores, trainer.global_step)
        self._items, self._seconds, self._counted_at = 0, 0.0, time.monotonic()

    def _write(self) -> None:
        was_held_open, self._is_held_open = self._is_held_open, False
        try:
            write_csv(self._path, self.rows)
        except HiernnError as error:
            # Windows cannot replace a file that a spreadsheet has open.
            if not isinstance(error.__cause__, PermissionError):
                raise
            if not was_held_open:
                _log.warning("%s It is not updated while another program holds it open.", error)
            self._is_held_open = True

    def state_dict(self) -> dict[str, list[Row]]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, list[Row]]) -> None:
        self.rows = state_dict["rows"]


def read_curves(folder: Path) -> list[Row]:
    if not (folder / CURVES).is_file():
        return []
    try:
        rows = csv.DictReader(io.StringIO((folder / CURVES).read_text("utf-8-sig")))
        return [{key: float(cell) for key, cell in row.items() if cell} for row in rows]
    except (TypeError, ValueError):
        raise HiernnError(f"{folder / CURVES} is damaged, or hiernn did not write it.") from None


class BestAndEarlyStop(Callback):
    """After each validation: keeps the best weights, lowers the rate on a plateau, and stops early.

    One callback makes all three decisions, so they agree and resume from one small state.

    Args:
        patience: validations without progress before stopping; None never stops.
        min_delta: the least gain that counts as progress. The best weights are kept for any gain.
    """

    state_key = "Referee"  # Checkpoints store its state under this name.

    def __init__(
        self, monitor: str, patience: int | None, min_delta: float, best_path: Path
    ) -> None:
        self._monitor, self._best_path = monitor, best_path
        self._patience, self._min_delta = patience, min_delta
        self.best: Row = {}  # all the scores of the best validation
        self.mark: float | None = None  # the monitored cost at the last progress
        self.stale = 0  # how many validations there have been since
        self.judged_step = -1  # the optimiser step of the latest validation

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_stale(trainer)  # A run that stopped early stays stopped when it is resumed.

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        scores = _validation_scores(trainer)
        if self._monitor not in scores:
            raise HiernnError(
                f"{self._monitor} is undefined on the {scores['val/count']} labelled targets of the "
                "validation data. It needs more targets, of classes that were seen in training. "
                "Give more validation data, or set data.val_fraction=0."
            )
        cost, self.judged_step = self._cost(scores), trainer.global_step
        if self.mark is None or cost < self.mark - self._min_delta:
            self.mark, self.stale = cost, 0
        else:
            self.stale += 1
            if self.stale % _PLATEAU_PATIENCE == 0:
                _module(trainer)._plateau_factor *= _PLATEAU_FACTOR
        if not self.best or cost < self._cost(self.best):
            self.best = scores
            trainer.save_checkpoint(str(self._best_path), weights_only=True)
        self._stop_if_stale(trainer)

    def _stop_if_stale(self, trainer: Trainer) -> None:
        trainer.should_stop |= self._patience is not None and self.stale >= self._patience

    def _cost(self, scores: Row) -> float:
        return scores[self._monitor] * (1 if is_minimized(self._monitor) else -1)

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best", "stale", "mark", "judged_step")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in self.state_dict()})


class EpochProgress(ProgressBar):
    """A bar for each epoch, and a line that stays when the epoch ends."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        # rich's drawing thread is off, because it would compete with training for the interpreter.
        self._bar = Progress(*columns, console=self._console, transient=True, auto_refresh=False)
        self._task = self._bar.add_task("")
        self._drawn_at = self._started_at = 0.0

    def disable(self) -> None:
        self._console.quiet = True

    def on_train_start(self, *_: Any) -> None:
        self._started_at = time.monotonic()

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        epoch = f"epoch {trainer.current_epoch + 1}"
        self._draw(epoch, batches_done(trainer), trainer.num_training_batches)

    def on_validation_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, done: int, *_: Any
    ) -> None:
        self._draw("validating", done, sum(trainer.num_val_batches))

    def on_test_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, done: int, *_: Any
    ) -> None:
        self._draw("testing", done, sum(trainer.num_test_batches))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = _module(trainer)
        prefixes = [f"val/{task.prefix}" for task in module.tasks.values()]
        own = (prefix + metric for prefix in prefixes for metric in ("accuracy", "mae"))
        shown = ("val/loss", *own, module._monitor)
        scores = {"train/loss": module._epoch_losses()["loss"]}
        scores |= {key: module.scores[key] for key in shown if key in module.scores}
        figures = "  ".join(f"{key} {value:.4f}" for key, value in scores.items())
        seconds, self._started_at = time.monotonic() - self._started_at, time.monotonic()
        self._console.print(f"epoch {trainer.current_epoch + 1:<3} {figures}  {seconds:.1f} s")

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    on_exception = teardown

    def _draw(self, description: str, done: int, total: float) -> None:
        is_due = time.monotonic() - self._drawn_at >= _SECONDS_BETWEEN_DRAWS
        if is_due and self._console.is_terminal:
            if self._bar.tasks[0].description != description:
                self._bar.reset(self._task, description=description, total=total)
            self._bar.start()
            self._bar.update(self._task, completed=done, refresh=True)
            self._drawn_at = time.monotonic()


def _module(trainer: Trainer) -> TrainingModule:
    return cast(TrainingModule, trainer.lightning_module)


def _validation_scores(trainer: Trainer) -> Row:
    return {key: value for key, value in _module(trainer).scores.items() if key.startswith("val/")}
