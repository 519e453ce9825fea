import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
import yaml
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

import hiernn
from hiernn import HiernnError
from hiernn.data._demo import write_demo
from tests.conftest import TINY, make_records
from tests.data.helpers import write_jsonl, write_text


def weights(run, name="last"):
    return torch.load(Path(run, "checkpoints", f"{name}.ckpt"), weights_only=True)["state_dict"]


def tested(run):
    return {key: value for key, value in run.metrics.items() if key.startswith("test/")}


tested.__test__ = False


def test_the_demo_learns_and_evaluates_with_nothing_restated():
    run = hiernn.train(["model=small", "trainer.max_epochs=8"])
    assert run.metrics["test/accuracy"] >= 0.95
    assert (run.path / "demo" / "synthetic-train.jsonl").is_file()
    assert hiernn.evaluate(checkpoint=run) == tested(run)


def test_a_bag_of_words_is_near_chance_on_the_demo():
    paths, words = write_demo(Path("demo")), DictVectorizer()
    train, test = (
        [json.loads(line) for line in paths[name].read_text().splitlines()]
        for name in ("train", "test")
    )
    bags = [
        [Counter(" ".join(record["sentences"]).split()) for record in part]
        for part in (train, test)
    ]
    model = LogisticRegression(max_iter=1000).fit(
        words.fit_transform(bags[0]).toarray(), [record["label"] for record in train]
    )
    assert (
        model.score(words.transform(bags[1]).toarray(), [record["label"] for record in test]) < 0.3
    )


def test_a_run_folder_and_its_evaluation_from_elsewhere(job, monkeypatch):
    run = hiernn.train([*job, "hydra.run.dir=my run=1 (é)"])
    assert json.loads((run.path / "metrics.json").read_text()) == run.metrics
    assert {"val/loss", "val/accuracy", "test/f1_macro", "test/f1_weighted", "test/auroc"} <= set(
        run.metrics
    )
    assert (run.metrics["val/count"], run.metrics["test/count"]) == (9, 11)
    assert (
        yaml.safe_load((run.path / "config.yaml").read_text())["model"]["inner"]["hidden_size"] == 8
    )

    Path("elsewhere").mkdir()
    shutil.move(run.path, "elsewhere/moved")
    shutil.rmtree("cache")
    Path("train.jsonl").unlink()
    monkeypatch.chdir("elsewhere")
    assert hiernn.evaluate(["checkpoint=moved", "output=out/m.json"]) == tested(run)
    assert json.loads(Path("out/m.json").read_text()) == tested(run)
    again = hiernn.evaluate(
        ["checkpoint=moved/checkpoints/best.ckpt", "data.test=../val.jsonl", "data.batch_size=2"]
    )
    assert again["test/loss"] == pytest.approx(run.metrics["val/loss"], abs=1e-6)


