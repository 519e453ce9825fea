import json
import re
from pathlib import Path

import pytest
from sklearn import metrics

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import TARGETS
from hiernn.inference import read_importance
from hiernn.report._kinds import VIEWS
from hiernn.report._wording import number, term_for
from hiernn.tasks._registry import TASKS
from hiernn.training import read_curves
from tests.conftest import TINY
from tests.data.helpers import write_jsonl
from tests.inference.cases import trained
from tests.report.pages import Page

MARKUP = '"><script>alert(1)</script>'
QUICK = [*TINY, "trainer.max_epochs=2", "report=true"]
SHOWN = {
    "every field": "Confusion matrix",
    "measurements": "Predicted against actual",
    "text": "What is the “visits.kind” of each group?",
    "three levels": "Which labels it gets right",
    "item labels": "ROC curve",
    "one level": "If it answers only when it is sure",
    "forecast": "What it suggests most",
}


def noisy(count, name="x"):
    """The first word tells the label of all but every seventh record."""
    return [
        {
            "id": f"{MARKUP}{index}",
            name: [[f"{MARKUP}{index % 2}"], *[[str(index % 5)]] * (index % 3)],
            "age": index % 11,
            "y": MARKUP + "ab"[(index + (index % 7 == 0)) % 2],
        }
        for index in range(count)
    ]


def test_every_kind_of_target_has_a_view_and_every_metric_a_meaning():
    assert VIEWS.keys() >= TARGETS.keys() - {"none"}
    names = {name for view in VIEWS.values() for name in view.metrics}
    names |= {name for task in TASKS.values() for name in task.monitorable}
    assert [name for name in names if not term_for(name).meaning] == []


@pytest.mark.parametrize("case", SHOWN)
def test_every_kind_of_model_gets_its_own_charts_and_its_mistakes(case):
    folder = trained(case, "report=true").path
    page, mistakes = Page(folder / "report.html"), Page(folder / "mistakes.html")
    assert SHOWN[case] in page.text
    assert "Predicted" in mistakes.after("The worst mistakes on the validation data")
    assert ("AUROC" in page.text) == (case not in ("measurements", "forecast"))


def test_a_page_has_the_runs_figures_and_keeps_users_text_as_text():
    records = noisy(120, "<u>x")
    sources = {"train": records, "val": records[:50], "test": records[50:]}
    paths = [f"data.{name}={write_jsonl(f'{name}<u>.jsonl', own)}" for name, own in sources.items()]
    keys = "data.inputs=<u>x,age data.categorical=<u>x data.target=y data.id=id optimizer.lr=0.03"
    run = hiernn.train(
        [
            *paths,
            *keys.split(),
            *QUICK,
            "baseline=true",
            "importance=true",
            "data.allow_leakage=true",
        ]
    )
    page, scores = Page(run.path / "report.html"), run.metrics
    assert "train<u>.jsonl" in page.text
    first, second = read_importance(run.path / "importance.csv")
    assert re.match(rf"{first.input} \S+ {second.input} ", page.after("are shuffled. "))
    assert "The validation data has only 50 labels" in page.text
    assert f"The test data shares {scores['test/trained_on']} samples with training" in page.text
    for name, key in (("This model", "test/auroc"), ("Simple rival", "baseline/test/auroc")):
        value, low, high = (f"{scores[key + end]:.3f}" for end in ("", "_low", "_high"))
        assert f"{name} 95% interval: {low} to {high} {value}" in page.text
    curves = read_curves(run.path)
    assert f"kept: epoch {min(curves, key=lambda row: row['val/loss'])['epoch']:g}" in page.text

    results = list(zip(hiernn.load(run).predict(records), records, strict=True))
    flags, truths = zip(*((one["prediction"], own["y"]) for one, own in results[50:]), strict=True)
    (_, wrong), (_, right) = metrics.confusion_matrix(truths, flags)
    assert re.search(rf"50\.0% {wrong + right} \(\d+%\) \S+ \S+ {wrong} ", page.after("Thresholds"))
    chance, worst = max(
        (max(result["probabilities"].values()), result["prediction"])
        for result, record in results[:50]
        if result["prediction"] != record["y"]
    )
    mistakes = Page(run.path / "mistakes.html").text
    assert re.search(f"sample {re.escape(MARKUP)}\\d", mistakes)
    assert not re.search(f"{re.escape(MARKUP)}\\d", page.text)
    assert mistakes.split("Predicted ")[1].startswith(f"“{worst}” ({chance:.1%})")

    assert main(["report", str(run.path)]) == 0
    assert Page(run.path / "report.html").text == page.text
    Path("val<u>.jsonl").unlink()
    assert main(["report", str(run.path)]) == 1  # A page with less in it would replace it.
    (run.path / "report.html").unlink()
    assert main(["report", str(run.path)]) == 0
    assert f"{scores['baseline/test/auroc_low']:.3f} to" in Page(run.path / "report.html").text


