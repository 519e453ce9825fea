"""Running a network on one sample as it arrives: a group at a time, or for text a token at a time."""

import copy
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from hiernn.nn._bridge import POOLS, Bridge, pool_named
from hiernn.nn._encoder import Encoder
from hiernn.nn._heads import NextItemHead
from hiernn.nn._level import Level, RecurrentLevel
from hiernn.nn._model import HierarchicalRNN, forward_pass
from hiernn.nn._packed import Outputs, Rows, State, Wanted, state_parts
from hiernn.nn._rnn import FusedRNNBase
from hiernn.nn._stages import BatchStages, NextItemStages
from hiernn.ragged import Batch, Plan, plan_even

# The outer RNN's state under `_RNN`, and what each of the head's pools carries under its name.
Carried = dict[str, list[Tensor]]
_RNN = "rnn"
OWN_HISTORY = "own_history"  # A stream of the next set keeps its totals for each class under this.
TALLY = "summaries"  # And a stream with summaries keeps their running statistics under this.
_LAST_STEP = "last_step"  # the outer level's latest output, which the next group's items see
_DTYPES = {
    _RNN: torch.float32,
    _LAST_STEP: torch.float32,
    OWN_HISTORY: torch.float64,
    TALLY: torch.float64,
}


def advance(
    network: HierarchicalRNN, batch: Batch, carried: Carried
) -> tuple[dict[str, Tensor], Carried]:
    """Each target's logits of the new groups in `batch`, or of the sample so far; and what to carry on."""
    is_next_item = any(isinstance(head.output, NextItemHead) for head in network.heads.values())
    stages = (_RunningItemStages if is_next_item else _RunningStages)(network, batch, carried)
    logits = forward_pass(network, stages)
    if not stages.outputs:  # The RNN has no share.
        return logits, {}
    return logits, {_RNN: list(stages.outputs[0].state)} | stages.pooled


def restore_carried(saved: Mapping[str, Sequence[object]]) -> Carried:
    """What `advance` carried, from the nested lists that its tensors were saved as."""
    carried = {}
    for name, parts in saved.items():
        dtype = _DTYPES.get(name) or pool_named(name).carried_dtype
        carried[name] = [torch.tensor(part, dtype=dtype) for part in parts]
    return carried


class _RunningStages(BatchStages):
    """The outer level and its pools go on from where the last batch left them."""

    def __init__(self, network: HierarchicalRNN, batch: Batch, carried: Carried) -> None:
        # A running pool reads the outer level's steps, and nothing else that it could produce.
        wanted, state = [Wanted(), *network._wanted[1:]], carried.get(_RNN, ())
        super().__init__(batch, network.dropout, wanted, state)
        self.pooled = {name: parts for name, parts in carried.items() if name not in _DTYPES}

    def encode(self, encoder: Encoder) -> list[Rows]:
        return super().encode(encoder) if encoder.specs else []  # On one group, even a call counts.

    def bridge(self, depth: int, bridge: Bridge, steps: Tensor) -> Tensor:
        if depth == 0 and len(steps):
            self.pooled = {
                name: POOLS[name].extend(bridge, steps, self.pooled.get(name, []))
                for name in bridge.pools
            }
        if depth or not self.pooled:
            return super().bridge(depth, bridge, steps)
        return torch.cat([self.pooled[name][0] for name in bridge.pools]).to(steps.dtype)[None]


class _RunningItemStages(_RunningStages, NextItemStages):
    def __init__(self, network: HierarchicalRNN, batch: Batch, carried: Carried) -> None:
        super().__init__(network, batch, carried)
        self._last_step = carried.get(_LAST_STEP)

    def _previous(self, depth: int, steps: Tensor) -> Tensor:
        if depth:
            return super()._previous(depth, steps)
        steps = torch.cat([*(self._last_step or [steps.new_zeros(1, steps.shape[1])]), steps])
        self.pooled[_LAST_STEP] = [steps[-1:]]
        return steps[:-1]


