"""Following one sample as its groups arrive."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from hiernn._validation import validated
from hiernn.data import (
    Arrays,
    Choices,
    Observed,
    Plain,
    Record,
    Update,
    Updates,
    as_batch,
    log_notes,
    plain,
    spans_as_texts,
)
from hiernn.errors import HiernnError
from hiernn.inference._model import finite
from hiernn.inference._records import joined_results
from hiernn.inference._trained import TrainedModel
from hiernn.migrations import FORMAT_VERSION, earlier_fingerprint, upgrade_stream_state
from hiernn.nn import OWN_HISTORY, TALLY, Carried, advance, restore_carried
from hiernn.ragged import Batch, CarriedHistory, Plan, plan_levels

_EVERY_LABEL = Choices()
_SAVED = ("fields", "offsets", "observed")  # what a state keeps of a batch
_NOT_A_STATE = "This is not the whole state of a stream of this model."


class _State(Plain):
    format_version: int = FORMAT_VERSION
    model: str  # a hash of its weights
    sample: Record
    clocks: dict[str, float]
    is_closed: bool
    carried: dict[str, list[Any]]
    latest: dict[str, Any] | None = None  # with `data.known`, the batch of the latest group


@lru_cache(maxsize=256)
def _plans(*offsets: bytes) -> tuple[Plan, ...]:
    """Groups of the same few lengths come again and again."""
    return plan_levels([torch.frombuffer(bytearray(level), dtype=torch.int64) for level in offsets])


def advanced(
    model: TrainedModel, arrays: Arrays, carried: Carried
) -> tuple[dict[str, Any], Batch, Carried]:
    """Each target's logits for the next groups of one sample, their batch, and what to carry on."""
    kept: Carried = {}
    if target := model.schema.ranked:  # Its repeats must take in the earlier groups too.
        past = CarriedHistory.from_arrays([part.numpy() for part in carried.get(OWN_HISTORY, [])])
        arrays = arrays._replace(repeats=(repeats := target.repeats(arrays, past)))
        kept[OWN_HISTORY] = list(map(torch.from_numpy, repeats.past.as_arrays()))
    if model.schema.summaries:
        before = [part.numpy() for part in carried.get(TALLY, [])]
        arrays, after = model.schema.summary_reader.continued(arrays, before)
        kept[TALLY] = list(map(torch.from_numpy, after))
    batch = as_batch(arrays, _plans(*(level.tobytes() for level in arrays.offsets)))
    logits, carried = advance(model.frozen, batch, carried)
    return logits, batch, carried | kept


def refuse_reasons(explain: int | None) -> None:
    if explain is not None:
        raise HiernnError(
            "explain is not available for a stream, which keeps none of its earlier groups. "
            "Give the whole sample to predict."
        )