def test_evaluate_writes_the_page_for_its_data():
    keys = ["data.inputs=x", "data.target=y", "importance=false", *QUICK]
    run = hiernn.train(keys, data=noisy(40))
    new = f"data.test={write_jsonl('new.jsonl', noisy(90)[40:])}"
    scores = hiernn.evaluate([new, "report=new.html"], checkpoint=run)
    page = Page("new.html")
    assert f"{scores['test/auroc_high']:.3f} {scores['test/auroc']:.3f}" in page.text
    assert "Data: new.jsonl" in page.text
    assert "The worst mistakes on the test data" in Page("new.mistakes.html").text

    Path("mine.html").write_text("<p>mine")
    refusals = {"true": "ends in .html", "mine.html": "did not write"}
    for name, message in (refusals | {run.path / "report.html": "a run's own file"}).items():
        with pytest.raises(HiernnError, match=message):
            hiernn.evaluate([new, f"report={name}"], checkpoint=run)


def test_the_heading_is_the_whole_question_or_a_title_above_it():
    rows = [
        {"who": day % 7, "day": f"2024-{1 + day // 28:02}-{1 + day % 28:02}"}
        for day in range(0, 300, 3)
    ]
    keys = "data.levels=who data.order_by=day data.inputs=day future.target=none future.horizon=2w"
    hiernn.train(
        [
            f"data.train={write_jsonl('rows.jsonl', rows)}",
            *keys.split(),
            "future.active=60d",
            *QUICK,
        ],
        folder="run",
    )
    question = (
        "For each who with an event in the last 60 days, will it have no event in the next 2 weeks?"
    )
    assert f"<h1>{question}</h1>" in Path("run/report.html").read_text()
    assert main(["report", "run", "title=Who lapses, <b>and</b> when?"]) == 0
    page = Path("run/report.html").read_text()
    assert "<h1>Who lapses, &lt;b&gt;and&lt;/b&gt; when?</h1>" in page
    assert question in page


def test_the_next_tokens_page_quotes_the_text():
    Path("text.txt").write_text("abc <b>\n" * 185 + "abc <>b\nabc <b>\n")
    keys = "task=next_token data.train=text.txt data.sequence_length=16 data.batch_size=4"
    run = hiernn.train([*QUICK, *keys.split(), "optimizer.lr=0.05", "trainer.max_epochs=3"])
    page = Page(run.path / "report.html")
    assert number(run.metrics["val/perplexity"], digits=4) in page.after("Perplexity")
    assert "The tokens that cost the most" in page.text
    passage = re.search(
        r"a chance of 1 in \S+ (.*?)( Predicted|$)", Page(run.path / "mistakes.html").text
    )[1]
    passage = passage.replace(" ", "").replace("↵", "\n")
    assert len(passage) > 10
    assert passage in Path("text.txt").read_text().replace(" ", "")


def test_a_mistaken_tag_is_shown_in_its_sentence():
    records = [
        {"tokens": ["in", "Rome", str(index)], "tags": ["O", "B-LOC", "O"]} for index in range(9)
    ]
    unseen = [{"tokens": ["ask", "Ada", "King"], "tags": ["O", "B-PER", "I-PER"]}]
    run = hiernn.train(["data.inputs=tokens", "data.target=tags", *QUICK], data=records, val=unseen)
    page = Page(run.path / "report.html")
    assert " PER 1 \N{EN DASH} 0.0% 0.000" in page.after("Each kind of entity")
    assert "ask Ada King" in Page(run.path / "mistakes.html").text
    assert "Macro F1" not in page.text


def test_a_run_with_nothing_held_out_says_so():
    keys = ["data.inputs=x", "data.target=y", "data.val_fraction=0", *QUICK]
    page = Page(hiernn.train(keys, data=noisy(20)).path / "report.html")
    assert "Not scored" in page.text
    assert "the last weights were kept" in page.text


def test_a_sweeps_page_names_jobs_by_what_differs(job):
    swept = ["model.inner.cell=lstm,gru", "data.target=y,<u>", "trainer.max_epochs=1"]
    assert main(["train", "-m", *job, *swept, "hydra.sweep.dir=sweep"]) == 1
    assert main(["report", "sweep"]) == 0
    page = Page("sweep/report.html")
    losses = {}
    for path in Path("sweep").glob("*/metrics.json"):
        cell = "gru" if "gru" in path.with_name("job.json").read_text() else "lstm"
        losses[cell] = json.loads(path.read_text())["val/loss"]
    best = min(losses, key=losses.get)
    assert f"model.inner.cell={best}" in page.after("Best: ").split(" Its ")[0]
    assert f"Its validation loss is {number(losses[best], digits=4)}." in page.text
    assert "2 jobs failed" in page.text
    assert "data.target=<u>" in page.after("Failed: ")
    assert "max_epochs" not in page.text
    assert main(["report", "nowhere"]) == 1
