"""`data.embed`, with a stand-in for the library, whose vectors are counts of letters."""

import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hiernn
from hiernn import HiernnError
from hiernn.data._fields import embedded
from tests.conftest import TINY
from tests.data.helpers import decoded, load, write_jsonl

TALKS = [{"turns": ["a" * at, "b c", None][: 2 + at % 2], "y": at % 2} for at in range(1, 21)]


@pytest.fixture
def asked(monkeypatch):
    """Each text that was embedded."""
    texts = []

    def encode(given, **_):
        texts.extend(given)
        noise = 1e-6 * len(given)  # A real model's vectors depend a little on their batch too.
        return np.array([[text.count(letter) + noise for letter in "abc"] for text in given])

    def tokenizer(given, **_):
        return {"input_ids": given}

    model = SimpleNamespace(encode=encode, tokenizer=tokenizer, max_seq_length=18)
    library = SimpleNamespace(SentenceTransformer=lambda *_, **__: model)
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)
    Path("letters").mkdir()
    yield texts
    embedded._loaded.cache_clear()


def test_texts_are_embedded_once(asked, caplog):
    caplog.set_level("INFO")
    keys = {"inputs": "turns", "target": "y", "embed": "turns:letters"}
    data = load(write_jsonl("talks.jsonl", TALKS), **keys)
    load("talks.jsonl", **keys, seed=1)
    assert sorted(asked) == sorted(["", "b c", *("a" * at for at in range(1, 21))])
    assert data.schema.levels == 1
    assert decoded(data)["2"]["turns"] == [(3, 0, 0), (0, 1, 1), (0, 0, 0)]
    assert "reads only the first 18 tokens" in caplog.text


def test_a_lone_text_is_read_as_sentences(asked):
    notes = [{"text": "A cab. Baba!", "y": 0}, {"text": "Ab", "y": 1}]
    found = decoded(load(notes, inputs="text", target="y", embed="text:letters"))
    assert found["0"]["text"] == [(1, 1, 1), (2, 1, 0)]


def test_a_run_predicts_explains_and_knows_what_it_trained_on(asked):
    write_jsonl("test.jsonl", [*TALKS[:6:2], {"turns": ["ccc"], "y": 0}])
    keys = "data.inputs=turns data.target=y data.embed=turns:letters data.val_fraction=0"
    more = ["data.test=test.jsonl", "trainer.max_epochs=1"]
    run = hiernn.train([*keys.split(), *more, *TINY], data=TALKS)
    assert run.metrics["test/count"] == 1
    (record,) = hiernn.load(run).explain([{"turns": ["abba", "cc"]}])
    assert any("abba" in reason["text"] for reason in record["reasons"])


def test_a_mistaken_key_is_refused():
    with pytest.raises(HiernnError, match=r"not among data\.inputs"):
        load(TALKS, inputs="turns", target="y", embed="turn:letters")
    with pytest.raises(HiernnError, match=r"data\.embed: there is no file or folder \./none"):
        load(TALKS, inputs="turns", target="y", embed="turns:./none")
