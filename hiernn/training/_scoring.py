"""Validation and testing, of one network or of an ensemble."""

import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import Logger
from torch import Tensor, distributed

from hiernn.data import DataModule
from hiernn.errors import HiernnError, abridge
from hiernn.nn import CRF
from hiernn.ragged import Batch
from hiernn.tasks import Predictions, Scorer, Task, weighted_loss

_log = logging.getLogger(__name__)


class ScoringModule(LightningModule, ABC):
    """Every rank gets the scores of the whole split.

    Attributes:
        tasks: by target.
        scores: the latest `train/`, `val/` and `test/` metrics. An undefined one is left out.
    """

    def __init__(self, tasks: Mapping[str, Task]) -> None:
        super().__init__()
        self.tasks = dict(tasks)
        self.scores: dict[str, float] = {}
        self._movable_tasks = torch.nn.ModuleList(tasks.values())
        # If a target has some units here, the next pass leaves their predictions in `_kept`.
        self._kept_units: dict[str, np.ndarray] = {}
        self._kept: dict[str, Predictions | None] = {}
        self._guard, self._warnings = FiniteGuard(), set[str]()
        # Those of a `History`, which then logs the scores in the Trainer's place.
        self._loggers: Sequence[Logger] | None = None

    @abstractmethod
    def _logits(self, batch: Batch) -> dict[str, tuple[Tensor, CRF | None]]:
        """By target, each with any CRF that decodes them."""

    def on_validation_epoch_start(self) -> None:
        self._start_scoring("val")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if not len(batch):  # A rank may have no samples left.
            return
        for name, (logits, crf) in self._logits(batch).items():
            self._score(name, logits, batch, crf)

    def _score(self, name: str, logits: Tensor, batch: Batch, crf: CRF | None) -> None:
        self._guard.watch(logits.sum(), batch.ids, "The model's output")
        self._guard.check()
        for table in self.tasks[name].predictions(logits, batch, crf):
            self._scorers[name].add(table)

    def on_validation_epoch_end(self) -> None:
        self._finish_scoring("val")

    def on_test_epoch_start(self) -> None:
        self._start_scoring("test")

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        self._finish_scoring("test")

    @property
    def _data(self) -> DataModule | None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        return data if isinstance(data, DataModule) else None

    def _start_scoring(self, split: str) -> None:
        dataset = self._data.datasets.get(split) if self._data else None
        periods = {} if dataset is None else dataset.periods
        self._scorers = {
            name: Scorer(
                task,
                more=task.users_metrics(),
                periods=periods,
                kept_units=self._kept_units.pop(name, None),
            )
            for name, task in self.tasks.items()
        }

    def _finish_scoring(self, split: str) -> None:
        scores: dict[str, float] = {}
        for name, task in self.tasks.items():
            scorer = self._scorers.pop(name)
            scores |= {task.prefix + key: one for key, one in scorer.scores(self._gather).items()}
            self._kept[name] = scorer.predictions(self._gather)
            if scorer.absent_classes:
                self._warn_of_absent_classes(task, split, scorer.absent_classes)
        if len(self.tasks) > 1:
            count = sum(scores[f"{task.prefix}count"] for task in self.tasks.values())
            scores = {"loss": weighted_loss(self.tasks.values(), scores), **scores, "count": count}
        if self._data and (trained_on := self._data.leakage.counts.get(split)):
            scores["trained_on"] = trained_on
        self._report(split, scores)

    def _gather(self, value: Any) -> list[Any]:
        gathered = [value] * self.trainer.world_size
        if self.trainer.world_size > 1:
            # Under NCCL this writes to tensors in place, which inference mode may forbid.
            with torch.inference_mode(False):
                distributed.all_gather_object(gathered, value)
        return gathered

    def _warn_of_absent_classes(self, task: Task, split: str, absent: list[str]) -> None:
        of_target = f" of '{task.name}'" if task.prefix else ""
        warning = (
            f"The {split} data lacks {len(absent):,} of the {task.target.outputs:,} classes"
            f"{of_target}: {abridge(map(repr, absent))}. Its macro F1 can be perfect without them, "
            "and no AUROC or AUPRC covers them."
        )
        is_heard = self.trainer.is_global_zero and not self.trainer.sanity_checking
        if is_heard and warning not in self._warnings:
            self._warnings.add(warning)
            _log.warning(warning)

    def _report(self, split: str, scores: Mapping[str, float]) -> None:
        found = {f"{split}/{name}": value for name, value in scores.items() if not np.isnan(value)}
        others = {key: value for key, value in self.scores.items() if not key.startswith(split)}
        self.scores = others | found
        is_logged = None if self._loggers is None else False  # None is Lightning's default.
        self.log_dict({key: float(value) for key, value in found.items()}, logger=is_logged)


class _Check(NamedTuple):
    is_finite: Tensor  # on the host, but readable only after its `arrival`
    arrival: torch.cuda.Event | None
    ids: Sequence[object]
    what: str


class FiniteGuard:
    """Stops a run at a value that is not finite, and names the samples behind it.

    A GPU sends each answer when it gets there, and a later step reads it, so no step waits.
    """

    def __init__(self) -> None:
        self._pending: deque[_Check] = deque()

    def watch(self, value: Tensor, ids: Sequence[object], what: str) -> None:
        self._pending.append(_Check(*_sent_back(value.detach().isfinite().all()), ids, what))
        self.check(waits=False)

    def check(self, *, waits: bool = True) -> None:
        while self._pending:
            is_finite, arrival, ids, what = self._pending[0]
            if arrival and not arrival.query():
                if not waits:
                    return
                arrival.synchronize()
            self._pending.popleft()
            if not is_finite:
                self._pending.clear()
                raise HiernnError(
                    f"{what} is not finite for the batch of samples {abridge(ids, 64)}. No "
                    "checkpoint was changed. Look at those samples, or try a lower optimizer.lr."
                )


def _sent_back(value: Tensor) -> tuple[Tensor, torch.cuda.Event | None]:
    if not value.is_cuda:
        return value, None
    copy = value.to("cpu", non_blocking=True)
    return copy, torch.cuda.current_stream(value.device).record_event()
