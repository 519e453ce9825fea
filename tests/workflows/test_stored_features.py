"""Runs of format 2 with summaries, calibration, a next set, several targets, pretraining and a CRF.

The release wrote them and their expected answers. Never make them again.
"""

import json
import shutil
from pathlib import Path

import pytest

import hiernn
from tests.conftest import TINY

FOLDER = Path(__file__).parents[1] / "fixtures" / "format2" / "features"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
OF_VISITS = ["calibrated-summaries", "next-set", "several-targets"]


@pytest.fixture(autouse=True)
def _stored(_isolated):
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True)


def leaves(node, path=()):
    if isinstance(node, dict | list):
        children = node.items() if isinstance(node, dict) else enumerate(node)
        return {k: v for key, child in children for k, v in leaves(child, (*path, key)).items()}
    return {path: node}


def assert_close(found, expected):
    assert leaves(json.loads(json.dumps(found))) == pytest.approx(leaves(expected), abs=1e-4)


@pytest.mark.parametrize("run", OF_VISITS)
def test_a_run_its_export_and_its_stream_give_the_answers_that_they_gave(run):
    model, expected = hiernn.load(run), EXPECTED[run]
    for predictor in (model, hiernn.load_onnx(f"{run}/model.onnx")):
        records = predictor.predict("synthetic-visits.csv", at="2024-03-20")
        assert_close(records[:3], expected["predictions"])
    stream = model.stream(state=expected["state"])
    visit = [{"page": "c", "amount": 1.5, "time": "15.03.2024 09:00"}]
    assert_close(stream.update(visit), expected["update"])


def test_a_crf_gives_the_tags_that_it_gave():
    records = hiernn.load("crf").predict("synthetic-documents.jsonl")
    assert_close(records[:3], EXPECTED["crf"]["predictions"])


def test_a_pretrained_run_gives_the_same_embeddings_and_starts_a_new_run():
    vectors = hiernn.load("pretrained").embed("synthetic-documents.jsonl")
    assert_close(vectors[:3].tolist(), EXPECTED["pretrained"]["embeddings"])
    quiet = [key for key in TINY if not key.startswith("model.")]
    run = hiernn.train(["init=pretrained", "data.target=label", "trainer.max_epochs=1", *quiet])
    assert sorted(hiernn.load(run).labels) == ["a", "b"]


@pytest.mark.parametrize("run", EXPECTED)
def test_a_run_resumes_on_its_own_split(run):
    limit = "trainer.max_steps=5" if run == "pretrained" else "trainer.max_epochs=2"
    metrics, expected = hiernn.train([f"resume={run}", limit]).metrics, EXPECTED[run]["resumed"]
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, abs=1e-3)
