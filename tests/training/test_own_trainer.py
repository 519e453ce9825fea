"""The module and the data module in a Trainer of the user's own."""

import inspect
import warnings
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback, Trainer
from sklearn import metrics

import hiernn
from hiernn import HiernnError
from hiernn.data import DataModule
from hiernn.training import TrainingModule
from tests.conftest import make_records
from tests.data.helpers import write_text

SMALL = {"embedding_size": 4, "outer": {"hidden_size": 4}}


def data_of(train, test, **keys):
    train, test = (
        [{"x": ["p", "q"][: 1 + index % 2], "y": label} for index, label in enumerate(labels)]
        for labels in (train, test)
    )
    return DataModule(train=train, test=test, inputs="x", target="y", val_fraction=0, **keys)


def trainer(**options):
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return Trainer(accelerator="cpu", **dict.fromkeys(quiet, False), **options)


@pytest.mark.parametrize(
    ("task", "kind", "train", "test"),
    [
        ("multiclass", "class", "abab", "abzzy"),
        ("multilabel", "set", ["a|b", "a", "b"], ["a|z", "b", "y|z"]),
    ],
)
def test_a_loader_alone_is_scored_with_labels_that_training_never_saw(task, kind, train, test):
    data = data_of(train, test, target_kind=kind, allow_leakage=True)
    module = TrainingModule(data.schema, model=SMALL, task={"name": task})
    (scores,) = trainer().test(module, dataloaders=data.test_dataloader(), verbose=False)
    (batch,) = data.test_dataloader()
    logits = module.eval()(batch)
    marks = torch.nn.functional.pad(logits >= 0, (0, 2))
    predicted = logits.argmax(1) if kind == "class" else marks
    expected = metrics.f1_score(batch.target, predicted, average="macro", zero_division=0)
    assert scores["test/f1_macro"] == pytest.approx(expected)
    assert scores["test/count"] == len(test)
    (with_data,) = trainer().test(module, data, verbose=False)
    with_data.pop("test/trained_on", None)  # Only the data module knows the training samples.
    assert with_data == scores


def test_fit_finds_no_module_in_eval_mode_and_the_average_is_scored_without_dropout():
    data = data_of("abab", "ab")
    module = TrainingModule(data.schema, model=SMALL | {"dropout": 0.9})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trainer(max_steps=2).fit(module, data)
    assert not [warning for warning in caught if "eval mode" in str(warning.message)]
    first, second = (trainer().test(module, data, verbose=False) for _ in range(2))
    assert first == second


@pytest.mark.parametrize(("test", "warnings_given"), [("aaa", 1), ("ab", 0)])
def test_scores_on_data_that_lacks_a_class_come_with_one_warning(test, warnings_given, caplog):
    data = data_of("abab", test)
    module = TrainingModule(data.schema, model=SMALL)
    for _ in range(2):
        trainer().test(module, data, verbose=False)
    assert caplog.text.count("lacks 1 of the 2 classes: 'b'") == warnings_given
    assert ("test/auroc" in module.scores) == (not warnings_given)


def test_keys_that_the_module_cannot_honour_are_named():
    schema = data_of("abab", "ab").schema
    with pytest.raises(HiernnError, match=r"model\.head\.crf needs"):
        TrainingModule(schema, model={"head": {"crf": True}}, task={"label_smoothing": 0.1})
    with pytest.raises(HiernnError, match=r"model\.pretrained needs a DataModule"):
        TrainingModule(schema, model=SMALL | {"pretrained": "vectors.txt"})


def test_a_subclass_keeps_the_rate_of_its_own_optimiser():
    class Plain(TrainingModule):
        def configure_optimizers(self):
            return torch.optim.SGD(self.network.parameters(), lr=0.125)

    data, own = data_of("abab", "ab"), trainer(max_steps=2)
    own.fit(Plain(data.schema, model=SMALL), data)
    assert own.optimizers[0].param_groups[0]["lr"] == 0.125


