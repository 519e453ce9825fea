"""Flat values and one array of offsets per level, as in Arrow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from hiernn.errors import HiernnError
from hiernn.ragged._offsets import offsets_of, owners_of, ranges
from hiernn.ragged._transfer import Transferable


@dataclass(eq=False)
class Ragged(Transferable):
    """Nested lists of any depth.

    >>> documents = Ragged.from_lists([[[1, 2, 3], [4]], [], [[5, 6]]])
    >>> documents.values
    tensor([1, 2, 3, 4, 5, 6])
    >>> documents.offsets
    (tensor([0, 2, 2, 3]), tensor([0, 3, 4, 6]))
    >>> documents.to_lists()
    [[[1, 2, 3], [4]], [], [[5, 6]]]

    Attributes:
        values: (items, ...), every item in order.
        offsets: one int64 tensor per level, outermost first. They stay on the host.
    """

    values: Tensor
    offsets: tuple[Tensor, ...]

    _HOST_FIELDS = ("offsets",)

    def __post_init__(self) -> None:
        if not len(self.offsets) or not self.values.dim():
            raise HiernnError(
                "A Ragged needs at least one level of offsets, and values with an axis."
            )
        self.offsets = checked_offsets(self.offsets)
        if self.offsets[-1].numpy()[-1] != self.values.shape[0]:
            raise HiernnError(
                f"The innermost offsets end at {int(self.offsets[-1][-1])}, "
                f"but the values have shape {tuple(self.values.shape)}."
            )

    @classmethod
    def from_lists(
        cls, samples: Sequence[Any], *, levels: int | None = None, dtype: torch.dtype | None = None
    ) -> Self:
        """Build from a list of samples, each a list nested to the same depth.

        Every nesting is a level, unless `levels` says how many there are; what lies below those
        is then a vector of fixed size. A tensor or array counts as one level, its first axis,
        and keeps its gradient.
        """
        offsets: list[Tensor] = []
        nodes = list(samples)
        while not offsets or (
            any(map(_is_sequence, nodes)) if levels is None else len(offsets) < levels
        ):
            if not all(map(_is_sequence, nodes)):
                raise HiernnError(
                    f"Expected only lists at depth {len(offsets) + 1}, but found a value."
                )
            offsets.append(torch.from_numpy(offsets_of([len(node) for node in nodes])))
            are_arrays = nodes and all(isinstance(node, Tensor | np.ndarray) for node in nodes)
            if are_arrays and levels in (None, len(offsets)):
                values = torch.cat([torch.as_tensor(node, dtype=dtype) for node in nodes])
                return cls(values, tuple(offsets))
            nodes = [child for node in nodes for child in node]
        try:
            if nodes and isinstance(nodes[0], Tensor | np.ndarray):
                values = torch.stack([torch.as_tensor(node, dtype=dtype) for node in nodes])
            else:
                values = torch.tensor(nodes, dtype=dtype)
        except (TypeError, ValueError, RuntimeError) as error:
            raise HiernnError(f"Items must be numbers, or vectors of one size: {error}") from None
        return cls(values, tuple(offsets))

    @classmethod
    def from_dense(cls, dense: Tensor, levels: int) -> Self:
        """View a (samples, ...) tensor as ragged, with its next `levels` axes as the levels."""
        if not 1 <= levels < dense.dim():
            raise HiernnError(
                f"A tensor of shape {tuple(dense.shape)} cannot have {levels} levels."
            )
        offsets = tuple(
            torch.arange(dense.shape[:axis].numel() + 1, device="cpu") * dense.shape[axis]
            for axis in range(1, levels + 1)
        )
        return cls(dense.flatten(0, levels), offsets)

    @classmethod
    def from_padded(cls, padded: Tensor, *lengths: Tensor | ArrayLike) -> Self:
        """Keep the real part of a (samples, ...) tensor. It has an axis, and `lengths`, for each level.

        The first lengths are (samples), the next (samples, groups), and so on. Those of a level may
        also be flat, as `Ragged.lengths` gives them.
        """
        if not 1 <= len(lengths) < padded.dim():
            raise HiernnError(
                f"A tensor of shape {tuple(padded.shape)} cannot have {len(lengths)} levels."
            )
        offsets: list[Tensor] = []
        for level, given in enumerate(lengths):
            sizes, above = torch.as_tensor(given, device="cpu"), padded.shape[: level + 1]
            if level and sizes.shape == above:
                sizes = sizes[_places(offsets)]
            count, most = int(offsets[-1][-1]) if level else len(padded), padded.shape[level + 1]
            if sizes.shape != (count,) or ((sizes < 0) | (sizes > most) | (sizes % 1 != 0)).any():
                raise HiernnError(
                    f"The lengths of level {level} should be whole numbers from 0 to {most}, of shape "
                    f"{tuple(above)} or ({count},), but they are {given}."
                )
            offsets.append(torch.from_numpy(offsets_of(sizes.numpy())))
        return cls(padded[_places(offsets)], tuple(offsets))

    def to_padded(self, padding_value: float = 0) -> Tensor:
        """A (samples, ...) tensor with an axis for each level, as long as its longest list."""
        longest = (int(lengths.numpy().max(initial=0)) for lengths in self.lengths)
        padded = self.values.new_full((len(self), *longest, *self.values.shape[1:]), padding_value)
        padded[_places(self.offsets)] = self.values
        return padded

    @property
    def lengths(self) -> tuple[Tensor, ...]:
        """For each level, outermost first, the lengths of all its lists."""
        return tuple(offsets.diff() for offsets in self.offsets)

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """The same lists, holding what `function` makes of the flat values. It may be a module."""
        return replace(self, values=function(self.values))

    def __getitem__(self, index: int | slice | Sequence[int] | np.ndarray | Tensor) -> Any:
        """A slice, some places or a mask gives those samples.

        One place gives that sample's groups, with a level fewer; or if there is only one, its values.
        """
        if isinstance(index, tuple):
            raise HiernnError("Index one level at a time, as in ragged[0][1].")
        chosen = np.arange(len(self))[index.cpu().numpy() if isinstance(index, Tensor) else index]
        nodes, offsets = np.atleast_1d(chosen), []
        for level in (level.numpy() for level in self.offsets):
            lengths = level[nodes + 1] - level[nodes]
            offsets.append(torch.from_numpy(offsets_of(lengths)))
            nodes = ranges(level[nodes], lengths)
        values, kept = self.values[torch.from_numpy(nodes)], offsets[not chosen.ndim :]
        return replace(self, values=values, offsets=tuple(kept)) if kept else values

    def to_lists(self) -> list[Any]:
        nodes = self.values.tolist()
        for offsets in reversed(self.offsets):
            nodes = [nodes[start:end] for start, end in pairwise(offsets.tolist())]
        return nodes

    def __len__(self) -> int:
        return len(self.offsets[0]) - 1


def _places(levels: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Where each innermost element lies in a padded tensor: an index for each axis."""
    places = [np.arange(len(levels[0]) - 1)]
    for offsets in (level.numpy() for level in levels):
        owners = owners_of(offsets)
        places = [*(above[owners] for above in places), np.arange(len(owners)) - offsets[owners]]
    return tuple(map(torch.from_numpy, places))


def _is_sequence(node: object) -> bool:
    if isinstance(node, Tensor | np.ndarray):
        return node.ndim > 0
    return isinstance(node, list | tuple)


def checked_offsets(levels: Sequence[Tensor | ArrayLike]) -> tuple[Tensor, ...]:
    """`levels` as int64 host tensors, once it is certain that each one divides up the next."""
    tensors = [torch.as_tensor(offsets, device="cpu") for offsets in levels]
    for level, offsets in enumerate(tensors):
        array = offsets.numpy()
        is_integer_vector = array.ndim == 1 and len(array) and array.dtype.kind in "iu"
        if not is_integer_vector or array[0] != 0 or (array[1:] < array[:-1]).any():
            raise HiernnError(
                f"Offsets are integers that start at 0 and never fall; level {level} has {offsets}."
            )
        if level and tensors[level - 1].numpy()[-1] != len(array) - 1:
            raise HiernnError(
                f"The offsets of level {level - 1} end at {int(tensors[level - 1][-1])}, "
                f"but level {level} has {len(array) - 1} sequences."
            )
    return tuple(offsets.long() for offsets in tensors)
