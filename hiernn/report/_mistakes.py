"""The worst mistakes, each as a short timeline in the user's own values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hiernn.data import Dataset, Target
from hiernn.evaluation import Scored
from hiernn.inference import Explanation, TorchModel, explain, shared_levels, views_of
from hiernn.report._kinds import Miss, view_for
from hiernn.report._wording import counted, decimals_for, signed, visible

_MISTAKES, _REASONS = 4, 3
_MOST_GROUPS, _MOST_ITEMS, _MOST_WORDS = 5, 3, 60
_PASSAGE_WORDS, _PASSAGE_LETTERS = 40, 120  # before a mistake; a tenth as many follow it
_SPACING = {" ": " ", "\n": "\N{DOWNWARDS ARROW WITH CORNER LEFTWARDS}\n"}


class Piece(NamedTuple):
    """An item. Its `weight` runs from -1 to 1, and shades it. `heat` shades it by its attention."""

    text: str
    weight: float = 0
    is_target: bool = False
    heat: float | None = None


class Step(NamedTuple):
    """A group, or else the number of groups that are `left_out` at this place."""

    when: str = ""
    title: str = ""
    text: str = ""
    pieces: Sequence[Piece] = ()
    effect: str = ""
    mark: str = ""
    left_out: int = 0
    attention: float | None = None


class Mistake(NamedTuple):
    """
    Attributes:
        separator: it runs the pieces together as text. If it is None they are listed.
        facts: the sample's own fields.
        reasons: each one's text and effect. The effects are changes in what is `explained`.
    """

    miss: Miss
    steps: Sequence[Step]
    separator: str | None
    heading: str = ""
    facts: str = ""
    reasons: Sequence[tuple[str, str]] = ()
    explained: str = ""


def worst_mistakes(
    model: TorchModel, datasets: Sequence[Dataset], scored: Scored, noun: str
) -> Iterator[Mistake]:
    """No two are of one key, since they would be nearly the same. `noun` is what a sample is called."""
    target, places = scored.task.target, scored.places
    errors = (view := view_for(target)).errors(scored)
    rows = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors > 0)]
    firsts = np.sort(np.unique(places.keys[rows], return_index=True)[1])
    for row in rows[firsts[:_MISTAKES]].tolist():
        miss = view.miss(scored, row)
        if model.schema.predicts_next:
            yield _passage(scored, row, miss, is_plain_text=model.schema.is_plain_text)
            continue
        units = views_of(model, [own.select(places.units[[row]]) for own in datasets], target.name)
        views, place = [unit.select([places.samples[row]]) for unit in units], places.targets[[row]]
        (explanation,) = explain(model, target.name, views, [place], _REASONS, miss.output)
        # Members that cut a sample into different nodes have no mean attention.
        is_alike = all(view.levels == shared_levels(model, views) for view in views)
        batches = [view.as_dataset().batch() for view in views]
        attention = model.attention_of(batches) if is_alike else {}
        yield _Timeline(explanation, target, place[0], attention).of(miss, noun)


def _passage(scored: Scored, row: int, miss: Miss, *, is_plain_text: bool) -> Mistake:
    """The tokens around a surprising one, each shaded by its own loss."""
    places, losses = scored.places, np.nan_to_num(scored.model.columns["losses"])
    stretches = places.units
    if is_plain_text:  # It runs on from one window into the next.
        stretches = np.cumsum(np.bincount(places.units) == 0)[places.units]
    rows = np.flatnonzero((stretches == stretches[row]) & (places.samples == places.samples[row]))
    rows = rows[np.lexsort((places.targets[rows], places.units[rows]))]
    are_letters = all(len(token) <= 1 for token in scored.classes[1:])
    middle, before = rows.tolist().index(row), _PASSAGE_LETTERS if are_letters else _PASSAGE_WORDS
    shown = rows[max(0, middle - before) : middle + 1 + before // 10]
    texts = (_in_text(scored.classes[token]) for token in scored.truth[shown])
    pieces = list(map(Piece, texts, (losses[shown] / losses[row]).clip(max=1), shown == row))
    return Mistake(miss, [Step(pieces=pieces)], "" if are_letters else " ")


class _Timeline:
    """Chooses what to show of a sample whose target at `place` has been explained."""

    def __init__(
        self,
        explanation: Explanation,
        target: Target,
        place: int,
        attention: Mapping[int, np.ndarray],
    ) -> None:
        self._attention = attention
        self._readable = readable = explanation.readables[0]
        self._sample = sample = readable.sample
        self._target, schema, self._levels = target, sample.schema, sample.levels
        (self._reasons,) = explanation.reasons()
        # The nodes that are the target or that hold it, and each node's effect where it was measured.
        self._marked = {
            (depth, nodes[place])
            for depth, nodes in enumerate(readable.ancestors[target.model_depth])
        }
        self._effects = [np.full(sample.count(at), np.nan) for at in range(sample.levels + 1)]
        for depth in range(1, sample.levels + 1):
            parents = readable.ancestors[depth][depth - 1]
            is_alone = np.bincount(parents)[parents] == 1  # An only child has its parent's effect.
            self._effects[depth][is_alone] = self._effects[depth - 1][parents[is_alone]]
            for cause in explanation.search.causes:
                if cause.depth == depth and not cause.input:
                    self._effects[depth][cause.nodes] = cause.effects
        self._groups = sample.count(1)
        self._focus = next((node for at, node in self._marked if at == 1), self._groups - 1)
        if target.shift:  # A forecast saw nothing after its own group.
            self._groups = self._focus + 1
        self._strongest = np.nanmax(np.abs(self._effects[-1]), initial=0) or 1
        effects = [*self._effects[1][: self._groups], *(reason.effect for reason in self._reasons)]
        self._largest = np.nanmax(np.abs(effects), initial=0)
        # Tagged tokens read best as a text too, although they are given as a list of names.
        are_tokens = len(sample.inputs) == 1 and bool(schema.fitted[0].vocabulary)
        are_tagged = target.model_depth == sample.levels and not target.shift
        self._is_text = bool(readable.text or schema.tokens) or (are_tokens and are_tagged)

    def of(self, miss: Miss, noun: str) -> Mistake:
        target, cutoff = self._target, self._readable.cutoff
        heading = f"{noun} {visible(self._sample.samples.ids()[0])}"
        explained = f"number {miss.output + 1} of " if target.width > 1 else ""
        return Mistake(
            miss,
            [*self._steps(), *self._known()],
            " " if self._is_text else None,
            heading if cutoff is None else f"{heading}, at {cutoff}",
            self._readable.line(0, 0),
            [(reason.text, self._spelled(reason.effect)) for reason in self._reasons],
            f"the probability of {target.classes[miss.output]}"
            if target.classes
            else f"{explained}the prediction",
        )

    def _steps(self) -> Iterator[Step]:
        readable, groups = self._readable, range(self._groups)
        if self._is_text and self._levels == 1:
            yield Step(pieces=self._words(groups))
            return
        mark = "the forecast is made here" if self._target.shift else "the mistake is here"
        shown = self._weightiest(1, groups, _MOST_GROUPS, always=(self._focus - 1, self._focus))
        for before, group in zip([-1, *shown], [*shown, len(groups)], strict=True):
            if group > before + 1:
                yield Step(left_out=group - before - 1)
            if group in groups:
                items = readable.under(1, group, self._levels) if self._levels > 1 else range(0)
                yield Step(
                    when="" if (time := readable.time(1, group)) is None else str(time),
                    title=visible(readable.title(1, group)),
                    text=readable.line(1, group),
                    pieces=self._words(items) if self._is_text else self._listed(items),
                    effect=self._spelled(self._effects[1][group]),
                    mark=mark if (1, group) in self._marked else "",
                    attention=self._attention[1][group] if 1 in self._attention else None,
                )

    def _known(self) -> Iterator[Step]:
        """What a forecast was told of the group that it is about."""
        sample, readable, pieces = self._sample, self._readable, []
        if sample.schema.known and self._groups < sample.count(1):
            for name in sample.schema.known:
                nodes = readable.under(1, self._groups, sample.depth_of(sample.inputs[name][0]))
                values = dict.fromkeys(" ".join(readable.texts(name, at).values()) for at in nodes)
                pieces.append(Piece(visible(f"{name} {', '.join(values)}")))
            yield Step(title="known in advance of the next", pieces=pieces)

    def _listed(self, items: range) -> list[Piece]:
        pieces = list(map(self._piece, self._weightiest(self._levels, items, _MOST_ITEMS)))
        if others := len(items) - len(pieces):
            pieces.append(Piece(f"and {counted(others, 'other')}"))
        return pieces

    def _words(self, items: range) -> list[Piece]:
        """One unbroken stretch of a text, around its target or its weightiest word."""
        middle = min(self._weightiest(self._levels, items, 1), default=0)
        start = max(items.start, min(middle - _MOST_WORDS // 2, items.stop - _MOST_WORDS))
        shown, gap = range(start, items.stop)[:_MOST_WORDS], Piece("\N{HORIZONTAL ELLIPSIS}")
        before = [gap] if start > items.start else []
        after = [gap] if shown.stop < items.stop else []
        return [*before, *map(self._piece, shown), *after]

    def _piece(self, item: int) -> Piece:
        readable, depth = self._readable, self._levels
        if readable.text:
            text = readable.passage([item])
        elif self._is_text:
            schema = self._sample.schema
            text = " ".join(readable.texts(schema.tokens or schema.fields[0].name, item).values())
        else:
            text = readable.line(depth, item)
        weight = np.nan_to_num(self._effects[depth][item]) / self._strongest
        return Piece(_in_text(text), weight, (depth, item) in self._marked, self._heat(item))

    def _heat(self, item: int) -> float | None:
        """Its attention, as a share of the most that an item of its group has."""
        if (weights := self._attention.get(depth := self._levels)) is None:
            return None
        parents = self._readable.ancestors[depth][depth - 1]
        return weights[item] / weights[parents == parents[item]].max()

    def _weightiest(
        self, depth: int, nodes: range, most: int, always: Sequence[int] = ()
    ) -> list[int]:
        """In order: the target, the nodes in `always`, and those with the largest effects."""
        sizes = np.nan_to_num(np.abs(self._effects[depth]))

        def claim(node: int) -> tuple[bool, float]:
            return (depth, node) in self._marked or node in always, sizes[node]

        return sorted(sorted(nodes, key=claim, reverse=True)[:most])

    def _spelled(self, effect: float) -> str:
        if np.isnan(effect):
            return ""
        if not self._target.classes:
            return signed(effect, decimals_for(self._largest, digits=3))
        return f"{signed(100 * effect, max(1, decimals_for(100 * self._largest, digits=2)))} points"


def _in_text(text: str) -> str:
    return _SPACING.get(text) or visible(text)
