"""One level of the model: the network that reads its sequences."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal, NamedTuple, TypedDict, cast, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from hiernn.errors import HiernnError, suggest
from hiernn.nn._backends import Backend, way_for
from hiernn.nn._bridge import PoolName
from hiernn.nn._cudnn import call_unnarrowed
from hiernn.nn._packed import (
    Outputs,
    Rows,
    State,
    Wanted,
    call_packed,
    join,
    joined_zero,
    unwrap_state,
    wrap_state,
)
from hiernn.nn._rnn import GRU, LSTM, RNN, Dropout, FusedRNNBase, dropout
from hiernn.ragged import Plan, plan_even

Cell = Literal["lstm", "gru", "rnn", "transformer", "cnn", "none", "set"]

_RNNS: dict[str, type[FusedRNNBase]] = {"lstm": LSTM, "gru": GRU, "rnn": RNN}
_TRIAL_STEPS = 12
_NARROW = 16  # With so few features, projecting every row costs less than looking up the results.
_RECURRENT = "weight_hh"  # how torch starts the name of a recurrent matrix


@dataclass(frozen=True, kw_only=True)
class LevelSpec:
    """The design of one level.

    Attributes:
        cell: "none" is for unordered sequences: each step goes through a feed-forward network
            alone. "set" also tells that network how many steps there are, and is for a level below
            the outer one. A class of your own is built, and called on a `PackedSequence`, as `nn.GRU` is.
        hidden_size: per direction. A "transformer" or a "cnn" is as wide as an RNN would be.
        residual: add each layer's output to its input, with layer norm. A "transformer" always does.
        pool: how the level's bridge makes one vector of a sequence. See `Bridge`.
    """

    cell: Cell | Callable[..., nn.Module] = "lstm"
    hidden_size: int = 128
    num_layers: int = 1
    bidirectional: bool = False
    pool: PoolName | Sequence[PoolName] = "last"
    residual: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.cell, str) and self.cell not in get_args(Cell):
            raise HiernnError(
                f"There is no cell '{self.cell}'. {suggest(self.cell, get_args(Cell))}"
            )

    @property
    def is_ordered(self) -> bool:
        return self.cell not in ("none", "set")

    @property
    def is_stack(self) -> bool:
        return self.residual or self.cell in ("transformer", "cnn")

    @property
    def output_size(self) -> int:
        return self.hidden_size * (1 + self.bidirectional)


class Noise(NamedTuple):
    """The rates of a level's regularisers. `HierarchicalRNN` describes each."""

    dropout: float
    locked_dropout: float
    weight_drop: float


class Level(nn.Module, ABC):
    """Reads a level's packed rows, from a `state` that is empty at the start of the sequences."""

    units: int  # of all its layers and directions

    @abstractmethod
    def forward(self, rows: Rows, plan: Plan, state: State, wanted: Wanted) -> Outputs: ...

    def read(self, parts: Sequence[Rows], plan: Plan, state: State, wanted: Wanted) -> Outputs:
        """As a call, given rows whose features are still in several `parts`."""
        return self(join(parts), plan, state, wanted)


