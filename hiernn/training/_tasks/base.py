"""What a task is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import Metric

from hiernn.data import Schema
from hiernn.errors import HiernnError
from hiernn.nn import CRF
from hiernn.ragged import UNLABELLED, Batch
from hiernn.training._calibration import Calibration
from hiernn.training._metrics import F1, Ratio
from hiernn.training._task_settings import TaskSettings


class Decoded(NamedTuple):
    values: Tensor  # (targets, outputs): probabilities, or numbers in the user's units
    path: Tensor | None = None  # the chosen classes, or a set's marks, if not the most probable
    classes: Tensor | None = None  # (targets, k): if `values` are those of only the k best


class Task(nn.Module, ABC):
    """A module only so that its constants follow the model to its device."""

    target_kind: ClassVar[str]
    monitorable: ClassVar[tuple[str, ...]]
    can_calibrate: ClassVar[bool] = False

    weights: Tensor | None  # of the classes, in the loss

    def __init__(self, schema: Schema, settings: TaskSettings) -> None:
        super().__init__()
        if schema.target.name and schema.target.kind != self.target_kind:
            raise HiernnError(
                f"task={settings.name} needs a DataModule with target_kind='{self.target_kind}'."
            )
        self._schema, self._settings = schema, settings
        self.initial_bias: Tensor | None = None  # of the head, if zero is far from the answer
        self.has_log_logits = False  # A logit is the logarithm of a multiple of the target's mean.
        self.calibration: Calibration | None = None  # Evaluation and prediction apply it.
        self.register_buffer("weights", None, persistent=False)
        self._ks = settings.recall_ks(schema.outputs) if schema.is_ranked else []

    @abstractmethod
    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        """The training loss summed over the labelled targets, and their number."""

    @abstractmethod
    def decode(self, logits: Tensor, batch: Batch, crf: CRF | None) -> Decoded: ...

    @abstractmethod
    def metrics(self) -> dict[str, Metric]:
        """For one evaluation, beside `loss` and `count`. Its data may have labels that training had not."""

    @abstractmethod
    def terms(self, logits: Tensor, batch: Batch, crf: CRF | None) -> dict[str, Tensor]:
        """Each target's own `loss` in an evaluation, and its figures of any metrics of a ranking."""

    @abstractmethod
    def update(self, scores: "Scores", logits: Tensor, batch: Batch, crf: CRF | None) -> None: ...

    @property
    def ks(self) -> list[int]:
        """Each k at which a forecast's ranking is scored."""
        return self._ks

    def calibrated(self, logits: Tensor) -> Tensor:
        return self.calibration.applied(widened(logits)) if self.calibration else widened(logits)

    def logits_of(self, values: Tensor) -> Tensor:
        """The logits that `decode` turns into these values, with no CRF and no calibration."""
        raise NotImplementedError

    def weighed(self, probabilities: Tensor) -> Tensor | None:
        """What the class weights choose, given probabilities that are free of them. None with no weights."""
        return None

    def scored(self, batch: Batch) -> Batch:
        """The batch as an evaluation takes it: with `task.score=last`, a sample has one label left."""
        depth = self._schema.target_depth
        return with_last_labels(batch, depth) if self._settings.score == "last" and depth else batch

    def usual_logits(self) -> Tensor | None:
        """Those of a model that knows only the training labels, if they are not zero."""
        return self.initial_bias

    def derived(self, scores: Mapping[str, float]) -> dict[str, float]:
        """Metrics that follow from the others."""
        return {}


class Scores(nn.ModuleDict):
    """One evaluation's metrics, by name."""

    def __init__(self, metrics: Mapping[str, Metric]) -> None:
        super().__init__({"loss": Ratio(), **metrics, "count": Ratio()})

    def add(self, name: str, *values: object) -> None:
        self._metric(name).update(*values)

    def keep_local(self) -> None:
        """For an evaluation in which the other ranks take no part."""
        for name in self:
            self._metric(name).distributed_available_fn = lambda: False

    def tally(self, is_labelled: Tensor) -> None:
        self.add("count", is_labelled.sum(), is_labelled.sum())

    def compute(self) -> dict[str, float]:
        """Over all ranks. An undefined metric is NaN. A metric may give several, by name."""
        with (counter := self._metric("count")).sync_context():
            count = int(counter.metric_state["count"])  # type: ignore[arg-type]
        found: dict[str, float] = {}
        for name in self if count else ():
            value = self._metric(name).compute()
            parts = value if isinstance(value, dict) else {name: value}
            found |= {key: float(part) for key, part in parts.items()}
        return found | {"count": count}

    def absent_classes(self) -> list[int]:
        """The classes that no target has, on any rank. The averages over classes then mislead."""
        return [index for each in self.values() if isinstance(each, F1) for index in each.absent()]

    def _metric(self, name: str) -> Metric:
        metric = self[name]
        assert isinstance(metric, Metric)
        return metric


def widened(logits: Tensor) -> Tensor:
    return logits.to(torch.promote_types(logits.dtype, torch.float32))


def target_of(batch: Batch) -> Tensor:
    if batch.target is None:
        raise HiernnError("The batch has no labels. Set data.target.")
    return batch.target


def with_labels_of(batch: Batch, is_kept: Tensor) -> Batch:
    """The other targets become unlabelled."""
    target = target_of(batch).clone()
    target[~is_kept] = torch.nan if target.is_floating_point() else UNLABELLED
    return replace(batch, target=target)


def with_last_labels(batch: Batch, depth: int) -> Batch:
    """Only the last labelled target of each sample keeps its label."""
    target = target_of(batch)
    is_known = ~target.isnan() if target.is_floating_point() else target != UNLABELLED
    is_labelled = is_known.any(1) if target.dim() > 1 else is_known
    bounds = batch.offsets[0]
    for offsets in batch.offsets[1:depth]:
        bounds = offsets[bounds]
    ends = bounds[1:].repeat_interleave(bounds.diff()).to(target.device)
    so_far = is_labelled.cumsum(0)
    return with_labels_of(batch, is_labelled & (so_far == so_far[ends - 1]))
