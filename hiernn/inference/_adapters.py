"""The trained model and the committee, as a `Model`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hiernn import inference
from hiernn.data import KeyedBatch, Outputs
from hiernn.errors import HiernnError
from hiernn.inference._labelled import Training
from hiernn.inference._model import Model, Query, Rows
from hiernn.inference._trained import TrainedModel
from hiernn.training import Checkpoint


def model_of(checkpoints: Sequence[Checkpoint], trust_code: bool, device: str) -> Any:
    if len(checkpoints) > 1:
        return getattr(inference, "EnsembleModel", _Joint)(checkpoints, trust_code, device)
    kind: Any = TrainedModel if issubclass(TrainedModel, Model) else _Single
    return kind(checkpoints[0], trust_code, device)


class _Single(Model):
    def __init__(self, checkpoint: Checkpoint, trust_code: bool, device: str) -> None:
        self.own: Any = TrainedModel(checkpoint, trust_code, device)
        self.training = Training.of(checkpoint)
        super().__init__(str(checkpoint.path), checkpoint.schema, self.own.reading, trust_code)

    def answer(self, batch: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        old = {name * (len(rows) > 1): own for name, own in rows.items()}
        found = self.own.outputs_by_target(batch.arrays, top_k, old)
        return dict(zip(rows, found.values(), strict=True))

    def embed(self, batch: KeyedBatch, depth: int) -> np.ndarray:
        return self.own.embeddings(batch.arrays, depth)

    def trained(self, feature: str) -> TrainedModel:
        return self.own


@dataclass(frozen=True)
class _Shared(KeyedBatch):
    shares: Any


class _Joint(Model):
    def __init__(self, checkpoints: Sequence[Checkpoint], trust_code: bool, device: str) -> None:
        self._committee = getattr(inference, "Committee")(checkpoints)  # noqa: B009
        self.members = [_Single(checkpoint, trust_code, device) for checkpoint in checkpoints]
        first = self.members[0]
        super().__init__(first.name, self._committee.schema, first.reading, trust_code)

    def answer(self, batch: Any, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        return {name: self._committee.outputs(batch.shares, top_k, rows[name]) for name in rows}

    def embed(self, batch: Any, depth: int) -> np.ndarray:
        return np.hstack(
            [np.vstack([piece.embeddings(depth) for piece in own]) for own in batch.shares]
        )

    def trained(self, feature: str) -> TrainedModel:
        raise HiernnError(
            f"{feature} is for one model, not an ensemble. Use one of its runs, which in Python "
            "are in `members`."
        )

    def batches(self, query: Query) -> Iterator[KeyedBatch]:
        (first, *others), supplies = self.members, []
        supply = getattr(inference, "Supply")  # noqa: B009
        for member in others:
            repeats = query.is_quiet or member.reading["inputs"] == first.reading["inputs"]
            batches = member.batches(query._replace(is_quiet=repeats))
            supplies.append(supply(member.name, member.own, (one.arrays for one in batches)))
        depths = {self.schema.deepest_target, int(query.of_groups)} - {0}
        for keyed in first.batches(query):
            own = supply(first.name, first.own, [keyed.arrays])
            counts = {depth: np.diff(keyed.arrays.bounds(depth)) for depth in depths}
            shares = [one.take(keyed.arrays.ids, counts) for one in (own, *supplies)]
            yield _Shared(**vars(keyed), shares=shares)
        for one in supplies:
            one.check_is_spent()
