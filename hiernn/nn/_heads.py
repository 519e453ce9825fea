"""Heads: from what a target sees to its logits."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiernn.nn._crf import CRF
from hiernn.nn._rnn import Dropout
from hiernn.nn._summary_nets import SummaryNets
from hiernn.ragged import Batch, Plan


class Head(nn.Module):
    """What one target has to itself.

    Attributes:
        depth: that of its labels.
        output: maps what the target sees to its logits.
        summary_nets: their logits are blended with the RNN's. `model.summaries` adds them.
    """

    def __init__(self, depth: int, output: nn.Module, crf: CRF | None = None) -> None:
        super().__init__()
        self.depth, self.output, self.crf = depth, output, crf
        self.summary_nets: SummaryNets | None = None

    def probabilities(self, logits: Tensor, batch: Batch) -> Tensor:
        return self.crf.marginals(logits, batch) if self.crf else logits.softmax(-1)


class NextItemHead(nn.Module):
    """Predicts from the current group so far, in the light of what the levels above have finished.

    The inner RNN knows nothing of earlier groups. A linear head could only add the context's
    logits to the inner RNN's, so here the context scales and shifts a hidden layer instead.
    """

    def __init__(
        self,
        size: int,
        context_size: int,
        outputs: int,
        dropout: float,
        output: Callable[[int, int], nn.Module],
    ) -> None:
        super().__init__()
        self.hidden = nn.Linear(size, size)
        self.modulation = nn.Linear(context_size, 2 * size)
        self.dropout = Dropout(dropout)
        self.output = output(size, outputs)

    def forward(self, steps: Tensor, contexts: Sequence[Tensor], plan: Plan) -> Tensor:
        """`steps` has a row per item, and each of `contexts` a row per group."""
        scale, shift = map(plan.spread, self.modulation(torch.cat(list(contexts), 1)).chunk(2, 1))
        hidden = functional.gelu(torch.addcmul(shift, self.hidden(steps), scale + 1))
        return self.output(self.dropout(hidden))
