"""The refit: once it is scored, a model also learns from what was held out, for its use from then on."""

import logging
from dataclasses import replace

import numpy as np
import torch

from hiernn.data import DataModule, RefitDataModule, held_out_of_training, release_freed_memory
from hiernn.errors import HiernnError
from hiernn.evaluation import calibration_of, why_unsuited
from hiernn.inference import TrainedModel
from hiernn.tasks import Calibration, NumberTask, Predictions
from hiernn.training import Checkpoint, StopIdleRNN, TrainingModule, transfer
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._runs.scoring import build_module
from hiernn.workflows._runs.trainer import build_trainer, lightning_errors

_log = logging.getLogger(__name__)

_FEWEST_STEPS = 100
_RATE = 0.2  # as a share of `optimizer.lr`, before a cosine takes it to zero
_MOST_GROWTH = 3  # A level moves by at most this factor, since one odd window may have set it.


def wants_refit(config: TrainConfig, data: DataModule) -> bool:
    """A refit that is asked for, and that would have nothing more to learn from, is refused."""
    names = held_out_of_training(data)
    is_possible = bool(names) and data.schema.has_labels
    if config.refit is True and not is_possible:
        raise HiernnError(
            "refit=true learns from the labels that were held out of data.train, and this run holds "
            "none out of it. Set refit=false."
        )
    if config.refit != "auto":
        return config.refit
    is_by_time = bool(data.schema.outcomes) or any(data.splits[name].is_by_time for name in names)
    return is_possible and is_by_time and not config.trainer.fast_dev_run


def refit(
    config: TrainConfig,
    scored: TrainingModule,
    data: DataModule,
    best: Checkpoint | None,
    steps: int,
) -> Checkpoint | None:
    """Every rank calls this. The first gives the `best` checkpoint, and gets it back with the refit.

    Args:
        scored: it has the best weights.
        steps: how many optimiser steps the training took.
    """
    _log.info("Refitting on the held-out periods too. Predictions will use that model (refit).")
    try:
        whole = RefitDataModule(data)
        module = _trained_further(config, scored, data, whole, steps)
    except HiernnError as error:
        raise HiernnError(
            f"The refit failed. {error} To go without, resume with refit=false."
        ) from None
    if not best:
        return None
    fitted = replace(best, schema=whole.schema, weights=module.state_dict(), calibrations={})
    if config.task.calibrate:
        fitted = replace(fitted, calibrations=_levels(fitted, best, whole))
    return replace(best, refit=fitted, refit_until=whole.until)


def _trained_further(
    config: TrainConfig, scored: TrainingModule, data: DataModule, whole: DataModule, steps: int
) -> TrainingModule:
    """With no validation to stop it, it trains too briefly to overfit: one epoch, as a rule."""
    rates = {"lr": _RATE * config.optimizer.lr, "schedule": "cosine", "averaging": False}
    module = build_module(config.with_changed("optimizer", rates), whole)
    module._chooses_share = False
    earlier = scored.average or scored.network
    module.to(dtype=next(earlier.parameters()).dtype)
    kept = transfer(earlier.cpu(), data.schema, module.network, whole.schema)
    if lost := [name for name in module.tasks if name not in kept]:
        raise HiernnError(f"The later labels of '{lost[0]}' need another kind of head.")
    for name, head in module.network.heads.items():
        if head.summary_nets:
            share = earlier.heads[name].get_buffer("summary_nets.rnn_share")
            head.summary_nets.rnn_share.copy_(share)

    batches = len(whole.epoch("train", world_size=scored.trainer.world_size))
    epoch = batches // config.trainer.accumulate_grad_batches
    limits = {
        "max_steps": min(steps, max(_FEWEST_STEPS, min(epoch, steps // 2))),
        "max_epochs": -1,
        "limit_val_batches": 0,
        "overfit_batches": None,
        "enable_progress_bar": False,
        **dict.fromkeys(("min_epochs", "min_steps", "max_time", "val_check_interval", "profiler")),
    }
    callbacks = [StopIdleRNN(whole)] if config.early_stopping.rnn else []
    trainer = build_trainer(config.trainer.model_copy(update=limits), callbacks)
    release_freed_memory()  # Scoring and fitting leave many small pieces, which no chunk can use.
    with lightning_errors():
        trainer.fit(module, datamodule=whole)
    return module


def _levels(fitted: Checkpoint, best: Checkpoint, whole: RefitDataModule) -> dict[str, Calibration]:
    """A model learns the average level of all periods. These shift it to that of the latest."""
    model, calibrations = TrainedModel(fitted, trust_code=True), {}
    for name, task in model.tasks.items():
        if not (isinstance(task, NumberTask) or name in best.calibrations):
            continue
        dataset = whole.latest.sample(task.most_kept, depth=task.target.model_depth)
        tables = [one for arrays in dataset.batches() for one in model.predictions(arrays, name)]
        table = Predictions.joined(tables) if tables else None
        # A period such as that of a closed shop says nothing of the next.
        if not table or why_unsuited(task, table.truth, is_window=True):
            continue
        if isinstance(task, NumberTask):
            level = None if task.loss_name == "absolute" else number_level(table, task)
            calibrations[name] = task.with_quantiles_held(table, level)
        else:
            # Only held-out data can show how far a model is too sure, so the scale is the backtest's.
            calibrations[name] = calibration_of(table, task, best.calibrations[name].scale)
    return calibrations


def number_level(table: Predictions, task: NumberTask) -> Calibration:
    """It closes the gap between the predicted and the true total, as far as that gap is not chance."""
    is_known = ~np.isnan(table.truth)
    errors, values = np.nan_to_num(table.truth - table.values), is_known * table.columns["values"]
    keys = np.unique(table.places.keys, return_inverse=True)[1]
    by_key = np.stack([np.bincount(keys, column) for column in errors.T], 1)
    gap, noise = by_key.sum(0), len(by_key) * by_key.var(0)
    gap *= (1 - noise / np.maximum(gap**2, np.finfo(float).tiny)).clip(min=0)
    centers, totals = np.array(task.target.centers), values.sum(0)
    # An amount that is never negative grows in proportion, and any other number by a constant.
    if task.has_log_logits or (task.loss_name == "clipped" and len(gap) == 1 and totals.all()):
        ratios = (1 + gap / totals).clip(1 / _MOST_GROWTH, _MOST_GROWTH)
        scale, moved = 1 if task.has_log_logits else ratios[0], centers * ratios
    else:
        scale, moved = 1, centers + gap / is_known.sum(0).clip(min=1)
    return Calibration(scale=scale, shifts=task.logits_of(torch.from_numpy(moved)).tolist())
