"""No score rests on a label that the model or an earlier run learned, or on a period that they read."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from hiernn.data._data_settings import DataSettings
from hiernn.data._encode import ROW_TIMES
from hiernn.data._samples import (
    CUTOFFS,
    FIRST_SCORED,
    GROUP_ENDS,
    GROUP_STARTS,
    INPUTS,
    SCORED,
    SPLIT_TIME,
    TIMES,
    part_column,
)
from hiernn.data._schema import Schema
from hiernn.data._splits.hashes import TrainingHashes
from hiernn.data._splits.splits import Split, scored_from
from hiernn.data._splits.state import DataState
from hiernn.errors import HiernnError
from hiernn.ragged import offsets_of

_log = logging.getLogger(__name__)

_SCORED = ("val", "test")
_ANYWAY = "To score it all the same, set data.allow_leakage=true."


class Leakage:
    """Compares the scored splits with what the model learned from.

    Args:
        stored: the state of the run that is resumed or scored, or of those that a new run starts from.

    Attributes:
        splits: without the labels that were learned, unless `data.allow_leakage` is set.
        counts: for each scored split, how many of its samples had such labels.
    """

    def __init__(
        self,
        splits: Mapping[str, Split],
        schema: Schema,
        settings: DataSettings,
        stored: DataState | None = None,
    ) -> None:
        self.splits, self.counts = dict(splits), dict[str, int]()
        self._schema, self._settings, self._stored = schema, settings, stored
        train, val = splits.get("train"), splits.get("val")
        run = stored or DataState(fingerprints={})
        until = _learned_until(train, schema) if train else None
        self._state = DataState(
            fingerprints={name: split.store.fingerprint for name, split in splits.items()},
            membership=train.membership if train else None,
            trained_on=run.trained_on or self._hashes("train"),
            tuned_on=run.tuned_on or (self._hashes("val") if val and val.origin else None),
            inherited=run.inherited,
            until=max((time for time in (until, run.until) if time is not None), default=None),
        )
        for name in filter(splits.__contains__, _SCORED):
            self._check_period(name, until)
            self._check_source(name, run if run.fingerprints else self._state)
            self.counts[name] = self._leave_out(name, self._state, "the model has learned from")
        # A forecast's test samples may well go on from those of its validation.
        if val and not schema.is_forecast and (tested := self._hashes("test")):
            self._leave_out("val", DataState(fingerprints={}, trained_on=tested), "test has too")

    def state_dict(self) -> dict[str, Any]:
        """A `DataState` as plain data, with tensors for arrays."""
        from torch.utils.data import default_convert  # noqa: PLC0415  Preparing data needs no torch.

        return dict(default_convert(self._state.model_dump()))

    def resume(self, stored: DataState | Mapping[str, Any]) -> None:
        """Refuse to go on with a run on other data, or on another split of it."""
        state = DataState.model_validate(stored)
        if changed := state.changed(self.splits):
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

    def recall(
        self, stored: DataState | Mapping[str, Any], scored: Iterable[str] = _SCORED
    ) -> None:
        """Refuse to score a run on these splits, if they are not those that it held out."""
        state = DataState.model_validate(stored)
        for name in filter(self.splits.__contains__, scored):
            split = self.splits[name]
            was_held_out = split.is_drawn and name in state.fingerprints
            if was_held_out and not state.is_source("train", split.store):
                raise HiernnError(
                    f"The training data has changed since this run, so its {name} samples cannot "
                    "be found in it again. Restore the data, or evaluate the run on other samples "
                    "with data.test=PATH."
                )
            # Under a user's own Trainer, the checkpoint arrives only after the batches are planned.
            is_late = self._stored is None and not self._settings.allow_leakage
            if is_late and (count := np.count_nonzero(self._learned(name, state))):
                raise HiernnError(
                    f"The model has learned from {count:,} samples of {name}. {_ANYWAY}"
                )

    def _hashes(self, name: str) -> TrainingHashes | None:
        # Plain text and a question about the future have no samples to record.
        if not (split := self.splits.get(name)) or INPUTS not in split.samples.columns:
            return None
        return TrainingHashes.of(split.store, split.samples, uses_ids=not self._settings.cutoff)

    def _learned(self, name: str, state: DataState) -> np.ndarray:
        """For each sample with a learned label that is scored, how many of its groups were learned."""
        split = self.splits[name]
        # Where marks divide the samples' targets, validation has the same samples and other labels.
        has_marks = SCORED in split.samples.columns
        tuned_on = state.tuned_on if name == "test" and not has_marks else None
        found = np.zeros(len(split.samples), np.int64)
        for place, record in enumerate([state.trained_on, tuned_on, *state.inherited]):
            if record and INPUTS in split.samples.columns:
                is_held_out = place < 2 and bool(split.origin)
                learned = record.groups_in(split.store, split.samples, is_held_out=is_held_out)
                found = np.maximum(found, learned)
        return np.where(found > _first_scored(split), found, 0)

    def _leave_out(self, name: str, state: DataState, reason: str) -> int:
        split = self.splits[name]
        learned = self._learned(name, state)
        if not (count := int(np.count_nonzero(learned))):
            return 0
        if self._settings.allow_leakage:
            _log.warning(f"{name} has {count:,} samples that {reason}. Its scores may be too high.")
            return count
        is_kept = learned < np.maximum(split.samples.counts(1), 1)
        if not is_kept.any():
            raise HiernnError(
                f"{name} has only samples that {reason}, by id or by inputs. Give it others. {_ANYWAY}"
            )
        _log.info(f"{name}: {count:,} samples that {reason} are not scored")
        places, firsts = split.samples.spans["0"].starts, np.maximum(learned, _first_scored(split))
        marks = split.samples.as_parts().get(SCORED)
        samples = scored_from(split.store, places[is_kept], firsts[is_kept], marks)
        self.splits[name] = replace(split, samples=samples)
        return count

    def _check_period(self, name: str, own_until: float | None) -> None:
        """Only where this run keeps the period from its own training."""
        split, until = self.splits[name], self._state.until
        if (since := _scored_since(name, split, self._schema)) is None or until is None:
            return
        is_later = own_until is not None and own_until < since
        if until >= since and (is_later or self._schema.schedule):
            self._object(
                f"The model, or the run of init, has learned from events in the {name} period. Give "
                "that split later times, or start from a run that read only the events before it."
            )

    def _check_source(self, name: str, run: DataState) -> None:
        """With no record of samples, only the training source itself can be recognised."""
        split, has_record = self.splits[name], self._state.trained_on or self._schema.cutoffs
        if not (has_record or split.origin) and run.is_source("train", split.store):
            self._object(f"{name} is the data that the model trains on.")

    def _object(self, problem: str) -> None:
        if not self._settings.allow_leakage:
            raise HiernnError(f"{problem} {_ANYWAY}")
        _log.warning(f"{problem} Its scores may be too high.")


def _first_scored(split: Split) -> np.ndarray:
    if FIRST_SCORED in split.samples.columns:
        return split.samples.column(FIRST_SCORED)
    return np.zeros(len(split.samples), np.int64)


def _learned_until(train: Split, schema: Schema) -> float | None:
    """The time of the last event that the samples or their labels can reveal, if they have times."""
    if schema.cutoffs and (schedule := schema.cutoffs.schedule):
        _, ends = schedule.windows(np.array(schedule.cutoffs["train"]), schema.cutoffs.clock)
        return float(np.nextafter(schedule.limits(ends).max(), -np.inf))
    if CUTOFFS in train.samples.columns:
        return float(np.nextafter(train.samples.column(CUTOFFS).max(), -np.inf))
    samples = train.samples.beside(train.store.shown.as_parts())
    inputs = [part_column(owner, TIMES) for owner, it in schema.owned_fields.items() if it.depth]
    for column in (name for name in (GROUP_ENDS, ROW_TIMES, *inputs) if name in samples.columns):
        lasts = [np.fmax.reduce(one.column(column), initial=-np.inf) for one in samples.pieces()]
        if np.isfinite(latest := max(lasts, default=-np.inf)):
            return float(latest)
    return None


def _scored_since(name: str, split: Split, schema: Schema) -> float | None:
    """When the first of a split's labels begins, if all are about what happens after some time."""
    samples = split.samples
    if schedule := schema.schedule:
        return float(schedule.limits(np.array(schedule.cutoffs[name])).min())
    if CUTOFFS in samples.columns:
        return float(samples.column(CUTOFFS).min())
    if split.is_by_time and SPLIT_TIME in samples.columns:
        return float(samples.column(SPLIT_TIME).min())
    if FIRST_SCORED not in samples.columns or GROUP_STARTS not in samples.columns:
        return None
    firsts = offsets_of(samples.counts(1))[:-1] + samples.column(FIRST_SCORED)
    return float(np.fmin.reduce(samples.column(GROUP_STARTS)[firsts], initial=np.inf))
