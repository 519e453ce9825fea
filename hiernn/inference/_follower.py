"""One network's side of a stream: what it carries from group to group, and how that is saved."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from hiernn.data import Arrays, Group, Observed, Plain, Record, Update, Updates, as_batch, log_notes
from hiernn.errors import HiernnError
from hiernn.inference._trained import Pass, TrainedModel
from hiernn.migrations import FORMAT_VERSION, earlier_fingerprint, upgrade_stream_state
from hiernn.nn import OWN_HISTORY, TALLY, Carried, advance, restore_carried
from hiernn.ragged import CarriedHistory, Plan, plan_levels

NOT_A_STATE = "This is not the whole state of a stream of this model."
_SAVED = ("fields", "offsets", "observed")  # what a state keeps of a batch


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


def advanced(model: TrainedModel, arrays: Arrays, carried: Carried) -> tuple[Pass, Carried]:
    """The pass over the next groups of one sample, and what to carry on."""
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
    return Pass(arrays, logits, batch), carried | kept


class Follower(NamedTuple):
    """An update gives a new one, so a group that is refused changes nothing.

    Attributes:
        waiting: with `data.known`, the latest group. Its step also reads the group after it, so it
            stays out of `carried`, which rests on what came and never on what was only announced.
        is_closed: the latest group was shorter than `data.group_size`.
    """

    model: TrainedModel
    updates: Updates
    last: Update
    carried: Carried = {}
    waiting: Arrays | None = None
    is_closed: bool = False

    @classmethod
    def of(cls, model: TrainedModel, sample: Record) -> Self:
        has_crf = any(head.crf and head.depth == 1 for head in model.network.heads.values())
        if model.network.bridges[0].bidirectional or has_crf:
            crf = " and model.head.crf=false" if has_crf else ""
            raise HiernnError(
                f"This model looks at later groups, so it cannot stream. Train it with "
                f"model.causal=true{crf}."
            )
        return cls(model, Updates(model.schema, model.settings), Update(sample))

    def updated(self, group: Group, at: Sequence[str], known: object) -> "tuple[Pass, Follower]":
        model, updates, last, carried, waiting, is_closed = self
        if is_closed:
            raise HiernnError(
                "The last group was shorter than data.group_size, which only a sample's last can be."
            )
        schema, (update, arrays) = model.schema, updates.encode(group, last, at)
        groups, depths = arrays.offsets[0][-1], {it.model_depth for it in schema.targets.values()}
        if (any(depths) and groups > 1) or (1 in depths and not groups):
            raise HiernnError(f"An update takes one group, but this one is read as {groups}.")
        if waiting:
            _, carried = advanced(model, updates.followed_by(waiting, arrays), carried)
        asked = arrays if known is None else updates.announcing(arrays, known, update)
        found, moved_on = advanced(model, asked, carried)
        carried, waiting = (carried, arrays) if schema.known else (moved_on, None)
        if schema.group_size and schema.levels == 2:
            is_closed = bool(arrays.offsets[1][-1] % schema.group_size)
        return found, Follower(model, updates, update, carried, waiting, is_closed)

    def log_since(self, before: "Follower") -> None:
        """What is odd about the latest group."""
        for note in (note for note in self.last.log.notes if note not in before.last.log.notes):
            log_notes("stream", {note: 1})
        self.model.drifts.add(self.last.drifts)
        self.model.drifts.log_growth("streamed input")

    def at(self, times: Sequence[str]) -> tuple[Pass, float]:
        """With no new group. The answer sees the events before the time that is returned."""
        asked, arrays = self.updates.encode_wait(self.last, times)
        return advanced(self.model, arrays, self.carried)[0], asked.limit

    def asked(self, known: Any) -> Pass:
        if self.model.schema.predicts_next:
            _, arrays = self.updates.encode(known, self.last)
        else:
            arrays = self.updates.announcing(self.waiting, known, self.last)
        return advanced(self.model, arrays, self.carried)[0]

    def state_dict(self) -> dict[str, Any]:
        waiting = self.waiting and {name: getattr(self.waiting, name) or () for name in _SAVED}
        return _State(
            model=self.model.fingerprint,
            sample=json.loads(json.dumps(self.last.sample, default=str)),
            clocks=self.last.clocks,
            is_closed=self.is_closed,
            carried={name: [it.tolist() for it in parts] for name, parts in self.carried.items()},
            latest=_as_plain_data(waiting),
        ).model_dump()

    def restored(self, state: Mapping[str, object]) -> "Follower":
        model = self.model
        if not isinstance(state, Mapping) or (model.schema.known and "latest" not in state):
            raise HiernnError(NOT_A_STATE)
        upgraded = upgrade_stream_state(state)
        try:
            saved = _State.model_validate(upgraded)
            carried, waiting = restore_carried(saved.carried), None
            if saved.latest:
                fields, offsets, observed = (_as_arrays(saved.latest[name]) for name in _SAVED)
                observed = Observed(*observed) if observed else None
                waiting = Arrays(fields, offsets, ids=["the stream"], observed=observed)
        except (KeyError, ValueError, TypeError):
            raise HiernnError(NOT_A_STATE) from None
        weights = model.network.state_dict
        if saved.model != model.fingerprint and saved.model != earlier_fingerprint(weights()):
            raise HiernnError("This stream's state was saved by another model.")
        if not self._has_its_tally(carried):
            raise HiernnError("The stream's state is damaged: its summaries do not fit the model.")
        last = Update(saved.sample | self.last.sample, saved.clocks)
        return Follower(model, self.updates, last, carried, waiting, saved.is_closed)

    def _has_its_tally(self, carried: Carried) -> bool:
        """A stream carries one from its first update on, if its model has summaries."""
        schema, parts = self.model.schema, [part.numpy() for part in carried.get(TALLY, [])]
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
