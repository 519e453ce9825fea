"""Samplers, chunks, windows, pinning and the public collate function."""

import subprocess
import sys
import weakref
from collections import OrderedDict, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.testing import assert_close
from torch.utils.data import DataLoader

from hiernn import Batch, FieldSpec, HiernnError, Ragged
from hiernn.data import collate
from hiernn.data._sampler import Sampler
from hiernn.data._samples import cut_into_pieces
from hiernn.nn import HierarchicalRNN
from tests.data.helpers import content, decoded, load

RECORDS = [{"x": [[i] * (i % 4), [i, 1]], "y": i // 30} for i in range(60)]
KEYS = {"inputs": "x", "target": "y"}


def sampler(items, *sizes):
    return Sampler(SimpleNamespace(costs=items), *sizes, seed=0)


@settings(max_examples=100)
@given(
    items=st.lists(st.integers(0, 30), min_size=3, max_size=40),
    limits=st.sampled_from([(1, None), (4, None), (None, 20), (3, 20)]),
    chunks=st.integers(1, 3),
    world_size=st.integers(1, 4),
)
def test_ranks_share_each_sample_once_in_equal_steps_within_the_limits(
    items, limits, chunks, world_size
):
    items, (batch_size, max_items) = np.array(items), limits
    plans = [
        sampler(items, *limits, chunks).plan(2, rank, world_size) for rank in range(world_size)
    ]
    ranks = [
        [batch for chunk in plan for batch in np.split(chunk.units, chunk.bounds[1:-1])]
        for plan in plans
    ]
    batches = [batch for rank in ranks for batch in rank]
    assert sorted(np.concatenate(batches)) == list(range(len(items)))
    assert len({len(rank) for rank in ranks}) == 1
    assert all(len(batch) <= (batch_size or 99) for batch in batches)
    assert all(len(batch) == 1 or items[batch].sum() <= (max_items or 999) for batch in batches)


def test_ranks_get_similar_numbers_of_items():
    items = np.random.default_rng(0).lognormal(4, 0.7, 64).astype(int)
    loads = [items[sampler(items, 32, None).plan(0, rank, 2)[0].units].sum() for rank in (0, 1)]
    assert abs(loads[0] - loads[1]) < 0.02 * items.sum()


@pytest.mark.parametrize("chunks", [1, 3, 60])
def test_each_epoch_has_every_sample_once_in_a_new_order(chunks):
    data = load(RECORDS, chunks=chunks, **KEYS)
    orders = [
        [int(name) for batch in data.train_dataloader(epoch) for name in batch.ids]
        for epoch in (0, 1, 1)
    ]
    assert sorted(orders[0]) == sorted(orders[1]) == list(range(60))
    assert orders[0] != orders[1] == orders[2]
    assert (
        4 <= sum(index < 30 for index in orders[0][:20]) <= 16
    )  # although the file is sorted by label
    assert decoded(data) == decoded(load(RECORDS, **KEYS))


def test_only_the_current_chunk_is_held():
    batches = load(RECORDS, chunks=4, batch_size=5, **KEYS).train_dataloader().dataset
    for position in range(len(batches) - 1):
        batches[position]
        assert [len(chunk) for chunk in batches.epoch._resident.values()] == [15]


def test_a_chunk_is_let_go_when_training_stops_within_an_epoch():
    data = load(RECORDS, batch_size=5, **KEYS)
    batches = data.train_dataloader().dataset
    batches[0]
    chunk = weakref.ref(batches.epoch._resident[0])
    data.teardown("fit")
    assert chunk() is None


def test_the_default_number_of_chunks_follows_the_budget():
    data = load([{"x": [1] * 10_000}] * 90, inputs="x", chunk_megabytes=1)  # 3.6 MB
    assert len(data.train_dataloader().dataset.epoch._plan) == 4


def test_workers_give_the_same_batches_and_leave_the_random_state_alone():
    before = torch.get_rng_state()
    assert_close(
        content(load(RECORDS, chunks=2, num_workers=2, **KEYS)),
        content(load(RECORDS, chunks=2, **KEYS)),
    )
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says who sent a signal")
def test_a_worker_outlives_a_schedulers_signal_but_not_the_trainers():
    batches = iter(load(RECORDS, batch_size=2, num_workers=1, **KEYS).train_dataloader())
    next(batches)
    (worker,) = batches._workers
    subprocess.run(["sh", "-c", f"kill -TERM {worker.pid}"], check=True)
    assert len([next(batches) for _ in range(20)]) == 20
    worker.terminate()
    worker.join(10)
    assert worker.exitcode == 0


def long_sample(name, groups):
    return {
        "id": name,
        "age": groups / 2,
        "x": [[i] * (i % 3) for i in range(groups)],
        "note": [f"n{i} a b c" for i in range(groups)],
        "y": [i % 2 for i in range(groups)],
    }


def test_windows_lose_nothing_and_evaluation_sees_whole_samples():
    records = [long_sample("a", 150), long_sample("b", 0), long_sample("c", 7)]
    data = load(
        records, val=records, id="id", inputs=["x", "note", "age"], target="y", batch_size=1
    )
    whole = decoded(data, data.val_dataloader())
    windows = [pair for batch in data.train_dataloader() for pair in decoded(data, [batch]).items()]
    assert sorted(len(window["x"]) for _, window in windows) == [0, 7, 50, 50, 50]
    for name, window in windows:
        start = whole[name]["note"].index(window["note"][0]) if window["note"] else 0
        assert window.pop("age") == whole[name]["age"]
        assert window == {key: whole[name][key][start : start + len(window["x"])] for key in window}
    assert len({window["note"][0][0] for name, window in windows if name == "a"}) == 3


def test_truncation_keeps_the_latest_groups_and_is_counted(caplog):
    caplog.set_level("INFO")
    data = load(
        [long_sample("a", 6), long_sample("b", 1)], id="id", inputs="x", target="y", truncate=2
    )
    assert decoded(data)["a"] == {"x": [["4"], ["5", "5"]], "target": [0, 1]}
    assert "shortens 1 samples, leaving out 3 items" in caplog.text


@pytest.mark.parametrize(
    ("groups", "labels", "warned"),
    [
        ([[1] * 4] * 3, 1, False),
        ([[1] * 12], 1, True),
        ([[1]] * 12, 1, True),
        ([[1] * 4] * 3, [[0, 1] * 2] * 3, True),
    ],
    ids=["small groups", "a huge group", "very many groups", "labels per item"],
)
def test_a_sample_that_cannot_be_read_in_pieces_is_warned_of(
    caplog, monkeypatch, groups, labels, warned
):
    monkeypatch.setattr("hiernn.data._sampler._USUAL_MAX_ITEMS", 10)
    short = {"x": [[2]], "y": 0 if labels == 1 else [[0]]}
    load([{"x": groups, "y": labels}, short], **KEYS).train_dataloader()
    assert ("one sample has 12 steps" in caplog.text) == warned


def tensors_of(batch):
    """Those bound for the device, and those that stay on the host."""
    plans = [
        (name, value)
        for plan in batch._plans
        for name, value in vars(plan).items()
        if torch.is_tensor(value)
    ]
    bound = [
        batch.fields["x"],
        batch.target,
        *(value for name, value in plans if name != "step_sizes"),
    ]
    return bound, [*batch.offsets, *(value for name, value in plans if name == "step_sizes")]


@pytest.fixture
def pinned(monkeypatch):
    """Stands in for an accelerator, without which the loader would skip pinning."""
    copies = []

    def pin_memory(tensor, *_):
        copies.append(tensor.clone())
        return copies[-1]

    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    return lambda tensor: any(tensor is copy for copy in copies)


@pytest.mark.parametrize("pin_memory", [True, False])
def test_the_loader_pins_what_goes_to_the_device_and_changes_nothing(pinned, pin_memory):
    batch = next(iter(load(RECORDS, pin_memory=pin_memory, **KEYS).train_dataloader()))
    plain = next(iter(load(RECORDS, pin_memory=False, **KEYS).train_dataloader()))
    bound, hosted = tensors_of(batch)
    assert (type(batch), batch.ids) == (Batch, plain.ids)
    assert_close(tensors_of(batch), tensors_of(plain))
    assert [pinned(tensor) for tensor in bound] == [pin_memory] * len(bound)
    assert not any(map(pinned, hosted))


def test_pinning_keeps_any_structure(pinned):
    one, pair = torch.ones(1), namedtuple("Pair", "a b")
    packed = pack_sequence([torch.ones(1), torch.ones(2)], enforce_sorted=False)
    fields = {
        "packed": packed,
        "tuple": (one, None),
        "named": pair(one, "s"),
        "list": [one],
        "map": OrderedDict(a=one),
        "none": None,
    }
    result = Batch(fields, ([0, 1],)).pin_memory().fields
    assert {name: type(value) for name, value in result.items()} == {
        name: type(value) for name, value in fields.items()
    }
    assert (result["tuple"][1], result["named"].b) == (None, "s")
    assert isinstance(result["packed"], PackedSequence)
    assert [pinned(part) for part in result["packed"]] == [True, False, True, True]
    assert all(
        map(pinned, [result["tuple"][0], result["named"].a, result["list"][0], result["map"]["a"]])
    )


def test_a_transfer_is_non_blocking_and_leaves_step_sizes_on_the_host(monkeypatch):
    batch, flags, move = next(iter(load(RECORDS, **KEYS).train_dataloader())), [], torch.Tensor.to
    monkeypatch.setattr(
        torch.Tensor,
        "to",
        lambda tensor, **options: flags.append(options["non_blocking"]) or move(tensor, **options),
    )
    bound, hosted = tensors_of(batch.to(torch.device("meta")))
    assert all(tensor.is_meta for tensor in bound)
    assert all(tensor.is_cpu for tensor in hosted)
    assert flags == [True] * len(bound)


def test_a_cast_touches_only_floats():
    cast = Batch({"x": torch.ones(2), "ids": torch.tensor([1, 2])}, ([0, 2],)).to(torch.bfloat16)
    assert [values.dtype for values in cast.fields.values()] == [torch.bfloat16, torch.int64]


@pytest.mark.cuda
def test_pinned_batches_reach_the_gpu():
    batch = next(iter(load(RECORDS, **KEYS).train_dataloader()))
    assert all(tensor.is_pinned() for tensor in tensors_of(batch)[0])
    bound, hosted = tensors_of(batch.to("cuda"))
    assert all(tensor.is_cuda for tensor in bound)
    assert all(tensor.is_cpu for tensor in hosted)
    assert_close(bound, tensors_of(batch)[0], check_device=False)


def test_collate_serves_a_users_own_loader():
    samples = [([[1, 2], [3]], [0, None]), ([], []), ([[4]], [1])]
    (batch,) = DataLoader(samples, batch_size=3, collate_fn=collate)
    model = HierarchicalRNN([FieldSpec("words", "token", 5)], 2, target_depth=1)
    assert batch.target.tolist() == [0, -100, 1]
    assert_close(model(batch), model(Ragged.from_lists([inputs for inputs, _ in samples])))


def test_collate_takes_named_fields_tensors_and_vectors():
    batch = collate(
        [{"frames": [torch.ones(2, 3), torch.ones(1, 3)], "speaker": [1, 2], "age": 0.5}]
    )
    assert {name: tuple(values.shape) for name, values in batch.fields.items()} == {
        "frames": (3, 3),
        "speaker": (2,),
        "age": (1,),
    }
    assert collate([[[1.0, 2.0], [3.0, 4.0]]], levels=1).fields["values"].shape == (2, 2)
    assert len(collate([], levels=2).offsets) == 2
    with pytest.raises(HiernnError, match="lists of the target"):
        collate([([[1], [2]], [0])])


@pytest.mark.parametrize(
    ("sizes", "pieces"),
    [([], [[]]), ([9], [[9]]), ([1, 2, 1, 3, 9, 1, 1], [[1, 2], [1, 3], [9, 1, 1]])],
)
def test_a_new_piece_begins_when_the_running_total_passes_a_multiple(sizes, pieces):
    assert [sizes[piece] for piece in cut_into_pieces(np.cumsum(sizes), 4)] == pieces
