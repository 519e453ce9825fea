"""A split made ready to be dealt into batches, for any epoch and rank."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._batcher import Batcher
from hiernn.data._batches.epoch import Build, ChunkedEpoch
from hiernn.data._batches.sizes import evaluation_sampler, training_sampler, training_samples
from hiernn.data._cutoffs.histories import Histories
from hiernn.data._data_settings import DataSettings
from hiernn.data._sampler import Sampler
from hiernn.data._samples import Samples
from hiernn.data._schema import Schema

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Deck:
    """A deck for training has a `seed`. One with none keeps its units whole and in order."""

    units: Samples
    sampler: Sampler
    build: Build

    @classmethod
    def of_samples(
        cls, samples: Samples, batcher: Batcher, settings: DataSettings, seed: int | None = None
    ) -> Self:
        if seed is not None:
            samples = training_samples(samples, batcher.schema, settings)
        sampler = _sampler(samples, samples.counts(samples.levels), batcher.schema, settings, seed)
        return cls(samples, sampler, partial(_as_they_are, batcher))

    @classmethod
    def of_histories(
        cls, histories: Histories, batcher: Batcher, settings: DataSettings, seed: int | None = None
    ) -> Self:
        most_groups = None if seed is None else settings.truncate
        if most_groups:
            _log.info(f"train: data.truncate gives each cutoff its own last {most_groups} groups")
        is_shared = histories.can_share and not most_groups
        sampler = _sampler(
            histories.units, histories.costs(is_shared=is_shared), batcher.schema, settings, seed
        )
        build = partial(
            histories.arrays, batcher=batcher, is_shared=is_shared, most_groups=most_groups
        )
        return cls(histories.units, sampler, build)

    def epoch(self, number: int = 0, rank: int = 0, world_size: int = 1) -> ChunkedEpoch:
        plan = replace(self.sampler, rank=rank, world_size=world_size).plan(number)
        return ChunkedEpoch(self.units, plan, self.build)


def _sampler(
    units: Samples, items: np.ndarray, schema: Schema, settings: DataSettings, seed: int | None
) -> Sampler:
    if seed is None:
        return evaluation_sampler(units, items, schema, settings)
    return training_sampler(units, items, schema, settings, seed)


def _as_they_are(batcher: Batcher, places: np.ndarray, samples: Samples) -> Arrays:
    return batcher(samples)
