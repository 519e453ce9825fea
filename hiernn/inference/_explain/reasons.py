"""The reasons for a prediction: which output is explained, and what each change does to that output."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hiernn.data import Dataset, EditableSamples, ReadableSample, Target, cut_into_pieces
from hiernn.inference._explain.search import Question, Search
from hiernn.inference._explain.wording import Reason, as_reason
from hiernn.ragged import offsets_of, ranges

if TYPE_CHECKING:
    from hiernn.inference._trained import TrainedModel

# A search keeps the effect of every cause on every target.
_MOST_TARGETS, _MOST_EFFECTS = 1_024, 1 << 22
_BATCH_ITEMS = 40_000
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
    output = None if label is None else model.schema.targets[target].output_named(label)
    bounds = offsets_of(samples.samples.counts(samples.target_depth))
    rows, owners, places = np.arange(bounds[-1]) if rows is None else rows, [], []
    for index, own in enumerate(np.split(rows, np.searchsorted(rows, bounds[1:-1]))):
        for start in range(0, len(own), _MOST_TARGETS):
            owners.append(index)
            places.append(own[start : start + _MOST_TARGETS] - bounds[index])
    # With few targets, the samples of one piece are also about one batch.
    widths = np.maximum(list(map(len, places)), _MOST_EFFECTS // _BATCH_ITEMS)
    effects, reasons = (1 + samples.samples.counts(samples.levels)[owners]) * widths, []
    for some in cut_into_pieces(effects.cumsum(), _MOST_EFFECTS) if owners else ():
        for one in explain(
            model, target, samples.select(owners[some]), places[some], count, output
        ):
            reasons += one.reasons()
    return reasons


class Explanation(NamedTuple):
    """Of some targets of one sample. `outputs` has the class or the number that is explained of each."""

    readable: ReadableSample
    search: Search
    target: Target
    outputs: np.ndarray

    @property
    def sample(self) -> EditableSamples:
        return self.readable.sample

    def reasons(self) -> list[list[Reason]]:
        search, target, found = self.search, self.target, []
        for place, output in enumerate(self.outputs.tolist()):
            own = [as_reason(self.readable, search, at, place) for at in search.chosen[place]]
            found.append([reason._replace(label=target.label_of(output)) for reason in own])
        return found


def explain(
    model: "TrainedModel",
    target: str,
    samples: EditableSamples,
    places: Sequence[np.ndarray],
    count: int,
    output: int | None = None,
) -> Iterator[Explanation]:
    """One for each sample. Their searches run side by side, so that their questions share batches.

    Args:
        places: each sample's targets to explain, among its own.
        output: the class or the number to explain, if not the one that says most of each prediction.
    """
    effects = _Effects(model, model.schema.targets[target], samples, places, output)
    each = [samples.select([index]) for index in range(len(samples))]
    searches = [Search(one, len(own), count) for one, own in zip(each, places, strict=True)]
    running = [search.run() for search in searches]
    questions = dict(enumerate(map(next, running)))
    while questions:
        kinds: dict[tuple[int, bool], dict[int, Question]] = defaultdict(dict)
        for index, question in questions.items():
            kinds[question.depth, question.blanked is None][index] = question
        questions = {}
        for alike in kinds.values():
            for index, answer in zip(alike, effects.of(alike), strict=True):
                with suppress(StopIteration):
                    questions[index] = running[index].send(answer)
    for one, search, outputs in zip(each, searches, effects.outputs, strict=True):
        yield Explanation(ReadableSample(one), search, effects.target, outputs)


class _Effects:
    """What changes take from the predictions at some `places` of each sample.

    Attributes:
        outputs: for each sample, the class or the number that is explained at each of its places.
    """

    def __init__(
        self,
        model: "TrainedModel",
        target: Target,
        samples: EditableSamples,
        places: Sequence[np.ndarray],
        output: int | None,
    ) -> None:
        self._model, self.target, self._samples = model, target, samples
        self._places, self._firsts = np.concatenate(places), offsets_of(list(map(len, places)))
        self._counts, everyone = np.diff(self._firsts), np.arange(len(samples))
        rows, _ = self._rows(samples, everyone)
        self._outputs = self._leading(rows) if output is None else np.full(len(rows), output)
        self.outputs = np.split(self._outputs, self._firsts[1:-1])
        self._values = model.outputs_at(
            samples.as_dataset().batch(), target.name, rows, self._outputs
        )

    def of(self, questions: dict[int, Question]) -> list[np.ndarray]:
        """The answers to questions of one kind, by sample. Each change has a copy of its sample."""
        asked, samples = list(questions.values()), self._samples
        sizes = np.array([len(question.marked) for question in asked])
        owners, effects = np.array(list(questions)).repeat(sizes), [np.zeros(0)]
        marked = [nodes for question in asked for nodes in question.marked]
        blanked = [fields for question in asked for fields in question.blanked or ()]
        items = 1 + samples.samples.counts(samples.levels)[owners]
        for some in cut_into_pieces(items.cumsum(), _BATCH_ITEMS) if marked else ():
            copies = _changed(
                samples.select(owners[some]), asked[0].depth, marked[some], blanked[some]
            )
            effects.append(self._of_copies(copies, owners[some]))
        widths = self._counts[list(questions)]
        answers = np.split(np.concatenate(effects), (sizes * widths).cumsum()[:-1])
        return [own.reshape(-1, width) for own, width in zip(answers, widths, strict=True)]

    def _rows(self, copies: EditableSamples, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets in a batch of copies, and their places among those of the samples."""
        targets = ranges(self._firsts[owners], counts := self._counts[owners])
        firsts = offsets_of(copies.samples.counts(copies.target_depth))[:-1]
        return firsts.repeat(counts) + self._places[targets], targets

    def _of_copies(self, copies: EditableSamples, owners: np.ndarray) -> np.ndarray:
        (rows, targets), arrays = self._rows(copies, owners), copies.as_dataset().batch()
        values, outputs = self._values[targets], self._outputs[targets]
        effects = values - self._model.outputs_at(arrays, self.target.name, rows, outputs)
        if scales := self.target.scales:
            rounding = _LOGIT_ROUNDING * (np.abs(values) + np.take(scales, outputs))
        else:
            rounding = values * (_LOGIT_ROUNDING * (1 - values) + _VALUE_ROUNDING)
        return np.where(np.abs(effects) > rounding, effects, 0)

    def _leading(self, rows: np.ndarray) -> np.ndarray:
        """The predicted class, or the number that is furthest from training's mean."""
        target = self.target
        if target.leading_output is not None:
            return np.full(len(rows), target.leading_output)
        arrays = self._samples.as_dataset().batch()
        outputs = self._model.outputs(arrays, 1, {target.name: rows})[target.name]
        if outputs.classes is not None:
            return outputs.classes[:, 0].clip(min=0)  # A ranking may be left with no class.
        if target.scales:
            return np.abs((outputs.values - target.centers) / target.scales).argmax(1)
        return outputs.values.argmax(1) if outputs.path is None else outputs.path


def _changed(
    copies: EditableSamples, depth: int, marked: list[np.ndarray], blanked: list[list[str]]
) -> EditableSamples:
    """Each copy, with its own change of a `Question`."""
    if not (depth or blanked):
        assert copies.elapsed
        return copies.asked_after(copies.elapsed.usual)
    counts = copies.samples.counts(depth)
    is_marked = np.zeros(counts.sum(), bool)
    is_marked[offsets_of(counts)[:-1].repeat(list(map(len, marked))) + np.concatenate(marked)] = (
        True
    )
    if not blanked:
        return copies.leaving_out(depth, is_marked)
    marks = {
        owner: is_marked & np.repeat([owner in own for own in blanked], counts)
        for owner in {owner for own in blanked for owner in own}
    }
    return copies.blanking(depth, marks) if depth else copies.made_typical(marks)
