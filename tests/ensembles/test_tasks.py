"""Each kind of target, against the members' own predictions."""

import itertools
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import f1_score, log_loss, mean_absolute_error

import hiernn
from hiernn import HiernnError
from hiernn.data import Dataset
from tests.ensembles.means import exported, flat, mean_table, table_of, trained
from tests.future.events import JOB, QUESTION, make_events, naive_labels
from tests.inference.cases import patients
from tests.next_set.shops import NEXT_BASKET, means, ranking_oracle, rows_of, shoppers
from tests.report.pages import Page

NEW = patients(14, 7)


def pair(folder, settings, *, second=()):
    own = [["data.batch_size=4"], ["data.batch_size=3", *second]]
    return [
        trained(folder / str(seed), [*settings.split(), *own[seed]], data=patients(20, seed))
        for seed in range(2)
    ]


def test_labels_of_groups(tmp_path):
    settings = "data.inputs=visits.note data.target=visits.kind"
    runs = pair(tmp_path, settings, second=["model.head.crf=true"])
    model, expected = hiernn.load(runs), mean_table(runs, "xyz", NEW)
    np.testing.assert_allclose(table_of(model.predict(NEW), "xyz"), expected, atol=1e-6)
    np.testing.assert_allclose(table_of(exported(runs).predict(NEW), "xyz"), expected, atol=1e-5)
    some = [record for record in NEW if record["visits"]]
    np.testing.assert_allclose(
        table_of(model.predict(some, groups="last"), "xyz"),
        mean_table(runs, "xyz", some, groups="last"),
        atol=1e-6,
    )
    truth = [visit["kind"] for record in NEW for visit in record["visits"]]
    scores = hiernn.evaluate(checkpoint=runs, test=NEW)
    assert scores["test/loss"] == pytest.approx(log_loss(truth, expected.astype("f4")), abs=1e-5)


def test_a_stream_gives_the_mean_across_saves_and_a_refusal_moves_no_member(tmp_path):
    settings = "data.inputs=visits.codes data.target=sick model.causal=true"
    runs = pair(tmp_path, settings, second=["data.inputs=visits.codes,visits.values"])
    model, patient = hiernn.load(runs), patients(9, 1, most=8)[-1]
    stream = model.stream()
    for count, visit in enumerate(patient["visits"], 1):
        with pytest.raises(HiernnError, match=r"no field 'visits\.values'"):
            stream.update({"codes": ["a"]})
        expected = mean_table(runs, range(3), [patient | {"visits": patient["visits"][:count]}])
        np.testing.assert_allclose(table_of([stream.update(visit)], range(3)), expected, atol=1e-5)
        stream = model.stream(state=json.loads(json.dumps(stream.state_dict())))
    with pytest.raises(HiernnError, match="not the whole state"):
        model.members[0].stream(state=stream.state_dict())


def test_waits_with_other_bins(tmp_path):
    draw = np.random.default_rng(0)
    records = [
        {"x": [dose], "wait": draw.exponential(5 + 5 * dose), "ended": int(draw.random() < 0.8)}
        for dose in draw.random(150)
    ]
    settings = ["task=survival", "data.inputs=x", "data.target=wait", "data.event=ended"]
    runs = [trained(tmp_path / str(at), settings, data=records[at : at + 60]) for at in (0, 60)]
    spans, new = ["0.3", "2", "7.5", "15"], records[120:]
    for model in (hiernn.load(runs), exported(runs)):
        found = table_of(model.predict(new, within=spans), spans)
        np.testing.assert_allclose(found, mean_table(runs, spans, new, within=spans), atol=1e-5)

    one = next(one for one in new if one["ended"] and one["wait"] < 15)
    own = [hiernn.evaluate(checkpoint=run, test=[one])["test/log_likelihood"] for run in runs]
    scores = hiernn.evaluate(checkpoint=runs, test=[one])
    assert scores["test/log_likelihood"] == pytest.approx(np.log(np.exp(own).mean()), abs=1e-4)


