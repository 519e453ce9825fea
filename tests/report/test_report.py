import html
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn import metrics

import hiernn
from hiernn import Batch, FieldSpec
from hiernn.cli import main
from hiernn.nn import HierarchicalRNN, LevelSpec
from hiernn.nn._attribution import attribute
from hiernn.report._tables import class_rows, confusion
from tests.conftest import TINY
from tests.data.helpers import write_jsonl
from tests.inference.cases import CASES, trained

MARKUP = "<script>alert(1)</script>"


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_model_gets_a_self_contained_page(case):
    page = (trained(case, "report=true").path / "report.html").read_text()
    assert page.count("<svg") >= 3
    assert 'class="item' in page
    assert not re.search(r"""<script|<link|src=|url\((?!#)|href="(?!#)""", page)


def test_users_text_stays_text_and_the_worst_mistake_comes_first():
    records = [
        {
            "id": f"{MARKUP}{index}",
            "x": [[MARKUP, str(index % 4)]],
            "y": MARKUP + "ab"[index % 3 == 0],
        }
        for index in range(20)
    ]
    paths = [f"data.{name}={write_jsonl(f'{name}<b>.jsonl', records)}" for name in ("train", "val")]
    run = hiernn.train(
        [
            *paths,
            "data.inputs=x",
            "data.target=y",
            "data.id=id",
            "trainer.max_epochs=2",
            *TINY,
            "report=true",
        ]
    )
    page = (run.path / "report.html").read_text()
    assert "<script" not in page
    assert "<b>.jsonl" not in page
    results = zip(hiernn.load(run).predict(records), records, strict=True)
    worst = max(
        max(result["probabilities"].values())
        for result, record in results
        if result["prediction"] != record["y"]
    )
    assert (
        re.search(rf"predicted <b>&#39;{re.escape(html.escape(MARKUP))}.&#39;</b> \((.*?)\)", page)[
            1
        ]
        == f"{worst:.1%}"
    )

    (run.path / "report.html").unlink()
    assert main(["report", str(run.path)]) == 0
    assert "Most confident mistakes" in (run.path / "report.html").read_text()
    Path("val<b>.jsonl").unlink()
    assert main(["report", str(run.path)]) == 1  # a page with less in it would replace it


def test_a_sweeps_page_compares_its_jobs(job):
    assert main(["train", "-m", *job, "model.inner.cell=lstm,gru", "hydra.sweep.dir=sweep"]) == 0
    assert main(["report", "sweep"]) == 0
    page = Path("sweep/report.html").read_text()
    assert all(part in page for part in ("<td>lstm", "<td>gru", "rank 2"))
    assert main(["report", "nowhere"]) == 1


def test_the_tables_equal_scikit_learns():
    predicted, actual = np.random.default_rng(0).integers(4, size=(2, 60))
    rows = sorted(class_rows(predicted, actual, list("abcde")))
    expected = metrics.precision_recall_fscore_support(actual, predicted)
    np.testing.assert_allclose(
        [(row.precision, row.recall, row.f1, row.support) for row in rows], np.transpose(expected)
    )
    matrix = confusion(predicted, actual, list("abcde"))
    order = list(map("abcde".index, matrix["names"]))
    assert matrix["counts"] == metrics.confusion_matrix(actual, predicted, labels=order).tolist()


def test_weights_are_gradient_times_input_or_attention():
    values = torch.randn(6, 3, requires_grad=True)
    batch = Batch({"v": values}, (torch.tensor([0, 3]), torch.tensor([0, 1, 1, 6])))
    model = HierarchicalRNN([FieldSpec("v", "vector", 3)], 2).eval()
    expected = (
        (torch.autograd.grad(model(batch)[0, 1], values)[0] * values).sum(1).abs().detach().numpy()
    )
    found = attribute(model, batch, lambda logits: logits[0, 1])
    np.testing.assert_allclose(found.items, expected, atol=1e-6)
    np.testing.assert_allclose(found.groups, [expected[0], 0, expected[1:].sum()], atol=1e-6)

    model = HierarchicalRNN(
        [FieldSpec("v", "vector", 3)], 2, [LevelSpec(pool="attention")] * 2
    ).eval()
    found = attribute(model, batch, lambda logits: logits[0, 1])
    steps = model.levels[1].rnn(values[1:])[0]
    np.testing.assert_allclose(
        found.items, [1, *model.bridges[1].score(steps).softmax(0)[:, 0].tolist()], atol=1e-6
    )
