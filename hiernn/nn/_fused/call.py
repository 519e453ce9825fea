"""The arguments of one fused layer."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from hiernn.nn._packed import Terms, Wanted


class Call(NamedTuple):
    """The arguments that have no gradient."""

    mode: str
    step_sizes: Tensor
    terms: Terms | None
    order: Tensor | None
    state_shape: tuple[int, int, int]
    wanted: Wanted
    wants_gradients: bool


class Arguments(NamedTuple):
    """The arguments that may have a gradient. A state of None is zeros."""

    inputs: Tensor
    hidden: Tensor | None
    memory: Tensor | None
    weights: Sequence[Tensor]

    @classmethod
    def of(cls, flat: Sequence[Tensor]) -> "Arguments":
        """From the flat list that autograd handles."""
        inputs, hidden, memory, *weights = flat
        return cls(inputs, hidden, memory, weights)
