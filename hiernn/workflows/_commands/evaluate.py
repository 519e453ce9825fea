"""Scoring a checkpoint or an ensemble, with nothing restated."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiernn._files import as_path
from hiernn._validation import Settings, Several
from hiernn.data import DataModule, Schema, Shortlist, is_paths
from hiernn.errors import HiernnError
from hiernn.inference import (
    Runs,
    TorchModel,
    TrainedModel,
    asked_alike,
    last_training_cutoff,
    odd_ones_in,
    read_members,
    torch_model,
)
from hiernn.nn import CRF
from hiernn.ragged import Batch
from hiernn.training import BEST, Checkpoint, ScoringModule
from hiernn.workflows._commands.inference import typed_candidates
from hiernn.workflows._config.overrides import as_arguments, command_keys
from hiernn.workflows._config.stored import MACHINE_KEYS, SOURCE_KEYS, stored_config
from hiernn.workflows._config.train_config import TRAIN_TYPES, TrainConfig
from hiernn.workflows._console import console
from hiernn.workflows._outputs import (
    Recogniser,
    check_replaceable,
    is_report,
    is_scores,
    output_path,
)
from hiernn.workflows._runs.cluster import global_rank
from hiernn.workflows._runs.data import data_to_score
from hiernn.workflows._runs.folder import METRICS, REPORT, write_metrics
from hiernn.workflows._runs.pages import mistakes_beside, write_evaluation_report
from hiernn.workflows._runs.ranks import on_ranks
from hiernn.workflows._runs.scoring import Scoring, restored
from hiernn.workflows._runs.trainer import build_trainer

_log = logging.getLogger(__name__)

_ONLY_OF_RUNS = ("report", "baseline", "importance")
_KEYS = (
    *(key for key in MACHINE_KEYS if key not in _ONLY_OF_RUNS and "log" not in key),
    *SOURCE_KEYS,
    "data.test",
    "data.allow_leakage",
    "future.test",
    "task.score",
    "task.calibrate",
    "task.metrics",
    "task.recall_at",
    "data.chunks",
    "data.chunk_megabytes",
    "trainer.precision",
    "trainer.limit_test_batches",
)
_ONE_DEVICE = {"trainer.accelerator": "auto", "trainer.devices": 1, "trainer.num_nodes": 1}
_TEST_ALONE = {
    "data.train": None,
    "data.val": None,
    "data.folds": None,
    "data.fold": 0,
    "data.split_by": None,
    "data.split_as": None,
    "data.hold_out": None,
}


class _EvaluateKeys(Settings):
    checkpoint: Several[str] = []
    trust_code: bool = False
    output: str | None = None
    report: str | None = None
    exclude: str | None = None
    candidates: Several[str] = []


class _Member(NamedTuple):
    checkpoint: Checkpoint
    config: TrainConfig  # with the changes that the evaluation makes


def evaluate(
    overrides: Sequence[str] | str = (),
    *,
    checkpoint: Runs | None = None,
    test: object = None,
    labels: object = None,
    events: object = None,
    candidates: object = None,
) -> dict[str, float]:
    """The `test/` metrics of a checkpoint, as `hiernn evaluate` gives them.

    Args:
        overrides: `KEY=VALUE` strings, as on the command line.
        checkpoint: a run or a checkpoint file, if `overrides` does not name one. A list of
            them, or a sweep's folder, is scored as an ensemble.
        test, labels, events: the `data.*` keys of those names, for when they are in memory.
        candidates: as `Predictor.predict` takes them.
    """
    types = {key: TRAIN_TYPES[key] for key in _KEYS}
    keys, changes = command_keys(_EvaluateKeys, as_arguments(overrides), types)
    sources = {"data.test": test, "data.labels": labels, "data.events": events}
    changes |= {key: source for key, source in sources.items() if source is not None}
    if not (runs := keys.checkpoint or checkpoint):
        raise HiernnError("Set checkpoint to a run folder or a .ckpt file.")
    members = [_member(saved, changes, keys.trust_code) for saved in read_members(runs)]
    config = members[0].config
    output = _output("output", keys.output, METRICS, is_scores, config)
    if page := _output("report", keys.report, REPORT, is_report, config):
        check_replaceable(
            mistakes_beside(page), is_report, inputs=config.input_paths(), key="report"
        )
    candidates = typed_candidates(keys.candidates) or candidates
    metrics = on_ranks(partial(_score, members, page, keys.exclude, candidates), config.trainer)
    if output and global_rank() == 0:
        write_metrics(output, metrics)
    return metrics


def _member(saved: Checkpoint, given: Mapping[str, object], trust_code: bool) -> _Member:
    changes = dict(given)
    if "task.metrics" in changes:  # The monitored one may be gone.
        changes["task.monitor"] = "val/loss"
    stored = saved.config["data"]
    if changes.get("data.test") is not None:
        changes.setdefault("data.events", None)  # Training's own may not reach as far as new data.
    elif saved.schema.outcomes:
        # The events may have grown since the run, and then have newer cutoffs to score.
        changes["data.test"] = stored["test"] or stored["train"]
    has_test_split = stored.get("folds") or "test" in saved.data_state.fingerprints
    if changes.get("data.test") is not None or stored.get("test"):
        changes |= _TEST_ALONE
    elif stored.get("train") and not has_test_split:
        raise HiernnError("This run had no test data, so give some: data.test=PATH.")
    config = stored_config(saved, _ONE_DEVICE | changes, trust_code=trust_code)
    if "task.calibrate" in changes and config.task.calibrate is True and not saved.calibrations:
        raise HiernnError(f"{saved.path} was not calibrated. Train it with task.calibrate=true.")
    return _Member(saved if config.task.calibrate else replace(saved, calibrations={}), config)


def _output(
    key: str, name: str | None, of_a_run: str, is_own: Recogniser, config: TrainConfig
) -> Path | None:
    """A file of the same kind as the one that a run calls `of_a_run`, but never a run's own."""
    if not name:
        return None
    if (path := as_path(name)).name == of_a_run and (path.parent / BEST).exists():
        raise HiernnError(f"{path} is a run's own file. Choose another {key}.")
    return output_path(name, Path(of_a_run).suffix, is_own, config.input_paths(), key)


