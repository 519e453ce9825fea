"""A refitted model beside the backtest's, which answers at the times whose windows the refit learned."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hiernn.data import KeyedBatch, Outputs, Target
from hiernn.errors import HiernnError
from hiernn.inference._model import Model, Query, Rows
from hiernn.ragged import NO_CLASS, owners_of

if TYPE_CHECKING:
    from hiernn.inference._explain.wording import Reason
    from hiernn.inference._stream import Stream
    from hiernn.inference._trained import TorchModel

_MOST_ITEMS, _MOST_OUTPUTS = 2**15, 2**22  # in a batch that both models read


@dataclass(frozen=True)
class _PairedBatch(KeyedBatch):
    own: KeyedBatch
    backtests: KeyedBatch  # the same samples, in the backtest's vocabularies
    is_early: np.ndarray  # (samples): whether the backtest answers


class RefittedModel(Model):
    """The backtest answers at a cutoff below `until`. It gives no chance to a class that it lacks."""

    def __init__(self, refit: Model, backtest: Model, until: float | None) -> None:
        super().__init__(refit.name, refit.schema, refit.reading, refit.trust_code)
        self.refit, self.backtest, self.until = refit, backtest, until

    def trained(self, feature: str) -> "TorchModel":
        # Importance is a score, and the refit has learned the labels that it is measured on.
        return (self.backtest if feature == "importance" else self.refit).trained(feature)

    def stream(self, sample: Mapping[str, object], state: Any, explain: int | None) -> Any:
        if self.until is None or not self.schema.cutoffs:
            return self.refit.stream(sample, state, explain)
        return _PairedStream(self, self.until, sample, state, explain)

    def batches(self, query: Query) -> Iterator[KeyedBatch]:
        query = query._replace(at=self.times(query.at))
        return self._paired(query) if self._may_be_early(query) else self.refit.batches(query)

    def _may_be_early(self, query: Query) -> bool:
        if self.until is None or self.schema.cutoffs is None:
            return False
        if not query.at:
            return query.changes.get("labels") is not None
        return bool(self.schema.cutoffs.clock.parse(self.times(query.at), "at").min() < self.until)

    def _paired(self, query: Query) -> Iterator[KeyedBatch]:
        # With one limit, both models cut the samples into the same batches.
        outputs = sum(one.outputs for one in self.schema.targets.values() if not one.is_sampled)
        limit = max(1, min(_MOST_ITEMS, _MOST_OUTPUTS // max(1, outputs)))
        query = query._replace(changes={**query.changes, "max_items": limit})
        backtests = self.backtest.batches(query._replace(is_quiet=True))
        for own, other in zip(self.refit.batches(query), backtests, strict=True):
            assert own.arrays.places
            assert own.arrays.ids == other.arrays.ids
            shared = {name: getattr(own, name) for name in KeyedBatch.__dataclass_fields__}
            is_early = own.arrays.places.cutoffs < self.until
            yield _PairedBatch(**shared, own=own, backtests=other, is_early=is_early)

    def answer(self, batch: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        if not isinstance(batch, _PairedBatch):
            return self.refit.answer(batch, top_k, rows)
        if ranked := self.schema.ranked:
            top_k = top_k or ranked.usual_top_k
        early, found = self.backtest.answer(batch.backtests, top_k, rows), {}
        for name, late in self.refit.answer(batch.own, top_k, rows).items():
            target = self.schema.targets[name]
            widened = _widened(early[name], late, self.backtest.schema.targets[name], target)
            is_early = _are_early(batch, target.model_depth, rows[name])
            found[name] = Outputs._make(
                None if theirs is None or ours is None else _chosen(is_early, theirs, ours)
                for theirs, ours in zip(widened, late, strict=True)
            )
        return found

    def embed(self, batch: KeyedBatch, depth: int) -> np.ndarray:
        if not isinstance(batch, _PairedBatch):
            return self.refit.embed(batch, depth)
        early = self.backtest.embed(batch.backtests, depth)
        late = self.refit.embed(batch.own, depth)
        return _chosen(_are_early(batch, depth, None), early, late)

    def attention(self, batch: KeyedBatch) -> dict[int, np.ndarray]:
        if not isinstance(batch, _PairedBatch):
            return self.refit.attention(batch)
        early, late = self.backtest.attention(batch.backtests), self.refit.attention(batch.own)
        return {at: _chosen(_are_early(batch, at, None), early[at], late[at]) for at in late}

    def reasons(
        self, batch: KeyedBatch, target: str, count: int, label: str | None, rows: np.ndarray | None
    ) -> list[list["Reason"]]:
        if not isinstance(batch, _PairedBatch):
            return self.refit.reasons(batch, target, count, label, rows)
        is_early = _are_early(batch, self.schema.targets[target].model_depth, rows)
        rows = np.arange(len(is_early)) if rows is None else rows
        early = iter(self.backtest.reasons(batch.backtests, target, count, label, rows[is_early]))
        late = iter(self.refit.reasons(batch.own, target, count, label, rows[~is_early]))
        return [next(early if is_its else late) for is_its in is_early]


class _PairedStream:
    """A `Stream` of the refit, with one of the backtest until an event comes after its last cutoff."""

    def __init__(
        self,
        model: RefittedModel,
        until: float,
        sample: Mapping[str, object],
        state: Any,
        explain: int | None,
    ) -> None:
        self._model, self._until, self._sample = model, until, sample
        self._late: Stream = model.refit.stream(sample, None, explain)
        self._early: Stream | None = model.backtest.stream(sample, None, None)
        self.ask = self._late.ask  # It is for forecasts, which have no cutoffs.
        if state is not None:
            self.load_state_dict(state)

    def update(self, group: object, **options: Any) -> dict[str, Any]:
        answer = self._late.update(group, **options)
        if self._late.latest_time >= self._until:
            self._early = None
        early = self._early and self._early.update(group, **options)
        return early if early and self._late.limit < self._until else answer

    def predict(self, at: object, **options: Any) -> dict[str, Any]:
        answer = self._late.predict(at, **options)
        if self._early and self._late.limit < self._until:
            return self._early.predict(at, **options)
        return answer

    def state_dict(self) -> dict[str, Any]:
        return self._late.state_dict() | {"backtest": self._early and self._early.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or "backtest" not in state:
            raise HiernnError("This is not the whole state of this model's stream.")
        own = dict(state)
        saved = own.pop("backtest")
        early = saved and self._model.backtest.stream(self._sample, saved, None)
        self._late.load_state_dict(own)
        self._early = early


def _are_early(batch: _PairedBatch, depth: int, rows: np.ndarray | None) -> np.ndarray:
    """Of the nodes at `depth`, or of some `rows` of them."""
    is_early = batch.is_early[owners_of(batch.arrays.bounds(depth))] if depth else batch.is_early
    return is_early if rows is None else is_early[rows]


def _chosen(is_early: np.ndarray, early: np.ndarray, late: np.ndarray) -> np.ndarray:
    return np.where(is_early, early.T, late.T).T


def _widened(outputs: Outputs, like: Outputs, earlier: Target, target: Target) -> Outputs:
    """The `earlier` target's outputs, with the classes of `target` and the shapes of its outputs."""
    if earlier.classes == target.classes:
        return outputs
    places = {name: place for place, name in enumerate(target.classes)}
    columns = np.array([places[name] for name in earlier.classes])
    values, path, classes = np.zeros_like(like.values), outputs.path, None
    if outputs.classes is None or like.classes is None:
        values[:, columns] = outputs.values
    else:
        spare = like.classes.shape[1] - outputs.classes.shape[1]
        new = np.setdiff1d(np.arange(target.outputs), columns)[:spare]
        values[:, : outputs.classes.shape[1]] = outputs.values
        own = np.append(columns, NO_CLASS)[outputs.classes]
        classes = np.hstack([own, np.tile(new, (len(values), 1))])
    if path is not None and path.ndim == 1:
        path = columns[path]
    elif path is not None:
        path = np.zeros(values.shape, bool)
        path[:, columns] = outputs.path
    return Outputs(values, path, classes, outputs.details)
