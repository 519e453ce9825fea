"""One network with a head for each target: its loss, its settings, and resuming."""

from pathlib import Path

import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.training import TrainingModule
from tests.data.helpers import load
from tests.future.events import JOB
from tests.several_targets.cases import TARGETS, job_in, labelled_records
from tests.workflows.test_resume import assert_resumes_exactly

SMALL = {"embedding_size": 4, "inner": {"hidden_size": 5}, "outer": {"hidden_size": 6}}


@pytest.fixture
def job():
    return job_in(Path.cwd())


@pytest.mark.parametrize("summaries", [False, True])
def test_each_head_answers_as_a_model_of_its_target_alone(summaries):
    given = {"inputs": "x", "target": TARGETS, "target_kind": {"size": "number"}}
    data = load(labelled_records(30, 1), summaries=summaries, batch_size=30, **given)
    model = SMALL | {"head": {"pool": ["attention", "max"], "crf": True}}
    network, (batch,) = (
        TrainingModule(data.schema, model=model).network.eval(),
        data.train_dataloader(),
    )
    logits = network(batch)
    for name, target in data.schema.targets.items():
        own = model | {"head": model["head"] | {"crf": target.model_depth > 0}}
        task = {"name": "regression" if name == "size" else "multiclass"}
        alone = TrainingModule(
            data.schema.with_targets([target]), model=own, task=task
        ).network.eval()
        weights = network.state_dict() | network.heads[name].state_dict(prefix="head_0.")
        alone.load_state_dict({key: weights[key] for key in alone.state_dict()})
        torch.testing.assert_close(logits[name], alone(batch))
    # DDP needs a gradient for every weight.
    sum(each.sum() for each in logits.values()).backward()
    assert all(
        one.grad is not None for name, one in network.named_parameters() if "crf" not in name
    )


def test_a_weight_scales_its_targets_share_of_the_loss(job):
    def first_step(*settings):
        once = "trainer.max_steps=1 trainer.gradient_clip_val=null model.dropout=0"
        run = hiernn.train([*job, *once.split(), *settings])
        last = torch.load(run.path / "checkpoints/last.ckpt", weights_only=True)
        # After one step, Adam's first moment is in proportion to the gradient.
        moments = [one["exp_avg"] for one in last["optimizer_states"][0]["state"].values()]
        return dict(zip(last["state_dict"], moments, strict=False)), run.metrics

    (plain, _), (weighed, metrics) = first_step(), first_step("task.weights=size:0.25")
    for place, factor in enumerate([1, 0.25, 1, 1]):
        key = f"network.head_{place}.output.weight"
        assert plain[key].any()
        torch.testing.assert_close(weighed[key], factor * plain[key])
    total = sum(metrics[f"test/{name}/loss"] for name in TARGETS) - 0.75 * metrics["test/size/loss"]
    assert metrics["test/loss"] == pytest.approx(total)


def test_a_run_resumes_exactly(job, monkeypatch):
    settings = ["task.monitor=size/mae", "model.summaries=true", "data.batch_size=20"]
    assert_resumes_exactly([*job, *settings], monkeypatch, step=5)


def test_a_key_serves_the_targets_that_can_take_it():
    given = {"inputs": "x", "target": ["y", "size"], "target_kind": {"size": "number"}}
    task = {
        "of": "size:regression",
        "loss": "poisson",
        "class_weights": "a:3",
        "monitor": "y/auroc",
    }
    y, size = TrainingModule(
        load(labelled_records(30, 1), **given).schema, task=task
    ).tasks.values()
    assert y.weights[0] == pytest.approx(3 * y.weights[1])
    assert size.decode(torch.zeros(1, 1) - 30, None, None).values > 0
    assert (y.settings.monitor, size.settings.monitor) == ("val/auroc", "val/loss")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("data.target=y,Y", "data.target names a field twice"),
        ("data.target=y,x", "'x' is both data.target and one of data.inputs"),
        ("data.target=y,lung task.of=null", "no field 'lung'. Did you mean 'long'"),
        ("task.of=null", "set task.of=size:regression"),
        ("task.of=sizes:regression", "names 'sizes', which is not a target. Did you mean 'size'"),
        ("task.of=regression", "takes entries such as spend:regression"),
        ("task.of=size:regresion", "Did you mean 'regression'"),
        ("task.of=size:regression,size:multiclass", "names 'size' twice"),
        ("task.weights=y:0", "gives 'y' the weight '0'. It must be a number above zero"),
        ("task.weights=y:nan", "must be a number above zero"),
        ("data.target=size task.weights=size:2", "for a model of several targets"),
        ("task.monitor=accuracy", "a metric of one target, as in val/y/loss"),
        ("task.monitor=size/accuracy", "For task=regression, task.monitor cannot be 'val/size/acc"),
        ("task.class_weights=a:2", "Both 'y' and 'long' have classes"),
        ("task.of=y:multilabel task.loss=poisson", "task.loss is for regression, which no target"),
        ("task=next_item", "task=next_item predicts one field"),
        ("data.window=2", "one label in 'y' is for all of it"),
        ("data.target_shift=1", "'y' has one per sample"),
        (
            "data.target=y,size model.head.crf=true",
            "needs a target that has a class for each group",
        ),
    ],
)
def test_what_is_refused(job, settings, message):
    with pytest.raises(HiernnError, match=message):
        hiernn.train([*job, *settings.split()])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("future.target=none,None", "asks one question twice"),
        ("future.target=none,sum", "future.target cannot be 'sum'"),
        ("future.target=none,any task=regression", "needs task=multiclass, not regression"),
        (
            "future.target=none,count task.of=count:multiclass",
            "'count' in future.target needs regr",
        ),
        ("future.target=none,count task.of=any:multiclass", "names 'any', which is not a target"),
    ],
)
def test_what_is_refused_of_questions(settings, message):
    with pytest.raises(HiernnError, match=message):
        hiernn.train([*JOB, "future.horizon=6", *settings.split()])
