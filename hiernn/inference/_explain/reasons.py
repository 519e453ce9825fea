"""The reasons for a prediction: which output is explained, and what each change does to that output."""

from typing import TYPE_CHECKING

import numpy as np

from hiernn.data import Dataset, EditableSamples, ReadableSample, Target
from hiernn.errors import HiernnError, suggest
from hiernn.inference._explain.search import Search
from hiernn.inference._explain.wording import Reason, as_reason
from hiernn.ragged import offsets_of

if TYPE_CHECKING:
    from hiernn.inference._trained import TrainedModel

_MOST_TARGETS = 1_024  # A search keeps the effect of every cause on every target.
# Two passes over one sample may differ by rounding, so smaller effects than this are none.
_LOGIT_ROUNDING, _VALUE_ROUNDING = 1e-5, 2e-7


def reasons_for(
    model: "TrainedModel",
    dataset: Dataset,
    target: str,
    count: int,
    label: str | None,
    rows: np.ndarray | None,
) -> list[list[Reason]]:
    """At most `count` reasons for each of a batch's targets, or for those in some `rows`."""
    samples = EditableSamples.load(dataset, target, model.settings)
    output = None if label is None else _output_named(label, model.schema.targets[target])
    bounds = offsets_of(samples.samples.counts(samples.target_depth))
    rows, reasons = np.arange(bounds[-1]) if rows is None else rows, []
    for index, own in enumerate(np.split(rows, np.searchsorted(rows, bounds[1:-1]))):
        for start in range(0, len(own), _MOST_TARGETS):
            places = own[start : start + _MOST_TARGETS] - bounds[index]
            sample = samples.select([index])
            reasons += Explanation(model, target, sample, places, count, output).reasons()
    return reasons


class Explanation:
    """Of some targets of one sample. Building it runs the search.

    Args:
        places: the targets, among the sample's own.
        output: the class or the number to explain, if not the one that says most of each prediction.
    """

    def __init__(
        self,
        model: "TrainedModel",
        target: str,
        sample: EditableSamples,
        places: np.ndarray,
        count: int,
        output: int | None = None,
    ) -> None:
        self._model, self._target = model, model.schema.targets[target]
        self._places, self.sample, self.readable = places, sample, ReadableSample(sample)
        self._outputs = self._leading() if output is None else np.full(len(places), output)
        (self._values,) = self._predicted(sample)
        self.search = Search(sample, self._effects, len(places), count)

    def reasons(self) -> list[list[Reason]]:
        search, target, found = self.search, self._target, []
        chosen = list(map(search.strongest, range(len(self._places))))
        by_input = search.by_input(sorted({index for indices in chosen for index in indices}))
        for place, (indices, output) in enumerate(zip(chosen, self._outputs.tolist(), strict=True)):
            own = [as_reason(self.readable, search, at, by_input[at], place) for at in indices]
            if target.classes or target.outputs > 1:
                label = target.labels[output] if target.classes else output
                own = [reason._replace(label=label) for reason in own]
            found.append(own)
        return found

    def _predicted(self, copies: EditableSamples) -> np.ndarray:
        """(copies, targets): the probability or the number that is explained."""
        count, arrays = len(copies), copies.as_dataset().batch()
        firsts = np.arange(count) * (copies.count(copies.target_depth) // count)
        rows, outputs = (firsts[:, None] + self._places).ravel(), np.tile(self._outputs, count)
        return self._model.outputs_at(arrays, self._target.name, rows, outputs).reshape(count, -1)

    def _effects(self, copies: EditableSamples) -> np.ndarray:
        values, effects = self._values, self._values - self._predicted(copies)
        if scales := self._target.scales:
            rounding = _LOGIT_ROUNDING * (np.abs(values) + np.take(scales, self._outputs))
        else:
            rounding = values * (_LOGIT_ROUNDING * (1 - values) + _VALUE_ROUNDING)
        return np.where(np.abs(effects) > rounding, effects, 0)

    def _leading(self) -> np.ndarray:
        """The predicted class, or the number that is furthest from training's mean."""
        target = self._target
        if target.kind == "class" and target.outputs == 2:
            # It is always the second, so that a sign means the same in every record.
            return np.ones(len(self._places), np.int64)
        arrays = self.sample.as_dataset().batch()
        outputs = self._model.outputs(arrays, 1, {target.name: self._places})[target.name]
        if outputs.classes is not None:
            return outputs.classes[:, 0]
        if target.scales:
            return np.abs((outputs.values - target.centers) / target.scales).argmax(1)
        return outputs.values.argmax(1) if outputs.path is None else outputs.path


def _output_named(label: str, target: Target) -> int:
    """The place of the class, or of a vector's number, that a user asks about."""
    names = list(map(str, target.labels or range(target.outputs)))
    place = names.index(label) if label in names else target.class_named(label)
    if place is None:
        what = "label" if target.classes else "number at the place"
        raise HiernnError(f"There is no {what} '{label}' to explain. {suggest(label, names)}")
    return place
