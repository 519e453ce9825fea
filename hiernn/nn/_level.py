"""One level of the model: the network that reads its sequences."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from hiernn.errors import HiernnError, suggest
from hiernn.nn._bridge import Pool
from hiernn.nn._dropout import Dropout
from hiernn.nn._packed import Rows, Wanted
from hiernn.nn._rnn import GRU, LSTM, RNN, Backend, FusedRNNBase
from hiernn.ragged._plan import Plan

Cell = Literal["lstm", "gru", "rnn", "none"]

_RNNS: dict[str, type[FusedRNNBase]] = {"lstm": LSTM, "gru": GRU, "rnn": RNN}


@dataclass(frozen=True, kw_only=True)
class LevelSpec:
    """The design of one level.

    Attributes:
        cell: "none" is for unordered sequences: each step goes through a feed-forward network alone.
        hidden_size: per direction.
        pool: how the level's bridge makes one vector of a sequence. See `Bridge`.
    """

    cell: Cell = "lstm"
    hidden_size: int = 128
    num_layers: int = 1
    bidirectional: bool = False
    pool: Pool | Sequence[Pool] = "last"

    def __post_init__(self) -> None:
        if self.cell not in get_args(Cell):
            raise HiernnError(
                f"There is no cell '{self.cell}'. {suggest(self.cell, get_args(Cell))}"
            )

    @property
    def output_size(self) -> int:
        return self.hidden_size * (1 + self.bidirectional)


class LevelOutput(NamedTuple):
    steps: Tensor  # (rows, features), packed; it may have no rows if they were not wanted
    state: Sequence[Tensor]  # each (layers * directions, sequences, hidden), longest first
    pooled: dict[
        str, Tensor
    ]  # (sequences, features), longest first: pools that came with the steps


class RecurrentLevel(nn.Module):
    def __init__(self, input_size: int, spec: LevelSpec, dropout: float, backend: Backend) -> None:
        super().__init__()
        self.rnn = _RNNS[spec.cell](
            input_size,
            spec.hidden_size,
            spec.num_layers,
            bidirectional=spec.bidirectional,
            dropout=dropout if spec.num_layers > 1 else 0.0,
            backend=backend,
        )

    def forward(
        self, rows: Rows, plan: Plan, state: Sequence[Tensor], uses: Collection[str]
    ) -> LevelOutput:
        """`uses` are the pools that will be taken of the result, and "steps" if it is read whole."""
        wanted = Wanted(steps=bool(set(uses) - {"last", "max"}), maxima="max" in uses)
        steps, state, maxima = self.rnn._run(rows, plan.step_sizes, state, plan.sequences, wanted)
        pooled = {} if maxima is None else {"max": maxima}
        if "last" in uses:
            hidden = state[0]
            pooled["last"] = (
                torch.cat([hidden[-2], hidden[-1]], 1) if self.rnn.bidirectional else hidden[-1]
            )
        return LevelOutput(steps, state, pooled)


class UnorderedLevel(nn.Module):
    def __init__(self, input_size: int, spec: LevelSpec, dropout: float) -> None:
        super().__init__()
        size = spec.output_size
        self.layers = nn.Sequential(nn.Linear(input_size, size), nn.ReLU())
        for _ in range(spec.num_layers - 1):
            self.layers.extend([Dropout(dropout), nn.Linear(size, size), nn.ReLU()])

    def forward(
        self, rows: Rows, plan: Plan, state: Sequence[Tensor], uses: Collection[str]
    ) -> LevelOutput:
        return LevelOutput(self.layers(rows.expanded()), (), {})


def build_level(input_size: int, spec: LevelSpec, dropout: float, backend: Backend) -> nn.Module:
    if spec.cell == "none":
        return UnorderedLevel(input_size, spec, dropout)
    return RecurrentLevel(input_size, spec, dropout, backend)
