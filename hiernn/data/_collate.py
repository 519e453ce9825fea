"""Collation for a user's own Dataset and DataLoader."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hiernn.errors import HiernnError
from hiernn.ragged import SOLE_FIELD, UNLABELLED, Batch, Ragged


def collate(samples: Sequence[Any], *, levels: int | None = None) -> Batch:
    """Make a planned `Batch`, with no padding. Use it as a DataLoader's `collate_fn`.

    A sample is its inputs, or the tuple `(inputs, target)`. Inputs are nested lists of numbers or
    of tensors, as for `Ragged.from_lists`, or a dict of such fields, each at its own depth. A
    target is a class number, or nested lists of them; None is unlabelled.

    >>> batch = collate([([[1, 2], [3]], 0), ([[4]], 1)])
    >>> batch.fields["values"], batch.target
    (tensor([1, 2, 3, 4]), tensor([0, 1]))

    Args:
        levels: how many levels there are, if lists below those are vectors.
    """
    has_targets = bool(samples) and all(
        isinstance(sample, tuple) and len(sample) == 2 for sample in samples
    )
    inputs = [sample[0] for sample in samples] if has_targets else samples
    records = [sample if isinstance(sample, Mapping) else {SOLE_FIELD: sample} for sample in inputs]
    names = list(records[0]) if records else [SOLE_FIELD]
    if odd := [index for index, record in enumerate(records) if set(record) != set(names)]:
        raise HiernnError(
            f"Sample {odd[0]} has the fields {list(records[odd[0]])}, but the first has {names}."
        )

    columns = {name: _stacked([record[name] for record in records], levels) for name in names}
    offsets = max((column.offsets for column in columns.values()), key=len)
    target = _stacked(_marked([sample[1] for sample in samples]), None) if has_targets else None
    for name, column in [*columns.items(), *([("the target", target)] if target else [])]:
        if len(column.offsets) > len(offsets) or not all(map(torch.equal, column.offsets, offsets)):
            raise HiernnError(
                f"The lists of {name} do not have the lengths of the deepest input's."
            )
    if len(offsets) < 2:
        raise HiernnError("No input is a sequence.")
    if target and not len(target.values):  # Empty lists imply no type.
        target.values = target.values.long()
    values = {name: column.values for name, column in columns.items()}
    return Batch(values, offsets[1:], None if target is None else target.values)


def _stacked(values: list[Any], levels: int | None) -> Ragged:
    """Wrapped in one more list, so that a field with one value per sample is ragged too."""
    depth = _depth(values)
    above_vectors = None if levels is None or depth <= levels else levels + 1
    return Ragged.from_lists([values], levels=above_vectors)


def _depth(node: Any) -> float:
    """How deep the first value lies; infinite if there is none, since empty lists fit any depth."""
    if not isinstance(node, list | tuple):
        return getattr(node, "ndim", 0)
    return 1 + next((depth for depth in map(_depth, node) if depth < math.inf), math.inf)


def _marked(target: Any) -> Any:
    if isinstance(target, list):
        return [_marked(part) for part in target]
    return UNLABELLED if target is None else target