def frozen(network: HierarchicalRNN) -> HierarchicalRNN:
    """A copy for the CPU, in evaluation mode. Its outputs have no gradients."""
    network = copy.deepcopy(network).to("cpu", torch.float32).eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, FusedRNNBase) and module.backend == "triton":
            module.backend = "auto"
    for depth, level in enumerate(network.levels):
        if (
            isinstance(level, RecurrentLevel)
            and (rnn := level.direct_rnn())
            and rnn.backend != "torch"
        ):
            network.levels[depth] = _FrozenLevel(level)
    return network


class _FrozenLevel(Level):
    """On so little data, checking the weights at each call would double the network's time.

    They no longer change, so here that is done once.
    """

    def __init__(self, level: RecurrentLevel) -> None:
        from hiernn.nn._fused import FrozenLayer  # noqa: PLC0415  (it loads Numba)

        super().__init__()
        self.general, rnn = level, level.rnn
        directions = 1 + rnn.bidirectional
        weights = [getattr(rnn, name) for name in rnn._flat_weights_names]
        count = len(weights) // rnn.num_layers
        self._layers = []
        for index in range(rnn.num_layers):
            layer = FrozenLayer(rnn.mode, weights[index * count : (index + 1) * count], directions)
            self._layers.append((slice(index * directions, (index + 1) * directions), layer))
        self._parts = state_parts(rnn.mode)
        self._state_shape = (2, rnn.num_layers * directions, 1, rnn.hidden_size)

    def forward(self, rows: Rows, plan: Plan, state: State, wanted: Wanted) -> Outputs:
        values = rows.expanded().detach().contiguous().numpy()
        if plan.sequences != 1 or not len(values):
            return self.general(rows, plan, state, wanted)
        # On so little data, each NumPy call takes a fraction of the time of torch's.
        working = np.zeros(self._state_shape, np.float32)
        for index, given in enumerate(state):
            working[index] = given.numpy()
        for its_state, layer in self._layers:
            values = layer(values, working[0, its_state], working[1, its_state])
        final = [torch.from_numpy(working[index]) for index in range(self._parts)]
        maxima = torch.from_numpy(values.max(0, keepdims=True)) if wanted.maxima else None
        return Outputs(torch.from_numpy(values), final, maxima)


class TokenStepper:
    """Gives the logits of the training pass, carrying state so that no token is read twice.

    Args:
        ends_segment: for a model of two levels, whether a token ends its segment, given the token
            and its position in the segment.
    """

    def __init__(
        self, network: HierarchicalRNN, ends_segment: Callable[[int, int], bool] | None = None
    ) -> None:
        self._network, self._ends_segment = network, ends_segment
        self._one_step = plan_even((1, 1))
        self._inner_state: State = ()
        self._outer_state: State = ()
        self._segment: list[Tensor] = []
        head = network.head
        context_size = head.modulation.in_features if isinstance(head, NextItemHead) else 0
        self._context = torch.zeros(1, context_size)

    @torch.no_grad()
    def read(self, token: int) -> Tensor:
        """The logits of the token that follows this one."""
        network = self._network
        rows = network.encoders[-1].fields[0](torch.tensor([token]), None)
        inner = network.levels[-1](rows, self._one_step, self._inner_state, Wanted())
        self._inner_state = inner.state
        if self._ends_segment is None:
            return network.head(inner.steps)[0]
        logits = network.head(inner.steps, [self._context], self._one_step)[0]
        self._segment.append(inner.steps)
        if self._ends_segment(token, len(self._segment) - 1):
            self._close_segment()
        return logits

    def _close_segment(self) -> None:
        network, steps = self._network, torch.cat(self._segment)
        summary = network.bridges[1]._move(Outputs(steps), plan_even((1, len(steps))))
        outer = network.levels[0](Rows(summary), self._one_step, self._outer_state, Wanted())
        self._context, self._outer_state = outer.steps, outer.state
        self._segment, self._inner_state = [], ()
