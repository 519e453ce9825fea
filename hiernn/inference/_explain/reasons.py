"""The reasons for a prediction: which output is explained, and what each change does to that output."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hiernn.data import Arrays, Dataset, EditableSamples, ReadableSample, Target, cut_into_pieces
from hiernn.inference._explain.search import Question, Search
from hiernn.inference._explain.wording import Reason, as_reason
from hiernn.inference._joint import have_one_order
from hiernn.ragged import offsets_of, ranges

if TYPE_CHECKING:
    from hiernn.inference._trained import TorchModel

# A search keeps the effect of every cause on every target.
_MOST_TARGETS, _MOST_EFFECTS = 1_024, 1 << 22
_BATCH_ITEMS = 40_000
# Two passes over one sample may differ by rounding, so smaller effects than this are none.
_LOGIT_ROUNDING, _VALUE_ROUNDING = 1e-5, 2e-7

Views = Sequence[EditableSamples]  # the same samples, as each member of a model reads them


def views_of(model: "TorchModel", datasets: Sequence[Dataset], target: str) -> Views:
    pairs = zip(model.members, datasets, strict=True)
    return [EditableSamples.load(dataset, target, member.settings) for member, dataset in pairs]


def reasons_for(
    model: "TorchModel",
    datasets: Sequence[Dataset],
    target: str,
    count: int,
    label: str | None,
    rows: np.ndarray | None,
) -> list[list[Reason]]:
    """At most `count` reasons for each of a batch's targets, or for those in some `rows`."""
    samples, *_ = views = views_of(model, datasets, target)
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
        chosen = [view.select(owners[some]) for view in views]
        for one in explain(model, target, chosen, places[some], count, output):
            reasons += one.reasons()
    return reasons


class Explanation(NamedTuple):
    """Of some targets of one sample.

    Attributes:
        readables: the sample as each member reads it, that with the most inputs first.
        outputs: the class or the number that is explained of each target.
    """

    readables: Sequence[ReadableSample]
    search: Search
    target: Target
    outputs: np.ndarray

    def reasons(self) -> list[list[Reason]]:
        search, target, found = self.search, self.target, []
        for place, output in enumerate(self.outputs.tolist()):
            own = [as_reason(self.readables, search, at, place) for at in search.chosen[place]]
            found.append([reason._replace(label=target.label_of(output)) for reason in own])
        return found


def explain(
    model: "TorchModel",
    target: str,
    views: Views,
    places: Sequence[np.ndarray],
    count: int,
    output: int | None = None,
) -> Iterator[Explanation]:
    """One for each sample. Their searches run side by side, so that their questions share batches.

    Args:
        places: each sample's targets to explain, among its own.
        output: the class or the number to explain, if not the one that says most of each prediction.
    """
    effects = _Effects(model, model.schema.targets[target], views, places, output)
    fullest = sorted(views, key=lambda view: -len(view.inputs))
    each = [[view.select([index]) for view in fullest] for index in range(len(places))]
    searches = [
        Search(one, shared_levels(model, one), len(own), count)
        for one, own in zip(each, places, strict=True)
    ]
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
        yield Explanation(list(map(ReadableSample, one)), search, effects.target, outputs)


def shared_levels(model: "TorchModel", views: Views) -> int:
    """The depth down to which all members cut some samples into the same nodes."""
    first, *others = views

    def is_shared(depth: int) -> bool:
        return all(np.array_equal(view.lengths(depth), first.lengths(depth)) for view in others)

    depths = range(min(view.levels for view in views) if have_one_order(model.members) else 0)
    return len(list(takewhile(is_shared, depths)))


