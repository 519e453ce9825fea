"""The LightningModule."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, distributed

from hiernn._plugins import Plugin
from hiernn._secrets import without_secrets
from hiernn._validation import validated
from hiernn.data import Schema
from hiernn.errors import HiernnError
from hiernn.migrations import upgrade_checkpoint
from hiernn.nn import CRF, Head, HierarchicalRNN
from hiernn.ragged import Batch, send
from hiernn.tasks import Calibration, Task, TaskSettings, tasks_for, weighted_loss
from hiernn.training._blend import ShareChoice
from hiernn.training._build import build_network, check_causal_cells, takes_crf, use_pretrained
from hiernn.training._checkpoints import stored_calibrations
from hiernn.training._optimizer import (
    AFTER_VALIDATION,
    build_optimizer,
    clip_gradients,
    freeze,
    frozen_copy,
    large_tables,
    scheduler_config,
    update_average,
)
from hiernn.training._own_trainer import entry_of_own_trainer, stored_arguments
from hiernn.training._scoring import ScoringModule
from hiernn.training._settings import ModelSettings, OptimizerSettings

_WARM_UP = 0.02  # the share of a cosine schedule over which the rate rises
# Close cutoffs are nearly copies. So that they add little time, summaries learn from a draw of them.
_MOST_CUTOFFS = 1024


class TrainingModule(ScoringModule):
    """Trains and scores a `HierarchicalRNN` on the batches of a `hiernn.data.DataModule`.

    A head with summaries has two halves. Each learns from its own loss, and validation blends them.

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
        task_settings = validated(TaskSettings, task or {}, "task")
        model_settings = validated(ModelSettings, model or {}, "model").for_task(task_settings)
        super().__init__(tasks_for(schema, task_settings))
        self._optimizer = validated(OptimizerSettings, optimizer or {}, "optimizer")
        groups = {"model": model_settings, "task": task_settings, "optimizer": self._optimizer}
        plain = {name: group.model_dump(mode="json") for name, group in groups.items()}
        self._config = without_secrets(plain) | {"seed": seed}
        self.save_hyperparameters(dict(self._config))
        self._schema, self._model = schema, model_settings
        self._monitor, self._seed = task_settings.monitor, seed
        for one in self.tasks.values():
            if len(self.tasks) == 1 or takes_crf(one.target):
                one.settings.check_head(model_settings.head)
        self.network = build_network(schema, model_settings)
        has_pretrained = any(spec.embedding_size for spec in schema.field_specs)
        if model_settings.pretrained and not has_pretrained:
            raise HiernnError("model.pretrained needs a DataModule that is given pretrained too.")
        use_pretrained(self.network, vectors or {}, is_frozen=model_settings.freeze_pretrained)
        freeze(self.network, self._optimizer.freeze)
        for name, head in self.network.heads.items():
            _set_first_guess(head, self.tasks[name], schema)
        self._blended = [name for name, head in self.network.heads.items() if head.summary_nets]
        self._chooses_share = bool(self._blended) and model_settings.rnn_share == "auto"
        self._is_share_stale = False  # The weights have changed since the share was chosen.
        self._choice: ShareChoice | None = None  # while a validation is choosing it
        self._is_rnn_idle = False  # The latest choice found that the summaries can do alone.
        self._is_rnn_stopped = False
        self.average = frozen_copy(self.network) if self._optimizer.averaging else None
        self._epoch_loss = torch.zeros(len(self.tasks), 2)  # each target's sum, and its count
        self._batch_loss, self._logged_step = self._epoch_loss, 0
        self._plateau_factor, self._sets_rates = 1.0, False
        self._built_optimizer: torch.optim.Optimizer | None = None

    def forward(self, batch: Batch) -> Tensor:
        """The logits: from the averaged weights, if there are any, unless training."""
        return self._active(batch)

    def _logits(self, batch: Batch) -> dict[str, tuple[Tensor, CRF | None]]:
        logits = self._active.logits(batch)
        return {name: (logits[name], head.crf) for name, head in self._active.heads.items()}

    @property
    def _active(self) -> HierarchicalRNN:
        return self.network if self.training or self.average is None else self.average

    def on_fit_start(self) -> None:
        # A subclass may have made another optimiser, or have given hiernn's other rates.
        optimizer, lr = self.trainer.optimizers[0], self._optimizer.lr
        self._sets_rates = optimizer is self._built_optimizer and all(
            group["lr"] == lr * group.get("share", 1) for group in optimizer.param_groups
        )

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # The random seed and the rate follow from the position, so a resumed run needs neither saved.
        position = [self._seed, self.current_epoch, batch_idx, self.global_rank]
        seed = int(np.random.SeedSequence(position).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        if self.trainer.lr_scheduler_configs or not self._sets_rates:
            return
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self._learning_rate(batch_idx) * group.get("share", 1)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self._is_share_stale = self._chooses_share
        logits = {} if self._is_rnn_stopped else self.network.logits(batch, blend=False)
        losses, tallies, draws = [], [], self._schema.is_single_pass
        for name, head in self.network.heads.items():
            task = self.tasks[name]
            loss, shown, count = training_loss(head, task, batch, logits.get(name), draws)
            self._guard.watch(loss, batch.ids, "The loss")
            losses.append(task.weight * loss)
            tallies.append(torch.stack([shown.float(), count.float()]))
        totals = torch.stack(tallies)
        if self.trainer.world_size > 1:
            distributed.all_reduce(totals)
        self._epoch_loss, self._batch_loss = send(self._epoch_loss, totals.device) + totals, totals
        # DDP averages over ranks, which the world size undoes: every target then weighs the same.
        return (torch.stack(losses) * self.trainer.world_size / totals[:, 1].clamp(min=1)).sum()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.average is not None:
            update_average(self.average, self.network, self.global_step)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        every, step = self.trainer.log_every_n_steps, self.global_step  # type: ignore[attr-defined]
        if every and step % every == 0 and step > self._logged_step and self.trainer.is_global_zero:
            self._logged_step, loss = step, self._mean_losses(self._batch_loss)["loss"]
            for logger in self.loggers if self._loggers is None else self._loggers:
                logger.log_metrics({"train/loss_step": loss}, step)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self._built_optimizer = build_optimizer(self.network, self._optimizer)
        if not isinstance(self._optimizer.schedule, Plugin):
            return optimizer
        config = scheduler_config(optimizer, self._optimizer.schedule, self._monitor)
        return {"optimizer": optimizer, "lr_scheduler": config}

    def on_validation_end(self) -> None:
        is_fitting = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        for config in self.trainer.lr_scheduler_configs if is_fitting else ():
            if config.frequency == AFTER_VALIDATION and self._monitor in self.scores:
                self.lr_scheduler_step(config.scheduler, self.scores[self._monitor])

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val:
            clip_gradients(self, gradient_clip_val, gradient_clip_algorithm or "norm")

    def setup(self, stage: str) -> None:
        if self.trainer.strategy.root_device.type == "mps":
            raise HiernnError("The metrics need float64, which MPS lacks. Set accelerator='cpu'.")
        if stage == "fit" and self._model.plugins:
            check_causal_cells(self.network, self._model, self._schema)
        # Only hiernn's own AdamW takes sparse gradients, and DDP must know of them before it is built.
        is_own = type(self).configure_optimizers is TrainingModule.configure_optimizers
        is_lazy = is_own and self._optimizer.name == "adamw"
        for table in large_tables(self.network):
            table.sparse = is_lazy and self.trainer.strategy.root_device.type == "cpu"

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
        return self._mean_losses(self._epoch_loss)

    def _mean_losses(self, totals: Tensor) -> dict[str, float]:
        """The mean `loss`, and that of each of several targets."""
        tasks, means = self.tasks.values(), (totals[:, 0] / totals[:, 1]).tolist()
        own = {f"{task.prefix}loss": mean for task, mean in zip(tasks, means, strict=True)}
        return {"loss": weighted_loss(tasks, own)} | own

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        heads = {name: self._active.heads[name] for name in self._blended}
        self._choice = ShareChoice(heads, self.tasks, self.device) if self._is_share_stale else None

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if not (self._choice and len(batch)):
            super().validation_step(batch, batch_idx)
            return
        logits = self._active.logits(batch, blend=False)
        for name in logits.keys() - self._blended:
            self._score(name, logits[name], batch, self._active.heads[name].crf)
        self._choice.add(batch, logits)
        if self._choice.is_full:
            self._settle_shares(self._choice)

    def on_validation_epoch_end(self) -> None:
        if self._choice:
            self._settle_shares(self._choice)
        super().on_validation_epoch_end()

    def _settle_shares(self, choice: ShareChoice) -> None:
        shares, self._is_rnn_idle = choice.choose(self.trainer.world_size)
        for name, share in shares.items():
            for network in filter(None, (self.network, self.average)):
                network.heads[name].get_buffer("summary_nets.rnn_share").fill_(share)
        self._is_share_stale, self._choice = False, None
        for name, logits, batch in choice.blended():
            self._score(name, logits, batch, self._active.heads[name].crf)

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
        for name in ("schema", "vectors"):  # A subclass may have saved these, which are not plain.
            checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY, {}).pop(name, None)
        if self._loggers is None:  # hiernn's own runs store their whole config.
            data = self._data or getattr(self.trainer.train_dataloader, "data_module", None)
            checkpoint["hiernn"] = entry_of_own_trainer(self._config, self._schema, data)

    @classmethod
    def load_from_checkpoint(
        cls, checkpoint_path: Any, *args: Any, trust_code: bool = False, **given: Any
    ) -> Self:
        """From any checkpoint of hiernn, or a run's folder. A keyword replaces a stored argument."""
        path, stored = stored_arguments(checkpoint_path, given, trust_code)
        return super().load_from_checkpoint(path, *args, **stored | given)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "hiernn" in checkpoint:
            upgrade_checkpoint(checkpoint, "The checkpoint")
        self._use_calibrations(stored_calibrations(checkpoint))
        self._plateau_factor = checkpoint["training"]["plateau_factor"]
        self._epoch_loss = torch.tensor(checkpoint["training"]["epoch_loss"]).view(-1, 2)
        self._is_share_stale = self._chooses_share and "is_share_stale" in checkpoint["training"]

    def _use_calibrations(self, calibrations: Mapping[str, Calibration]) -> None:
        for name, task in self.tasks.items():
            task.calibration = calibrations.get(name)