class Stream:
    """What `Predictor.stream` returns. An update never reads the earlier groups again.

    With `data.known`, the model's step at a group also reads the group after it. So the latest group
    waits outside the RNN's state, which then rests on what came and never on what was only announced.
    """

    def __init__(
        self,
        model: TrainedModel,
        sample: Mapping[str, object],
        state: Mapping[str, object] | None = None,
        explain: int | None = None,
    ) -> None:
        refuse_reasons(explain)
        self._model, network, schema = model, model.network, model.schema
        has_crf = any(head.crf and head.depth == 1 for head in network.heads.values())
        if network.bridges[0].bidirectional or has_crf:
            crf = " and model.head.crf=false" if has_crf else ""
            raise HiernnError(
                f"This model looks at later groups, so it cannot stream. Train it with "
                f"model.causal=true{crf}."
            )
        self._updates = Updates(schema, model.settings)
        self._last = Update({name: plain(value) for name, value in sample.items()})
        self.limit = np.inf  # The latest answer saw the events before this time.
        self._carried: Carried = {}
        self._waiting: Arrays | None = None
        self._is_closed = False  # A group shorter than `data.group_size` closes it.
        if state is not None:
            self.load_state_dict(state)

    @property
    def latest_time(self) -> float:
        """That of the latest event, if the model has cutoffs."""
        return self._last.latest_time

    @torch.inference_mode()
    def update(
        self,
        group: object,
        *,
        at: object = None,
        known: object = None,
        within: object = (),
        explain: int | None = None,
    ) -> dict[str, Any]:
        """Take the next group. One that is refused leaves the stream as it was.

        Returns the `prediction` and its `probabilities`, as `predict` gives them for the sample so
        far. With labels per group or item, they are the new group's.

        Args:
            group: a dict of its fields; a long table's rows, as dicts or a DataFrame; or, if the
                model has one such field, just that value.
            at: the time to answer at, if the model has cutoffs. It may be "now". By default it
                is the sample's cutoff, or else the first that sees the group's last event.
            known: for a model with `data.known`, those fields of the group after this one.
            within: for a wait, the spans by which its `probabilities` are given.
            explain: it is refused, here and in the other methods.
        """
        refuse_reasons(explain)
        if self._is_closed:
            raise HiernnError(
                "The last group was shorter than data.group_size, which only a sample's last can be."
            )
        schema, carried = self._model.schema, self._carried
        update, arrays = self._updates.encode(group, self._last, self._model.times(at))
        if schema.deepest_target and (groups := arrays.offsets[0][-1]) != 1:
            raise HiernnError(f"An update takes one group, but this one is read as {groups}.")
        if self._waiting:
            _, carried = self._advance(self._updates.followed_by(self._waiting, arrays), carried)
        asked = arrays if known is None else self._updates.announcing(arrays, known, update)
        results, moved_on = self._advance(asked, carried, within)

        new_notes = (note for note in update.log.notes if note not in self._last.log.notes)
        log_notes("stream", dict.fromkeys(new_notes, 1))
        self._model.drifts.add(update.drifts)
        self._model.drifts.log_growth("streamed input")
        self._last, self.limit = update, update.limit
        self._carried, self._waiting = (carried, arrays) if schema.known else (moved_on, None)
        if schema.group_size and schema.levels == 2:
            self._is_closed = bool(arrays.offsets[1][-1] % schema.group_size)
        return results

    @torch.inference_mode()
    def predict(
        self, at: object, *, within: object = (), explain: int | None = None
    ) -> dict[str, Any]:
        """The answer at a later time, if no event comes before then. The stream stays as it is."""
        refuse_reasons(explain)
        asked, arrays = self._updates.encode_wait(self._last, self._model.times(at))
        self.limit = asked.limit
        return self._advance(arrays, self._carried, within)[0]

    @torch.inference_mode()
    def ask(self, known: object, *, explain: int | None = None) -> dict[str, Any]:
        """An answer that changes nothing.

        Args:
            known: with `data.known`, another next group, for which the latest forecast is given
                again. With the next item, all of a group so far, which is still going on.
        """
        refuse_reasons(explain)
        if self._model.schema.predicts_next:
            _, arrays = self._updates.encode(known, self._last, [])
        else:
            arrays = self._updates.announcing(self._waiting, known, self._last)
        return self._advance(arrays, self._carried)[0]

    def _advance(
        self, arrays: Arrays, carried: Carried, within: object = ()
    ) -> tuple[dict[str, Any], Carried]:
        model, schema = self._model, self._model.schema
        logits, batch, carried = advanced(model, arrays, carried)
        spans = spans_as_texts(within)
        choices = validated(Choices, {"within": spans}) if spans else _EVERY_LABEL
        alone, results = arrays._replace(offsets=arrays.offsets[1:]), {}
        for name, target in schema.targets.items():
            outputs = finite(model.decoded(name, logits[name], batch), arrays)
            own, depth = target.results(outputs, choices), max(target.model_depth - 1, 0)
            results[name] = {key: alone.nested(nodes, depth) for key, nodes in own.items()}
        return {name: values[0] for name, values in joined_results(results).items()}, carried

    def state_dict(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes, and that `Predictor.stream(state=...)` goes on from."""
        waiting = self._waiting and {name: getattr(self._waiting, name) or () for name in _SAVED}
        return _State(
            model=self._model.fingerprint,
            sample=json.loads(json.dumps(self._last.sample, default=str)),
            clocks=self._last.clocks,
            is_closed=self._is_closed,
            carried={name: [it.tolist() for it in parts] for name, parts in self._carried.items()},
            latest=_as_plain_data(waiting),
        ).model_dump()

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        model = self._model
        if not isinstance(state, Mapping) or (model.schema.known and "latest" not in state):
            raise HiernnError(_NOT_A_STATE)
        upgraded = upgrade_stream_state(state)
        try:
            saved = _State.model_validate(upgraded)
            carried, waiting = restore_carried(saved.carried), None
            if saved.latest:
                fields, offsets, observed = (_as_arrays(saved.latest[name]) for name in _SAVED)
                observed = Observed(*observed) if observed else None
                waiting = Arrays(fields, offsets, ids=["the stream"], observed=observed)
        except (KeyError, ValueError, TypeError):
            raise HiernnError(_NOT_A_STATE) from None
        weights = model.network.state_dict
        if saved.model != model.fingerprint and saved.model != earlier_fingerprint(weights()):
            raise HiernnError("This stream's state was saved by another model.")
        if not self._has_its_tally(carried):
            raise HiernnError("The stream's state is damaged: its summaries do not fit the model.")
        self._last = Update(saved.sample | self._last.sample, saved.clocks)
        self._carried, self._is_closed, self._waiting = carried, saved.is_closed, waiting

    def _has_its_tally(self, carried: Carried) -> bool:
        """A stream carries one from its first update on, if its model has summaries."""
        schema, parts = self._model.schema, [part.numpy() for part in carried.get(TALLY, [])]
        return schema.summary_reader.is_tally(parts) if schema.summaries and carried else not parts


def _as_plain_data(node: Any) -> Any:
    if isinstance(node, np.ndarray):
        return {"dtype": node.dtype.name, "shape": [*node.shape], "values": node.ravel().tolist()}
    if isinstance(node, dict):
        return {name: _as_plain_data(child) for name, child in node.items()}
    return None if node is None else list(map(_as_plain_data, node))


def _as_arrays(node: Any) -> Any:
    if isinstance(node, list):
        return tuple(map(_as_arrays, node))
    if (node := dict(node)).get("dtype") in ("int32", "int64", "float32", "float64"):
        return np.array(node["values"], node["dtype"]).reshape(node["shape"])
    return {name: _as_arrays(child) for name, child in node.items()}
