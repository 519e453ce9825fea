import copy

import pytest
import torch
from torch.testing import assert_close

from hiernn import FieldSpec, Ragged
from hiernn.nn import HierarchicalRNN, LevelSpec
from hiernn.training._optimizer import (
    LazyAdamW,
    clip_gradients,
    frozen_copy,
    large_tables,
    update_average,
)


@pytest.mark.parametrize("sparse", [False, True])
def test_used_rows_follow_torchs_adamw_and_others_stand_still(sparse):
    ours = HierarchicalRNN(
        [FieldSpec("words", "token", 3_000)], 2, [LevelSpec(hidden_size=4)], embedding_size=4
    )
    stock, (table,) = copy.deepcopy(ours), large_tables(ours)
    table.sparse = sparse
    lazy = LazyAdamW(ours, 0.01, 0.1)
    plain = torch.optim.AdamW(stock.parameters(), 0.01, weight_decay=0.1)
    start = table.weight.detach().clone()

    def backward(model, tokens):
        model.zero_grad()
        model(Ragged.from_lists(tokens)).square().sum().backward()

    for _ in range(3):
        backward(ours, [[1, 2, 1], [3]])
        backward(stock, [[1, 2, 1], [3]])
        clip_gradients(ours, 0.01, "norm")
        assert torch.nn.utils.clip_grad_norm_(stock.parameters(), 0.01) > 0.01
        assert_close(
            table.weight.grad.to_dense(), large_tables(stock)[0].weight.grad, atol=1e-8, rtol=1e-3
        )
        lazy.step()
        plain.step()
    assert_close(table.weight[1:4], large_tables(stock)[0].weight[1:4])
    assert_close(ours.levels.state_dict(), stock.levels.state_dict())
    assert torch.equal(table.weight[4:], start[4:])

    before = table.weight.detach().clone()
    backward(ours, [[3]])
    lazy.step()
    assert (table.weight != before).any(1).nonzero().flatten().tolist() == [3]


@pytest.mark.parametrize("steps", [800, 8_000])
def test_the_average_trails_by_a_fixed_share_of_training(steps):
    network = torch.nn.Linear(1, 1).requires_grad_(False)
    average = frozen_copy(network)
    for step in range(1, steps + 1):
        network.bias.fill_(step)
        update_average(average, network, step)
    assert float(average.bias) / steps == pytest.approx(8 / 9, abs=0.01)