def test_the_seed_alone_decides_the_weights_and_the_callers_random_state_is_kept(job):
    before = torch.get_rng_state()
    first, second, other = (weights(hiernn.train([*job, f"seed={seed}"])) for seed in (1, 1, 2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert not torch.equal(*(own["network.head_0.output.weight"] for own in (first, other)))
    hiernn.evaluate(checkpoint=next(Path("outputs").iterdir()))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    "overrides",
    [
        "data.target=long model.inner.cell=gru model.outer.num_layers=2 model.causal=true",
        "model.inner.cell=none model.bridge.pool=attention,mean model.head.pool=last",
        "model.backend=torch optimizer.schedule=cosine optimizer.averaging=false",
        "data.group_size=2 model.middle.hidden_size=4 data.max_items=30 data.chunks=2",
        "trainer.precision=bf16-mixed trainer.gradient_clip_algorithm=value",
        "trainer.precision=bf16-true",
        "trainer.precision=64",
        "trainer.max_steps=3 trainer.num_sanity_val_steps=1",
        "trainer.val_check_interval=2 trainer.max_time=600 task.monitor=val/auroc",
        "trainer.check_val_every_n_epoch=5",
        "trainer.limit_val_batches=0",
        "trainer.fast_dev_run=true",
        "data.val=null data.val_fraction=0",
        "data.val=null data.test=null data.folds=3 data.fold=1",
    ],
)
def test_each_way_to_train_is_reproduced_by_evaluate(job, overrides):
    run = hiernn.train([*job, *overrides.split()])
    assert run.metrics["test/count"] > 0
    assert hiernn.evaluate(checkpoint=run) == tested(run)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_training_on_a_gpu_gives_a_checkpoint_for_the_cpu(job, precision):
    run = hiernn.train([*job, "trainer.accelerator=cuda", f"trainer.precision={precision}"])
    on_cpu = hiernn.evaluate(["trainer.accelerator=cpu", "trainer.precision=32"], checkpoint=run)
    assert on_cpu["test/loss"] == pytest.approx(run.metrics["test/loss"], abs=0.02)


def test_data_in_memory():
    train, test = make_records(30, 0), make_records(9, 1)
    run = hiernn.train(
        ["data.inputs=x", "data.target=y", "trainer.max_epochs=1", *TINY], data=train, test=test
    )
    assert hiernn.evaluate(checkpoint=run, test=test) == tested(run)
    with pytest.raises(HiernnError, match="given in memory"):
        hiernn.evaluate(checkpoint=run)


def test_a_few_very_long_samples_learn_with_the_defaults():
    def meetings(count):
        words = torch.randint(10, (count, 1_500, 2))
        return [{"x": meeting.tolist(), "y": (meeting[:, 0] > 4).tolist()} for meeting in words]

    run = hiernn.train(
        ["data.inputs=x", "data.target=y", "trainer.max_epochs=4", *TINY],
        data=meetings(8),
        test=meetings(1),
    )
    assert run.metrics["test/accuracy"] > 0.9


def test_early_stopping_lowers_the_rate_keeps_the_best_and_saves_the_latest(job):
    contrary = [
        record | {"y": "bca"[index % 3]} for index, record in enumerate(make_records(30, 30))
    ]
    run = hiernn.train(
        [
            *job,
            f"data.val={write_jsonl('contrary.jsonl', contrary)}",
            "data.allow_leakage=true",
            "trainer.max_epochs=50",
            "optimizer.lr=0.05",
            "early_stopping.patience=3",
        ]
    )
    best, last = (torch.load(run.path / f"checkpoints/{name}.ckpt") for name in ("best", "last"))
    assert last["epoch"] == best["epoch"] + 1 + 3
    assert last["optimizer_states"][0]["param_groups"][0]["lr"] == 0.025
    assert hiernn.train([f"resume={run.path}"]).metrics == run.metrics
    assert torch.load(run.path / "checkpoints/last.ckpt")["global_step"] == last["global_step"]


def test_item_budgets_give_each_epoch_its_own_length(job, monkeypatch):
    seen, step = Counter(), hiernn.training.TrainingModule.training_step

    def spy(module, batch, index):
        seen.update((module.current_epoch, name) for name in batch.ids)
        return step(module, batch, index)

    monkeypatch.setattr(hiernn.training.TrainingModule, "training_step", spy)
    hiernn.train([*job, "data.max_items=17", "trainer.max_epochs=4"])
    assert (len(seen), set(seen.values())) == (4 * 30, {1})


def test_a_new_run_never_overwrites_an_old_one(job):
    run = hiernn.train([*job, "hydra.run.dir=run"])
    files = {path: path.read_bytes() for path in run.path.rglob("*.*")}
    with pytest.raises(HiernnError, match="already holds a run"):
        hiernn.train([*job, "hydra.run.dir=run", "seed=1"])
    assert {path: path.read_bytes() for path in run.path.rglob("*.*")} == files


def test_a_key_that_this_data_gives_no_effect_gets_a_warning(job, caplog):
    own_encoder = ["model.encoders=x:tests.workflows.spies:Encoder", "model.token_dropout=0.5"]
    hiernn.train([*job, "model.middle.cell=gru", "trainer.max_steps=1", *own_encoder])
    assert "model.token_dropout has no effect" in caplog.text
    assert "model.middle.cell has no effect: the data has 2 levels" in caplog.text


def test_a_regulariser_with_nothing_to_act_on_gets_a_warning(job, caplog):
    keys = ["model.weight_drop=0.5", "model.locked_dropout=0.5", "model.backend=fused"]
    hiernn.train([*job, *keys, "model.inner.cell=none", "trainer.max_steps=1"])
    assert "no effect" not in caplog.text
    keys += ["model.token_dropout=0.5", "data.numeric=x", "model.outer.cell=none"]
    hiernn.train([*job, *keys, "model.inner.cell=none", "trainer.max_steps=1"])
    for key in ("weight_drop", "locked_dropout", "backend", "token_dropout"):
        assert f"model.{key} has no effect" in caplog.text


def test_a_users_own_config_folder(job):
    write_text("my conf/experiment/mine.yaml", "# @package _global_\nmodel: {outer: {cell: rnn}}\n")
    run = hiernn.train([*job, "experiment=mine"], config_dir="my conf")
    assert "network.levels.0.rnn.weight_hh_l0" in weights(run)
    assert weights(run)["network.levels.0.rnn.weight_hh_l0"].shape == (8, 8)


def test_labels_without_events_are_scored_only_from_the_test_datas_own_table():
    write_text("train.csv", "id,x\n" + "".join(f"{i},a\n{i},b\n" for i in range(10)))
    write_text("test.csv", "id,x\n10,a\n10,b\n")
    write_text("all.csv", "id,y\n" + "".join(f"{i},{i % 2}\n" for i in range(11)))
    write_text("own.csv", "id,y\n10,0\n11,1\n")
    run = hiernn.train(
        "data.train=train.csv data.levels=id data.inputs=x data.labels=all.csv data.target=y "
        "model=small trainer.max_steps=1"
    )
    assert hiernn.evaluate("data.test=test.csv", checkpoint=run)["test/count"] == 1
    assert (
        hiernn.evaluate("data.test=test.csv data.labels=own.csv", checkpoint=run)["test/count"] == 2
    )
