"""Scores that rest on training samples: how many there are in each split, and warnings of them."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from hiernn.data._batches.periods import learned_until, scored_since
from hiernn.data._batches.roster import Roster
from hiernn.data._batches.splits import Split
from hiernn.data._samples import FIRST_SCORED, INPUTS
from hiernn.errors import HiernnError

_log = logging.getLogger(__name__)

_SCORED = ("val", "test")


class Overlap:
    """Compares the splits with the training split, or with the one that a checkpoint records.

    Args:
        uses_ids: samples with one id are one sample. With cutoffs they are not.

    Attributes:
        counts: for each scored split, how many of its samples the model trained on.
    """

    def __init__(self, splits: Mapping[str, Split], *, uses_ids: bool) -> None:
        self._splits = splits
        self._fingerprints = {name: split.store.fingerprint for name, split in splits.items()}
        self._roster: Roster | None = None
        self._inherited: list[Roster] = []  # These are of the runs that this one started from.
        self._until = learned_until(splits["train"]) if "train" in splits else None
        self.counts: dict[str, int] = {}
        # Plain text is one run of tokens, with no samples to record.
        has_samples = all(INPUTS in split.samples.columns for split in splits.values())
        if "train" in splits:
            self._roster = Roster.of(splits["train"], uses_ids=uses_ids) if has_samples else None
            self._compare(_SCORED, self._fingerprints["train"])
        if has_samples and "val" in splits and "test" in splits:
            validated = Roster.of(splits["val"], uses_ids=uses_ids)
            if count := validated.count_in(splits["test"]):
                _log.warning(
                    f"test shares {count:,} samples with val, by id or by inputs. Its scores may "
                    "be too high."
                )

    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps. Arrays become tensors, which load without running any code."""
        state: dict[str, Any] = {"fingerprints": self._fingerprints}
        if self._roster:
            state["trained_on"] = _stored(self._roster)
        if self._inherited:
            state["inherited"] = list(map(_stored, self._inherited))
        return state if self._until is None else state | {"until": self._until}

    def inherit(self, state: Any, *, had_labels: bool) -> None:
        """The model starts from that of the checkpoint which has `state`."""
        state = state if isinstance(state, Mapping) else state.model_dump(exclude_none=True)
        own = [_restored(state["trained_on"])] if "trained_on" in state else []
        self._inherited = [*map(_restored, state.get("inherited", ())), *own * had_labels]
        for name in filter(self._splits.__contains__, _SCORED):
            split, since = self._splits[name], scored_since(self._splits[name])
            if since is not None and self._until is not None and self._until < since:
                if state.get("until", -np.inf) >= since:
                    _log.warning(
                        f"The run of init learned from events in this run's {name} period. Its "
                        "scores may be too high."
                    )
            elif own and not had_labels and (count := own[0].count_in(split)):
                _log.warning(
                    f"The run of init learned from the inputs of {count:,} {name} samples, though "
                    "not from their labels. Its scores may be too high."
                )
        times = [time for time in (self._until, state.get("until")) if time is not None]
        self._until = max(times, default=None)
        self._compare(_SCORED, self._fingerprints["train"])

    def resume(self, state: Any) -> None:
        """The run whose checkpoint has `state` goes on, with what it inherited."""
        state = state if isinstance(state, Mapping) else state.model_dump(exclude_none=True)
        self._until = state.get("until", self._until)
        if "inherited" in state:
            self._inherited = list(map(_restored, state["inherited"]))
            self._compare(_SCORED, self._fingerprints["train"])

    def recall(self, state: Any, scored: Iterable[str] = _SCORED) -> None:
        """The model of the checkpoint that has `state` is about to be scored on these splits."""
        state = state if isinstance(state, Mapping) else state.model_dump(exclude_none=True)
        scored = [name for name in scored if name in self._splits]
        training_source = state["fingerprints"].get("train")
        for name in scored:
            is_redrawn = self._splits[name].is_drawn and name in state["fingerprints"]
            if is_redrawn and self._fingerprints[name] != training_source:
                raise HiernnError(
                    f"The training data has changed since this run, so its {name} samples cannot "
                    "be drawn again: they would include some that it trained on. Restore the "
                    "data, or evaluate the run on other samples with data.test=PATH."
                )
        if "trained_on" in state:
            self._roster = _restored(state["trained_on"])
        self._inherited = list(map(_restored, state.get("inherited", ())))
        self._compare(scored, training_source)

    def unite(self, name: str, members: Sequence["Overlap"]) -> int:
        """Count the samples that any of some models trained on. Each has recalled its own."""
        found = [one for member in members if member.counts.get(name) for one in member._find(name)]
        self.counts[name] = _united(found)
        return self.counts[name]

    def _find(self, name: str) -> list[tuple[int, np.ndarray]]:
        rosters = filter(None, [self._roster, *self._inherited])
        return [roster.find_in(self._splits[name]) for roster in rosters]

    def _compare(self, names: Iterable[str], training_source: str | None) -> None:
        for name in filter(self._splits.__contains__, names):
            split = self._splits[name]
            if FIRST_SCORED in split.samples.columns:
                continue  # It shares its samples with training by design, but none of its targets.
            if self._roster is not None:
                count = _united(self._find(name))
                if count and count != self.counts.get(name):
                    _log.warning(
                        f"{name} has {count:,} samples that the model trains on, or copies of "
                        "them, by id or by inputs. Its scores may be too high."
                    )
                self.counts[name] = count
            elif (
                not (split.origin or split.histories) and split.store.fingerprint == training_source
            ):
                _log.warning(
                    f"{name} is the data that the model trains on. Its scores may be too high."
                )


def _united(found: Sequence[tuple[int, np.ndarray]]) -> int:
    """How many samples are on any roster, from what `Roster.find_in` gave for each."""
    marked = int(np.any([marks for _, marks in found], 0).sum())
    return max([marked, *(count for count, _ in found)])


def _stored(roster: Roster) -> dict[str, object]:
    return {
        name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
        for name, value in vars(roster).items()
    }


def _restored(stored: Mapping[str, Any]) -> Roster:
    values: dict[str, Any] = {
        name: value.cpu().numpy() if isinstance(value, torch.Tensor) else value
        for name, value in stored.items()
    }
    return Roster(**values)