class RecurrentLevel(Level):
    rnn: nn.RNNBase  # After `to_torch` it is torch's own, and may then be quantized.

    def __init__(self, input_size: int, spec: LevelSpec, noise: Noise, backend: Backend) -> None:
        super().__init__()
        self.noise = noise
        self.rnn = _RNNS[str(spec.cell)](
            input_size, spec.hidden_size, **_rnn_options(spec, noise), backend=backend
        )

    def forward(self, rows: Rows, plan: Plan, state: State, wanted: Wanted) -> Outputs:
        rows = _locked_dropout(rows, plan, self.training * self.noise.locked_dropout)
        rnn = self.direct_rnn()
        with self._weights_dropped(self.training * self.noise.weight_drop):
            steps = plan.step_sizes
            if rnn is not None and len(steps) and (way := way_for(rnn, rows.values, state)):
                outputs = rnn._run(way, rows, steps, state, plan.sequences, wanted, plan.layout)
            else:
                call = partial(call_unnarrowed, self.rnn)
                outputs = call_packed(self.rnn, call, rows.expanded(), plan, state)
        if not wanted.finals:
            return outputs
        hidden = outputs.state[0]
        finals = torch.cat([hidden[-2], hidden[-1]], 1) if self.rnn.bidirectional else hidden[-1]
        return outputs._replace(finals=finals)

    def direct_rnn(self) -> FusedRNNBase | None:
        """The RNN, if the kernels may run it without a call. Hooks, such as pruning's, need one."""
        rnn = self.rnn
        has_hooks = rnn._forward_pre_hooks or rnn._forward_hooks or rnn._backward_hooks
        return rnn if isinstance(rnn, FusedRNNBase) and not has_hooks else None

    @contextmanager
    def _weights_dropped(self, rate: float) -> Iterator[None]:
        """One mask on the recurrent matrices serves every step, so the time loop does not change."""
        if not rate:
            yield
            return
        rnn = self.rnn
        rnn._update_flat_weights()
        whole = rnn._flat_weights
        named = dict(zip(rnn._flat_weights_names, cast(list[Tensor], whole), strict=True))
        rnn._flat_weights = list((named | _dropped_weights(named, rate)).values())
        try:
            yield
        finally:
            rnn._flat_weights = whole


class ProjectingLevel(Level):
    """It begins with a linear layer, which `projected` applies to the parts with no need to join them."""

    @abstractmethod
    def forward(
        self, rows: Rows | Sequence[Rows], plan: Plan, state: State, wanted: Wanted
    ) -> Outputs: ...

    def read(self, parts: Sequence[Rows], plan: Plan, state: State, wanted: Wanted) -> Outputs:
        return self(parts, plan, state, wanted)


class UnorderedLevel(ProjectingLevel):
    def __init__(self, input_size: int, spec: LevelSpec, rate: float) -> None:
        super().__init__()
        size, self.counts = spec.output_size, spec.cell == "set"
        self.layers = nn.Sequential(nn.Linear(input_size + self.counts, size), nn.ReLU())
        for _ in range(spec.num_layers - 1):
            self.layers.extend([Dropout(rate), nn.Linear(size, size), nn.ReLU()])

    def forward(
        self, rows: Rows | Sequence[Rows], plan: Plan, state: State, wanted: Wanted
    ) -> Outputs:
        parts, (first, *others) = _parts(rows), self.layers
        if self.counts:  # Neither a maximum nor a mean shows this.
            ones = parts[0].values.new_ones(int(plan.step_sizes.sum()), 1)
            parts.append(Rows(plan.spread(plan.sum(ones).log())))
        steps = projected(parts, first)
        for layer in others:
            steps = layer(steps)
        return Outputs(steps)


def _parts(rows: Rows | Sequence[Rows]) -> list[Rows]:
    return [rows] if isinstance(rows, Rows) else list(rows)


def projected(rows: Rows | Sequence[Rows], linear: nn.Module) -> Tensor:
    """`linear` of each row. A token's embedding is projected once, and is never copied to its rows."""
    parts = _parts(rows)
    is_plain = type(linear) is nn.Linear and not (
        linear._forward_pre_hooks or linear._forward_hooks
    )
    if not (is_plain and any(part.terms for part in parts)):
        return linear(torch.cat([part.expanded() for part in parts], 1))
    assert isinstance(linear, nn.Linear)
    weights = linear.weight.split([part.values.shape[1] for part in parts], 1)
    lookups, columns, matrices = [], [], []
    for part, weight in zip(parts, weights, strict=True):
        if part.terms and weight.shape[1] > _NARROW:
            lookups.append(Rows(functional.linear(part.values, weight), part.terms).expanded())
        else:  # These share one product, since each would pass over all of the result.
            columns.append(part.expanded())
            matrices.append(weight)
    if not columns:
        return reduce(torch.add, [linear.bias, *lookups])
    total = functional.linear(torch.cat(columns, 1), torch.cat(matrices, 1), linear.bias)
    return reduce(Tensor.add_, lookups, total)


