"""Scoring an ensemble. The mean of its members' answers takes the place of one network's."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiernn.data import DataModule, Dataset, Schema, is_paths
from hiernn.errors import HiernnError
from hiernn.inference import EnsembleModel
from hiernn.nn import CRF
from hiernn.ragged import Batch
from hiernn.training import Checkpoint, ScoringModule
from hiernn.workflows._config.train_config import TrainConfig
from hiernn.workflows._console import console
from hiernn.workflows._runs.data import data_to_score
from hiernn.workflows._runs.scoring import Scoring
from hiernn.workflows._runs.trainer import build_trainer

_log = logging.getLogger(__name__)


class Member(NamedTuple):
    checkpoint: Checkpoint
    config: TrainConfig  # with the changes that the evaluation makes


def ensemble_scoring(members: Sequence[Member]) -> Scoring:
    """Any code that the members name is trusted by now."""
    # The data of the member that trained last warns if a test cutoff lies within its training.
    members = sorted(members, key=_last_training_cutoff, reverse=True)
    checkpoints = [replace(saved, config=config.stored()) for saved, config in members]
    ensemble, (first, config) = EnsembleModel(checkpoints, trust_code=True), members[0]
    _check_same_test(members)
    data = data_to_score(config, first, ensemble.schema)
    own_data = [_member_data(member, members[0]) for member in members]
    if count := data.leakage.unite("test", [own.leakage for own in own_data]):
        _log.warning(
            f"test has {count:,} samples that a member of the ensemble trains on, or copies of "
            "them, by id or by inputs. Its scores may be too high."
        )
    datasets = [own.datasets["test"] for own in own_data]
    for member, dataset in zip(checkpoints, datasets, strict=True):
        if not np.array_equal(dataset.units, datasets[0].units):
            raise HiernnError(f"{first.path} and {member.path} find different test samples.")
    return Scoring(config, build_trainer(config.trainer), _Ensemble(ensemble, datasets), data)


class _Ensemble(ScoringModule):
    """Its batches give only the labels. Each member reads the same units of its own dataset."""

    def __init__(self, ensemble: EnsembleModel, datasets: Sequence[Dataset]) -> None:
        super().__init__(ensemble.tasks)
        self._ensemble, self._datasets = ensemble, datasets
        # As submodules, they follow the trainer's device and precision.
        self.networks = torch.nn.ModuleList(member.network for member in ensemble.members)

    def _logits(self, batch: Batch) -> dict[str, tuple[Tensor, CRF | None]]:
        units = batch._places.units[batch._places.samples == 0]
        by_target = self._ensemble.logits(
            [own.select(np.searchsorted(own.units, units)).batch() for own in self._datasets]
        )
        return {
            name: (logits.to(self.device) if isinstance(logits, Tensor) else logits, None)
            for name, logits in by_target.items()
        }


def _last_training_cutoff(member: Member) -> float:
    cutoffs = member.checkpoint.schema.cutoffs
    return max(cutoffs.schedule.cutoffs["train"]) if cutoffs and cutoffs.schedule else 0


def _check_same_test(members: Sequence[Member]) -> None:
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


def _member_data(member: Member, first: Member) -> DataModule:
    checkpoint, config = member
    config = config.model_copy(update={"future": first.config.future})
    # A member with the first one's inputs would only repeat the warnings of the ensemble's data.
    with console(is_silent=config.data.inputs == first.config.data.inputs):
        data = data_to_score(config, checkpoint, _asked_like(checkpoint.schema, first))
        data.leakage.recall(checkpoint.data_state, ["test"])
    return data


def _asked_like(schema: Schema, first: Member) -> Schema:
    """A question about the future is put to every member at the first one's cutoffs."""
    cutoffs = first.checkpoint.schema.cutoffs
    if not (cutoffs and schema.cutoffs):
        return schema
    return schema.updated(cutoffs=schema.cutoffs.updated(schedule=cutoffs.schedule))
