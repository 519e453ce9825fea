"""An ensemble's reasons, importance, attention and report, where its members read other inputs."""

import numpy as np
import pandas as pd
import pytest

import hiernn
from hiernn import HiernnError
from tests.ensembles.means import flat, trained
from tests.inference import planted
from tests.inference.test_reasons import CLOSE, chance, without
from tests.report.pages import Page

KEYS = "data.levels=customer,visit data.order_by=time data.target=complains data.val_fraction=0.3"
LEARNING = "trainer.max_epochs=4 optimizer.lr=0.03 model.dropout=0 model.summaries=false"
NEW = planted.orders(30, 2).assign(customer=lambda rows: "new" + rows.customer)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    home, keys = (
        tmp_path_factory.mktemp("members"),
        f"{KEYS} {LEARNING} model.bridge.pool=attention",
    )
    return [
        trained(home / str(seed), [*keys.split(), inputs], data=planted.orders(60, seed))
        for seed, inputs in enumerate(["data.inputs=price,till,time", "data.inputs=product,region"])
    ]


def test_an_effect_is_what_the_change_does_to_the_mean(runs):
    model, new, told = hiernn.load(runs), NEW[NEW.customer.isin(["newc0", "newc1"])], set()
    commonest = model.members[1]._schema.fields[1].vocabulary[0]
    new = new.assign(region="NS".replace(commonest, ""))
    for record in model.explain(new, 12):
        rows = new[new.customer == record["id"]]
        for reason in record["reasons"]:
            is_own = reason["level"] == "sample"
            changed = rows.assign(region=commonest) if is_own else without(rows, reason, "visit")
            expected = chance(record) - chance(model.predict(changed)[0])
            assert reason["effect"] == pytest.approx(expected, **CLOSE), reason
            told |= {*reason["fields"]} & {*reason["field_effects"]}
    assert told == {"price", "till", "time", "product", "region"}


def test_importance_has_every_members_inputs(runs):
    model = hiernn.load(runs)
    rows = model.importance(NEW, metric="loss")
    assert {row["input"] for row in rows} == {"price", "till", "time", "product", "region"}
    assert rows[0]["input"] == "product"
    loss = hiernn.evaluate(checkpoint=runs, test=NEW)["test/loss"]
    assert rows[0]["score"] == pytest.approx(loss, abs=1e-5)


def test_importance_is_measured_on_samples_that_all_members_held_out(runs, tmp_path):
    planted.orders(20, 0).to_csv("orders.csv", index=False)
    keys = [*KEYS.split(), "data.inputs=product", "data.train=orders.csv"]
    seeds = [trained(tmp_path / str(seed), [*keys, f"seed={seed}"]) for seed in range(2)]
    counts = [hiernn.load(some).importance(metric="loss")[0]["samples"] for some in (seeds, *seeds)]
    assert 0 < counts[0] < counts[1] == counts[2]
    with pytest.raises(HiernnError, match="did not hold out the same samples"):
        hiernn.load(runs).importance(pd.concat([NEW, planted.orders(60, 0)[:50]]))


def test_attention_is_the_members_mean(runs):
    model = hiernn.load(runs)
    ours, *theirs = (
        flat([record["attention"]["items"] for record in one.predict(NEW, attention=True)])
        for one in (model, *model.members)
    )
    np.testing.assert_allclose(ours, np.mean(theirs, 0), atol=1e-6)


def test_its_evaluation_has_a_report(runs):
    hiernn.evaluate(
        "report=page.html", checkpoint=runs, test=NEW.assign(complains=1 - NEW.complains)
    )
    assert "2 models reads price, till, time, product and region" in Page("page.html").text
    assert "customer newc" in Page("page.mistakes.html").text