class UsersLevel(Level):
    """A user's own RNN, which need not know of empty sequences."""

    def __init__(self, rnn: nn.Module, input_size: int, size: int, noise: Noise) -> None:
        super().__init__()
        self.rnn, self._input_size, self._size, self.noise = rnn, input_size, size, noise

    @torch.no_grad()
    def looks_ahead(self) -> bool:
        """Whether an output changes with a later input. A copy is tried, so that nothing here changes."""
        trial = copy.deepcopy(self).to("cpu", torch.float32).eval()
        plan = plan_even((1, _TRIAL_STEPS))
        with torch.random.fork_rng(devices=[]):
            inputs, others = torch.randn(2, _TRIAL_STEPS, self._input_size)

            def outputs(seen: int) -> Tensor:
                rows = Rows(torch.cat([inputs[:seen], others[seen:]]))
                torch.default_generator.manual_seed(0)  # It may draw noise even in evaluation.
                return trial(rows, plan, (), Wanted()).steps

            whole = outputs(_TRIAL_STEPS)
            return any(
                not torch.allclose(outputs(seen)[:seen], whole[:seen], atol=1e-5, equal_nan=True)
                for seen in range(1, _TRIAL_STEPS)
            )

    def forward(self, rows: Rows, plan: Plan, state: State, wanted: Wanted) -> Outputs:
        inputs = _locked_dropout(rows, plan, self.training * self.noise.locked_dropout).expanded()
        if not len(inputs):
            return Outputs(joined_zero(inputs, self.rnn).expand(0, self._size), state)
        rnn: Callable[..., Any] = self.rnn
        if self.training and self.noise.weight_drop:
            dropped = _dropped_weights(dict(self.rnn.named_parameters()), self.noise.weight_drop)
            # This is refused only in training, so that a stored model always opens.
            if not dropped:
                raise HiernnError(
                    f"model.weight_drop applies to parameters whose names start with {_RECURRENT}, "
                    f"as in torch's RNNs, and {type(self.rnn).__name__} has none. Set it to 0."
                )
            rnn = partial(_call_with, self.rnn, dropped)
        initial = [wrap_state(state)] if state else []
        outputs, final = call_unnarrowed(rnn, PackedSequence(inputs, plan.step_sizes), *initial)
        if outputs.data.shape != (len(inputs), self._size):
            raise HiernnError(
                f"{type(self.rnn).__name__} should give packed outputs of shape "
                f"{(len(inputs), self._size)}, but gave {tuple(outputs.data.shape)}."
            )
        return Outputs(outputs.data, unwrap_state(final))


def plain_level(input_size: int, spec: LevelSpec, noise: Noise, backend: Backend) -> Level:
    if not isinstance(spec.cell, str):
        rnn = spec.cell(input_size, spec.hidden_size, **_rnn_options(spec, noise))
        return UsersLevel(rnn, input_size, spec.output_size, noise)
    if spec.is_ordered:
        return RecurrentLevel(input_size, spec, noise, backend)
    return UnorderedLevel(input_size, spec, noise.dropout)


class _RNNOptions(TypedDict):
    num_layers: int
    bidirectional: bool
    dropout: float


def _rnn_options(spec: LevelSpec, noise: Noise) -> _RNNOptions:
    return {
        "num_layers": spec.num_layers,
        "bidirectional": spec.bidirectional,
        "dropout": noise.dropout if spec.num_layers > 1 else 0.0,
    }


def _dropped_weights(weights: Mapping[str, Tensor], rate: float) -> dict[str, Tensor]:
    return {
        name: dropout(weight, rate, training=True)
        for name, weight in weights.items()
        if name.rpartition(".")[2].startswith(_RECURRENT)
    }


def _call_with(rnn: nn.Module, weights: dict[str, Tensor], *arguments: object) -> Any:
    return torch.func.functional_call(rnn, weights, arguments)


def _locked_dropout(rows: Rows, plan: Plan, rate: float) -> Rows:
    if not rate:
        return rows
    inputs = rows.expanded()
    masks = dropout(inputs.new_ones(plan.sequences, inputs.shape[1]), rate, training=True)
    return Rows(inputs * plan.spread(masks))
