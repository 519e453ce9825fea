"""The module and the data module in a Trainer of the user's own."""

import warnings

import pytest
import torch
from lightning.pytorch import Trainer
from sklearn import metrics

from hiernn import HiernnError
from hiernn.data import DataModule
from hiernn.training import TrainingModule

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
