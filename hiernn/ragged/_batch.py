"""A batch: named fields at each depth, offsets, and the plans to read them by.

Depth counts from the top. At depth 0 there is one value per sample, at depth 1 one per step of
the outer level (a group), and so on down to the items.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor

from hiernn.errors import HiernnError, suggest
from hiernn.ragged._fields import SOLE_TARGET, Labels
from hiernn.ragged._item_history import Repeats
from hiernn.ragged._plan import Pasts, Plan, plan_levels
from hiernn.ragged._ragged import checked_offsets
from hiernn.ragged._transfer import Transferable


@dataclass(eq=False, init=False)
class Batch(Transferable):
    """Any number of samples, or none. Building one plans it, so build it in the loader.

    A `DataModule` gives a causal model all the cutoffs of a history together. Each cutoff is then
    a sample, but the groups are there only once, so the first offsets do not divide them by sample.

    Attributes:
        fields: each field's flat values, in natural order.
        offsets: one tensor per level, outermost first. They stay on the host.
        ids: a name for each sample.
        targets: the flat labels, by target. A class of -100, or a NaN, is unlabelled.
    """

    fields: dict[str, Any]
    offsets: tuple[Tensor, ...]
    ids: list[Any]
    targets: dict[str, Labels[Tensor]]
    _plans: tuple[Plan, ...] = field(repr=False)
    _pasts: Pasts | None = field(repr=False)
    _repeats: Repeats | None = field(repr=False)
    _places: Any = field(repr=False)  # where in its dataset each sample is from

    _HOST_FIELDS = ("offsets", "ids", "_repeats", "_places")

    def __init__(
        self,
        fields: dict[str, Any],
        offsets: tuple[Tensor, ...],
        target: Tensor | None = None,
        ids: Sequence[Any] = (),
        *,
        targets: Mapping[str, Labels[Tensor]] | None = None,
        _plans: tuple[Plan, ...] = (),
        _pasts: Pasts | None = None,
        _repeats: Repeats | None = None,
        _places: Any = None,
    ) -> None:
        self.fields, self.ids, self.targets = fields, list(ids), dict(targets or {})
        self.offsets = offsets if _plans else checked_offsets(offsets)
        self._plans = _plans or plan_levels(self.offsets)
        self._pasts, self._repeats, self._places = _pasts, _repeats, _places
        if target is not None:
            self.target = target

    def __len__(self) -> int:
        return len(self._pasts.ends) if self._pasts else len(self.offsets[0]) - 1

    def __iter__(self) -> Iterator[Tensor]:
        """Lightning takes the length of the first tensor in a batch for its size, so this gives one."""
        yield torch.arange(len(self), device="cpu")

    @property
    def target(self) -> Tensor | None:
        """The labels of the only target. With several it is None, and `of_target` gives each."""
        return next(iter(self.targets.values())).values if len(self.targets) == 1 else None

    @target.setter
    def target(self, values: Tensor) -> None:
        (name, labels), *others = (self.targets or {SOLE_TARGET: Labels(values)}).items()
        if others:
            raise HiernnError("The batch has several targets, so set its `targets`.")
        self.targets = {name: labels._replace(values=values)}

    @property
    def unseen_labels(self) -> Sequence[str]:
        """The only target's labels that training never saw, numbered on from the model's classes."""
        return next(iter(self.targets.values())).unseen if len(self.targets) == 1 else ()

    def labels(self, name: str) -> Labels[Tensor]:
        """A `target` that was given with no name serves under any name."""
        if not self.targets:
            raise HiernnError("The batch has no labels. Set data.target.")
        if name not in self.targets and list(self.targets) != [SOLE_TARGET]:
            raise HiernnError(f"The batch has no target '{name}'. {suggest(name, self.targets)}")
        return self.targets.get(name) or self.targets[SOLE_TARGET]

    def of_target(self, name: str) -> Self:
        """The same batch, with one of its several targets as its `target`."""
        return replace(self, targets={name: self.labels(name)})

    def count(self, depth: int) -> int:
        """How many samples, groups or items there are at `depth`."""
        if depth and not self._pasts and torch.compiler.is_compiling():
            return len(self._plans[depth - 1].order)  # It knows shapes, but not values.
        return int(self.offsets[depth - 1][-1]) if depth else len(self)
