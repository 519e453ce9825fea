"""One level of the model: the network that reads its sequences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor, nn

from hiernn.errors import HiernnError, suggest
from hiernn.nn._bridge import Pool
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
    final: Tensor | None  # (sequences, features), the top layer's last state, longest first
    state: Sequence[Tensor]  # each (layers * directions, sequences, hidden), longest first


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
        self, rows: Tensor, plan: Plan, state: Sequence[Tensor], wants_steps: bool
    ) -> LevelOutput:
        steps, state = self.rnn._run(rows, plan.step_sizes, state, plan.sequences, wants_steps)
        hidden = state[0]
        final = torch.cat([hidden[-2], hidden[-1]], 1) if self.rnn.bidirectional else hidden[-1]
        return LevelOutput(steps, final, state)


class UnorderedLevel(nn.Module):
    def __init__(self, input_size: int, spec: LevelSpec, dropout: float) -> None:
        super().__init__()
        size = spec.output_size
        self.layers = nn.Sequential(nn.Linear(input_size, size), nn.ReLU())
        for _ in range(spec.num_layers - 1):
            self.layers.extend([nn.Dropout(dropout), nn.Linear(size, size), nn.ReLU()])

    def forward(
        self, rows: Tensor, plan: Plan, state: Sequence[Tensor], wants_steps: bool
    ) -> LevelOutput:
        return LevelOutput(self.layers(rows), None, ())


def build_level(input_size: int, spec: LevelSpec, dropout: float, backend: Backend) -> nn.Module:
    if spec.cell == "none":
        return UnorderedLevel(input_size, spec, dropout)
    return RecurrentLevel(input_size, spec, dropout, backend)
