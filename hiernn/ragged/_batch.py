"""A batch: named fields at each depth, offsets, and the plans to read them by.

Depth counts from the top. At depth 0 there is one value per sample, at depth 1 one per step of
the outer level (a group), and so on down to the items.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from torch import Tensor

from hiernn.ragged._plan import Plan, plan_levels
from hiernn.ragged._ragged import checked_offsets
from hiernn.ragged._transfer import Transferable

SOLE_FIELD = "values"  # the name of an input that was given none
UNKNOWN_TOKEN = 0
UNLABELLED = -100  # torch's default `ignore_index`


@dataclass(frozen=True)
class FieldSpec:
    """What a model must know about a field of its batches.

    Attributes:
        name: its key in `Batch.fields`.
        kind: the form of its values, one for each of the `n` places at its depth.
            "token": (n) ids below `size`, where 0 is the unknown token.
            "vector": (n, size) floats.
            "bag": a pair of flat token ids and the (n + 1) offsets that divide them into sets.
            "measurement": a pair of (n) token ids that name a quantity and (n, 2) floats, which
            are its scaled value and a mark that is 1 where the value is missing.
        size: the number of tokens, or of floats.
        depth: where it enters the model; None for the items.
    """

    name: str
    kind: Literal["token", "vector", "bag", "measurement"]
    size: int
    depth: int | None = None


@dataclass(eq=False)
class Batch(Transferable):
    """Any number of samples, or none. Building one plans it, so build it in the loader.

    Attributes:
        fields: each field's flat values, in natural order.
        offsets: one tensor per level, outermost first. They stay on the host.
        target: the flat labels, if there are any. A class of -100 is unlabelled.
        ids: a name for each sample.
    """

    fields: dict[str, Any]
    offsets: tuple[Tensor, ...]
    target: Tensor | None = None
    ids: list[Any] = field(default_factory=list)
    _plans: tuple[Plan, ...] = field(default=(), repr=False, kw_only=True)

    _HOST_FIELDS = ("offsets", "ids")

    def __post_init__(self) -> None:
        if not self._plans:
            self.offsets = checked_offsets(self.offsets)
            self._plans = plan_levels(self.offsets)

    def __len__(self) -> int:
        return len(self.offsets[0]) - 1

    def count(self, depth: int) -> int:
        """How many samples, groups or items there are at `depth`."""
        return int(self.offsets[depth - 1][-1]) if depth else len(self)