class _Effects:
    """What changes take from the predictions at some `places` of each sample.

    Attributes:
        outputs: for each sample, the class or the number that is explained at each of its places.
    """

    def __init__(
        self,
        model: "TorchModel",
        target: Target,
        views: Views,
        places: Sequence[np.ndarray],
        output: int | None,
    ) -> None:
        self._model, self.target, self._views = model, target, views
        self._places, self._firsts = np.concatenate(places), offsets_of(list(map(len, places)))
        self._counts, batches = np.diff(self._firsts), [view.as_dataset().batch() for view in views]
        rows, _ = self._rows(views[0], np.arange(len(places)))
        self._outputs = (
            self._leading(batches, rows) if output is None else np.full(len(rows), output)
        )
        self.outputs = np.split(self._outputs, self._firsts[1:-1])
        self._values = model.outputs_at(batches, target.name, rows, self._outputs)

    def of(self, questions: dict[int, Question]) -> list[np.ndarray]:
        """The answers to questions of one kind, by sample. Each change has a copy of its sample."""
        asked, views = list(questions.values()), self._views
        sizes, depth = np.array([len(question.marked) for question in asked]), asked[0].depth
        owners, effects = np.array(list(questions)).repeat(sizes), [np.zeros(0)]
        marked = [nodes for question in asked for nodes in question.marked]
        blanked = [names for question in asked for names in question.blanked or ()]
        items = 1 + views[0].samples.counts(views[0].levels)[owners]
        same_groups = [_same_groups(view, depth, owners, marked) for view in views if marked]
        for some in cut_into_pieces(items.cumsum(), _BATCH_ITEMS) if marked else ():
            own = owners[some]
            copies = _changed(
                [view.select(own) for view in views], depth, marked[some], blanked[some]
            )
            pairs = zip(copies, same_groups, strict=True)
            batches = [view.batch_of_copies(own, same[some]) for view, same in pairs]
            effects.append(self._of_copies(batches, *self._rows(copies[0], own)))
        widths = self._counts[list(questions)]
        answers = np.split(np.concatenate(effects), (sizes * widths).cumsum()[:-1])
        return [own.reshape(-1, width) for own, width in zip(answers, widths, strict=True)]

    def _rows(self, copies: EditableSamples, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets in a batch of copies, and their places among those of the samples."""
        targets = ranges(self._firsts[owners], counts := self._counts[owners])
        firsts = offsets_of(copies.samples.counts(copies.target_depth))[:-1]
        return firsts.repeat(counts) + self._places[targets], targets

    def _of_copies(
        self, batches: Sequence[Arrays], rows: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        values, outputs = self._values[targets], self._outputs[targets]
        effects = values - self._model.outputs_at(batches, self.target.name, rows, outputs)
        if scales := self.target.scales:
            rounding = _LOGIT_ROUNDING * (np.abs(values) + np.take(scales, outputs))
        else:
            rounding = values * (_LOGIT_ROUNDING * (1 - values) + _VALUE_ROUNDING)
        return np.where(np.abs(effects) > rounding, effects, 0)

    def _leading(self, batches: Sequence[Arrays], rows: np.ndarray) -> np.ndarray:
        """The predicted class, or the number that is furthest from training's mean."""
        target = self.target
        if target.leading_output is not None:
            return np.full(len(rows), target.leading_output)
        passes = self._model.passes(batches)
        (outputs,) = self._model.outputs(passes, 1, {target.name: rows}).values()
        if outputs.classes is not None:
            return outputs.classes[:, 0].clip(min=0)  # A ranking may be left with no class.
        if target.scales:
            return np.abs((outputs.values - target.centers) / target.scales).argmax(1)
        return outputs.values.argmax(1) if outputs.path is None else outputs.path


def _same_groups(
    samples: EditableSamples, depth: int, owners: np.ndarray, marked: list[np.ndarray]
) -> np.ndarray:
    """For each change, how many leading groups of its sample stay as they are."""
    sizes, firsts = list(map(len, marked)), offsets_of(samples.samples.counts(depth))[owners]
    nodes = firsts.repeat(sizes) + np.concatenate(marked)
    return np.minimum.reduceat(samples.groups_before(depth)[nodes], offsets_of(sizes)[:-1])


def _changed(
    copies: Views, depth: int, marked: list[np.ndarray], blanked: list[list[str]]
) -> Views:
    """Each copy, with its own change of a `Question`."""
    if not (depth or blanked):
        usual = next(view.elapsed.usual for view in copies if view.elapsed)
        return [view.asked_after(usual) for view in copies]
    counts = copies[0].samples.counts(depth)
    is_marked, firsts = np.zeros(counts.sum(), bool), offsets_of(counts)[:-1]
    is_marked[firsts.repeat(list(map(len, marked))) + np.concatenate(marked)] = True
    if not blanked:
        return [view.leaving_out(depth, is_marked) for view in copies]
    marks = {
        name: is_marked & np.repeat([name in own for own in blanked], counts)
        for name in {name for own in blanked for name in own}
    }
    return [view.blanking(depth, marks) if depth else view.made_typical(marks) for view in copies]
