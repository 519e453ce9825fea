"""From a store's samples to a model's batch, with no loop over items."""

import logging
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from hiernn.data._fit import count_entries, count_missing, token_ids
from hiernn.data._schema.fitted import Schema
from hiernn.data._store.samples import IDS, TARGET, Samples, field_column, lengths_column
from hiernn.errors import abridge
from hiernn.ragged import Batch
from hiernn.ragged._batch import UNLABELLED
from hiernn.ragged._offsets import offsets_of

_log = logging.getLogger(__name__)


class Batcher:
    """Applies a schema to the samples of one store.

    Attributes:
        classes: the schema's, and then any labels of this store that training never saw.
    """

    def __init__(self, dictionaries: Mapping[str, list[str]], schema: Schema) -> None:
        self._schema = schema
        self._ids = {
            index: token_ids(dictionaries[column], fitted.vocabulary)
            for index, fitted in enumerate(schema.fitted)
            if (column := field_column(index, "codes")) in dictionaries
        }
        self._scaling = [np.array([fitted.centers, fitted.scales]) for fitted in schema.fitted]
        labels = self._labels = dictionaries.get(TARGET, [])
        self.classes = list(dict.fromkeys([*schema.classes, *sorted(labels)]))
        index_of = {name: index for index, name in enumerate(self.classes)}
        self._class_ids = np.array([*map(index_of.__getitem__, labels), UNLABELLED])

    def __call__(self, samples: Samples) -> Batch:
        columns = samples.load().columns
        lengths = [
            samples.counts(1),
            *(columns[lengths_column(depth)] for depth in range(1, samples.levels)),
        ]
        fields = {
            field.name: self._field(index, columns)
            for index, field in enumerate(self._schema.layout.fields)
        }
        target = torch.from_numpy(self._class_ids[columns[TARGET]]) if TARGET in columns else None
        if self._schema.predicts_next:
            target = _next_tokens(next(iter(fields.values())), samples.counts(samples.levels))
        text, bounds = columns[IDS].tobytes(), offsets_of(samples.spans[IDS].counts).tolist()
        ids = [text[start:end].decode() for start, end in pairwise(bounds)]
        return Batch(
            fields, tuple(torch.from_numpy(offsets_of(level)) for level in lengths), target, ids
        )

    def _field(self, index: int, columns: dict[str, np.ndarray]) -> Any:
        field, (centers, scales) = self._schema.layout.fields[index], self._scaling[index]
        if index not in self._ids:
            return _scaled(
                columns[field_column(index, "numbers")],
                centers,
                scales,
                self._schema.fitted[index].marks_missing,
            )
        ids = self._ids[index].take(columns[field_column(index, "codes")])
        if field.kind == "measurement":
            numbers = columns[field_column(index, "numbers")]
            numbers = np.where(ids[:, None] > 0, numbers, np.nan)  # an unknown name has no scale
            return torch.from_numpy(ids), _scaled(
                numbers, centers[ids, None], scales[ids, None], True
            )
        if field.is_bag:
            return torch.from_numpy(ids), torch.from_numpy(
                offsets_of(columns[field_column(index, "sizes")])
            )
        return torch.from_numpy(ids)

    def warn_of_surprises(self, name: str, samples: Samples) -> None:
        """Say what these samples hold that training did not prepare the model for."""
        if TARGET in samples.columns:
            counts = count_entries(samples, TARGET, len(self._labels))
            unseen = np.flatnonzero((self._class_ids >= len(self._schema.classes)) & (counts > 0))
            if len(unseen):
                labels = abridge(repr(self._labels[code]) for code in unseen)
                _log.warning(
                    "%s has %d targets whose label is not in training (%s). They count as "
                    "errors, and are left out of the loss.",
                    *(name, counts[unseen].sum(), labels),
                )
        for field, gaps in self.unmarked_gaps(samples).items():
            _log.warning(
                "%s has %d missing values of '%s', but training had none. They get its median.",
                name,
                gaps,
                field,
            )

    def unmarked_gaps(self, samples: Samples) -> dict[str, int]:
        """The missing numbers of each field that has no flag to mark them with."""
        gaps = {
            field.name: count_missing(samples, field_column(index, "numbers"))
            for index, field in enumerate(self._schema.layout.fields)
            if index not in self._ids and not self._schema.fitted[index].marks_missing
        }
        return {name: count for name, count in gaps.items() if count}


def _next_tokens(ids: torch.Tensor, items: np.ndarray) -> torch.Tensor:
    """Across groups, but never into the next sample."""
    target = ids.roll(-1)
    target[items.cumsum()[items > 0] - 1] = UNLABELLED
    return target


def _scaled(
    numbers: np.ndarray, centers: np.ndarray, scales: np.ndarray, marks_missing: bool
) -> torch.Tensor:
    """`arcsinh` leaves usual values much as they are, and tames outliers without clipping them."""
    scaled = np.arcsinh(((numbers - centers) / scales).clip(-1e30, 1e30).astype(np.float32))
    is_missing = np.isnan(scaled)
    scaled[is_missing] = 0
    return torch.from_numpy(np.concatenate([scaled, is_missing], 1) if marks_missing else scaled)
