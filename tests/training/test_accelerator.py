"""A step must never wait for a value from its device."""

import pytest
import torch

from hiernn.training import TrainingModule
from hiernn.training._optimizer import LazyAdamW, clip_gradients
from tests.data.helpers import load

RECORDS = [
    {
        "x": [list(range(i * 300, i * 300 + 290 + i)), []],
        "note": "a b c d",
        "age": i / 2,
        "y": i % 2,
    }
    for i in range(8)
]


def network_and_batch(device, pool):
    data = load(RECORDS, inputs=["x", "note", "age"], target="y")
    network = TrainingModule(data.schema, model={"bridge": {"pool": pool}}).network.to(device)
    return data, network, next(iter(data.train_dataloader()))


@pytest.mark.parametrize("pool", ["last", "first", "mean", "max", "attention"])
def test_the_forward_pass_reads_no_value_back(pool, monkeypatch):
    """The meta device has no values to read. It has no packed RNN either, so a stand-in gives the shapes."""

    def lstm(rows, step_sizes, state, *_):
        assert step_sizes.is_cpu
        return rows.new_empty(len(rows), 2 * state[0].shape[2]), *state

    monkeypatch.setattr(torch._VF, "lstm", lstm, raising=False)
    _, network, batch = network_and_batch("meta", pool)
    assert network(batch.to("meta")).shape == (len(batch), 2)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_a_cuda_step_makes_no_host_synchronisation(dtype):
    device = torch.device("cuda", 0)
    data, network, batch = network_and_batch(device, ["max", "attention"])
    optimizer = LazyAdamW(network, 0.01, 0.0)

    def step():
        moved = data.transfer_batch_to_device(batch, device, 0)
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            loss = torch.nn.functional.cross_entropy(network(moved), moved.target)
        loss.backward()
        clip_gradients(network, 1.0, "norm")
        optimizer.step()
        return loss

    step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
