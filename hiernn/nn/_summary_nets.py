"""The head's other half: a few small networks that read a history's running statistics.

They learn apart from the RNN, so they lose nothing when it overfits. Axes: rows (samples, or
groups if labels lie deeper), columns, members, hidden, outputs.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiernn.errors import HiernnError
from hiernn.nn._rnn import Dropout
from hiernn.ragged import SUMMARIES, Batch, FieldSpec, send

_MEMBERS, _HIDDEN, _EFFECT_SIZE = 4, 64, 5
_MOST_OUTPUTS = 256  # With more, the members' losses would cost more than the RNN, so there is one.

# Adam moves every weight at one rate. These are multiplied up, so that they learn in an epoch or two.
_CURVE_RATE, _GATE_RATE, _EFFECT_RATE = 20.0, 10.0, 10.0
_DIRECT_RATE = 0.1
# These are logarithms. A gate that closed further would only make denormal numbers, which are slow.
_GATE_LIMITS = (-6.0, 2.0)
_GATE_COST, _EFFECT_COST = 2.0, 0.5  # in nats, over the whole training set


class SummaryNets(nn.Module):
    """Each column passes through a learned curve and gate. Then each member reads them all.

    Args:
        columns: how many statistics a batch has in each row.
        fields: the inputs that a row has a single value of. Each token gets a few numbers of its
            own, its *effect*, which are held near zero until many rows support them.
        target_depth: that of the model.
        rnn_share: the RNN's weight in a blend. Validation sets it again.
        takes_last: its labels are per sample, but a batch has a row for each group, because another
            target's lie deeper. A sample's last row then covers its whole history.

    Attributes:
        anchor_weights: one for each statistic. Training puts a 1 at any that is a first guess at
            the logit.
    """

    bends = (-1.5, -0.5, 0.5, 1.5)  # the middles of a curve's pieces, which are 1 wide
    rnn_share: Tensor
    anchor_weights: Tensor

    def __init__(
        self,
        columns: int,
        fields: Sequence[FieldSpec],
        outputs: int,
        target_depth: int,
        dropout: float,
        rnn_share: float,
        *,
        takes_last: bool = False,
    ) -> None:
        super().__init__()
        self.statistics, self.target_depth, self.takes_last = columns, target_depth, takes_last
        self.vectors = [spec for spec in fields if spec.kind == "vector"]
        self.tokens = [spec for spec in fields if spec.kind == "token"]
        effects = _EFFECT_SIZE * len(self.tokens)
        width = columns + sum(spec.size for spec in self.vectors) + effects
        members = _MEMBERS if outputs <= _MOST_OUTPUTS else 1

        self.tables = nn.ParameterList(
            torch.randn(spec.size, _EFFECT_SIZE) / 100 for spec in self.tokens
        )
        self.slopes = nn.Parameter(torch.zeros(len(self.bends), width))
        self.gate_logs = nn.Parameter(torch.zeros(width))
        # Dropping a column erases it, unlike one feature of an embedding, so the rate is lower.
        self.dropout = Dropout(dropout / 2)
        self.first = nn.Linear(width, members * _HIDDEN)
        self.second = nn.Parameter(torch.randn(members, _HIDDEN, _HIDDEN) / _HIDDEN**0.5)
        self.last = nn.Parameter(torch.randn(members, _HIDDEN, outputs) / 4)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))
        # Two paths go straight to the logits: one from the columns, and one from the effects.
        self.direct = nn.Parameter(torch.zeros(width, outputs))
        self.spread = nn.Parameter(torch.randn(effects, outputs) / (2 * _EFFECT_SIZE) ** 0.5)
        self.register_buffer("rnn_share", torch.tensor(rnn_share))
        self.register_buffer("anchor_weights", torch.zeros(columns, 1))

    def forward(self, batch: Batch, samples: Tensor | None = None) -> Tensor:
        """The (members, targets, outputs) logits; of just some `samples`, if each has one label."""
        columns = self._columns(batch) if samples is None else self._columns(batch)[samples]
        bent = columns
        for bend, slopes in zip(self.bends, self.curves, strict=True):
            bent = bent.addcmul((columns - bend).clamp(-0.5, 0.5), slopes)
        inputs = self.dropout(bent) * self.gates
        hidden = functional.gelu(self.first(inputs)).unflatten(1, (-1, _HIDDEN))
        hidden = functional.gelu(hidden.transpose(0, 1) @ self.second)
        shared = inputs @ self.direct_weights + columns[:, self.first_effect :] @ self.spread
        shared = shared + columns[:, : self.statistics] @ self.anchor_weights
        logits = hidden @ self.last_weights + self.bias + shared

        for offsets in batch.offsets[1 : self.target_depth]:
            logits = _spread(logits, offsets, dim=1)
        return logits

    def blend(
        self, members: Tensor, rnn_logits: Tensor | None, share: Tensor | float | None = None
    ) -> Tensor:
        if rnn_logits is None:
            return members.mean(0)
        share = self.rnn_share if share is None else share
        return (1 - share) * members.mean(0) + share * rnn_logits

    def penalty(self) -> Tensor:
        """What the training set's summed loss is raised by, so more data outweighs it."""
        squares = sum((_EFFECT_RATE * table).square().sum() for table in self.tables)
        return _GATE_COST * self.gates.sum() + _EFFECT_COST * squares

    @property
    def is_alone(self) -> bool:
        """Whether the RNN has no share."""
        return not (self.rnn_share.is_meta or self.rnn_share)

    @property
    def effects(self) -> list[Tensor]:
        return [_EFFECT_RATE * table for table in self.tables]

    @property
    def first_effect(self) -> int:
        """The effects are the last columns."""
        return len(self.direct) - len(self.spread)

    @property
    def curves(self) -> Tensor:
        return _CURVE_RATE * self.slopes

    @property
    def gates(self) -> Tensor:
        return (_GATE_RATE * self.gate_logs).clamp(*_GATE_LIMITS).exp()

    @property
    def direct_weights(self) -> Tensor:
        return _DIRECT_RATE * self.direct

    @property
    def last_weights(self) -> Tensor:
        return self.last / _HIDDEN**0.5

    def _columns(self, batch: Batch) -> Tensor:
        if SUMMARIES not in batch.fields:
            raise HiernnError("This model reads summaries, so its batches must come from hiernn.")
        own = [self._by_row(batch, spec, batch.fields[spec.name]) for spec in self.vectors]
        for spec, table in zip(self.tokens, self.tables, strict=True):
            effects = _EFFECT_RATE * functional.embedding(batch.fields[spec.name], table)
            own.append(self._by_row(batch, spec, effects))
        rows = batch.fields[SUMMARIES]
        if self.takes_last:
            rows = batch._plans[0].last(batch._plans[0].pack(rows))
        return torch.cat([rows, *own], 1) if own else rows

    def _by_row(self, batch: Batch, spec: FieldSpec, values: Tensor) -> Tensor:
        is_above_rows = self.target_depth and spec.depth == 0
        return _spread(values, batch.offsets[0], dim=0) if is_above_rows else values


def _spread(values: Tensor, offsets: Tensor, dim: int) -> Tensor:
    """From a value for each sequence, one for each of its steps."""
    owners = torch.repeat_interleave(offsets.diff())
    return values.index_select(dim, send(owners, values.device))
