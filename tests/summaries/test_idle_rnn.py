"""An RNN that has no share stops, and the summaries go on from their table."""

import os
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import torch
from lightning.pytorch import Trainer

import hiernn
from hiernn import HiernnError
from hiernn.data import DataModule
from hiernn.data._summaries.reader import SummaryReader
from hiernn.nn import HierarchicalRNN
from hiernn.ragged import SUMMARIES
from hiernn.training import StopIdleRNN, _blend, _idle_rnn, read_curves
from tests.conftest import TINY
from tests.future.events import INPUTS, JOB, QUESTION, TABLE, make_events
from tests.summaries.test_runs import PLANTED, planted, share_of
from tests.summaries.test_training import QUIET, data_and_module
from tests.workflows.test_resume import assert_resumes_exactly

SUMS = [*TINY, *PLANTED.split(), "data.train=sums.csv", "data.batch_size=7", "trainer.max_epochs=3"]


@pytest.fixture
def short_trial(monkeypatch):
    for kind in ("_TRIAL_STEPS", "_TRIAL_ITEMS", "_TRIAL_QUESTIONS"):
        monkeypatch.setattr(_idle_rnn, kind, 1)
    for kind in ("STEPS", "LABELS"):
        monkeypatch.setattr(_idle_rnn, f"_FEWEST_{kind}_BETWEEN_CHECKS", 1)
    planted(lambda kinds, amounts: bool(amounts[kinds == "a"].sum() > 6)).to_csv("sums.csv")


def calls_of(monkeypatch, owner, name):
    method, calls = getattr(owner, name), []
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or method(*a, **k))
    return calls


@pytest.mark.usefixtures("short_trial")
def test_an_rnn_with_no_share_stops_unless_the_key_says():
    for stops, checks in ((True, 1 + 4 + 4), (False, 3)):
        run = hiernn.train([*SUMS, f"early_stopping.rnn={stops}", "early_stopping.patience=null"])
        assert share_of(run) == 0
        assert run.metrics["val/auroc"] > 0.9
        rows = read_curves(run.path)
        assert len(rows) == checks
        assert (rows[-1]["items_per_second"] == 0) == stops


@pytest.mark.usefixtures("short_trial")
def test_a_run_resumes_exactly_once_its_rnn_is_stopped(monkeypatch):
    assert_resumes_exactly(SUMS, monkeypatch, step=23)
    assert read_curves(Path("run"))[-1]["items_per_second"] == 0


@pytest.mark.usefixtures("short_trial")
def test_the_rnn_goes_on_where_the_summaries_find_nothing():
    draw = np.random.default_rng(1)
    table = planted(lambda *_: draw.random() < 0.5)
    run = hiernn.train([*SUMS, "data.train=null", "trainer.max_epochs=2"], data=table)
    assert all(row["items_per_second"] for row in read_curves(run.path))


def test_an_rnn_that_never_trained_gives_no_embeddings():
    make_events(0).to_csv("events.csv", index=False)
    model = hiernn.load(hiernn.train([*JOB, *QUESTION, "model.rnn_share=0"]))
    with pytest.raises(HiernnError, match=r"early_stopping\.rnn=false"):
        model.embed("events.csv", at=41)


@mock.patch.dict(os.environ)
def test_ddp_does_not_wait_for_a_stopped_rnn():
    data, module = data_and_module(rnn_share=0)
    before = module.network.levels[0].rnn.weight_hh_l0.clone()
    keys = {"accelerator": "cpu", "devices": 1, "strategy": "ddp", "use_distributed_sampler": False}
    try:
        Trainer(max_epochs=2, callbacks=[StopIdleRNN(data)], **keys, **QUIET).fit(module, data)
    finally:
        torch.distributed.destroy_process_group()
    assert module.global_step > 2
    assert torch.equal(module.network.levels[0].rnn.weight_hh_l0, before)


ASKED = {"future": {"target": "none", "horizon": "6"}}


def event_data(**keys):
    inputs = [name for name in INPUTS if name != "channel"]
    return DataModule(train=make_events(0, 20), inputs=inputs, batch_size=3, **TABLE, **keys)


@pytest.mark.parametrize("keys", [ASKED, {"target": "channel"}])
def test_summaries_are_computed_once_and_stay_the_same(keys, monkeypatch):
    data = event_data(**keys)
    sampler, reads = data._samplers["train"], calls_of(monkeypatch, SummaryReader, "statistics")
    list(data.train_dataloader(0))
    computed = len(reads)
    batches = list(data.train_dataloader(1))
    assert len(reads) == computed > 0

    (chunk,) = sampler.plan(1)
    for batch, units in zip(batches, np.split(chunk.units, chunk.bounds[1:-1]), strict=True):
        fresh = sampler.dataset.select(units).batch()
        np.testing.assert_array_equal(batch.fields[SUMMARIES], fresh.fields[SUMMARIES])


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("ranks", [1, 2])
def test_an_epoch_with_no_items_has_each_cutoff_once(ranks, fits):
    data = event_data(**ASKED)
    whole, steps = data.datasets["train"].batch(), len(data.epoch("train", world_size=ranks))
    data._give_items(False)
    data._samplers["train"].table._fits = fits
    epochs = [data.epoch("train", 1, rank, ranks) for rank in range(ranks)]
    assert {len(epoch) for epoch in epochs} == {steps}
    batches = [epoch[step] for epoch in epochs for step in range(steps)]
    assert not any(batch.offsets[0].any() for batch in batches)
    assert (len(set(batches[0].ids)) > 3) == fits

    order = np.concatenate([batch.places.ids for batch in batches]).argsort()
    for column in (
        lambda arrays: arrays.ids,
        lambda arrays: arrays.fields[SUMMARIES],
        lambda arrays: arrays.fields["country"],
        lambda arrays: arrays.targets["none"].values,
    ):
        np.testing.assert_array_equal(np.concatenate([*map(column, batches)])[order], column(whole))


@pytest.mark.parametrize("most_held", [0, 10**6])
def test_one_pass_chooses_the_share_and_scores_it(most_held, monkeypatch):
    monkeypatch.setattr(_blend, "_MOST_HELD", most_held)
    data, module = data_and_module()
    reads = calls_of(monkeypatch, HierarchicalRNN, "logits")
    trainer = Trainer(max_epochs=1, num_sanity_val_steps=0, **QUIET)
    trainer.fit(module, data)
    assert len(reads) == len(data.train_dataloader()) + len(data.val_dataloader())
    scores = dict(module.scores)
    trainer.validate(module, data, verbose=False)
    assert module.scores == pytest.approx(scores)


@pytest.mark.parametrize(
    ("keys", "size"), [({}, 100), ({"min_items": 150}, 50), ({"min_items": 0}, 32)]
)
def test_batches_of_short_samples_grow(keys, size):
    count = 20_000
    records = {"id": np.arange(count).repeat(3), "x": np.arange(3 * count) / 7}
    table = pa.table(records | {"y": records["id"] % 2})
    data = DataModule(train=table, levels="id", inputs="x", target="y", val_fraction=0, **keys)
    assert len(next(iter(data.train_dataloader()))) == size


@pytest.mark.usefixtures("short_trial")
def test_histories_with_one_label_give_the_rnn_three_epochs(monkeypatch):
    monkeypatch.setattr(_idle_rnn, "_TRIAL_QUESTIONS", 3)
    run = hiernn.train([*SUMS, "trainer.max_epochs=4", "early_stopping.patience=null"])
    assert max(row["epoch"] for row in read_curves(run.path) if row["items_per_second"]) == 3