def _scoring(members: Sequence[_Member]) -> Scoring:
    if len(members) > 1:
        return _ensemble_scoring(members)
    ((checkpoint, config),) = members
    data = data_to_score(config, checkpoint, checkpoint.schema)
    data.leakage.recall(checkpoint.data_state, ["test"])
    return restored(config, checkpoint, data)


def _score(
    members: Sequence[_Member], page: Path | None, exclude: object, candidates: object
) -> dict[str, float]:
    scoring, checkpoint = _scoring(members), members[0].checkpoint
    config, data, module = scoring.config, scoring.data, scoring.module
    each = module.members if isinstance(module, _Ensemble) else [data]
    if exclude or candidates is not None:
        shortlist = Shortlist(data.schema, exclude, candidates, config.data.id)
        for dataset in (dataset for own in each for dataset in own.datasets.values()):
            dataset.batcher.shortlist = shortlist
    if config.future.target:
        _log.info(data.describe())
    if scoring.has("test"):
        scoring.score("test")
    if not scoring.scores.get("test/count"):
        targets = ",".join(checkpoint.schema.targets)
        raise HiernnError(f"Nothing was scored: the test data has no labels in '{targets}'.")
    results = scoring.results(has_rival=False)
    for warning in results.warnings:
        _log.warning("%s", warning)
    if page and global_rank() == 0:
        model = module.model if isinstance(module, _Ensemble) else TrainedModel(checkpoint, True)
        write_evaluation_report(page, config, model, data, each, results)
    return results.metrics


def _ensemble_scoring(members: Sequence[_Member]) -> Scoring:
    """Any code that the members name is trusted by now."""
    # Every member is asked at the cutoffs of the one that trained last.
    members = sorted(
        members, key=lambda one: last_training_cutoff(one.checkpoint.schema), reverse=True
    )
    # No score may rest on what any member learned.
    states = [saved.data_state for saved, _ in members]
    members = [
        _Member(replace(saved, data_state=saved.data_state.after(*states)), config)
        for saved, config in members
    ]
    checkpoints = [replace(saved, config=config.stored()) for saved, config in members]
    ensemble, (first, config) = torch_model(checkpoints, trust_code=True), members[0]
    _check_same_test(members)
    schemas = [saved.schema for saved in checkpoints]
    joint = first.schema.with_targets(ensemble.schema.targets.values())
    data = data_to_score(config, first, asked_alike(joint, schemas))
    each = [_member_data(member, members[0], schemas) for member in members]
    # Members with other inputs cannot recognise the samples that the others learned.
    for place in odd_ones_in(each, "test"):
        raise HiernnError(
            f"{first.path} and {checkpoints[place].path} would score different samples, as one has "
            "learned from some of them. Give data.test only samples that no member trained on, or "
            "set data.allow_leakage=true."
        )
    return Scoring(config, build_trainer(config.trainer), _Ensemble(ensemble, each), data)


class _Ensemble(ScoringModule):
    """Its batches give only the labels. Each member reads the same units of its own data."""

    def __init__(self, model: TorchModel, members: Sequence[DataModule]) -> None:
        super().__init__(model.tasks)
        self.model, self.members = model, members
        # As submodules, they follow the trainer's device and precision.
        self.networks = torch.nn.ModuleList(member.network for member in model.members)

    def _logits(self, batch: Batch) -> dict[str, tuple[Tensor, CRF | None]]:
        units = batch._places.units[batch._places.samples == 0]
        datasets = (data.datasets["test"] for data in self.members)
        batches = [own.select(np.searchsorted(own.units, units)).batch() for own in datasets]
        passes = self.model.passes(batches)
        return {name: self.model.joined(passes, name) for name in self.tasks}


def _check_same_test(members: Sequence[_Member]) -> None:
    first, *others = members
    for other in others:
        if _test_source(other.config) != _test_source(first.config):
            raise HiernnError(
                f"{first.checkpoint.path} and {other.checkpoint.path} were tested on different "
                "samples. Give the ensemble some that no member trained on: data.test=PATH."
            )


def _test_source(config: TrainConfig) -> list[object]:
    """Data in memory was given to this evaluation, and so is the same for every member."""
    data = config.data
    sources = [data.train if data.test is None else data.test, data.labels, data.events]
    drawing = [data.folds, data.fold, data.split_by] if data.test is None else []
    return [source if is_paths(source) else source is None for source in sources] + drawing


def _member_data(member: _Member, first: _Member, schemas: Sequence[Schema]) -> DataModule:
    checkpoint, config = member
    config = config.model_copy(update={"future": first.config.future})
    # A member with the first one's inputs would only repeat the warnings of the ensemble's data.
    with console(is_silent=config.data.inputs == first.config.data.inputs):
        data = data_to_score(config, checkpoint, asked_alike(checkpoint.schema, schemas))
        data.leakage.recall(checkpoint.data_state, ["test"])
    return data
