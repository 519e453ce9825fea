"""A step must never wait for a value from its device."""

import inspect
from unittest import mock

import numpy as np
import pytest
import torch
from lightning.pytorch.loops import _TrainingEpochLoop

from hiernn import HiernnError
from hiernn.ragged import PinnedBatch, delivered, unwrapped
from hiernn.training import TrainingModule, _scoring
from hiernn.training._optimizer import LazyAdamW, clip_gradients
from tests.data.helpers import load
from tests.future.events import TABLE, make_events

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


def on_meta(data):
    parcel = PinnedBatch.of(next(iter(data.train_dataloader())))
    return parcel.opened(parcel.buffer.to("meta"))


@pytest.fixture
def stand_in_rnn(monkeypatch):
    """The meta device has no values to read. It has no packed RNN either, so this gives the shapes."""

    def lstm(rows, step_sizes, state, *_):
        assert step_sizes.is_cpu
        return rows.new_empty(len(rows), 2 * state[0].shape[2]), *state

    monkeypatch.setattr(torch._VF, "lstm", lstm, raising=False)


@pytest.mark.parametrize(
    ("data", "task", "model"),
    [
        ({"target": "channel"}, {"class_weights": "balanced"}, {}),
        ({"target": "page"}, {}, {"head": {"crf": True}}),
        ({"target": "page", "target_kind": "set"}, {"name": "multilabel"}, {}),
        (
            {"target": "visits", "target_kind": "number"},
            {"name": "regression", "loss": "poisson"},
            {},
        ),
        ({"pretrains": True, "name_value": ["country", "amount"]}, {"name": "pretrain"}, {}),
    ],
)
def test_the_loss_reads_no_value_back(stand_in_rnn, data, task, model):
    events = make_events(0).assign(
        visits=lambda rows: rows.groupby("customer").visit.transform("size")
    )
    data = load(events, inputs=["amount", "time", "country"], **TABLE, **data)
    module = TrainingModule(data.schema, task=task, model=model).to("meta")
    batch = on_meta(data)
    total, count = unwrapped(module.tasks).loss(module.network(batch), batch, module.network.crf)
    assert (total.device.type, total.shape, count.shape) == ("meta", (), ())


@pytest.mark.parametrize("catalogue", [40, 2_000])
def test_the_loss_of_a_next_set_reads_no_value_back(stand_in_rnn, catalogue):
    draw = np.random.default_rng(0)
    records = [
        {"x": draw.integers(catalogue, size=(9, 20)).astype(str).tolist()} for _ in range(20)
    ]
    keys = {"target_shift": 1, "target_kind": "set", "ranks_sets": True, "categorical": "x"}
    data = load(records, inputs="x", target="x", **keys)
    model = {"outer": {"cell": "none"}}  # The stand-in has two directions, and a forecast has one.
    module = TrainingModule(data.schema, task={"name": "multilabel"}, model=model).to("meta")
    batch = on_meta(data)
    total, count = unwrapped(module.tasks).loss(module.network(batch), batch, None)
    total.backward()
    assert (total.device.type, count.device.type, total.shape) == ("meta", "meta", ())


def test_a_loss_is_checked_once_it_arrives_and_only_a_checkpoint_waits(monkeypatch):
    arrivals = [mock.Mock(**{"query.return_value": False}) for _ in range(103)]
    in_turn = iter(arrivals)
    monkeypatch.setattr(_scoring, "_sent_back", lambda value: (value, next(in_turn)))
    guard = _scoring.FiniteGuard()
    for step in range(100):
        guard.watch(torch.tensor(torch.nan if step == 3 else 1.0), [f"s{step}"], "The loss")
    for arrival in arrivals[:4]:
        arrival.query.return_value = True
    with pytest.raises(HiernnError, match="samples s3"):
        guard.watch(torch.ones(()), ["s100"], "The loss")
    guard.watch(torch.tensor(torch.inf), ["s101"], "The loss")
    assert not any(arrival.synchronize.called for arrival in arrivals)
    with pytest.raises(HiernnError, match="samples s101"):
        guard.check()
    assert arrivals[101].synchronize.called


def test_lightning_still_polls_by_the_method_that_is_replaced():
    assert "self._broadcast_sigterm_tensor()" in inspect.getsource(_TrainingEpochLoop.advance)


@pytest.mark.parametrize("pool", ["last", "first", "mean", "max", "attention"])
def test_the_forward_pass_reads_no_value_back(pool, stand_in_rnn):
    _, network, batch = network_and_batch("meta", pool)
    assert network(batch.to("meta")).shape == (len(batch), 2)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_a_cuda_step_makes_no_host_synchronisation(dtype):
    device = torch.device("cuda", 0)
    _, network, batch = network_and_batch(device, ["max", "attention"])
    optimizer, guard = LazyAdamW(network, 0.01, 0.0), _scoring.FiniteGuard()

    def step():
        (moved,) = delivered([PinnedBatch.of(batch).pin_memory()], device)
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            loss = torch.nn.functional.cross_entropy(network(moved), moved.target)
        guard.watch(loss, moved.ids, "The loss")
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
