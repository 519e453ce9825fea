"""torch's packing functions, without the padded tensor that they build on the way."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import rnn
from torch.nn.utils.rnn import PackedSequence

from hiernn.errors import HiernnError
from hiernn.nn._backends import interceptor
from hiernn.ragged import UnevenPlan, inverse, offsets_of, plan_uneven


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """`torch.nn.utils.rnn.pack_sequence`, in memory proportional to the real items.

    >>> pack_sequence([torch.tensor([1, 2]), torch.tensor([3, 4, 5])], enforce_sorted=False).data
    tensor([3, 1, 4, 2, 5])
    """
    if interceptor():
        return rnn.pack_sequence(list(sequences), enforce_sorted)
    plan, order = plan_packing([len(sequence) for sequence in sequences], enforce_sorted)
    values = torch.cat(list(sequences))
    sorted_indices = None if enforce_sorted else order.to(values.device)
    return PackedSequence(plan.to(values.device).pack(values), plan.step_sizes, sorted_indices)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """`torch.nn.utils.rnn.unpack_sequence`, in memory proportional to the real items."""
    if interceptor():
        return rnn.unpack_sequence(packed_sequences)
    plan = plan_of(packed_sequences)
    values = plan.to(packed_sequences.data.device).unpack(packed_sequences.data)
    # These are copies because autograd forbids changing the views of a split in place.
    return [sequence.clone() for sequence in values.split(plan.lengths.tolist())]


# TorchScript compiles what this hook returns in place of the function.
pack_sequence.__prepare_scriptable__ = lambda: rnn.pack_sequence  # type: ignore[attr-defined]
unpack_sequence.__prepare_scriptable__ = lambda: rnn.unpack_sequence  # type: ignore[attr-defined]


def plan_packing(
    lengths: Sequence[int] | Tensor, enforce_sorted: bool
) -> tuple[UnevenPlan, Tensor]:
    """The plan by which torch packs sequences of `lengths`, and its sort order, ties included."""
    sizes = torch.as_tensor(lengths, dtype=torch.int64, device="cpu")
    if not len(sizes) or sizes.min() < 1:
        raise PackingError(
            "A PackedSequence needs at least one sequence, and cannot hold an empty one. "
            f"A Ragged can. The lengths are {sizes}."
        )
    if enforce_sorted and (sizes.diff() > 0).any():
        raise PackingError(
            f"Lengths {sizes} are not in decreasing order. Pass enforce_sorted=False."
        )
    order = sizes.argsort(descending=True, stable=enforce_sorted)
    return plan_uneven(offsets_of(sizes.numpy())[:-1], sizes.numpy(), order.numpy()), order


def plan_of(packed: PackedSequence, parent_order: np.ndarray | slice = np.s_[:]) -> UnevenPlan:
    """The plan that `packed` follows. Its reductions list the sequences in `parent_order`."""
    step_sizes = packed.batch_sizes.numpy()
    longest_first = len(step_sizes) - np.cumsum(np.bincount(step_sizes))[:-1]
    unsorted = packed.unsorted_indices
    ranks = np.arange(len(longest_first)) if unsorted is None else unsorted.cpu().numpy()
    lengths = longest_first[ranks]
    starts = offsets_of(lengths)[:-1]
    return plan_uneven(starts[parent_order], lengths[parent_order], inverse(ranks[parent_order]))


class PackingError(HiernnError, RuntimeError):
    """Also a RuntimeError, which is what code written for torch's functions catches."""
