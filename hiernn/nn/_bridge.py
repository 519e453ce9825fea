"""The bridge from one level's outputs to the next level's inputs, and its pools.

A pool makes one vector of a sequence's steps. A new one is a class here, a name in `PoolName` and
`POOLS`, and a line in the ONNX export's table.

"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from hiernn.errors import HiernnError, suggest
from hiernn.nn._packed import Outputs, Wanted
from hiernn.nn._packing import plan_of, plan_packing
from hiernn.ragged import Pasts, Plan, Ragged, plan_even, plan_levels, widest_float

PoolName = Literal["last", "first", "mean", "max", "attention"]


class Bridge(nn.Module):
    """Slices one vector from each group, regroups the vectors, and permutes them for the next RNN.

    Args:
        pool: how a group's steps become one vector; or several ways, whose results are joined.
            An empty group gives zeros.
        size: the features of a step. Only "attention" needs it.
        bidirectional: the steps come from a bidirectional RNN, so "last" joins the forward half
            of the last step with the backward half of the first.

    >>> steps = torch.randn(4, 6, 9, 32)  # (batch, outer, inner, hidden)
    >>> Bridge("last")(steps).shape  # (outer, batch, hidden), a view of `steps`
    torch.Size([6, 4, 32])
    >>> Bridge("mean")(Ragged.from_lists([[[1.0, 3.0], []], [[5.0]]])).to_lists()
    [[2.0, 0.0], [5.0]]
    """

    pools: tuple[str, ...]
    bidirectional: bool
    score: nn.Sequential  # only with attention

    def __init__(
        self,
        pool: PoolName | Sequence[PoolName] = "last",
        size: int | None = None,
        *,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self.pools = (pool,) if isinstance(pool, str) else tuple(pool)
        self.bidirectional = bidirectional
        if not self.pools:
            raise HiernnError(f"A bridge needs at least one pool: {', '.join(POOLS)}.")
        for name in dict.fromkeys(self.pools):
            pool_named(name).add_weights(self, size)

    def forward(
        self, steps: Tensor | PackedSequence | Ragged, lengths: Sequence[int] | Tensor | None = None
    ) -> Tensor | PackedSequence | Ragged:
        """Bridge the outputs of an inner RNN, in any of three forms.

        A dense (batch, outer, inner, features) tensor gives (outer, batch, features).
        A `PackedSequence` of all the groups, with the `lengths` of the samples in groups, gives a
        `PackedSequence` of the samples. A `Ragged` loses its innermost level; if that is its only
        one, the result is a (samples, features) tensor.
        """
        if isinstance(steps, PackedSequence) == (lengths is None):
            raise HiernnError(
                "Give `lengths`, the number of groups in each sample, with a "
                "PackedSequence and with no other input."
            )
        if isinstance(steps, PackedSequence):
            assert lengths is not None
            return self._bridge_packed(steps, lengths)
        if isinstance(steps, Ragged):
            return self._bridge_ragged(steps)
        return self._bridge_dense(steps)

    def _wanted(self, *, steps: bool) -> Wanted:
        """What the pools need from the level's RNN, and its `steps` too if the caller reads them."""
        each = [Wanted(steps=steps), *(POOLS[name].wants for name in self.pools)]
        return Wanted(*map(any, zip(*each, strict=True)))

    def _move(self, outputs: Outputs, plan: Plan) -> Tensor:
        """From a level's packed outputs to the next level's packed inputs."""
        pooled = []
        for name in self.pools:
            pool = POOLS[name]
            ready = pool.ready(outputs)
            pooled.append(
                pool.reduce(self, outputs.steps, plan) if ready is None else plan.unsort(ready)
            )
        return pooled[0] if len(pooled) == 1 else torch.cat(pooled, 1)

    def _bridge_dense(self, steps: Tensor) -> Tensor:
        if steps.dim() != 4:
            raise HiernnError(
                f"Expected (batch, outer, inner, features), but got {tuple(steps.shape)}."
            )
        batch, outer, inner, _ = steps.shape
        if not inner:
            return steps.sum(2).repeat(1, 1, len(self.pools)).transpose(0, 1)
        if len(self.pools) == 1 and (step := POOLS[self.pools[0]].sole_step(self)) is not None:
            return steps[:, :, step].transpose(0, 1)
        # This packing copies nothing if `steps` is a view of an RNN's time-major outputs.
        rows = steps.movedim(2, 0).flatten(0, 2)
        pooled = self._move(Outputs(rows), plan_even((batch * outer, inner)))
        return pooled.unflatten(0, (batch, outer)).transpose(0, 1)

    def _bridge_packed(
        self, steps: PackedSequence, lengths: Sequence[int] | Tensor
    ) -> PackedSequence:
        outer, order = plan_packing(lengths, enforce_sorted=False)
        if len(outer.owners) != steps.batch_sizes[0]:
            raise HiernnError(
                f"`lengths` adds up to {len(outer.owners)} groups, but there are {int(steps.batch_sizes[0])}."
            )
        inner = plan_of(steps, torch.as_tensor(outer.packing).numpy())
        device = steps.data.device
        pooled = self._move(Outputs(steps.data), inner.to(device))
        return PackedSequence(pooled, outer.step_sizes, order.to(device))

    def _bridge_ragged(self, steps: Ragged) -> Ragged | Tensor:
        values = steps.values
        if values.dim() > 2 or not values.is_floating_point():
            raise HiernnError(
                f"Expected (items, features) floats, but got {tuple(values.shape)} of {values.dtype}."
            )
        plan = plan_levels(steps.offsets[-1:])[0].to(values.device)
        rows = plan.pack(values.unsqueeze(1) if values.dim() == 1 else values)
        pooled = self._move(Outputs(rows), plan)
        if values.dim() == 1:
            pooled = pooled.squeeze(1)
        return Ragged(pooled, steps.offsets[:-1]) if len(steps.offsets) > 1 else pooled

    def extra_repr(self) -> str:
        return ", ".join(self.pools)


