"""One trained model of the next item, through every way to use it."""

import json
import pickle
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.inference import build_app
from tests.next_item.clicks import NESTED, PAGES, chances, clicks, flat

NEW = clicks(6, seed=1).assign(user=lambda rows: "new" + rows.user)
LAST = {"groups": "last"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("next")), pytest.MonkeyPatch.context() as patched:
        patched.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
        clicks(120).to_csv("clicks.csv", index=False)
        keys = "trainer.max_epochs=6 optimizer.lr=0.02 model.dropout=0 model.embedding_size=16"
        extras = "data.hold_out=last baseline=true report=true importance=true"
        return hiernn.train(
            [*NESTED, *keys.split(), *extras.split(), f"hydra.run.dir={Path.cwd()}/run"]
        )


@pytest.fixture(scope="module")
def model(run):
    return hiernn.load(run)


@pytest.fixture(scope="module")
def exported(run):
    assert main(["export", f"checkpoint={run.path}", f"output={run.path}/model.onnx"]) == 0
    return hiernn.load_onnx(run.path / "model.onnx")


@pytest.fixture(scope="module")
def ensemble(run):
    return hiernn.load(
        [run, shutil.copy(run.path / "checkpoints/best.ckpt", run.path / "twin.ckpt")]
    )


def figures(model, table, is_scored):
    """Of the rows that `is_scored` marks, each predicted at the row before it."""
    found = chances(model, table)[np.flatnonzero(is_scored) - 1]
    own = found[np.arange(len(found)), [model.labels.index(page) for page in table.page[is_scored]]]
    ranks = 1 + (found > own[:, None]).sum(1)
    return {
        "count": len(ranks),
        "loss": -np.log(own).mean(),
        "accuracy": np.mean(ranks == 1),
        "recall@5": np.mean(ranks <= 5),
        "mrr@5": np.mean((ranks <= 5) / ranks),
        "ndcg@5": np.mean((ranks <= 5) / np.log2(ranks + 1)),
    }


@pytest.mark.parametrize(("split", "back"), [("test", 0), ("val", 1)])
def test_the_metrics_follow_from_the_predictions_of_the_last_targets(run, model, split, back):
    table = clicks(120)
    by_user = table.groupby("user")
    expected = figures(
        model, table, (by_user.cumcount(ascending=False) == back) & (by_user.cumcount() > 0)
    )
    assert {name: run.metrics[f"{split}/{name}"] for name in expected} == pytest.approx(
        expected, abs=1e-5
    )
    assert min(expected["accuracy"], run.metrics[f"baseline/{split}/accuracy"]) > 0.55
    assert "comes next?" in (run.path / "report.html").read_text()


def test_a_prediction_sees_nothing_after_its_item(model):
    whole = chances(model, NEW)
    assert whole.sum(1) == pytest.approx(1, abs=1e-5)
    for end in (1, 2, 4, 7):
        is_kept = NEW.groupby("user").cumcount() < end
        np.testing.assert_allclose(chances(model, NEW[is_kept]), whole[is_kept], atol=1e-5)


def test_within_scores_the_items_that_follow_another_in_their_group(run):
    scores = hiernn.evaluate("task.score=within", checkpoint=run, test=NEW)
    assert scores["test/count"] == (NEW.groupby(["user", "session"]).cumcount() > 0).sum()
    assert scores["test/accuracy"] > max(
        0.8, hiernn.evaluate(checkpoint=run, test=NEW)["test/accuracy"]
    )


@pytest.mark.parametrize("kind", ["model", "ensemble"])
def test_importance_is_measured_from_python(run, kind, request):
    model = request.getfixturevalue(kind)
    first, *_ = model.importance(NEW, metric="loss")
    assert first["score"] == pytest.approx(
        hiernn.evaluate(checkpoint=run, test=NEW)["test/loss"], rel=1e-4
    )
    assert (first["input"], model.importance()[0]["input"]) == ("page", "page")


def test_a_pickled_model_has_nothing_of_its_last_input(model):
    model.predict(NEW.replace({"page": {"p3": "an odd page"}}))
    assert b"an odd page" not in pickle.dumps(model)


def test_exports_and_ensembles_agree_with_predict(model, exported, ensemble):
    expected = chances(model, NEW)
    np.testing.assert_allclose(chances(exported, NEW), expected, atol=1e-5)
    np.testing.assert_allclose(chances(ensemble, NEW), expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["model", "ensemble"])
