"""A cell of one's own, where the model must be causal."""

import pytest
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from hiernn.nn import HierarchicalRNN, LevelSpec


class Centred(nn.GRU):
    def forward(self, packed, state=None):
        outputs, state = super().forward(packed, state)
        return PackedSequence(outputs.data - outputs.data.mean(0), outputs.batch_sizes), state


@pytest.mark.parametrize(("cell", "looks_ahead"), [(nn.GRU, False), (Centred, True)])
def test_a_cell_that_reads_later_steps_is_found(cell, looks_ahead):
    model = HierarchicalRNN(3, 2, [LevelSpec(cell=cell, hidden_size=4, num_layers=2)], dropout=0.5)
    assert model.levels[0].looks_ahead() == looks_ahead