class Pool(ABC):
    """It has no state: the bridge that uses it holds any weights."""

    wants = Wanted()  # what the level's RNN must produce for it
    needs_order = False  # it makes sense only after a level whose steps have seen each other
    carried_dtype = torch.float32

    def add_weights(self, bridge: Bridge, size: int | None) -> None:
        """Give `bridge` the modules that this pool needs for steps of `size` features."""
        return

    def sole_step(self, bridge: Bridge) -> int | None:
        """The index of the step that is the whole result, if one is. Dense steps then give a view."""
        return None

    def ready(self, outputs: Outputs) -> Tensor | None:
        """The result, longest sequence first, if the RNN has found it on the way."""
        return None

    @abstractmethod
    def reduce(self, bridge: Bridge, rows: Tensor, plan: Plan) -> Tensor:
        """From packed rows, a vector for each sequence in parent order; zeros for an empty one."""

    @abstractmethod
    def so_far(self, bridge: Bridge, rows: Tensor, pasts: Pasts) -> Tensor:
        """From rows packed by segment, a vector for each segment's path up to that segment's end."""

    @abstractmethod
    def extend(self, bridge: Bridge, steps: Tensor, carried: list[Tensor]) -> list[Tensor]:
        """What to carry once one sequence has grown by `steps`. Its first tensor is the result.

        `carried` is what the last call returned, and is empty at first.
        """


class Last(Pool):
    """Of a bidirectional RNN: the last step's forward half, and the first step's backward half."""

    wants = Wanted(steps=False, finals=True)
    needs_order = True

    def sole_step(self, bridge: Bridge) -> int | None:
        return None if bridge.bidirectional else -1

    def ready(self, outputs: Outputs) -> Tensor | None:
        return outputs.finals

    def reduce(self, bridge: Bridge, rows: Tensor, plan: Plan) -> Tensor:
        if not bridge.bidirectional:
            return plan.last(rows)
        if rows.shape[1] % 2:
            raise HiernnError(
                f"Bidirectional steps have two halves, but these have {rows.shape[1]} features."
            )
        forward, backward = rows.chunk(2, 1)
        return torch.cat([plan.last(forward), plan.first(backward)], 1)

    def so_far(self, bridge: Bridge, rows: Tensor, pasts: Pasts) -> Tensor:
        return pasts.segments.last(rows)

    def extend(self, bridge: Bridge, steps: Tensor, carried: list[Tensor]) -> list[Tensor]:
        return [steps[-1]]