def test_a_stream_agrees_with_predict(kind, request):
    model = request.getfixturevalue(kind)
    own, state, found = NEW[NEW.user == "newu0"], None, []
    for _, session in own.groupby("session"):
        stream = model.stream(state=state)
        assert (
            stream.ask(session[:0]) == stream.update([]) == {"prediction": [], "probabilities": []}
        )
        first = stream.ask(session[:1])["probabilities"]
        found += stream.update(session)["probabilities"]
        assert first[0] == pytest.approx(found[-len(session)], abs=1e-5)
        state = json.loads(json.dumps(stream.state_dict()))
    np.testing.assert_allclose(pd.DataFrame(found)[model.labels], chances(model, own), atol=1e-5)


@pytest.mark.parametrize("form", ["list", "dict", "table", "file"])
def test_a_ranking_leaves_out_what_was_had_and_what_is_no_candidate(
    model, exported, ensemble, form
):
    table = NEW[NEW.groupby("user").cumcount() < 3]
    allowed = {
        user: [f"p{(at + step) % PAGES}" for step in range(5)]
        for at, user in enumerate(table.user.unique())
    }
    rows = pd.DataFrame(
        [(user, page) for user in allowed for page in allowed[user]], columns=["user", "page"]
    )
    rows.to_csv("allowed.csv", index=False)
    if form == "list":
        allowed = dict.fromkeys(allowed, allowed["newu0"])
    candidates = {"list": allowed["newu0"], "dict": allowed, "table": rows, "file": "allowed.csv"}[
        form
    ]

    expected = {}
    for record in model.predict(table, **LAST):
        wanted = {*allowed[record["id"]]} - {*table.page[table.user == record["id"]]}
        expected[record["id"]] = sorted(wanted, key=record["probabilities"].get, reverse=True)[:4]
    assert min(map(len, expected.values())) < 4
    for one in (model, exported, ensemble):
        records = one.predict(table, **LAST, top_k=4, exclude="seen", candidates=candidates)
        assert {record["id"]: list(record["probabilities"]) for record in records} == expected


def test_the_command_and_the_server_take_a_shortlist(run, model):
    NEW.to_csv("new.csv", index=False)
    keys = "input=new.csv output=next.csv groups=last top_k=2 exclude=seen candidates=p0,p1,p2 surprise=true"
    for _ in range(2):  # It may replace its own output.
        assert main(["predict", f"checkpoint={run.path}", *keys.split()]) == 0
    options = LAST | {"top_k": 2, "exclude": "seen", "candidates": ["p0", "p1", "p2"]}
    expected = [record["prediction"] for record in model.predict(NEW, **options)]
    assert None in expected
    assert pd.read_csv("next.csv").label_1.replace({np.nan: None}).tolist() == expected

    client = TestClient(build_app(model, 2**20))
    request = options | {"records": NEW.to_dict("records")}
    assert [
        one["prediction"] for one in client.post("/predict", json=request).json()["predictions"]
    ] == expected
    assert client.post("/predict", json=request | {"candidates": "new.csv"}).status_code == 422


def test_an_evaluation_takes_a_shortlist(run):
    scores = hiernn.evaluate("exclude=seen", checkpoint=run, test=NEW)
    assert scores["test/repeat_recall@10"] == 0 < scores["test/new_recall@10"]
    scores = hiernn.evaluate("candidates=p3", checkpoint=run, test=NEW)
    assert scores["test/recall@10"] == pytest.approx(
        (NEW.page[NEW.groupby("user").cumcount() > 0] == "p3").mean()
    )


def test_surprise_is_the_loss_of_each_item(model):
    table = NEW[NEW.user == "newu0"].reset_index(drop=True)
    table.loc[3, "page"] = "never seen"
    (record,) = model.predict(table, surprise=True)
    first, *found = flat(record["surprise"])
    assert first is None
    assert np.argmax(found) == 2
    for row, (own, page) in enumerate(zip(chances(model, table), table.page[1:], strict=False)):
        if page in model.labels:
            assert found[row] == pytest.approx(-np.log(own[model.labels.index(page)]), abs=1e-4)