def training_loss(
    head: Head, task: Task, batch: Batch, rnn_logits: Tensor | None, draws: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss to learn from, the loss to show, and the number of targets that both are sums over.

    Args:
        rnn_logits: None if the RNN is stopped.
        draws: the samples are cutoffs, of which the summaries need only some.
    """
    if not (nets := head.summary_nets):
        assert rnn_logits is not None
        loss, count = task.loss(rnn_logits, batch, head.crf)
        return loss, loss.detach(), count
    drawn, scored = None, batch
    if draws and len(batch) > _MOST_CUTOFFS:
        drawn = torch.randperm(len(batch), device=nets.bias.device)[:_MOST_CUTOFFS]
        scored = task.with_labels(batch, batch.labels(task.name).values[drawn])
    members = nets(batch, drawn)
    if head.crf:
        summary_loss = torch.stack([task.loss(one, scored, head.crf)[0] for one in members]).mean()
    else:  # The targets are independent, so one call scores all members.
        repeated = torch.cat([scored.labels(task.name).values] * len(members))
        total, _ = task.loss(members.flatten(0, 1), task.with_labels(scored, repeated), None)
        summary_loss = total / len(members)
    with torch.no_grad():
        theirs = rnn_logits if rnn_logits is None or drawn is None else rnn_logits[drawn]
        blend_loss, scored_count = task.loss(nets.blend(members, theirs), scored, head.crf)
    rnn_loss, count = (
        (0, scored_count) if rnn_logits is None else task.loss(rnn_logits, batch, head.crf)
    )
    scale = count / scored_count.clamp(min=1)
    penalty = nets.penalty() * count / max(task.target.labelled, 1)
    return rnn_loss + scale * summary_loss + penalty, scale * blend_loss, count


def _set_first_guess(head: Head, task: Task, schema: Schema) -> None:
    nets = head.summary_nets
    if task.initial_bias is not None and isinstance(head.output, torch.nn.Linear):
        head.output.bias.detach().copy_(task.initial_bias)
    if nets and (bias := task.usual_logits()) is not None:
        nets.bias.detach().copy_(bias)
    if nets and schema.summaries and task.name in schema.summaries.anchored:
        later = schema.summaries.anchored[::-1].index(task.name)
        nets.anchor_weights[-1 - later] = task.has_log_logits
