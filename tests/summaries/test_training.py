"""A model with summaries: resumed, in your own Trainer, and on an accelerator."""

import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from hiernn import HiernnError
from hiernn.data import DataModule
from hiernn.ragged import unwrapped
from hiernn.training import TrainingModule
from hiernn.training._module import training_loss
from tests.conftest import TINY
from tests.future.events import TABLE, make_events
from tests.summaries.test_runs import PLANTED, planted, share_of
from tests.workflows.test_resume import assert_resumes_exactly

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
SMALL = {"embedding_size": 4, "inner": {"hidden_size": 4}, "outer": {"hidden_size": 4}}


def data_and_module(target="channel", **model):
    keys = {"inputs": ["amount", "time", "country"], "val_fraction": 0.5, "batch_size": 3, **TABLE}
    data = DataModule(train=make_events(0, 12), target=target, summaries=True, **keys)
    torch.manual_seed(0)
    return data, TrainingModule(data.schema, model=SMALL | {"number_size": 4} | model)


def test_a_run_that_is_interrupted_at_its_last_step_still_chooses_its_share(monkeypatch):
    table = planted(lambda kinds, amounts: bool(amounts[kinds == "a"].sum() > 6), count=40)
    table.to_csv("events.csv", index=False)
    keys = f"{PLANTED} data.train=events.csv data.batch_size=8 trainer.max_steps=2"
    assert_resumes_exactly([*TINY, *keys.split()], monkeypatch, step=2)
    assert share_of("run") != 0.5


@pytest.mark.filterwarnings("ignore:.*(workers|fork)")
def test_any_form_of_one_validation_loader_gives_the_same_share_and_scores():
    def fitted(wrap, **workers):
        data, module = data_and_module()
        loader = DataLoader(list(data.val_dataloader()), batch_size=None, **workers)
        trainer = Trainer(accelerator="cpu", max_epochs=2, enable_model_summary=False, **QUIET)
        trainer.fit(module, data.train_dataloader(), wrap(loader))
        return float(unwrapped(module.network.heads).summary_nets.rnn_share), module.scores[
            "val/count"
        ]

    expected = fitted(lambda loader: loader)
    assert expected[0] != 0.5
    assert fitted(lambda loader: [loader]) == expected
    assert fitted(lambda loader: {"held out": loader}) == expected
    assert fitted(lambda loader: loader, num_workers=1, persistent_workers=True) == expected


@pytest.mark.parametrize("target", ["channel", "page"])
def test_the_loss_reads_no_value_back(target, monkeypatch):
    """The meta device has no values to read. It has no packed RNN either, so a stand-in gives the shapes."""

    def lstm(rows, step_sizes, state, *_):
        return rows.new_empty(len(rows), 2 * state[0].shape[2]), *state

    monkeypatch.setattr(torch._VF, "lstm", lstm, raising=False)
    data, module = data_and_module(target)
    batch = next(iter(data.train_dataloader())).to("meta")
    network = module.network.to("meta")
    logits = network.logits(batch, blend=False)[target]
    loss, *_ = training_loss(network.heads[target], module.tasks[target], batch, logits)
    assert loss.is_meta


def test_a_blend_is_chosen_though_validation_has_a_new_class():
    records = [{"x": [[1.0 * n, 2.0]], "y": label} for n, label in enumerate("abababz")]
    data = DataModule(train=records[:6], val=records[4:], inputs="x", target="y", summaries=True)
    module = TrainingModule(data.schema)
    Trainer(max_epochs=1, logger=False, enable_checkpointing=False).fit(module, data)
    assert module.scores["val/accuracy"] < 1


def test_a_state_without_the_summaries_is_refused():
    data, module = data_and_module(causal=True)
    network, batch = module.network.eval(), next(iter(data.train_dataloader()))
    logits, state = network.step(batch)
    torch.testing.assert_close(logits, network(batch))
    with pytest.raises(HiernnError, match="reads summaries"):
        network.step(batch, state)
