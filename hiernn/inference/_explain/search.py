"""Finding what moves a prediction, by leaving things out of the sample and predicting again.

The search goes from coarse to fine: runs of groups, the groups of the strongest runs, and then the
items of the strongest groups. So a long history costs few more passes than a short one.

A search never calls the model. It yields each `Question` and is sent the answer, so that the
questions of many searches can share a batch.
"""

from collections.abc import Generator, Sequence
from functools import cached_property, partial
from itertools import pairwise, product
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from hiernn.data import EditableSamples

_TRIED_SINGLY = 64  # More candidates than this are first tried in runs.
_RUNS = 24
_SPARE = 2  # The search follows so many more leads than there are reasons to give.
_FEW_REPEATS = 3
_WHOLE = np.zeros(1, np.int64)

_Result = TypeVar("_Result")


class Question(NamedTuple):
    """The effects of leaving out each set of `marked` nodes, or of making its `blanked` inputs missing.

    The sample itself cannot be left out. At depth 0, that stands for a cutoff after the median wait,
    and a field gets its typical value, since a missing one may itself be telling.
    """

    depth: int
    marked: list[np.ndarray]
    blanked: list[list[str]] | None = None


# An answer is (sets of nodes, targets): how much each change takes from each prediction.
Asking: TypeAlias = Generator[Question, np.ndarray, _Result]


class Cause(NamedTuple):
    """One node; several items that share a value of `input`; or, at depth 0, that input itself."""

    depth: int
    nodes: np.ndarray
    effects: np.ndarray  # on each target that is explained
    input: str | None = None


