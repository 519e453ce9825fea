"""The stages of the forward pass, and how they are computed on a batch of tensors.

`forward_pass` in _model.py puts the stages in order. A stream and the ONNX export run that same
function with stages of their own.

"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from hiernn.nn._backends import interceptor
from hiernn.nn._bridge import POOLS, Bridge
from hiernn.nn._encoder import FORMS, Encoder, checked_field
from hiernn.nn._level import Level
from hiernn.nn._packed import Outputs, Rows, State, Wanted
from hiernn.nn._scores import RankingHead
from hiernn.nn._summary_nets import SummaryNets
from hiernn.ragged import GROUP_COPIES, Batch

Field = TypeVar("Field")  # an encoded field
Value = TypeVar("Value")  # a vector for each sample, group or item

# Reading twice makes a step a third slower, so a level that needs less than this is read whole.
_MOST_BYTES = 2**30
_PIECE_BYTES = 2**27


class Stages(Protocol[Field, Value]):
    """`depth` is always that of a level, where 0 is the outer one."""

    def encode(self, encoder: Encoder) -> list[Field]: ...

    def read(self, depth: int, level: Level, fields: list[Field], bridged: list[Value]) -> Value:
        """The level's output at each step, from its own fields and the bridge below it."""

    def bridge(self, depth: int, bridge: Bridge, steps: Value) -> Value:
        """A vector for each of the level's sequences."""

    def condense(self, encoder: Encoder, level: Level, bridge: Bridge) -> list[Value]:
        """What those three stages give for the inner level, if it must be read in pieces."""
        return []

    def vectors(self, field: Field) -> Value: ...

    def descend(self, depth: int, context: list[Value], steps: Value) -> list[Value]:
        """What each of the level's steps sees: its sequence's `context`, and its own output."""

    def score(self, head: nn.Module, context: list[Value], target_depth: int) -> Value:
        """The logits, in natural order."""

    def blend(self, nets: SummaryNets, logits: Value | None) -> Value:
        """The logits that the summaries give, mixed with the RNN's if it has a share."""


class BatchStages(Stages[Rows, Tensor]):
    """Values are rows in packed order.

    Args:
        wanted: for each level, what will be used of its `outputs`.
        outer_state: where the outer level starts, longest sequence first.
        only_pools_items: nothing but its bridge uses the inner level's steps.
    """

    def __init__(
        self,
        batch: Batch,
        dropout: nn.Module,
        wanted: Sequence[Wanted],
        outer_state: State = (),
        *,
        only_pools_items: bool = False,
    ) -> None:
        self._only_pools_items = only_pools_items
        self.outputs: dict[int, Outputs] = {}
        self._batch, self._plans, self._dropout = batch, batch._plans, dropout
        self._wanted, self._outer_state = wanted, outer_state

    def encode(self, encoder: Encoder) -> list[Rows]:
        return encoder(self._batch)

    def read(self, depth: int, level: Level, fields: list[Rows], bridged: list[Tensor]) -> Tensor:
        parts = [*fields, *map(Rows, bridged)]
        state = () if depth else self._outer_state
        self.outputs[depth] = level.read(parts, self._plans[depth], state, self._wanted[depth])
        return self.outputs[depth].steps

    def bridge(self, depth: int, bridge: Bridge, steps: Tensor) -> Tensor:
        pooled = self._dropout(bridge._move(self.outputs[depth], self._plans[depth]))
        has_copies = GROUP_COPIES in self._batch.fields and depth == len(self._plans) - 1
        return self._packed_groups(pooled) if has_copies else pooled

    def condense(self, encoder: Encoder, level: Level, bridge: Bridge) -> list[Tensor]:
        if not (self._only_pools_items and _is_too_large(self._batch, encoder, level)):
            return []

        def summarise(piece: Batch) -> Tensor:
            (plan,) = piece._plans
            return bridge._move(level.read(encoder(piece, 1), plan, (), self._wanted[-1]), plan)

        summaries = _in_pieces(summarise, self._batch, encoder, level)
        return [self._packed_groups(self._dropout(summaries))]

    def _packed_groups(self, pooled: Tensor) -> Tensor:
        """From a vector for each of the batch's innermost groups, in natural order."""
        if (places := self._batch.fields.get(GROUP_COPIES)) is not None:
            pooled = pooled.index_select(0, places)
        return self._plans[-2].pack(pooled)

    def vectors(self, field: Rows) -> Tensor:
        return field.expanded()

    def descend(self, depth: int, context: list[Tensor], steps: Tensor) -> list[Tensor]:
        steps = self._dropout(steps)
        return [*map(self._plans[depth].spread, context), steps]

    def score(self, head: nn.Module, context: list[Tensor], target_depth: int) -> Tensor:
        return self._logits(head, head(torch.cat(context, 1)), target_depth)

    def blend(self, nets: SummaryNets, logits: Tensor | None) -> Tensor:
        return nets.blend(nets(self._batch), logits)

    def _logits(self, output: nn.Module, packed: Tensor, target_depth: int) -> Tensor:
        values = self._plans[target_depth - 1].unpack(packed) if target_depth else packed
        if isinstance(output, RankingHead):  # Its `Scores` stand in for the logits.
            return cast(Tensor, output.scores(values, self._batch))
        return values


