"""The LightningModule."""

import logging
import math
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, distributed

from hiernn._validation import validated
from hiernn.data import DataModule, Schema
from hiernn.errors import HiernnError, abridge
from hiernn.nn import HierarchicalRNN, by_target
from hiernn.ragged import Batch, send
from hiernn.training._blending import best_shares, losses_apart
from hiernn.training._build import (
    build_network,
    by_share,
    freeze,
    is_tagged,
    rate_shares,
    use_pretrained,
)
from hiernn.training._calibration import Calibration
from hiernn.training._checkpoints import stored_calibrations
from hiernn.training._finite import FiniteGuard
from hiernn.training._objectives import Objective, objectives_for, weighted_loss
from hiernn.training._optimizer import (
    LazyAdamW,
    clip_gradients,
    frozen_copy,
    large_tables,
    update_average,
)
from hiernn.training._periods import PeriodScores
from hiernn.training._settings import ModelSettings, OptimizerSettings
from hiernn.training._task_settings import TaskSettings
from hiernn.training._tasks.base import Scores, Task

_log = logging.getLogger(__name__)

_WARM_UP = 0.02  # the share of a cosine schedule over which the rate rises


class TrainingModule(LightningModule):
    """Trains and scores a `HierarchicalRNN` on the batches of a `hiernn.data.DataModule`.

    Args:
        schema: the data module's.
        model, task, optimizer: the keys of those groups; any that are left out have their defaults.
        vectors: the data module's, if it was given `pretrained`.
        seed: decides dropout, together with the epoch, the batch's position and the rank.

    Attributes:
        network: the `HierarchicalRNN` that is trained. With several targets, its logits are a dict.
        scores: the latest `train/`, `val/` and `test/` metrics. An undefined one is left out.
    """

    def __init__(
        self,
        schema: Schema,
        *,
        model: Mapping[str, Any] | None = None,
        task: Mapping[str, Any] | None = None,
        optimizer: Mapping[str, Any] | None = None,
        vectors: Mapping[str, np.ndarray] | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self._schema, self._seed = schema, seed
        task_settings = validated(TaskSettings, task or {}, "task")
        model_settings = validated(ModelSettings, model or {}, "model")
        self._optimizer = validated(OptimizerSettings, optimizer or {}, "optimizer")
        self._monitor = task_settings.monitor
        objectives = objectives_for(schema, task_settings)
        for objective in objectives:
            if not objective.name or is_tagged(objective.schema):
                objective.settings.check_head(model_settings.head)
        self._objectives = cast(list[Objective], torch.nn.ModuleList(objectives))
        self.network = build_network(schema, model_settings)
        if model_settings.pretrained and not any(
            spec.embedding_size for spec in schema.field_specs
        ):
            _log.warning("model.pretrained has no effect unless the DataModule is given it too.")
        use_pretrained(self.network, vectors or {}, is_frozen=model_settings.freeze_pretrained)
        freeze(self.network, self._optimizer.freeze)
        views = self.network._views()
        for objective in objectives:
            _set_first_guess(views[objective.name], objective)
        self._has_blend = any(view.summary_nets for view in views.values())
        self._chooses_share = self._has_blend and model_settings.rnn_share == "auto"
        self._is_share_stale = False  # The weights have changed since the share was chosen.
        self.average = frozen_copy(self.network) if self._optimizer.averaging else None
        self.scores: dict[str, float] = {}
        self._guard = FiniteGuard()
        # The dict keeps the metrics out of the module tree, and so out of checkpoints.
        self._evaluation: dict[str, tuple[Scores, PeriodScores]] = {}
        self._warned_of: list[tuple[str, str, list[int]]] = []
        self._epoch_loss = torch.zeros(len(objectives), 2)  # each target's sum, and its count
        self._plateau_factor = 1.0

    def forward(self, batch: Batch) -> Tensor:
        """The logits: from the averaged weights, if there are any, unless training."""
        return self._active(batch)

    @property
    def _task(self) -> Task:
        """That of a model with one target."""
        (objective,) = self._objectives
        return objective.task

    @property
    def _active(self) -> HierarchicalRNN:
        return self.network if self.training or self.average is None else self.average

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # The random seed and the rate follow from the position, so a resumed run needs neither saved.
        position = [self._seed, self.current_epoch, batch_idx, self.global_rank]
        seed = int(np.random.SeedSequence(position).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self._learning_rate(batch_idx) * group.get("share", 1)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self._is_share_stale = self._chooses_share
        logits = self.network._rnn_logits(batch) if self._has_blend else by_target(self(batch))
        views, losses, tallies = self.network._views(), [], []
        for objective in self._objectives:
            name, task, own = objective.name, objective.task, objective.own(batch)
            if views[name].summary_nets:
                labelled = objective.schema.labelled
                loss, shown, count = losses_apart(views[name], task, own, logits[name], labelled)
            else:
                loss, count = task.loss(logits[name], own, views[name].crf)
                shown = loss.detach()
            self._guard.watch(loss, batch.ids, "The loss")
            losses.append(objective.weight * loss)
            tallies.append(torch.stack([shown.float(), count.float()]))
        totals = torch.stack(tallies)
        if self.trainer.world_size > 1:
            distributed.all_reduce(totals)
        self._epoch_loss = send(self._epoch_loss, totals.device) + totals
        # DDP averages over ranks, which the world size undoes: every target then weighs the same.
        return (torch.stack(losses) * self.trainer.world_size / totals[:, 1].clamp(min=1)).sum()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.average is not None:
            update_average(self.average, self.network, self.global_step)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        lr, decay = self._optimizer.lr, self._optimizer.weight_decay
        shares = rate_shares(self.network, self._optimizer.shares)
        if self._optimizer.name == "rmsprop":
            # 0.9 and 1e-7 are Keras's constants.
            groups = by_share(self.network.parameters(), shares)
            return torch.optim.RMSprop(groups, lr, 0.9, 1e-7, decay, foreach=True)
        return LazyAdamW(self.network, lr, decay, shares)

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val:
            clip_gradients(self.network, gradient_clip_val, gradient_clip_algorithm or "norm")

    def setup(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type == "mps":
            raise HiernnError("The metrics need float64, which MPS lacks. Set accelerator='cpu'.")
        for table in large_tables(self.network):
            table.sparse = (
                self.trainer.strategy.root_device.type == "cpu" and self._optimizer.name == "adamw"
            )

    def _learning_rate(self, batch_idx: int) -> float:
        trainer, settings = self.trainer, self._optimizer
        if settings.schedule != "cosine":
            return settings.lr * (self._plateau_factor if settings.schedule == "plateau" else 1)
        epochs = self.current_epoch + (batch_idx + 0.5) / trainer.num_training_batches
        # A limit that is not set is -1, so its share is negative and the other one counts.
        steps = self.global_step + 0.5
        progress = max(epochs / (trainer.max_epochs or -1), steps / trainer.max_steps)
        return settings.lr * min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2)

    def on_train_epoch_end(self) -> None:
        self._guard.check()
        self._report("train", self._epoch_losses())
        self._epoch_loss = torch.zeros_like(self._epoch_loss)

    def _epoch_losses(self) -> dict[str, float]:
        """The mean `loss` of the epoch so far, and that of each of several targets."""
        means = (self._epoch_loss[:, 0] / self._epoch_loss[:, 1]).tolist()
        own = {one.key("loss"): mean for one, mean in zip(self._objectives, means, strict=True)}
        return {"loss": weighted_loss(self._objectives, own)} | own

    def on_validation_epoch_start(self) -> None:
        if self._is_share_stale:
            shares = best_shares(self._active, self._objectives, self.trainer)
            for network in filter(None, (self.network, self.average)):
                for name, share in shares.items():
                    network._views()[name].get_buffer("summary_nets.rnn_share").fill_(share)
            self._is_share_stale = False
        self._start_evaluation()

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        outputs, views = self(batch), self._active._views()
        for objective in self._objectives:
            name, task = objective.name, objective.task
            logits, scored = by_target(outputs)[name], task.scored(objective.own(batch))
            self._guard.watch(logits.sum(), batch.ids, "The model's output")
            scores, by_period = self._evaluation[name]
            task.update(scores, logits, scored, views[name].crf)
            by_period.update(logits, scored)
        return {"logits": outputs}

    def on_validation_epoch_end(self) -> None:
        self._finish_evaluation("val")

    def on_test_epoch_start(self) -> None:
        self._start_evaluation()

    def test_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        return self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        self._finish_evaluation("test")

    def _start_evaluation(self) -> None:
        self._evaluation = {
            one.name: (Scores(one.task.metrics()).to(self.device), PeriodScores(one.task))
            for one in self._objectives
        }

    def _finish_evaluation(self, split: str) -> None:
        self._guard.check()
        scores: dict[str, float] = {}
        for objective in self._objectives:
            own = self._scores_of(objective, split)
            scores |= {objective.key(metric): value for metric, value in own.items()}
        if self._schema.has_several_targets:
            count = sum(scores[one.key("count")] for one in self._objectives)
            scores = {"loss": weighted_loss(self._objectives, scores), **scores, "count": count}
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, DataModule) and (trained_on := data._overlap.counts.get(split)):
            scores["trained_on"] = trained_on
        self._report(split, scores)

    def _scores_of(self, objective: Objective, split: str) -> dict[str, float]:
        evaluation, by_period = self._evaluation.pop(objective.name)
        scores = evaluation.compute()
        count = scores.pop("count")
        scores |= by_period.compute()
        if count and not self.trainer.sanity_checking:
            self._warn_of_absent_classes(objective, split, evaluation.absent_classes())
        return scores | objective.task.derived(scores) | {"count": count}

    def _warn_of_absent_classes(self, objective: Objective, split: str, absent: list[int]) -> None:
        name, classes = objective.name, objective.schema.classes
        if (
            not absent
            or (name, split, absent) in self._warned_of
            or not self.trainer.is_global_zero
        ):
            return
        self._warned_of.append((name, split, absent))
        of_target = f" of '{name}'" * bool(name)
        _log.warning(
            f"The {split} data lacks {len(absent):,} of the {len(classes):,} classes{of_target}: "
            f"{abridge(repr(classes[index]) for index in absent)}. Its macro F1 can be perfect "
            "without them, and no AUROC or AUPRC covers them."
        )

    def _report(self, split: str, scores: Mapping[str, float]) -> None:
        found = {
            f"{split}/{name}": value for name, value in scores.items() if not math.isnan(value)
        }
        self.scores = {
            key: value for key, value in self.scores.items() if not key.startswith(split)
        } | found
        self.log_dict({key: float(value) for key, value in found.items()})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._guard.check()
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise HiernnError(
                "The weights are no longer finite, so they were not saved. Try a lower optimizer.lr."
            )
        checkpoint["training"] = {
            "plateau_factor": self._plateau_factor,
            "epoch_loss": self._epoch_loss.flatten().tolist(),
        }
        if self._is_share_stale:
            checkpoint["training"]["is_share_stale"] = True

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._use_calibrations(stored_calibrations(checkpoint))
        self._plateau_factor = checkpoint["training"]["plateau_factor"]
        self._epoch_loss = torch.tensor(checkpoint["training"]["epoch_loss"]).view(-1, 2)
        self._is_share_stale = self._chooses_share and "is_share_stale" in checkpoint["training"]

    def _use_calibrations(self, calibrations: Mapping[str, Calibration]) -> None:
        for objective in self._objectives:
            objective.task.calibration = calibrations.get(objective.name)


def _set_first_guess(network: HierarchicalRNN, objective: Objective) -> None:
    task, schema, nets = objective.task, objective.schema, network.summary_nets
    if task.initial_bias is not None and isinstance(network.head, torch.nn.Linear):
        network.head.bias.detach().copy_(task.initial_bias)
    if nets and (bias := task.usual_logits()) is not None:
        nets.bias.detach().copy_(bias)
    if nets and schema.summaries and schema.target.name in schema.summaries.anchored:
        later = schema.summaries.anchored[::-1].index(schema.target.name)
        nets.anchor_weights[-1 - later] = task.has_log_logits
