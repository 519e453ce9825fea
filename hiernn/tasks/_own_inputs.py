"""The tasks that learn from the inputs alone: the next token, and pretraining."""

from dataclasses import replace
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from hiernn.data import Schema, Target
from hiernn.errors import HiernnError
from hiernn.nn import CRF
from hiernn.ragged import Batch
from hiernn.tasks._classes import ClassTask
from hiernn.tasks._metrics import Accuracy, Loss, Metric, TokenLoss
from hiernn.tasks._predictions import Predictions
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._task import MOST_KEPT_TARGETS, Task, to_numpy, unknown_places

_TOKENS_KEPT = 5


class NextTokenTask(ClassTask):
    """A softmax over the vocabulary, which is too large to keep a probability for each token."""

    monitorable = ("loss", "accuracy")  # type: ignore[assignment]
    can_calibrate = False

    def __init__(self, target: Target, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        self._classes = ["(unknown)", *schema.fitted[0].vocabulary]
        self.headlines, self.most_kept = ["loss"], MOST_KEPT_TARGETS

    def _metrics(self) -> list[Metric]:
        return [TokenLoss(), Accuracy()]

    def _answered(
        self, table: Predictions, logits: Tensor, batch: Batch, crf: CRF | None, rows: np.ndarray
    ) -> Predictions:
        ranked = to_numpy(logits[rows].topk(min(_TOKENS_KEPT, logits.shape[1]))[1])
        return replace(table, chosen=ranked[:, 0], ranked=ranked)


class ContentsTask(Task):
    """Pretraining. Its network gives its own mean loss in place of logits, and each group is a target."""

    monitorable = ("loss",)

    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        groups = torch.full((), batch.count(1), device=logits.device)
        return logits * groups, groups

    def decode(self, *args: object, **kwargs: object) -> NoReturn:
        raise HiernnError("A pretrained model gives embeddings, and no predictions.")

    _decoded = logits_of = decode

    def scored(self, batch: Batch) -> Batch:
        return batch

    def _metrics(self) -> list[Metric]:
        return [Loss()]

    def labelled_rows(self, batch: Batch) -> np.ndarray:
        return np.arange(batch.count(1))

    def unanswered(self, batch: Batch, rows: np.ndarray) -> Predictions:
        return Predictions([], unknown_places(len(rows)), rows)

    def _losses(self, logits: Tensor, batch: Batch, crf: CRF | None, rows: np.ndarray) -> Tensor:
        return logits.expand(len(rows))

    def _answered(self, table: Predictions, *args: object) -> Predictions:
        return table
