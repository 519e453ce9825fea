"""A model with summaries, from training to streams and ONNX."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import DataModule
from hiernn.ragged import unwrapped
from hiernn.training import TrainingModule, _module
from tests.conftest import TINY
from tests.future.events import INPUTS, JOB, QUESTION, TABLE, make_events

PAGES = "data.train=events.csv data.levels=customer data.inputs=page data.target=country"
PLANTED = "data.levels=id data.inputs=kind,amount data.target=y data.val_fraction=0.3"


def planted(label, count=160, length=12):
    draw, tables = np.random.default_rng(0), []
    for index in range(count):
        kinds, amounts = draw.choice(list("abc"), length), draw.lognormal(0, 1, length).round(2)
        rows = {"id": f"k{index}", "kind": kinds, "amount": amounts, "y": label(kinds, amounts)}
        tables.append(pd.DataFrame(rows))
    return pd.concat(tables)


def share_of(run):
    return float(unwrapped(hiernn.load(run).network.heads).summary_nets.rnn_share)


def test_the_summaries_find_a_sum_within_a_category_at_once():
    table = planted(lambda kinds, amounts: bool(amounts[kinds == "a"].sum() > 6))
    run = hiernn.train([*TINY, *PLANTED.split(), "trainer.max_epochs=3"], data=table)
    assert run.metrics["val/auroc"] > 0.9
    assert share_of(run) < 0.5


def test_validation_hands_the_answer_to_the_rnn_where_only_order_tells():
    table = planted(lambda kinds, _: "ab" in "".join(kinds), count=400, length=8)
    keys = "data.inputs=kind trainer.max_epochs=6 optimizer.lr=0.03 model.dropout=0 model.token_dropout=0"
    run = hiernn.train([*TINY, *PLANTED.split(), *keys.split()], data=table)
    assert run.metrics["val/accuracy"] > 0.97
    assert share_of(run) > 0.5


def test_a_draw_of_the_cutoffs_gives_the_whole_loss_on_average(monkeypatch):
    future = {"target": "count", "horizon": "4"}
    keys = {"inputs": INPUTS, "future": future, "target_kind": "number", "batch_size": 8, **TABLE}
    data = DataModule(train=make_events(0), summaries=True, **keys)
    module = TrainingModule(data.schema, task={"name": "regression"}).eval()
    batch = next(iter(data.train_dataloader()))

    def losses():
        with torch.no_grad():
            head, logits = module.network.heads["count"], module.network.logits(batch, blend=False)
            return torch.stack(
                _module.training_loss(head, module.tasks["count"], batch, logits["count"], True)
            )

    whole = losses()
    monkeypatch.setattr(_module, "_MOST_CUTOFFS", len(batch) // 2)
    draws = torch.stack([losses() for _ in range(100)])
    assert draws[:, 0].std() > 0
    assert draws.mean(0).tolist() == pytest.approx(whole.tolist(), rel=0.05)


def test_a_share_of_zero_leaves_the_rnn_out():
    make_events(0).to_csv("events.csv", index=False)
    for share in (0, 0.25):
        model = hiernn.load(hiernn.train([*JOB, *QUESTION, f"model.rnn_share={share}"]))
        answers = model.predict("events.csv", at=41)
        model.network.head.weight.fill_(3 if share else torch.nan)
        assert (model.predict("events.csv", at=41) == answers) == (share == 0)


@pytest.mark.parametrize(
    ("keys", "has_them"),
    [
        ("", False),
        ("model.summaries=true", True),
        (PAGES, True),
        (f"{PAGES} model.summaries=false", False),
    ],
)
def test_summaries_are_for_events_unless_the_key_says(job, keys, has_them, capsys):
    make_events(0, customers=20).to_csv("events.csv", index=False)
    alone = ["data.val=null", "data.test=null", "data.id=null"]
    assert main(["inspect", *job, *alone, *keys.split()]) == 0
    assert ("running statistics" in capsys.readouterr().out) == has_them


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("future.target=set:page future.horizon=6", "a next set"),
        ("task=next_item data.inputs=page", "the next token or item"),
    ],
)
def test_summaries_are_refused_where_they_cannot_serve(keys, cause):
    make_events(0).to_csv("events.csv", index=False)
    with pytest.raises(HiernnError, match=f"model.summaries=true cannot serve {cause}"):
        hiernn.train([*JOB, *keys.split(), "model.summaries=true"])


def visits_apart(seed):
    """A stream takes whole visits in order, so here each is at one time."""
    events = make_events(seed)
    return events.assign(visit=events.time, channel=np.where(events.time % 2, "web", "shop"))


def numbers_in(node):
    if isinstance(node, dict):
        return list(node.values())
    return (
        [number for part in node for number in numbers_in(part)]
        if isinstance(node, list)
        else [node]
    )


@pytest.mark.parametrize(
    "keys",
    [
        " ".join(QUESTION),
        " ".join([*QUESTION, "model.rnn_share=0"]),
        "data.inputs=page,time,country data.target=channel model.causal=true model.rnn_share=0",
        "future.target=sum:amount future.horizon=6 data.name_value=page,amount",
        "data.inputs=page,amount,time,country data.target=channel model.causal=true",
        "data.inputs=amount,time,country data.target=page model.causal=true",
        "data.target=channel data.target_shift=1 data.known=time,page data.split_by=customer",
    ],
)
def test_a_stream_and_onnx_give_what_predict_does(keys):
    visits_apart(0).to_csv("events.csv", index=False)
    run = hiernn.train([*JOB, "model.rnn_share=0.25", *keys.split(), "optimizer.lr=0.03"])
    model, events = hiernn.load(run), visits_apart(1)
    assert unwrapped(model.network.heads).summary_nets
    column = "prediction" if "sum:" in keys else "probabilities"
    at = events.time.max() + 1 if "future" in keys else None
    records = model.predict(events, at=at)

    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    operators = {node.op_type for node in onnx.load("model.onnx").graph.node}
    assert bool(operators & {"GRU", "LSTM"}) == ("rnn_share=0" not in keys)
    exported = hiernn.load_onnx("model.onnx").predict(events, at=at)
    expected = numbers_in([record[column] for record in records])
    assert numbers_in([record[column] for record in exported]) == pytest.approx(expected, abs=1e-4)

    for record in records[:3]:
        visits = [rows for _, rows in events[events.customer == record["id"]].groupby("time")]
        stream, found = model.stream(), []
        for rows, coming in zip(visits, [*visits[1:], None], strict=True):
            told = (
                {"known": coming[["time", "page"]]}
                if "known" in keys and coming is not None
                else {}
            )
            found.append(stream.update(rows, **told)[column])
            stream = model.stream(
                state=json.loads(json.dumps(stream.state_dict(), allow_nan=False))
            )
        if "future" in keys:
            found = stream.predict(at=record["cutoff"])[column]
        assert numbers_in(found) == pytest.approx(numbers_in(record[column]), abs=1e-4)
