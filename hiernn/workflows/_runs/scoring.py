"""Scoring a model's best weights, calibrating them, and judging the result."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar

from hiernn.data import DataModule
from hiernn.errors import HiernnError
from hiernn.evaluation import (
    FEW_LABELS,
    Ending,
    Judgement,
    Results,
    RivalAnswers,
    Scored,
    calibration_of,
    judge,
    rival_answers,
    strongest_rival,
    why_unsuited,
)
from hiernn.tasks import Calibration, NumberTask, Predictions, Task, is_minimized
from hiernn.training import (
    BEST,
    Checkpoint,
    Row,
    ScoringModule,
    TrainingModule,
    is_causal,
    load_weights,
)
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.background import Background
from hiernn.workflows._runs.folder import write_metrics
from hiernn.workflows._runs.trainer import build_trainer, lightning_errors

_log = logging.getLogger(__name__)

# Of more, too few validation targets are kept to say anything of most classes.
_MOST_CALIBRATED_CLASSES = 1_000


@dataclass
class Scoring:
    """Every rank makes the passes. It takes the trainer over, and keeps only its progress bar.

    Attributes:
        callbacks: the user's own, which see the pass over the test data.
        predictions: by target, and then by split.
    """

    config: TrainConfig
    trainer: Trainer
    module: ScoringModule
    data: DataModule
    callbacks: Sequence[Callback] = ()
    scores: dict[str, float] = field(default_factory=dict)
    predictions: dict[str, dict[str, Predictions]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    received_sigterm: bool = False
    _rivals: dict[str, Callable[[], RivalAnswers | str]] = field(default_factory=dict)

    def has(self, split: str) -> bool:
        trainer = self.trainer
        limit = trainer.limit_val_batches if split == "val" else trainer.limit_test_batches
        return split in self.data.datasets and bool(limit)

    def check_can_calibrate(self) -> None:
        if self.config.task.calibrate is not True:
            return
        can_calibrate = any(task.can_calibrate for task in self.module.tasks.values())
        if not (can_calibrate or self.config.task.quantiles):
            raise HiernnError(
                "task.calibrate=true is for the probabilities of classes and waits. It does not apply to "
                "regression, the next token or the next set."
            )
        if not self.has("val"):
            raise HiernnError(
                "task.calibrate=true needs validation data. Give data.val, or set data.val_fraction."
            )

    def score(self, split: str, *, is_final: bool = True) -> None:
        trainer, module, dataset = self.trainer, self.module, self.data.datasets[split]
        if not self.data.schema.is_pretraining:  # Pretraining has no answers to judge.
            module._kept_units = {
                name: dataset.sample(task.most_kept, depth=task.target.model_depth).units
                for name, task in module.tasks.items()
            }
        bars = [one for one in trainer.callbacks if isinstance(one, ProgressBar)]  # type: ignore[attr-defined]
        users = self.callbacks if split == "test" and is_final else ()
        trainer.callbacks = [*bars, *(one for one in users if one not in bars)]  # type: ignore[attr-defined]
        self.data._give_items(not isinstance(module, TrainingModule) or module.network.needs_rnn)
        run = trainer.validate if split == "val" else trainer.test
        with lightning_errors():
            run(module, datamodule=self.data, verbose=False)
        # Lightning only takes note of a SIGTERM that comes during a pass, and forgets it at the next.
        self.received_sigterm |= trainer.received_sigterm
        self.scores |= {key: one for key, one in module.scores.items() if key.startswith(split)}
        for name, table in module._kept.items():
            if table:
                self.predictions[name][split] = table

    def score_best(
        self, best: Checkpoint | None, uncalibrated: Path | None = None
    ) -> Checkpoint | None:
        """Load a run's best weights, calibrate them if that is wanted, and score them.

        Only the first rank gives the checkpoint, since other machines may not see its folder. That
        rank gets it back with the calibrations. If it names the file `uncalibrated`, that gets the
        scores from before any calibration.
        """
        module, broadcast = self.module, self.trainer.strategy.broadcast
        assert isinstance(module, TrainingModule)
        load_weights(module, broadcast(best.weights if best else {}), best.path if best else BEST)
        for name, head in module.network.heads.items():
            if nets := head.summary_nets:
                blend = f"The blend of '{name}'" if len(module.tasks) > 1 else "The blend"
                share = float(nets.rnn_share)
                _log.info(f"{blend} is {share:.1%} RNN, and the rest summaries (model.rnn_share).")
        if self.has("val"):
            self.score("val")
            if calibrations := broadcast(self._calibrations() if best else {}):
                if broadcast(bool(uncalibrated)) and self.has("test"):
                    self.score("test", is_final=False)
                if best and uncalibrated:
                    write_metrics(uncalibrated, self.scores)
                module._use_calibrations(calibrations)
                if best:
                    best = replace(best, calibrations=calibrations)
                self.score("val")
        if self.has("test"):
            self.score("test")
        return best

    def _calibrations(self) -> dict[str, Calibration]:
        calibrations = {}
        for name, task in self.module.tasks.items():
            val, choice = self.predictions[name].get("val"), self.config.task.calibrate
            if choice and val and isinstance(task, NumberTask) and val.quantiles is not None:
                calibrations[name] = task.with_quantiles_held(val)
                notice = "The quantiles of '%s' are fitted on the validation data (task.calibrate)."
                _log.info(notice, name)
            if not (choice and val and task.can_calibrate):
                continue
            what = f"The probabilities of '{name}'" if task.prefix else "Probabilities"
            if choice == "auto":
                has_labels = self.scores[f"val/{task.prefix}count"] >= FEW_LABELS
                if not has_labels or task.target.outputs > _MOST_CALIBRATED_CLASSES:
                    continue
                if why := why_unsuited(task, val.truth, is_window=bool(self.data.schema.cutoffs)):
                    _log.info("%s are not calibrated on the validation data: %s.", what, why)
                    continue
            calibrations[name] = calibration_of(val, task)
            _log.info("%s are calibrated on the validation data (task.calibrate).", what)
        return calibrations

    def fit_rivals_in(self, background: Background) -> None:
        if not self.data.schema.is_pretraining and (self.has("val") or self.has("test")):
            for name, task in self.module.tasks.items():
                self._rivals[name] = background.later(partial(self._rival_answers, task))

    def _rival_answers(self, task: Task) -> RivalAnswers | str:
        if self.config.trainer.fast_dev_run:
            return "trainer.fast_dev_run is set"
        sees_later = not is_causal(self.config.model, self.data.schema)
        return rival_answers(self.data, task, sees_later=sees_later)

    def results(self, curves: Sequence[Row] = (), *, has_rival: bool) -> Results:
        judgements = {
            name: self._judged(task, has_rival) for name, task in self.module.tasks.items()
        }
        return Results(self.scores, judgements, ending_of(self.config, curves))

    def _judged(self, task: Task, has_rival: bool) -> Judgement:
        tables, note = self.predictions[task.name], None
        rivals: dict[str, Predictions] = {}
        if has_rival and tables:
            fitted = self._rivals.get(task.name, partial(self._rival_answers, task))
            rivals, note = strongest_rival(task, tables, fitted())
        splits = {}
        for split, table in tables.items():
            share = len(table) / self.scores[f"{split}/{task.prefix}count"]
            splits[split] = Scored(task, table, rivals.get(split), share)
        return judge(task, splits, self.scores, note)


def build_module(config: TrainConfig, data: DataModule) -> TrainingModule:
    groups = {name: getattr(config, name).model_dump() for name in ("model", "task", "optimizer")}
    return TrainingModule(data.schema, vectors=data.vectors, seed=config.seed, **groups)


def restored(config: TrainConfig, checkpoint: Checkpoint, data: DataModule) -> Scoring:
    """A checkpoint's model, with its calibration, ready to be scored."""
    with torch.random.fork_rng(devices=[]):
        module = build_module(config, data)
    # Loading would otherwise round weights that were trained in float64.
    if config.trainer.precision == "64-true":
        module.double()
    load_weights(module, checkpoint.weights, checkpoint.path)
    module._use_calibrations(checkpoint.calibrations)
    return Scoring(config, build_trainer(config.trainer), module, data)