def test_a_subclass_may_change_the_rate_of_hiernns_optimiser():
    class Slower(TrainingModule):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            optimizer.param_groups[0]["lr"] = 1e-5
            return optimizer

    data, own = data_of("abab", "ab"), trainer(max_steps=2)
    own.fit(Slower(data.schema, model=SMALL), data)
    assert own.optimizers[0].param_groups[0]["lr"] == 1e-5


class Wider(TrainingModule):
    def __init__(self, schema, width):
        super().__init__(schema, model={"embedding_size": 4, "outer": {"hidden_size": width}})
        self.save_hyperparameters()


@pytest.mark.parametrize("has_data_module", [True, False])
def test_its_checkpoint_loads_again_and_predicts_as_the_trainer_does(has_data_module):
    rows = [f"{row % 12},{row},p{row % 5},{row % 2}\n" for row in range(40)]
    table = write_text("a.csv", "".join(["user,time,page,y\n", *rows]))
    keys = {"levels": "user", "order_by": "time", "inputs": "page", "target": "y"}
    data, own = DataModule(train=table, test=table, batch_size=5, **keys), trainer(max_steps=2)
    module = Wider(data.schema, 5) if has_data_module else TrainingModule(data.schema, model=SMALL)
    own.fit(module, data if has_data_module else data.train_dataloader())
    own.save_checkpoint("own.ckpt")
    loaded = type(module).load_from_checkpoint("own.ckpt")
    assert loaded.hparams["model"]["embedding_size"] == 4
    chances = torch.cat(trainer().predict(loaded, data)).softmax(1)[:, 1].tolist()
    ids = [name for batch in data.predict_dataloader() for name in batch.ids]
    answers = {
        one["id"]: one["probabilities"]["1"] for one in hiernn.load("own.ckpt").predict(table)
    }
    assert answers == pytest.approx(dict(zip(ids, chances, strict=True)), abs=1e-6)
    (scores,) = trainer().test(loaded, data, verbose=False)
    assert hiernn.evaluate(checkpoint="own.ckpt")["test/loss"] == pytest.approx(scores["test/loss"])


def test_a_runs_checkpoint_loads_as_a_module_but_its_code_only_with_trust(job):
    run = hiernn.train([*job, "model.head.module=torch.nn:Linear"])
    with pytest.raises(HiernnError, match="needs to run torch"):
        TrainingModule.load_from_checkpoint(run.best_checkpoint)
    module = TrainingModule.load_from_checkpoint(run.best_checkpoint, trust_code=True)
    data = DataModule(test=make_records(11, 11), inputs="x", target="y", schema=module._schema)
    (scores,) = trainer().test(module, data, verbose=False)
    assert scores["test/loss"] == pytest.approx(run.metrics["test/loss"])


def test_checkpoints_of_earlier_formats_load_as_modules():
    paths = sorted((Path(__file__).parents[1] / "fixtures").glob("**/best.ckpt"))
    assert paths
    for path in paths[:: len(paths) - 1]:
        module = TrainingModule.load_from_checkpoint(path)
        expected = hiernn.load(path).network.state_dict()
        torch.testing.assert_close((module.average or module.network).state_dict(), expected)


def test_a_logged_mean_weighs_each_batch_by_its_samples():
    class Sizes(Callback):
        def on_test_batch_end(self, trainer, module, outputs, batch, index):
            module.log("size", float(len(batch)))

    data = data_of("abab", "ababa", batch_size=4)
    sizes = [len(batch) for batch in data.test_dataloader()]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*batch_size")
        module = TrainingModule(data.schema, model=SMALL)
        (scores,) = trainer(callbacks=[Sizes()]).test(module, data, verbose=False)
    assert len(set(sizes)) > 1
    assert scores["size"] == pytest.approx(sum(size**2 for size in sizes) / sum(sizes))


def test_the_data_module_names_its_arguments():
    assert {"train", "val_fraction", "seed"} < {*inspect.signature(DataModule).parameters}
