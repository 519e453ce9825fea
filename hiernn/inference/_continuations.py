"""Drawing how nested samples go on: the rest of a group, further groups, or further sets.

The finished groups are carried as a stream's state, so a step reads only the group that is still open.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from hiernn._validation import Settings
from hiernn.data import Arrays, Dataset, Growth, NextItemTarget, hash_names
from hiernn.errors import HiernnError
from hiernn.inference._follower import advanced
from hiernn.inference._generate import drawn_token
from hiernn.inference._model import Query
from hiernn.inference._trained import TrainedModel
from hiernn.nn import Carried
from hiernn.tasks import NextItemTask

_MOST_TRIES = 100  # at drawing a set that is not empty


class Drawing(Settings):
    """`Predictor.generate` says what these mean."""

    draws: PositiveInt = 1
    groups: NonNegativeInt | None = None
    length: NonNegativeInt = 200
    temperature: NonNegativeFloat = 1.0
    top_k: PositiveInt | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0


def continuations(model: TrainedModel, query: Query, drawing: Drawing) -> Iterator[dict[str, Any]]:
    target = model.schema.ranked
    if not (target and target.source and len(model.schema.targets) == 1) or model.schema.cutoffs:
        raise HiernnError(
            "Only a model of the next item, or a forecast of the next set alone, can continue samples."
        )
    if model.schema.known:
        raise HiernnError(
            "A model with data.known cannot generate, since it must be told each next group."
        )
    growth = Growth(model.schema)
    for batch in model.batches(query):
        dataset = batch.dataset()
        for place, name in enumerate(batch.arrays.ids):
            sample = _Sample(model, growth, dataset.select(slice(place, place + 1)), drawing)
            for draw in range(drawing.draws):
                # A sample's draws do not depend on the samples beside it.
                entropy = [drawing.seed, int(hash_names([name])[0]), draw]
                seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
                generator = torch.Generator().manual_seed(seed)
                yield {"id": name, "draw": draw, **sample.drawn(generator)}


class _Sample:
    """It reads the sample's past once, for all of its draws."""

    def __init__(
        self, model: TrainedModel, growth: Growth, sample: Dataset, drawing: Drawing
    ) -> None:
        self._model, self._growth, self._drawing = model, growth, drawing
        (self._target,) = model.schema.targets.values()
        groups = sample.count(1)
        self._last = sample.groups(max(groups - 1, 0), groups).batch()
        self._carried: Carried = {}
        if groups > 1:
            _, self._carried = self._scores(sample.groups(0, groups - 1).batch(), {})

    @torch.inference_mode()
    def drawn(self, generator: torch.Generator) -> dict[str, Any]:
        """The `continuation` is None if the sample ends in nothing to go on from."""
        if not self._last.bounds(self._target.model_depth)[-1]:
            return {"continuation": None}
        if isinstance(self._target, NextItemTarget):
            return self._items(generator)
        return {"continuation": self._sets(generator)}

    def _items(self, generator: torch.Generator) -> dict[str, Any]:
        drawing, target, levels = self._drawing, self._target, len(self._last.offsets)
        assert isinstance(target, NextItemTarget)
        usual = drawing.length if target.ends or levels == 1 else 1
        groups_left = usual if drawing.groups is None else drawing.groups
        group, carried = self._last, self._carried
        items, waits = _nested([], levels - 1), _nested([], levels - 1)
        for _ in range(drawing.length):
            scores, after = self._scores(group, carried)
            way = drawn_token(scores.way_logits()[0], drawing.temperature, None, generator)
            logits = scores.given(way).whole()[0]
            item = drawn_token(logits, drawing.temperature, drawing.top_k, generator)
            opens_group = way == levels - 1
            if item == target.end or (groups_left := groups_left - opens_group) < 0:
                break
            if opens_group:
                group, carried = self._growth.emptied(group), after
            wait = self._wait(scores, item, way, generator) if target.bins else None
            group = self._growth.with_item(group, [item], way, wait)
            for holder, value in ((items, target.labels[item]), (waits, wait)):
                reduce(getitem, [-1] * (levels - 1 - way), holder).extend(_nested([value], way))
        return {"continuation": items} | ({"waits": waits} if target.bins else {})

    def _wait(self, scores: Any, item: int, way: int, generator: torch.Generator) -> float:
        """The median at a temperature of zero. No wait is drawn that is longer than any in training."""
        task = self._model.tasks[self._target.name]
        assert isinstance(task, NextItemTask)
        assert task.hazards
        assert task.target.bins
        chances = task.hazards.chances(scores.wait_outputs(np.array([item]), way)).numpy()
        share = float(torch.rand((), generator=generator)) if self._drawing.temperature else 0.5
        return float(task.target.bins.quantiles(chances, share * float(chances[0, -1]))[0])

    def _sets(self, generator: torch.Generator) -> list[Any]:
        drawing, group, carried, found = self._drawing, self._last, self._carried, []
        room = drawing.length
        for _ in range(1 if drawing.groups is None else drawing.groups):
            scores, carried = self._scores(group, carried)
            if not (members := _drawn_set(scores, drawing, generator)[:room]):
                break
            group, room = self._growth.of_set(group, members), room - len(members)
            found.append([self._target.labels[member] for member in members])
        return found

    @torch.inference_mode()
    def _scores(self, arrays: Arrays, carried: Carried) -> tuple[Any, Carried]:
        """Those of the last target."""
        found, carried = advanced(self._model, arrays, carried)
        return found.logits[self._target.name][-1:], carried


def _drawn_set(scores: Any, drawing: Drawing, generator: torch.Generator) -> list[int]:
    """Each class is drawn by its own chance, the likeliest first. The set has at least one."""
    logits, classes = (part[0] for part in scores.top(drawing.top_k or scores.outputs))
    chances = (logits / drawing.temperature).sigmoid() if drawing.temperature else logits > 0
    for _ in range(_MOST_TRIES):
        if (is_drawn := torch.rand(len(chances), generator=generator) < chances).any():
            return classes[is_drawn].tolist()
    return classes[:1].tolist()


def _nested(items: Sequence[Any], times: int) -> list[Any]:
    return [_nested(items, times - 1)] if times else list(items)
