"""Drawing how nested samples go on: the rest of a group, further groups, or further sets.

The finished groups are carried as a stream's state, so a step reads only the group that is still open.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from hiernn._validation import Settings
from hiernn.data import Arrays, Dataset, Growth, NextItemTarget, Target, WaitBins, hash_names
from hiernn.errors import HiernnError
from hiernn.inference._follower import advanced
from hiernn.inference._generate import drawn_token
from hiernn.inference._joint import joint_columns, own_columns
from hiernn.inference._model import Query, of_members
from hiernn.inference._trained import Pass, TorchModel, TrainedModel
from hiernn.nn import Carried
from hiernn.ragged import NO_CLASS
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


def continuations(model: TorchModel, query: Query, drawing: Drawing) -> Iterator[dict[str, Any]]:
    target = model.schema.ranked
    if not (target and target.source and len(model.schema.targets) == 1) or model.schema.cutoffs:
        raise HiernnError(
            "Only a model of the next item, or a forecast of the next set alone, can continue samples."
        )
    members = [_Member(one, model.schema.target) for one in model.members]
    for batch in model.batches(query):
        datasets = [own.dataset() for own in of_members(batch)]
        for place, name in enumerate(batch.arrays.ids):
            # The sample's past is read once, for all of its draws.
            samples = (dataset.select(slice(place, place + 1)) for dataset in datasets)
            pasts = list(map(_Member.past, members, samples))
            for draw in range(drawing.draws):
                # A sample's draws do not depend on the samples beside it.
                entropy = [drawing.seed, int(hash_names([name])[0]), draw]
                seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
                generator = torch.Generator().manual_seed(seed)
                yield {"id": name, "draw": draw, **_drawn(model, pasts, drawing, generator)}


class _Member:
    """One network of the model.

    Attributes:
        columns: the model's place of each of its classes.
        classes: its own class for each of the model's, or that of a value that it never saw.
    """

    def __init__(self, model: TrainedModel, joint: Target) -> None:
        self.model, self.growth, target = model, Growth(model.schema), model.schema.target
        if model.schema.known:
            raise HiernnError(
                "A model with data.known cannot generate, since it must be told each next group."
            )
        self.columns, self.classes = joint_columns(target, joint), own_columns(target, joint)
        if not isinstance(target, NextItemTarget):
            self.classes[self.classes == target.outputs] = NO_CLASS

    @torch.inference_mode()
    def past(self, sample: Dataset) -> "_Past":
        groups, carried = sample.count(1), Carried()
        if groups > 1:
            _, carried = advanced(self.model, sample.groups(0, groups - 1).batch(), carried)
        return _Past(self, sample.groups(max(groups - 1, 0), groups).batch(), carried)


class _Past(NamedTuple):
    """A sample so far, as one member has it: its last group, and what is carried from the others."""

    member: _Member
    group: Arrays
    carried: Carried

    def read(self) -> tuple[Pass, Carried]:
        return advanced(self.member.model, self.group, self.carried)

    def with_item(self, item: int, way: int, wait: float | None, after: Carried) -> "_Past":
        member, group, carried = self
        if way == len(group.offsets) - 1:
            group, carried = member.growth.emptied(group), after
        grown = member.growth.with_item(group, [member.classes[item]], way, wait)
        return _Past(member, grown, carried)

    def with_set(self, classes: list[int], after: Carried) -> "_Past":
        member = self.member
        return _Past(member, member.growth.of_set(self.group, [*member.classes[classes]]), after)


@torch.inference_mode()
def _drawn(
    model: TorchModel, pasts: list[_Past], drawing: Drawing, generator: torch.Generator
) -> dict[str, Any]:
    """The `continuation` is None if the sample ends in nothing to go on from."""
    target = model.schema.target
    if not pasts[0].group.bounds(target.model_depth)[-1]:
        return {"continuation": None}
    if isinstance(target, NextItemTarget):
        return _items(model, pasts, drawing, generator)
    room, found = drawing.length, []
    for _ in range(1 if drawing.groups is None else drawing.groups):
        passes, afters = zip(*map(_Past.read, pasts), strict=True)
        scores = model.joined(passes, target.name)[0][-1:]
        if not (classes := _drawn_set(scores, drawing, generator)[:room]):
            break
        pasts = [past.with_set(classes, after) for past, after in zip(pasts, afters, strict=True)]
        room -= len(classes)
        found.append([target.labels[place] for place in classes])
    return {"continuation": found}


def _items(
    model: TorchModel, pasts: list[_Past], drawing: Drawing, generator: torch.Generator
) -> dict[str, Any]:
    """The way is drawn first, then the class given that way, and then any wait given both."""
    target, levels = model.schema.target, len(pasts[0].group.offsets)
    assert isinstance(target, NextItemTarget)
    usual = drawing.length if target.ends or levels == 1 else 1
    groups_left = usual if drawing.groups is None else drawing.groups
    items, waits = _nested([], levels - 1), _nested([], levels - 1)
    for _ in range(drawing.length):
        passes, afters = zip(*map(_Past.read, pasts), strict=True)
        scores = [own.logits[target.name][-1:] for own in passes]
        ways = torch.cat([own.way_logits() for own in scores])
        way = drawn_token(ways.logsumexp(0), drawing.temperature, None, generator)
        logits = ways.new_full((len(pasts), target.outputs), -torch.inf)
        for row, past, own, share in zip(logits, pasts, scores, ways[:, way], strict=True):
            row[past.member.columns] = share + own.given(way).whole()[0]
        item = drawn_token(logits.logsumexp(0), drawing.temperature, drawing.top_k, generator)
        if item == target.end or (groups_left := groups_left - (way == levels - 1)) < 0:
            break
        wait = None
        if bins := target.bins:
            each = [
                _wait_chances(*pair, item, way, bins) for pair in zip(pasts, scores, strict=True)
            ]
            chances = np.average(each, 0, logits[:, item].softmax(0).cpu().numpy())
            # At a temperature of zero it is the median. None is longer than any in training.
            along = float(torch.rand((), generator=generator)) if drawing.temperature else 0.5
            wait = float(bins.quantiles(chances, along * float(chances[0, -1]))[0])
        pairs = zip(pasts, afters, strict=True)
        pasts = [past.with_item(item, way, wait, after) for past, after in pairs]
        for holder, value in ((items, target.labels[item]), (waits, wait)):
            reduce(getitem, [-1] * (levels - 1 - way), holder).extend(_nested([value], way))
    return {"continuation": items} | ({"waits": waits} if target.bins else {})


def _wait_chances(past: _Past, scores: Any, item: int, way: int, bins: WaitBins) -> np.ndarray:
    (task,) = past.member.model.tasks.values()
    assert isinstance(task, NextItemTask)
    assert task.target.bins
    chances = task.wait_chances(scores.given(way), past.member.classes[[item]])
    return task.target.bins.rebinned(chances.cpu().numpy(), bins.edges)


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
