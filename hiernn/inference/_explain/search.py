"""Finding what moves a prediction, by leaving things out of the sample and predicting again.

The search goes from coarse to fine: runs of groups, the groups of the strongest runs, and then the
items of the strongest groups. So a long history costs few more passes than a short one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from hiernn.data import EditableSamples

_TRIED_SINGLY = 64  # More candidates than this are first tried in runs.
_RUNS = 24
_SPARE = 2  # The search follows so many more leads than there are reasons to give.
_BATCH_ITEMS = 40_000
_FEW_REPEATS = 3

_Effects = Callable[[EditableSamples], np.ndarray]


class Cause(NamedTuple):
    """One node; several items that share a value of `input`; or, at depth 0, that input itself."""

    depth: int
    nodes: np.ndarray
    effects: np.ndarray  # on each target that is explained
    input: str | None = None


class Search:
    """Building it runs the search, for `count` reasons for each of so many `targets` of one sample.

    Args:
        effects: from changed copies of the sample to (copies, targets): how much each change takes
            from each prediction.

    Attributes:
        causes: all that were measured. At depth 0, one with no input is the wait since the last event.
        parts: for each cause, the others that lie wholly within it.
    """

    def __init__(
        self, sample: EditableSamples, effects: _Effects, targets: int, count: int
    ) -> None:
        self._sample, self._effects_of, self._targets, self._count = sample, effects, targets, count
        self.causes = [*self._own_fields(), *self._wait(), *self._nodes(), *self._repeats()]
        self._effects = np.array([cause.effects for cause in self.causes], float)
        self.parts = self._find_parts()

    def strongest(self, target: int) -> list[int]:
        """The places of a target's reasons among the causes. None of them is a part of another.

        A cause gives way to a part of it that has at least half of its effect.
        """
        chosen: list[int] = []
        effects = self._effects[:, target] if self.causes else np.zeros(0)
        for index in np.argsort(-np.abs(effects), kind="stable").tolist():
            if len(chosen) == self._count or not effects[index]:
                break
            parts = self.parts[index]
            gives_way = any(effects[part] / effects[index] >= 0.5 for part in parts)
            overlaps = any(other in parts or index in self.parts[other] for other in chosen)
            if not (gives_way or overlaps):
                chosen.append(index)
        return chosen

    def by_input(self, indices: Sequence[int]) -> dict[int, dict[str, np.ndarray]]:
        """For some causes, the effects of each input within them: that of blanking it there alone.

        A cause's only input has all of its effect.
        """
        found: dict[int, dict[str, np.ndarray]] = {index: {} for index in indices}
        sample = self._sample
        depths = {name: sample.depth_of(owners[0]) for name, owners in sample.inputs.items()}
        for depth in range(1, sample.levels + 1):
            here = [index for index in indices if self.causes[index].depth == depth]
            within = [name for name, own in depths.items() if own >= depth]
            pairs = list(product(here, within))
            effects = [self.causes[index].effects for index, _ in pairs]
            if len(within) > 1:
                nodes = [self.causes[index].nodes for index, _ in pairs]
                effects = self._measure(depth, nodes, [sample.inputs[name] for _, name in pairs])
            for (index, name), own in zip(pairs, effects, strict=True):
                found[index][name] = own
        return found

    def _own_fields(self) -> Iterator[Cause]:
        sample, whole = self._sample, np.zeros(1, np.int64)
        own = {name: at for name, at in sample.inputs.items() if not any(map(sample.depth_of, at))}
        measured = self._measure(0, [whole] * len(own), list(own.values()))
        for name, effects in zip(own, measured, strict=True):
            yield Cause(0, whole, effects, name)

    def _wait(self) -> Iterator[Cause]:
        """A wait cannot be left out, so it is compared with the usual one."""
        sample = self._sample
        if sample.elapsed and np.isfinite(sample.since_last_event()[0]):
            (effects,) = self._effects_of(sample.asked_after(sample.elapsed.usual))
            yield Cause(0, np.zeros(1, np.int64), effects)

    def _nodes(self) -> Iterator[Cause]:
        sample, followed = self._sample, np.zeros(1, np.int64)
        for depth in range(1, sample.levels + 1):
            parents = sample.ancestors(depth, depth - 1)
            is_open = np.isin(parents, followed) | (len(parents) <= _TRIED_SINGLY)
            is_alone = np.bincount(parents)[parents] == 1
            blanked = None
            if depth == 1 and len(parents) == 1:
                # Few models have seen a sample with nothing in it, so its one group only goes blank.
                blanked = [[owner for owner in sample.fields if sample.depth_of(owner)]]
                is_alone = ~is_alone
            # Leaving out an only child is leaving out its parent, which has been measured.
            candidates = self._screened(depth, list(np.flatnonzero(is_open & ~is_alone)[:, None]))
            effects = self._measure(depth, candidates, blanked)
            yield from map(partial(Cause, depth), candidates, effects)
            leads = [candidates[lead] for lead in self._leads(effects)]
            followed = np.concatenate([np.flatnonzero(is_open & is_alone), *leads])

    def _repeats(self) -> Iterator[Cause]:
        """Items that say the same thing hide each other's effect, so they are also left out together."""
        sample, depth = self._sample, self._sample.levels
        items = sample.count(depth)
        most = min(items - 1, max(_FEW_REPEATS, items // 4))  # More would be most of the sample.
        candidates, names = [], []
        for owner, field in sample.fields.items():
            is_name = field.spec(depth).kind in ("token", "measurement")
            if is_name and sample.depth_of(owner) == depth and not sample.target_depth:
                codes = sample.samples.parts(owner)["codes"]
                order = np.argsort(codes, kind="stable")
                alike = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
                # The codes depend on the other samples in the file, and the places do not.
                sets = sorted((nodes for nodes in alike if 1 < len(nodes) <= most), key=min)
                candidates += (kept := self._screened(depth, sets))
                names += [field.name] * len(kept)
        return map(partial(Cause, depth), candidates, self._measure(depth, candidates), names)

    def _screened(self, depth: int, candidates: list[np.ndarray]) -> list[np.ndarray]:
        """All the candidates or, of many, those that lie in the strongest runs."""
        # With as many targets as runs, nearly every run would be the strongest for one of them.
        while len(candidates) > _TRIED_SINGLY and self._targets < _RUNS:
            count = min(len(candidates), max(_RUNS, 3 * (self._count + _SPARE)))
            runs = np.array_split(np.arange(len(candidates)), count)
            joined = [np.concatenate([candidates[place] for place in run]) for run in runs]
            leads = self._leads(self._measure(depth, joined))
            before = len(candidates)
            candidates = [candidates[place] for lead in leads for place in runs[lead]]
            if 2 * len(candidates) > before:
                break
        return candidates

    def _leads(self, effects: Sequence[np.ndarray]) -> list[int]:
        """The places of those that are among the strongest for any target."""
        ranked = np.argsort(-np.abs(np.array(effects)), axis=0, kind="stable")
        return np.unique(ranked[: self._count + _SPARE]).tolist()

    def _measure(
        self, depth: int, marked: list[np.ndarray], blanked: list[list[str]] | None = None
    ) -> list[np.ndarray]:
        """The effects of leaving out each set of nodes, or of making its `blanked` fields missing.

        Each change has a copy of the sample to itself, and many copies share a batch.
        """
        sample, effects = self._sample, []
        step = max(1, _BATCH_ITEMS // (1 + sample.count(sample.levels)))
        for start in range(0, len(marked), step):
            batch = marked[start : start + step]
            is_marked = np.zeros((len(batch), sample.count(depth)), bool)
            for row, nodes in zip(is_marked, batch, strict=True):
                row[nodes] = True
            copies = sample.select([0] * len(batch))
            if blanked is None:
                copies = copies.leaving_out(depth, is_marked.ravel())
            else:
                marks: dict[str, np.ndarray] = defaultdict(partial(np.zeros_like, is_marked))
                for copy, owners in enumerate(blanked[start : start + step]):
                    for owner in owners:
                        marks[owner][copy] = is_marked[copy]
                copies = copies.blanking(depth, marks)
            effects += list(self._effects_of(copies))
        return effects

    def _find_parts(self) -> list[set[int]]:
        sample, holders = self._sample, defaultdict(set)
        depths = range(1, sample.levels + 1)
        lines = {
            (own, above): sample.ancestors(own, above) for own in depths for above in depths[:own]
        }
        for index, cause in enumerate(self.causes):
            for node in cause.nodes.tolist():
                holders[cause.depth, node].add(index)
        parts: list[set[int]] = [set() for _ in self.causes]
        for index, cause in enumerate(self.causes):
            depth, own = self._as_deep_as_it_goes(cause)
            for above in depths[:depth]:
                nodes = set(lines[depth, above][own].tolist())
                for holder in set.intersection(*(holders[above, node] for node in nodes)):
                    # Of two sets of the same items, only the earlier is a part of the later.
                    if holder != index and holder not in parts[index]:
                        parts[holder].add(index)
        return parts

    def _as_deep_as_it_goes(self, cause: Cause) -> tuple[int, np.ndarray]:
        """A group of one item stands for that item."""
        levels = self._sample.levels
        if 0 < cause.depth < levels:
            (items,) = np.nonzero(self._sample.ancestors(levels, cause.depth) == cause.nodes[0])
            if len(items) == 1:
                return levels, items
        return cause.depth, cause.nodes
