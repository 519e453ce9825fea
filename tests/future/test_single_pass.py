"""One reading of a history answers at all of its cutoffs as a separate reading for each would."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import DataModule, as_batch
from hiernn.nn import HierarchicalRNN, LevelSpec
from hiernn.training import TrainingModule
from tests.future.events import (
    INPUTS,
    JOB,
    QUESTION,
    TABLE,
    assert_same,
    before,
    by_key,
    make_events,
)

CUTOFFS = [1, 8, 9, 15, 16, 17, 25, 33, 41, 60]
POOLS = "model.head.pool=last,first,max,mean,attention"
DESIGNS = [
    POOLS,
    f"{POOLS} model.outer.cell=gru model.outer.num_layers=2 data.cutoff_inclusive=true",
    "data.levels=customer model.head.pool=attention,max",
    "data.levels=customer,time:7 model.outer.cell=none model.head.pool=mean",
    "data.levels=customer,time:14,visit model.head.pool=last future.target=count",
    "data.levels=customer data.group_size=3 future.target=set:page",
    "model.outer.bidirectional=true",
]


def trained(*overrides, seed=0):
    make_events(seed).to_csv("events.csv", index=False)
    return hiernn.train([*JOB, *QUESTION, "optimizer.averaging=false", *overrides])


@pytest.mark.parametrize(("seed", "design"), list(enumerate(DESIGNS)))
def test_each_cutoff_gets_the_answer_of_the_table_cut_there(seed, design):
    model, events = hiernn.load(trained(*design.split(), seed=seed)), make_events(100 + seed)
    expected = {}
    model._model.is_single_pass = False
    for cutoff in CUTOFFS:
        past = before(events, cutoff, inclusive="inclusive" in design)
        expected |= by_key(model.predict(past, at=cutoff))
    model._model.is_single_pass = True
    assert_same(by_key(model.predict(events, at=CUTOFFS)), expected)


def test_events_from_a_cutoff_on_change_no_answer_at_it():
    model, events = hiernn.load(trained(POOLS)), make_events(1)
    later = events.time >= 16
    changed = events.assign(
        page=events.page.mask(later, "a"),
        amount=events.amount.mask(later, 1e4),
        time=events.time + 3 * later,
    )
    answers = [
        by_key(model.predict(table, at=[9, 16, 50])) for table in (events, changed, events[~later])
    ]
    early = [{key: value for key, value in found.items() if key[1] <= 16} for found in answers]
    assert_same(early[1], early[0])
    assert_same(early[2], early[0])
    assert answers[1]["c0", 50] != pytest.approx(answers[0]["c0", 50], abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_training_batches_give_the_logits_and_gradients_of_separate_copies(seed):
    data = DataModule(
        train=make_events(seed), inputs=INPUTS, future={"target": "none", "horizon": "4"}, **TABLE
    )
    pools = {"pool": ["last", "first", "max", "mean", "attention"]}
    network = TrainingModule(data.schema, model={"head": pools}).network.double().eval()
    results = []
    for is_single_pass in (True, False):
        batch = as_batch(replace(data.datasets["train"], is_single_pass=is_single_pass).batch())
        logits = network(batch.to(torch.float64))
        gradients = torch.autograd.grad(logits.sin().sum(), list(network.parameters()))
        results.append((batch.count(2), logits, gradients))
    assert 3 * results[0][0] < results[1][0]
    torch.testing.assert_close(results[0][1:], results[1][1:])


def test_the_time_since_the_last_event_changes_the_answer():
    soon, late = hiernn.load(trained()).predict(
        make_events(1).query("customer == 'c0'"), at=[41, 90]
    )
    assert soon["probabilities"][True] != pytest.approx(late["probabilities"][True], abs=1e-4)


def label_rows(events):
    cutoffs = [
        (name, time) for name in [*events.customer.unique(), "new"] for time in (33, 0, 9, 17)
    ]
    return pd.DataFrame(
        [
            {"customer": name, "as_of": time, "age": time / 3, "y": (time + len(name)) % 2}
            for name, time in cutoffs
        ]
    )


@pytest.mark.parametrize("causal", ["true", "false"])
def test_a_label_table_gets_the_answers_of_the_table_cut_at_each_row(causal):
    events = make_events(2)
    events.to_csv("events.csv", index=False)
    (labels := label_rows(events)).to_csv("labels.csv", index=False)
    keys = f"data.labels=labels.csv data.cutoff=as_of data.target=y model.causal={causal} {POOLS}"
    model = hiernn.load(hiernn.train([*JOB, *keys.split(), f"data.inputs={','.join(INPUTS)},age"]))
    expected = {}
    for cutoff, rows in labels.groupby("as_of"):
        expected |= by_key(model.predict(before(events, cutoff), labels=rows), "as_of")
    assert_same(by_key(model.predict(events, labels=labels), "as_of"), expected)
    assert model._schema.is_single_pass == (causal == "true")


def test_a_stream_and_an_export_answer_at_a_time_as_predict_does():
    run = trained(POOLS)
    model, events = hiernn.load(run), make_events(3)
    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) in (0, None)
    assert_same(
        by_key(hiernn.load_onnx("model.onnx").predict(events, at=CUTOFFS)),
        by_key(model.predict(events, at=CUTOFFS)),
    )

    history = events.query("customer == 'c0'").sort_values("time").assign(channel="web")
    history["visit"] = history.time // 10
    stream = model.stream()
    for _, visit in history.groupby("visit"):
        stream = model.stream(state=stream.state_dict())
        so_far, last = history[history.time <= visit.time.max()], int(visit.time.max())
        waiting = model.stream(state=stream.state_dict())
        answers = (
            stream.update(visit),
            waiting.update(visit, at=last + 5),
            stream.predict(last + 30),
        )
        for answer, at in zip(answers, (last + 1, last + 5, last + 30), strict=True):
            (expected,) = model.predict(so_far, at=at)
            assert answer["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)
    with pytest.raises(HiernnError, match="not before the cutoff"):
        stream.predict(at=last)


def test_a_model_that_reads_backward_refuses_shared_histories():
    data = DataModule(
        train=make_events(0), inputs=INPUTS, future={"target": "any", "horizon": "4"}, **TABLE
    )
    network = HierarchicalRNN(data.schema.field_specs, 2, [LevelSpec(bidirectional=True)] * 2)
    with pytest.raises(HiernnError, match="needs a causal model"):
        network(next(iter(data.train_dataloader())))