class SharedPastStages(BatchStages):
    """For samples that are cutoffs of the same histories: each group is read once. See `Pasts`."""

    def bridge(self, depth: int, bridge: Bridge, steps: Tensor) -> Tensor:
        if depth:
            pooled = super().bridge(depth, bridge, steps)
            # A group may be on several paths, so the level below could not put it in its place.
            is_placed = depth > 1 or (GROUP_COPIES in self._batch.fields and len(self._plans) == 2)
            return pooled if is_placed else self._plans[0].pack(pooled)
        pasts = self._batch._pasts
        assert pasts
        rows = pasts.segments.pack(steps)
        so_far = torch.cat([POOLS[name].so_far(bridge, rows, pasts) for name in bridge.pools], 1)
        return self._dropout(pasts.at_cutoffs(so_far))


class NextItemStages(BatchStages):
    """For a `NextItemHead`: an item must see nothing that comes after it, at any level."""

    def descend(self, depth: int, context: list[Tensor], steps: Tensor) -> list[Tensor]:
        plan, steps = self._plans[depth], self._dropout(steps)
        if depth == len(self._plans) - 1:
            # The head transforms the context once for each group, and then spreads it itself.
            return [*context, steps]
        # A group's own step has read all of its items, so they get the step before it.
        return [*map(plan.spread, context), self._previous(depth, steps)]

    def _previous(self, depth: int, steps: Tensor) -> Tensor:
        return self._plans[depth].previous(steps)

    def score(self, head: nn.Module, context: list[Tensor], target_depth: int) -> Tensor:
        *above, steps = context
        output = head.get_submodule("output")
        return self._logits(output, head(steps, above, self._plans[-1]), target_depth)


def _is_too_large(batch: Batch, encoder: Encoder, level: Level) -> bool:
    """A GPU reads any batch whole."""
    if interceptor() or batch.count(encoder.depth) * _item_bytes(encoder, level) <= _MOST_BYTES:
        return False
    return all(weight.is_cpu for weight in level.parameters())


def _in_pieces(
    summarise: Callable[[Batch], Tensor], batch: Batch, encoder: Encoder, level: Level
) -> Tensor:
    """The summaries of the innermost groups, in natural order, from a few of the groups at a time.

    The backward pass reads each piece again, with the same dropout masks, so memory follows the size
    of a piece and not that of the batch.
    """
    offsets, items = batch.offsets[-1], max(1, _PIECE_BYTES // _item_bytes(encoder, level))
    # This also refuses a field of the wrong length, whose pieces could look right.
    fields = [(spec, checked_field(spec, batch, encoder.depth)) for spec in encoder.specs]

    def read(first: int, end: int) -> Tensor:
        own = offsets[first : end + 1]
        start, stop = int(own[0]), int(own[-1])
        values = {spec.name: FORMS[spec.kind].between(whole, start, stop) for spec, whole in fields}
        return summarise(Batch(values, (own - start,)))

    run = partial(checkpoint, read, use_reentrant=False) if torch.is_grad_enabled() else read
    return torch.cat([run(*bounds) for bounds in _bounds(offsets.numpy(), items)])


def _item_bytes(encoder: Encoder, level: Level) -> int:
    """Roughly what is held for an item: its gates and states, and its input with a mask and a gradient."""
    return 4 * (6 * level.units + 3 * encoder.size)


def _bounds(offsets: np.ndarray, items: int) -> Iterator[tuple[int, int]]:
    """Runs of groups with at most so many items. A group that has more is a run by itself."""
    first = 0
    while first < len(offsets) - 1:
        end = max(first + 1, int(np.searchsorted(offsets, offsets[first] + items, "right")) - 1)
        yield first, end
        first = end