class Search:
    """For `count` reasons for each of so many `targets` of one sample. `run` finds the attributes.

    Args:
        views: the sample as each member of the model reads it.
        levels: down to this depth, all of those have the same nodes.

    Attributes:
        causes: all that were measured. At depth 0, one with no input is the wait since the last event.
        chosen: for each target, the places of its reasons among the causes.
        by_input: for each of those, the effect of blanking each input within it alone.
    """

    def __init__(
        self, views: Sequence[EditableSamples], levels: int, targets: int, count: int
    ) -> None:
        self._views, self._sample, self._levels = views, views[0], levels
        self._targets, self._count = targets, count
        self._depths = {name: at for view in views for name, at in view.input_depths.items()}
        self.causes: list[Cause] = []
        self.chosen: list[list[int]] = []
        self.by_input: dict[int, dict[str, np.ndarray]] = {}
        self._parts: dict[int, list[int]] = {}

    def run(self) -> Asking[None]:
        for stage in (self._own_fields, self._wait, self._nodes, self._repeats):
            yield from stage()
        effects = np.array([cause.effects for cause in self.causes]).reshape(-1, self._targets)
        self.chosen = list(map(self._strongest, effects.T))
        yield from self._inputs(sorted({index for indices in self.chosen for index in indices}))

    def parts(self, index: int) -> list[int]:
        """The other causes that lie wholly within one."""
        if index not in self._parts:
            # Of two sets of the same items, only the earlier is a part of the later.
            others = (at for at in self._within(index) if at != index)
            self._parts[index] = [it for it in others if it < index or not self._lies_in(index, it)]
        return self._parts[index]

    def _strongest(self, effects: np.ndarray) -> list[int]:
        """None is a part of another. A cause gives way to a part that has at least half of its effect."""
        chosen: list[int] = []
        for index in np.argsort(-np.abs(effects), kind="stable").tolist():
            if len(chosen) == self._count or not effects[index]:
                break
            if any(index in self.parts(other) for other in chosen):
                continue
            parts = self.parts(index)
            if not any(part in chosen or effects[part] / effects[index] >= 0.5 for part in parts):
                chosen.append(index)
        return chosen

    def _inputs(self, indices: Sequence[int]) -> Asking[None]:
        """A cause's only input has all of its effect."""
        self.by_input = {index: {} for index in indices}
        for depth in range(1, self._levels + 1):
            here = [index for index in indices if self.causes[index].depth == depth]
            within = [name for name, own in self._depths.items() if own >= depth]
            pairs = list(product(here, within))
            effects = [self.causes[index].effects for index, _ in pairs]
            if len(within) > 1:
                nodes = [self.causes[index].nodes for index, _ in pairs]
                effects = list((yield Question(depth, nodes, [[name] for _, name in pairs])))
            for (index, name), own in zip(pairs, effects, strict=True):
                self.by_input[index][name] = own

    def _own_fields(self) -> Asking[None]:
        own = [name for name, depth in self._depths.items() if not depth]
        effects = yield Question(0, [_WHOLE] * len(own), [[name] for name in own])
        self.causes += map(partial(Cause, 0, _WHOLE), effects, own)

    def _wait(self) -> Asking[None]:
        if any(view.elapsed and np.isfinite(view.since_last_event()[0]) for view in self._views):
            self.causes += map(partial(Cause, 0, _WHOLE), (yield Question(0, [_WHOLE])))

    def _nodes(self) -> Asking[None]:
        sample, is_followed = self._sample, np.ones(1, bool)
        for depth in range(1, self._levels + 1):
            parents = sample.ancestors(depth, depth - 1)
            is_open = is_followed[parents] | (len(parents) <= _TRIED_SINGLY)
            is_alone = np.bincount(parents)[parents] == 1
            blanked = None
            if depth == 1 and len(parents) == 1:
                # Few models have seen a sample with nothing in it, so its one group only goes blank.
                blanked = [[name for name, own in self._depths.items() if own]]
                is_alone = ~is_alone
            # Leaving out an only child is leaving out its parent, which has been measured.
            singles = list(np.flatnonzero(is_open & ~is_alone)[:, None])
            candidates = yield from self._screened(depth, singles)
            effects = yield Question(depth, candidates, blanked)
            self.causes += map(partial(Cause, depth), candidates, effects)
            is_followed = is_open & is_alone
            for lead in self._leads(effects):
                is_followed[candidates[lead]] = True

    def _repeats(self) -> Asking[None]:
        """Items that say the same thing hide each other's effect, so they are also left out together."""
        depth, items = self._levels, self._sample.count(self._levels)
        most = min(items - 1, max(_FEW_REPEATS, items // 4))  # More would be most of the sample.
        candidates, names, by_input = [], [], dict[str, np.ndarray]()
        views = [view for view in self._views if view.levels == depth and not view.target_depth]
        for view in views:
            for owner, field in view.fields.items():
                is_name = field.spec(depth).kind in ("token", "measurement")
                if is_name and view.depth_of(owner) == depth:
                    by_input.setdefault(field.name, view.samples.parts(owner)["codes"])
        for name, codes in by_input.items():
            _, firsts, counts = np.unique(codes, return_index=True, return_counts=True)
            order, ends = np.argsort(codes, kind="stable"), counts.cumsum()
            # The codes depend on the other samples in the file, and the places do not.
            repeated = [at for at in firsts.argsort().tolist() if 1 < counts[at] <= most]
            sets = [order[ends[at] - counts[at] : ends[at]] for at in repeated]
            candidates += (kept := (yield from self._screened(depth, sets)))
            names += [name] * len(kept)
        effects = yield Question(depth, candidates)
        self.causes += map(partial(Cause, depth), candidates, effects, names)

    def _screened(self, depth: int, candidates: list[np.ndarray]) -> Asking[list[np.ndarray]]:
        """All the candidates or, of many, those that lie in the strongest runs."""
        # With as many targets as runs, nearly every run would be the strongest for one of them.
        while len(candidates) > _TRIED_SINGLY and self._targets < _RUNS:
            count = min(len(candidates), max(_RUNS, 3 * (self._count + _SPARE)))
            size, longer = divmod(before := len(candidates), count)
            bounds = (run * size + min(run, longer) for run in range(count + 1))
            runs = [candidates[start:stop] for start, stop in pairwise(bounds)]
            leads = self._leads((yield Question(depth, list(map(np.concatenate, runs)))))
            candidates = [candidate for lead in leads for candidate in runs[lead]]
            if 2 * len(candidates) > before:
                break
        return candidates

    def _leads(self, effects: np.ndarray) -> list[int]:
        """The places of those that are among the strongest for any target."""
        ranked = np.argsort(-np.abs(effects), axis=0, kind="stable")
        return sorted({*ranked[: self._count + _SPARE].ravel().tolist()})

    def _within(self, index: int) -> list[int]:
        """The causes whose nodes all lie in those of one, which is among them."""
        depth, nodes, *_ = self.causes[index]
        if not depth:
            return []
        is_held = np.zeros(self._sample.count(depth) + 1, bool)
        is_held[nodes] = True
        owners, ancestors = self._members
        strays = np.bincount(owners, ~is_held[ancestors[depth]], len(self.causes))
        return np.flatnonzero(strays == 0).tolist()

    def _lies_in(self, index: int, holder: int) -> bool:
        (owners, ancestors), (depth, nodes, *_) = self._members, self.causes[holder]
        own = ancestors[depth, slice(*owners.searchsorted([index, index + 1]))]
        return {*nodes.tolist()}.issuperset(own.tolist())

    @cached_property
    def _members(self) -> tuple[np.ndarray, np.ndarray]:
        """For each node of each cause: that cause, and at each depth the node that it lies in, or -1."""
        sample, levels, nodes = self._sample, self._sample.levels, [it.nodes for it in self.causes]
        owners = np.arange(len(nodes)).repeat(list(map(len, nodes)))
        depths, flat = np.array([it.depth for it in self.causes])[owners], np.concatenate(nodes)
        ancestors = np.full((levels + 1, len(owners)), -1)
        for depth in range(1, levels + 1):
            here = np.flatnonzero(depths == depth)
            if depth < levels:  # A group of one item stands for that item.
                holders = sample.ancestors(levels, depth)
                firsts, ends = holders.searchsorted([flat[here], flat[here] + 1])
                alone = here[ends - firsts == 1]
                depths[alone], flat[alone] = levels, firsts[ends - firsts == 1]
                here = here[ends - firsts != 1]
            for above in range(1, depth + 1):
                ancestors[above, here] = sample.ancestors(depth, above)[flat[here]]
        return owners, ancestors