def test_draws_have_the_predicted_chances_and_do_not_depend_on_other_samples(model):
    own = NEW[NEW.user == "newu1"]
    records = model.generate(own, draws=400, length=1)
    drawn = pd.Series([flat(record["continuation"])[0] for record in records]).value_counts(
        normalize=True
    )
    assert drawn.reindex(model.labels).fillna(0).to_numpy() == pytest.approx(
        chances(model, own)[-1], abs=0.07
    )

    together = model.generate(NEW, draws=2, groups=3)
    assert [record for record in together if record["id"] == "newu1"] == model.generate(
        own, draws=2, groups=3
    )
    assert {len(record["continuation"]) for record in together} == {4}
    assert all(all(record["continuation"][1:]) for record in together)


def test_the_command_generates(run, model, capsys):
    NEW.to_csv("new.csv", index=False)
    command = ["generate", f"checkpoint={run.path}", "input=new.csv", "draws=2", "groups=0"]
    assert main(command) == 0
    printed = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert main([*command, "output=drawn.jsonl"]) == main([*command, "output=drawn.jsonl"]) == 0
    written = list(map(json.loads, Path("drawn.jsonl").read_text().splitlines()))
    assert printed == written == model.generate(NEW, draws=2, groups=0)


def test_reasons_name_the_past(model):
    (record,) = model.explain(NEW[NEW.user == "newu0"], 2, groups="last")
    assert len(record["reasons"]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": "all"}, "exclude can only be seen"),
        ({"candidates": ["nothing"]}, "knows none of the candidates"),
        ({"candidates": {"newu0": "p1"}}, "a list of labels"),
        ({"candidates": pd.DataFrame({"who": [1], "page": ["p1"]})}, "no field 'user'"),
    ],
)
def test_a_wrong_shortlist_is_refused(model, options, message):
    with pytest.raises(HiernnError, match=message):
        model.predict(NEW, **options)


def test_a_shortlist_leaves_an_ensembles_loss_alone_and_decides_what_is_explained(
    run, model, ensemble
):
    members = [run, run.path / "twin.ckpt"]
    whole, short = (hiernn.evaluate(keys, checkpoint=members) for keys in ([], ["exclude=seen"]))
    assert short["test/loss"] == pytest.approx(whole["test/loss"])
    assert short["test/mrr@10"] != whole["test/mrr@10"]
    for record in model.predict(NEW, candidates=["p0"], explain=1, **LAST):
        assert {reason["label"] for reason in record["reasons"]} == {"p0"}


def test_an_ensemble_whose_members_know_other_classes_scores_the_end():
    table = clicks(30)
    keys = [*NESTED, "task.ends=true", "trainer.max_epochs=3", "optimizer.lr=0.02"]
    runs = [hiernn.train(keys, data=table[table.page != page]) for page in ("p1", "p2")]
    test = NEW[~NEW.page.isin(["p1", "p2"])]
    model, following = hiernn.load(runs), test.groupby("user").page.shift(-1).fillna("(end)")
    own = chances(model, test)[np.arange(len(test)), list(map(model.labels.index, following))]
    found = hiernn.evaluate(checkpoint=runs, test=test)
    assert found["test/loss"] == pytest.approx(-np.log(own).mean(), rel=1e-4)
    surprises = [flat(record["surprise"])[1:] for record in model.predict(test, surprise=True)]
    assert flat(surprises) == pytest.approx(-np.log(own[following != "(end)"]), abs=1e-4)
    for page in ("p1", "p2"):  # Only one member knows each.
        test = NEW[NEW.page != {"p1": "p2", "p2": "p1"}[page]]
        following = test.groupby("user").page.shift(-1)
        found = hiernn.evaluate(checkpoint=runs, test=test, candidates=[page])
        assert found["test/recall@10"] == pytest.approx((following == page).mean())


def test_a_stream_orders_subgroups_that_overlap_as_a_file_does():
    table = clicks(20).assign(
        tab=lambda rows: rows.index % 2, tags=lambda rows: [["x", "y"]] * len(rows)
    )
    keys = [*NESTED, "data.levels=user,session,tab", "data.inputs=tags", "trainer.max_epochs=1"]
    model, own = hiernn.load(hiernn.train(keys, data=table)), table[table.user == "u0"]
    stream = model.stream()
    found = flat([stream.update(rows)["probabilities"] for _, rows in own.groupby("session")])
    np.testing.assert_allclose(pd.DataFrame(found)[model.labels], chances(model, own), atol=1e-5)
