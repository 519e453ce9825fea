"""Scores that rest on training samples: how many there are in each split, and warnings of them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch.utils.data import default_convert

from hiernn.data._data_settings import DataSettings
from hiernn.data._encode import ROW_TIMES
from hiernn.data._samples import (
    CUTOFFS,
    FIRST_SCORED,
    GROUP_ENDS,
    GROUP_STARTS,
    INPUTS,
    TIMES,
    field_owner,
    part_column,
)
from hiernn.data._schema import Schema
from hiernn.data._splits.hashes import TrainingHashes
from hiernn.data._splits.splits import Split
from hiernn.data._splits.state import DataState
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of

_log = logging.getLogger(__name__)

_SCORED = ("val", "test")
_TOO_HIGH = "Its scores may be too high."


class Leakage:
    """Compares the scored splits with the training split, or with the one that a checkpoint records.

    Attributes:
        counts: for each scored split, how many of its samples the model trained on.
    """

    def __init__(self, splits: Mapping[str, Split], schema: Schema, settings: DataSettings) -> None:
        self._splits, self._schema = splits, schema
        self.counts: dict[str, int] = {}

        def hashes(name: str) -> TrainingHashes | None:
            # Plain text and a question about the future have no samples to record.
            if name not in splits or INPUTS not in splits[name].samples.columns:
                return None
            split = splits[name]
            return TrainingHashes.of(split.store, split.samples, uses_ids=not settings.cutoff)

        train = splits.get("train")
        self._state = DataState(
            fingerprints={name: split.store.fingerprint for name, split in splits.items()},
            membership=train.membership if train else None,
            trained_on=hashes("train"),
            until=_learned_until(train, schema) if train else None,
        )
        self._compare(_SCORED)
        validated = hashes("val") if "test" in splits else None
        if validated and (count := self._find([validated], "test")[0][0]):
            _log.warning(f"test shares {count:,} samples with val, by id or by inputs. {_TOO_HIGH}")

    def state_dict(self) -> dict[str, Any]:
        """A `DataState` as plain data, with tensors for arrays."""
        return dict(default_convert(self._state.model_dump()))

    def resume(self, stored: DataState | Mapping[str, Any]) -> None:
        """The run that `stored` is of goes on, with what it inherited."""
        state = DataState.model_validate(stored)
        if changed := state.changed(self._splits):
            raise HiernnError(
                f"The {changed[0]} data has changed since this run began, so it cannot resume. "
                "Restore the data, or start a new run."
            )
        then, now = state.membership, self._state.membership or {}
        if then and not all(members.are(now.get(name)) for name, members in then.items()):
            raise HiernnError(
                "This run held out other samples than these settings do, so it cannot resume. "
                "Give the seed and the data keys that it began with."
            )
        self._take(state.inherited, state.until)

    def inherit(self, state: DataState, *, had_labels: bool) -> None:
        """The model starts from that of the run which `state` is of."""
        own, until = [state.trained_on] if state.trained_on else [], self._state.until
        for name in filter(self._splits.__contains__, _SCORED):
            since = _scored_since(name, self._splits[name], self._schema)
            if since is not None and until is not None and until < since:
                if state.until is not None and state.until >= since:
                    _log.warning(
                        f"The run of init learned from events in this run's {name} period. {_TOO_HIGH}"
                    )
            elif own and not had_labels and (count := self._find(own, name)[0][0]):
                _log.warning(
                    f"The run of init learned from the inputs of {count:,} {name} samples, though "
                    f"not from their labels. {_TOO_HIGH}"
                )
        self._take([*state.inherited, *own] if had_labels else state.inherited, state.until)

    def recall(
        self, stored: DataState | Mapping[str, Any], scored: Iterable[str] = _SCORED
    ) -> None:
        """The model of the run that `stored` is of is about to be scored on these splits."""
        state, names = (
            DataState.model_validate(stored),
            [*filter(self._splits.__contains__, scored)],
        )
        for name in names:
            split = self._splits[name]
            was_held_out = split.is_drawn and name in state.fingerprints
            if was_held_out and not state.is_source("train", split.store):
                raise HiernnError(
                    f"The training data has changed since this run, so its {name} samples cannot "
                    "be found in it again. Restore the data, or evaluate the run on other samples "
                    "with data.test=PATH."
                )
        trained_on = state.trained_on or self._state.trained_on
        self._state = self._state.updated(trained_on=trained_on, inherited=state.inherited)
        self._compare(names, state)

    def unite(self, name: str, members: Sequence["Leakage"]) -> int:
        """Count the samples that any of some models trained on. Each has recalled its own run."""
        leaking = (member for member in members if member.counts.get(name))
        self.counts[name] = _united([one for member in leaking for one in member._trained(name)])
        return self.counts[name]

    def _take(self, inherited: list[TrainingHashes], until: float | None) -> None:
        times = [time for time in (self._state.until, until) if time is not None]
        self._state = self._state.updated(inherited=inherited, until=max(times, default=None))
        if inherited:
            self._compare(_SCORED)

    def _find(self, records: Iterable[TrainingHashes], name: str) -> list[tuple[int, np.ndarray]]:
        split = self._splits[name]
        return [record.find_in(split.store, split.samples) for record in records]

    def _trained(self, name: str) -> list[tuple[int, np.ndarray]]:
        return self._find(filter(None, [self._state.trained_on, *self._state.inherited]), name)

    def _compare(self, names: Iterable[str], run: DataState | None = None) -> None:
        for name in filter(self._splits.__contains__, names):
            split = self._splits[name]
            if FIRST_SCORED in split.samples.columns:
                continue  # It shares its samples with training by design, but none of its targets.
            is_whole = not (split.origin or self._schema.cutoffs)
            if self._state.trained_on:
                count = _united(self._trained(name))
                if count and count != self.counts.get(name):
                    _log.warning(
                        f"{name} has {count:,} samples that the model trains on, or copies of "
                        f"them, by id or by inputs. {_TOO_HIGH}"
                    )
                self.counts[name] = count
            elif is_whole and (run or self._state).is_source("train", split.store):
                _log.warning(f"{name} is the data that the model trains on. {_TOO_HIGH}")


def _united(found: Sequence[tuple[int, np.ndarray]]) -> int:
    """How many samples are in any record, from what `TrainingHashes.find_in` gave for each."""
    marked = int(np.any([marks for _, marks in found], 0).sum())
    return max([marked, *(count for count, _ in found)])


def _learned_until(train: Split, schema: Schema) -> float | None:
    """The time of the last event that the samples or their labels can reveal, if they have times."""
    if schema.cutoffs and (schedule := schema.cutoffs.schedule):
        _, ends = schedule.windows(np.array(schedule.cutoffs["train"]), schema.cutoffs.clock)
        return float(np.nextafter(schedule.limits(ends).max(), -np.inf))
    if CUTOFFS in train.samples.columns:
        return float(np.nextafter(train.samples.column(CUTOFFS).max(), -np.inf))
    samples = train.samples.beside(train.store.shown.as_parts())
    fields = enumerate(schema.fields)
    inputs = [part_column(field_owner(index), TIMES) for index, field in fields if field.depth]
    for column in (name for name in (GROUP_ENDS, ROW_TIMES, *inputs) if name in samples.columns):
        lasts = [np.fmax.reduce(one.column(column), initial=-np.inf) for one in samples.pieces()]
        if np.isfinite(latest := max(lasts, default=-np.inf)):
            return float(latest)
    return None


def _scored_since(name: str, split: Split, schema: Schema) -> float | None:
    """When the first of a split's labels begins, if all are about what happens after some time."""
    samples = split.samples
    if schema.cutoffs and (schedule := schema.cutoffs.schedule):
        return float(schedule.limits(np.array(schedule.cutoffs[name])).min())
    if CUTOFFS in samples.columns:
        return float(samples.column(CUTOFFS).min())
    if FIRST_SCORED not in samples.columns or GROUP_STARTS not in samples.columns:
        return None
    firsts = offsets_of(samples.counts(1))[:-1] + samples.column(FIRST_SCORED)
    return float(np.fmin.reduce(samples.column(GROUP_STARTS)[firsts], initial=np.inf))