class First(Pool):
    needs_order = True

    def sole_step(self, bridge: Bridge) -> int:
        return 0

    def reduce(self, bridge: Bridge, rows: Tensor, plan: Plan) -> Tensor:
        return plan.first(rows)

    def so_far(self, bridge: Bridge, rows: Tensor, pasts: Pasts) -> Tensor:
        return pasts.accumulate(pasts.segments.first(rows), lambda grid: grid[:1].expand_as(grid))

    def extend(self, bridge: Bridge, steps: Tensor, carried: list[Tensor]) -> list[Tensor]:
        return carried or [steps[0]]


class Max(Pool):
    wants = Wanted(steps=False, maxima=True)

    def ready(self, outputs: Outputs) -> Tensor | None:
        return outputs.maxima

    def reduce(self, bridge: Bridge, rows: Tensor, plan: Plan) -> Tensor:
        return plan.max(rows)

    def so_far(self, bridge: Bridge, rows: Tensor, pasts: Pasts) -> Tensor:
        return pasts.accumulate(pasts.segments.max(rows), lambda grid: grid.cummax(0).values)

    def extend(self, bridge: Bridge, steps: Tensor, carried: list[Tensor]) -> list[Tensor]:
        highest = steps.amax(0)
        return [torch.maximum(carried[0], highest) if carried else highest]


class Mean(Pool):
    wants = Wanted(steps=False, means=True)
    carried_dtype = torch.float64  # In float32, rounding would add up over a long stream.

    def ready(self, outputs: Outputs) -> Tensor | None:
        return outputs.means

    def reduce(self, bridge: Bridge, rows: Tensor, plan: Plan) -> Tensor:
        return plan.mean(rows)

    def so_far(self, bridge: Bridge, rows: Tensor, pasts: Pasts) -> Tensor:
        return self._weighted_so_far(rows, torch.ones_like(rows[:, :1], dtype=torch.float32), pasts)

    def _weighted_so_far(self, rows: Tensor, weights: Tensor, pasts: Pasts) -> Tensor:
        sums = pasts.segments.sum(torch.cat([rows * weights, weights], 1))
        totals = pasts.accumulate(sums, lambda grid: grid.cumsum(0))
        return (totals[:, :-1] / totals[:, -1:]).to(rows.dtype)

    def extend(self, bridge: Bridge, steps: Tensor, carried: list[Tensor]) -> list[Tensor]:
        return self._extend_weighted(steps, steps.new_zeros(len(steps)), carried)

    def _extend_weighted(
        self, steps: Tensor, log_weights: Tensor, carried: list[Tensor]
    ) -> list[Tensor]:
        """The weighted mean of all the steps so far, and the logarithm of their total weight."""
        steps, log_weights = steps.to(self.carried_dtype), log_weights.to(self.carried_dtype)
        if carried:
            # The earlier steps count as a single step that has their total weight.
            mean, log_total = carried
            steps = torch.cat([mean[None], steps])
            log_weights = torch.cat([log_total[None], log_weights])
        return [log_weights.softmax(0) @ steps, log_weights.logsumexp(0)]


class Attention(Mean):
    """A mean whose weights are the softmax of a learned score for each step."""

    wants = Wanted()

    def ready(self, outputs: Outputs) -> None:
        return None

    def add_weights(self, bridge: Bridge, size: int | None) -> None:
        if size is None:
            raise HiernnError("Attention has weights, so give Bridge the `size` of a step.")
        bridge.score = nn.Sequential(
            nn.Linear(size, size), nn.Tanh(), nn.Linear(size, 1, bias=False)
        )

    def reduce(self, bridge: Bridge, rows: Tensor, plan: Plan) -> Tensor:
        return plan.sum(rows * plan.softmax(bridge.score(rows)).to(rows.dtype))

    def so_far(self, bridge: Bridge, rows: Tensor, pasts: Pasts) -> Tensor:
        # A softmax would subtract the highest score, which may be a later one. Doubles need no shift.
        scores = bridge.score(rows).to(widest_float(rows.device))
        return self._weighted_so_far(rows, scores.exp(), pasts)

    def extend(self, bridge: Bridge, steps: Tensor, carried: list[Tensor]) -> list[Tensor]:
        return self._extend_weighted(steps, bridge.score(steps)[:, 0], carried)


POOLS: dict[str, Pool] = {
    "last": Last(),
    "first": First(),
    "mean": Mean(),
    "max": Max(),
    "attention": Attention(),
}


def pool_named(name: str) -> Pool:
    if name not in POOLS:
        raise HiernnError(f"There is no pool '{name}'. {suggest(name, POOLS)}")
    return POOLS[name]