def judge_again(
    config: TrainConfig, checkpoint: Checkpoint, data: DataModule, curves: Sequence[Row]
) -> Results:
    """Of a run that has ended. It scores on one device, and the rival comes from the cache."""
    one_device = {"accelerator": "auto", "devices": 1, "num_nodes": 1}
    scoring = restored(config.with_changed("trainer", one_device), checkpoint, data)
    for split in filter(scoring.has, ("val", "test")):
        scoring.score(split)
    return scoring.results(curves, has_rival=config.baseline)


def ending_of(config: TrainConfig, curves: Sequence[Row]) -> Ending | None:
    """Why a run stopped, and which of its weights were kept."""
    if not curves:
        return None
    stopping, trainer, monitor = config.early_stopping, config.trainer, config.task.monitor
    last, sign = curves[-1], 1 if is_minimized(monitor) else -1
    validated = [row for row in curves if monitor in row]
    kept = min(validated, key=lambda row: sign * row[monitor], default=last)
    mark, stale = math.inf, 0
    for cost in (sign * row[monitor] for row in validated):
        mark, stale = (cost, 0) if cost < mark - stopping.min_delta else (mark, stale + 1)
    cause = ""
    if stopping.patience and stale >= stopping.patience:
        validations = "1 validation" if stale == 1 else f"{stale} validations"
        cause = f"{monitor} had made no progress for {validations}"
    elif 0 <= (1 if trainer.fast_dev_run else trainer.max_epochs) <= last["epoch"]:
        cause = "that is the limit, trainer.max_epochs"
    elif 0 <= trainer.max_steps <= last["step"]:
        cause = "it had reached trainer.max_steps"
    other = (
        "it had reached trainer.max_time" if trainer.max_time else "it was interrupted or pruned"
    )
    epochs = kept["epoch"], last["epoch"]
    return Ending(cause or other, *epochs, monitor if validated else None, bool(cause))