def test_members_that_cut_a_sample_into_other_groups_are_refused(tmp_path):
    notes = [{"text": f"One two. Three {n}.\nFour", "next": n % 2} for n in range(8)]
    runs = [
        trained(
            tmp_path / unit,
            ["data.inputs=text", "data.target=next", f"data.tokenize={unit},words"],
            data=notes,
        )
        for unit in ("sentences", "lines")
    ]
    assert len(hiernn.load(runs).predict(notes)) == len(notes)
    with pytest.raises(HiernnError, match=r"lines.* finds 2 groups in the sample '0', not 3"):
        hiernn.load(runs).embed(notes, of="groups")
    with pytest.raises(HiernnError, match="finds 2 groups"):
        hiernn.load(runs).explain(notes)
    new = [{"text": f"Five six. Seven {n}.\nEight", "next": n % 2} for n in range(8)]
    hiernn.evaluate("report=page.html", checkpoint=runs, test=new)
    assert "The ensemble of 2 models reads text" in Page("page.html").text


@pytest.mark.parametrize("second", ["task.loss=tweedie", "task.loss=squared"])
def test_numbers_are_averaged_in_the_users_units(tmp_path, second):
    settings = "data.inputs=visits.codes,age task=regression data.target=cost task.loss=tweedie"
    runs = pair(tmp_path, settings, second=[second])
    own = [[record["prediction"] for record in hiernn.load(run).predict(NEW)] for run in runs]
    for model in (exported(runs), hiernn.load(runs)):
        found = [record["prediction"] for record in model.predict(NEW)]
        assert found == pytest.approx(np.mean(own, 0), abs=1e-4)
    error = mean_absolute_error([record["cost"] for record in NEW], found)
    assert hiernn.evaluate(checkpoint=runs, test=NEW)["test/mae"] == pytest.approx(error, abs=1e-5)


def test_sets_of_labels(tmp_path):
    runs = pair(tmp_path, "data.inputs=visits.codes task=multilabel data.target=tags")
    expected = mean_table(runs, "pqr", NEW)
    found = table_of(hiernn.load(runs).predict(NEW), "pqr")
    np.testing.assert_allclose(found, expected, atol=1e-6)
    truth = np.array([[tag in record["tags"] for tag in "pqr"] for record in NEW])
    scores = hiernn.evaluate(checkpoint=runs, test=NEW)
    assert scores["test/f1_micro"] == pytest.approx(
        f1_score(truth, expected >= 0.5, average="micro")
    )
    loss = sum(map(log_loss, truth.T, expected.T))
    assert scores["test/loss"] == pytest.approx(loss, abs=1e-5)


def test_copies_of_a_calibrated_model_with_class_weights_choose_as_it_does(tmp_path):
    settings = (
        "data.inputs=visits.codes data.target=sick task.class_weights=2:9 task.calibrate=true"
    )
    run = trained(
        tmp_path / "one", [*settings.split(), "data.val_fraction=0.4"], data=patients(30, 0)
    )
    runs = [run, replace(run, path=shutil.copytree(run, tmp_path / "copy"))]
    alone = hiernn.load(run).predict(NEW)
    chosen = [record["prediction"] for record in alone]
    assert chosen != table_of(alone, range(3)).argmax(1).tolist()
    for model in (hiernn.load(runs), exported(runs)):
        assert [record["prediction"] for record in model.predict(NEW)] == chosen
    scores = hiernn.evaluate(checkpoint=run, test=NEW)
    assert hiernn.evaluate(checkpoint=runs, test=NEW) == pytest.approx(scores, abs=1e-5)


def test_the_next_set_out_of_two_catalogues(tmp_path):
    runs = [
        trained(
            tmp_path / str(seed),
            [*NEXT_BASKET, f"data.batch_size={4 + seed}", "task.recall_at=5"],
            data=rows_of(shoppers(14, seed, items=40 + 20 * seed)),
        )
        for seed in range(2)
    ]
    histories, model = shoppers(11, 5), hiernn.load(runs)
    new = rows_of(histories, "n")
    assert len(model.labels) > max(len(member.labels) for member in model.members)
    expected = mean_table(runs, model.labels, new)
    np.testing.assert_allclose(table_of(model.predict(new), model.labels), expected, atol=1e-6)
    best = [[model.labels[place] for place in row] for row in np.argsort(-expected)[:, :5]]
    ranked = flat([record["probabilities"] for record in model.predict(new, top_k=5)])
    assert list(map(list, ranked)) == best
    for options in ({"top_k": 5}, {"top_k": 5, "exclude": "seen"}):
        ours, theirs = (one.predict(new, **options) for one in (exported(runs), model))
        ours, theirs = (table_of(records, model.labels) for records in (ours, theirs))
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    lasts = model.predict(new, top_k=1, groups="last")
    for drawn, last in zip(model.generate(new, groups=2, temperature=0), lasts, strict=True):
        assert drawn["continuation"][0][0] == next(iter(last["probabilities"]))

    steps = [(baskets, step) for baskets in histories for step in range(1, len(baskets) + 1)]
    oracle = means(
        [
            ranking_oracle(ranking, baskets[step], baskets[:step], 5)
            for ranking, (baskets, step) in zip(best, steps, strict=True)
            if step < len(baskets)
        ]
    )
    scores = hiernn.evaluate(checkpoint=runs, test=new)
    assert {name: scores[f"test/{name}"] for name in oracle} == pytest.approx(oracle, abs=1e-5)


