"""Following one sample as its groups arrive."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Protocol

import torch

from hiernn.data import (
    Arrays,
    Choices,
    Plain,
    Record,
    Update,
    as_batch,
    plain,
)
from hiernn.errors import HiernnError
from hiernn.inference._model import finite
from hiernn.inference._records import side_by_side
from hiernn.inference._trained import TrainedModel
from hiernn.nn import OWN_HISTORY, TALLY, Carried, advance, restore_carried
from hiernn.ragged import Past, Plan, plan_levels

# Raise this when an older release could not read a new state, and keep reading every older one.
# Format 2 added the summaries and the next set's own history, so format 1 needs no migration.
FORMAT_VERSION = 2

_EVERY_LABEL = Choices()
_NOTHING_KNOWN = "Only a model that was trained with data.known can be told of the next group."


class _HasModel(Protocol):
    _model: TrainedModel


class _State(Plain):
    format_version: int = FORMAT_VERSION
    model: str  # a hash of its weights
    sample: Record
    clocks: dict[str, float]
    is_closed: bool
    carried: dict[str, list[Any]]


@lru_cache(maxsize=256)
def _plans(*offsets: bytes) -> tuple[Plan, ...]:
    """Groups of the same few lengths come again and again."""
    return plan_levels([torch.frombuffer(bytearray(level), dtype=torch.int64) for level in offsets])


def refuse_reasons(explain: int | None) -> None:
    if explain is not None:
        raise HiernnError(
            "explain is not available for a stream, which keeps none of its earlier groups. "
            "Give the whole sample to predict."
        )


class Stream:
    """What `Predictor.stream` returns. An update never reads the earlier groups again."""

    def __init__(self, predictor: _HasModel, sample: Mapping[str, object]) -> None:
        self._model, network = predictor._model, predictor._model.network
        has_crf = any(own.crf and own.target_depth == 1 for own in network._views().values())
        if network.bridges[0].bidirectional or has_crf:
            crf = " and model.head.crf=false" * has_crf
            raise HiernnError(
                f"This model looks at later groups, so it cannot stream. Train it with "
                f"model.causal=true{crf}."
            )
        self._sample: Record = {name: plain(value) for name, value in sample.items()}
        self._clocks: dict[str, float] = {}
        self._carried: Carried = {}
        self._is_closed = False  # A group shorter than `data.group_size` closes it.

    @torch.inference_mode()
    def update(
        self, group: object, *, at: object = None, known: object = None, explain: int | None = None
    ) -> dict[str, Any]:
        """Take the next group. One that is refused leaves the stream as it was.

        Returns the `prediction` and its `probabilities`, as `predict` gives them for the sample so
        far. With labels per group or item, they are the new group's.

        Args:
            group: a dict of its fields; a long table's rows, as dicts or a DataFrame; or, if the
                model has one such field, just that value.
            at: the time to answer at, if the model has cutoffs. By default it is the sample's
                cutoff, or else just after the group's last event.
            known: for a model with `data.known`, those fields of the group after this one.
            explain: it is refused, here and in the other methods.
        """
        refuse_reasons(explain)
        if known is not None:
            raise HiernnError(_NOTHING_KNOWN)
        update = self._encode(group, at)
        results, carried = self._advance(update.arrays, self._carried)
        self._accept(update, carried)
        return results

    @torch.inference_mode()
    def predict(self, at: object, *, explain: int | None = None) -> dict[str, Any]:
        """The answer at a later time, if no event comes before then. The stream stays as it is."""
        refuse_reasons(explain)
        arrays = self._model.updates.encode_wait(self._sample, self._clocks, at)
        return self._advance(arrays, self._carried)[0]

    def ask(self, known: object, *, explain: int | None = None) -> dict[str, Any]:
        """For a model with `data.known`: the latest forecast again, for another next group."""
        raise HiernnError(_NOTHING_KNOWN)

    def _encode(self, group: object, at: object = None) -> Update:
        if self._is_closed:
            raise HiernnError(
                "The last group was shorter than data.group_size, which only a sample's last can be."
            )
        update = self._model.updates.encode(group, self._sample, self._clocks, at)
        if self._model.schema.target_depth and (groups := update.arrays.offsets[0][-1]) != 1:
            raise HiernnError(f"An update takes one group, but this one is read as {groups}.")
        return update

    def _advance(self, arrays: Arrays, carried: Carried) -> tuple[dict[str, Any], Carried]:
        model, schema = self._model, self._model.schema
        arrays, own_history = self._with_own_history(arrays, carried)
        arrays, tally = self._with_summaries(arrays, carried)
        batch = as_batch(arrays, _plans(*(level.tobytes() for level in arrays.offsets)))
        logits, carried = advance(model.frozen, batch, carried)
        carried |= own_history | tally
        alone, results = arrays._replace(offsets=arrays.offsets[1:]), {}
        for target, view in schema.views.items():
            outputs = finite(model.decoded(logits[target], batch, model.frozen, target), arrays)
            own, depth = view.target.results(outputs, _EVERY_LABEL), max(view.target_depth - 1, 0)
            results[target] = {name: alone.nested(nodes, depth) for name, nodes in own.items()}
        return {name: values[0] for name, values in side_by_side(results).items()}, carried

    def _with_own_history(self, arrays: Arrays, carried: Carried) -> tuple[Arrays, Carried]:
        """For a next set, the repeats must take in the earlier groups too."""
        if not (target := self._model.schema.next_set):
            return arrays, {}
        past = Past.from_arrays([part.numpy() for part in carried.get(OWN_HISTORY, [])])
        repeats = target.repeats(arrays, past)
        kept = list(map(torch.from_numpy, repeats.past.as_arrays()))
        return arrays._replace(repeats=repeats), {OWN_HISTORY: kept}

    def _with_summaries(self, arrays: Arrays, carried: Carried) -> tuple[Arrays, Carried]:
        if not self._model.schema.summaries:
            return arrays, {}
        before = [part.numpy() for part in carried.get(TALLY, [])]
        arrays, after = self._model.schema.summary_reader.continued(arrays, before)
        return arrays, {TALLY: list(map(torch.from_numpy, after))}

    def _accept(self, update: Update, carried: Carried) -> None:
        schema = self._model.schema
        self._sample, self._clocks, self._carried = update.sample, update.clocks, carried
        self._model.surprises.add(update.surprises)
        self._model.surprises.log_growth("streamed input")
        if schema.group_size and schema.levels == 2:
            self._is_closed = bool(update.arrays.offsets[1][-1] % schema.group_size)

    def state_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes, and that `Predictor.stream(state=...)` goes on from."""
        return _State(
            model=self._model.fingerprint,
            sample=json.loads(json.dumps(self._sample, default=str)),
            clocks=self._clocks,
            is_closed=self._is_closed,
            carried={
                name: [part.tolist() for part in parts] for name, parts in self._carried.items()
            },
        ).model_dump()

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        version = state.get("format_version") if isinstance(state, Mapping) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise HiernnError(
                f"The stream's state has format {version}, and this hiernn reads up to "
                f"{FORMAT_VERSION}. Upgrade hiernn."
            )
        try:
            saved = _State.model_validate(state)
            carried = restore_carried(saved.carried)
        except (ValueError, TypeError):
            raise HiernnError("This is not the whole state of a hiernn stream.") from None
        if saved.model != self._model.fingerprint:
            raise HiernnError("This stream's state was saved by another model.")
        if not self._has_its_tally(carried):
            raise HiernnError("The stream's state is damaged: its summaries do not fit the model.")
        self._sample, self._clocks = saved.sample | self._sample, saved.clocks
        self._carried, self._is_closed = carried, saved.is_closed

    def _has_its_tally(self, carried: Carried) -> bool:
        """A stream carries one from its first update on, if its model has summaries."""
        schema, parts = self._model.schema, [part.numpy() for part in carried.get(TALLY, [])]
        return schema.summary_reader.is_tally(parts) if schema.summaries and carried else not parts