@pytest.mark.parametrize("causal", ["true", "false"])
def test_a_historys_cutoffs_stay_together_where_batches_differ(tmp_path, monkeypatch, causal):
    events = make_events(0, customers=12)
    labels = [
        {"customer": key, "as_of": time, "y": (place + time) % 2}
        for place, key in enumerate(events.customer.unique())
        for time in (20, 25, 31)
    ]
    keys = [*JOB, "data.train=null", "data.cutoff=as_of", "data.target=y", "data.val_fraction=0"]
    runs = [
        trained(tmp_path / name, [*keys, "refit=false", own], data=events, labels=labels)
        for name, own in [("one", "model.causal=true"), ("other", f"model.causal={causal}")]
    ]
    expected, sizes = mean_table(runs, [0, 1], events, labels=labels), itertools.cycle([5, 2])
    batches = Dataset.batches
    with monkeypatch.context() as patched:
        patched.setattr(Dataset, "batches", lambda self, *_: batches(self, next(sizes)))
        found = table_of(hiernn.load(runs).predict(events, labels=labels), [0, 1])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    new = {"test": events, "labels": labels}
    loss = hiernn.evaluate("data.allow_leakage=true", checkpoint=runs, **new)["test/loss"]
    assert loss == pytest.approx(log_loss([row["y"] for row in labels], expected[:, 1]), abs=1e-4)


def test_members_whose_data_ended_at_other_times_answer_at_the_later(tmp_path):
    events = make_events(0, customers=80)
    early = events[events.time < 32]
    runs = [
        trained(tmp_path / name, [*JOB, *QUESTION, "refit=false", "data.train=null"], data=own)
        for name, own in [("early", early), ("late", events)]
    ]
    (late,) = {record["cutoff"] for record in hiernn.load(runs[1]).predict(early)}
    for members in (runs, runs[::-1]):
        assert {record["cutoff"] for record in hiernn.load(members).predict(early)} == {late}


def test_a_question_about_the_future_is_scored_after_the_latest_members_training(tmp_path):
    events = make_events(0, customers=21)
    events.to_csv("events.csv", index=False)
    runs = [
        trained(tmp_path / "early", [*JOB, *QUESTION, "future.val=16", "future.test=22"]),
        trained(tmp_path / "late", [*JOB, *QUESTION, "future.test=30,34"]),
    ]
    records = hiernn.load(runs).predict(events, at=[30, 34])
    expected = mean_table(runs, [False, True], events, at=[30, 34])
    np.testing.assert_allclose(table_of(records, [False, True]), expected, atol=1e-6)

    found = table_of(exported(runs).predict(events, at=[30, 34]), [False, True])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert "time" in [row["input"] for row in hiernn.load(runs).importance()]

    scores = hiernn.evaluate(checkpoint=runs)
    for cutoff in (30, 34):
        labels = naive_labels(events, cutoff, "none", 6)
        own = [record for record in records if float(record["cutoff"]) == cutoff]
        truth = [labels[record["id"]] for record in own]
        loss = log_loss(truth, table_of(own, [True]), labels=[False, True])
        assert scores[f"test/{cutoff}/loss"] == pytest.approx(loss, abs=1e-5)

    other = trained(tmp_path / "other", [*JOB, *QUESTION, "future.horizon=5"])
    with pytest.raises(HiernnError, match=r"future\.horizon is '6.*' in one and '5"):
        hiernn.load([runs[0], other])

    events.assign(shipped=events.time + 2).to_csv("events.csv", index=False)
    other = trained(tmp_path / "shipped", [*JOB, *QUESTION, "data.order_by=shipped"])
    with pytest.raises(HiernnError, match=r"data\.order_by is 'time' in one and 'shipped'"):
        hiernn.load([runs[0], other])
