"""Tagged tokens: their spelling, legal tags, and predictions that keep the tokens."""

import csv
import itertools
import json
import random
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import hiernn
from hiernn import Batch, HiernnError
from hiernn.cli import main
from hiernn.inference._onnx.crf import crf_outputs
from hiernn.inference._onnx.graph import Graph, Grid
from hiernn.nn import CRF
from hiernn.tasks import legal_steps
from tests.conftest import TINY
from tests.data.helpers import load, write_text


def sentences(count, seed):
    """No word comes twice, and a name is known only by its capitals."""
    draw, found = random.Random(seed), []
    for _ in range(count):
        tags = [tag for _ in range(3) for tag in draw.choice([["O"], ["B-PER", "I-PER"]])]
        words = ["".join(draw.choices("abcdef", k=6)) for _ in tags]
        tokens = [
            word if tag == "O" else word.title() for word, tag in zip(words, tags, strict=True)
        ]
        found.append({"token": tokens, "tag": tags})
    return found


def as_conll(records):
    rows = (zip(one["token"], one["tag"], strict=True) for one in records)
    return "".join("".join(f"{token}\t{tag}\n" for token, tag in own) + "\n" for own in rows)


def spellings(data):
    field = data.schema.fields[-1]
    (batch,) = data.train_dataloader()
    letters = hiernn.Ragged(*(lambda ids, offsets: (ids, (offsets,)))(*batch.fields[field.title]))
    return sorted("".join(field.vocabulary[at - 1] for at in word) for word in letters.to_lists())


def test_a_tagger_reads_new_words_by_their_spelling_and_keeps_its_tokens():
    write_text("train.conll", as_conll(sentences(100, 0)))
    new = sentences(20, 1)
    new[0]["token"][-1] = "NA" if new[0]["tag"][-1] != "O" else "naïf"
    write_text("new.conll", as_conll(new))
    keys = "data.train=train.conll data.inputs=token data.target=tag optimizer.lr=0.03"
    run = hiernn.train([*keys.split(), "trainer.max_epochs=6", "data.batch_size=10", *TINY])
    for output in ("out.conll", "out.jsonl", "out.csv", "out.csv"):
        assert (
            main(["predict", f"checkpoint={run.path}", "input=new.conll", f"output={output}"]) == 0
        )
    records = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    assert [one["token"] for one in records] == [one["token"] for one in new]
    assert (
        np.mean([one["prediction"] == true["tag"] for one, true in zip(records, new, strict=True)])
        > 0.8
    )
    assert Path("out.conll").read_text() == as_conll(
        one | {"tag": one["prediction"]} for one in records
    )
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [row["token"] for row in rows] == [token for one in new for token in one["token"]]

    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    for one, other in zip(records, hiernn.load_onnx("model.onnx").predict(new), strict=True):
        assert other["prediction"] == one["prediction"]
        assert other["probabilities"] == [
            pytest.approx(at, abs=1e-4) for at in one["probabilities"]
        ]
    assert hiernn.load(run).network.crf
    later = hiernn.train([*TINY, "trainer.max_epochs=1", "task.label_smoothing=0.1"], init=run)
    assert not hiernn.load(later).network.crf
    assert hiernn.load(later).network.fields[-1].kind == "spelling"


def test_documents_need_no_summaries_and_are_written_as_documents():
    text = "".join(f"-DOCSTART-\tO\n\n{as_conll(sentences(2, seed))}" for seed in range(9))
    keys = "data.levels=document data.inputs=token data.target=tag trainer.max_epochs=1"
    run = hiernn.train([f"data.train={write_text('a.conll', text)}", *keys.split(), *TINY])
    assert not hiernn.load(run).network.heads["tag"].summary_nets
    assert main(["predict", f"checkpoint={run.path}", "input=a.conll", "output=b.conll"]) == 0
    assert re.sub("\t.*", "", Path("b.conll").read_text()) == re.sub("\t.*", "", text)


def test_among_many_words_case_and_rare_words_are_left_to_the_spelling():
    records = [*sentences(300, 0), {"token": ["The", "the"], "tag": ["O", "O"]}]
    words, letters = load(records, inputs="token", target="tag").schema.fitted
    assert "the" in words.vocabulary
    assert len(words.vocabulary) < 50
    assert "T" in letters.vocabulary


def test_the_key_chooses_what_is_spelled():
    records = [{"token": ["Él", "", "x"], "pos": ["N"] * 3, "tag": [*"aab"], "y": "p"}]
    tagged = {"inputs": ["pos", "token"], "target": "tag"}
    assert spellings(load(records, **tagged)) == ["", "x", "Él"]
    assert spellings(load(records, **tagged, spelling="pos")) == ["N"] * 3
    for off in (None, False, "none"):
        assert len(load(records, **tagged, spelling=off).schema.fields) == 2
    texts = [{"text": "İt's McCoy, NOT mccoy.", "y": "p"}, {"text": "Straße Ok", "y": "q"}]
    assert len(load(texts, inputs="text", target="y").schema.fields) == 1
    found = spellings(load(texts, inputs="text", target="y", spelling="text"))
    assert found == sorted(["İt's", "McCoy", ",", "NOT", "mccoy", ".", "strasse", "Ok"])
    with pytest.raises(HiernnError, match=r"must be in data\.inputs"):
        load(texts, inputs="text", target="y", spelling="y")
    with pytest.raises(HiernnError, match="not read as one word"):
        load(texts, inputs="text", target="y", spelling="text", tokenize="characters")


@pytest.mark.parametrize(
    ("seen", "illegal"),
    [
        ("O B-X I-X B-Y I-Y O", ["O I-X", "B-X I-Y", "I-X"]),
        ("O I-X B-X O I-Y O", []),  # In IOB1, an entity opens with an I.
        ("O B-X I-X E-X S-X O", ["B-X O", "B-X S-X", "O E-X", "E-X", "B-X I-X", "S-X I-X E-X"]),
    ],
)
def test_a_crf_keeps_to_the_scheme_that_training_shows(seen, illegal):
    target = load(
        [{"x": [1] * 6, "tag": seen.split()}], inputs="x", target="tag", vectors=False
    ).schema.target
    crf = CRF(target.outputs, 1)
    crf.is_legal = torch.from_numpy(legal_steps(target.classes, np.array(target.pair_counts)))
    for tags in [seen, *illegal]:
        wanted = torch.tensor([target.classes.index(tag) for tag in tags.split()])
        logits, batch = 9 * torch.eye(target.outputs)[wanted], Batch({}, ([0, len(wanted)],))
        assert crf.viterbi(logits, batch).equal(wanted) == (tags == seen)
        assert crf.loss(logits, batch, wanted) < 1


@torch.no_grad()
def test_an_export_has_the_crfs_marginals_and_path():
    crf, logits, offsets = CRF(3, 1), torch.randn(40, 3), np.array([0, 1, 1, 36, 40])
    crf.is_legal[2, 1] = crf.is_legal[3, 1] = crf.is_legal[0, 3] = False
    for weight in crf.parameters():
        weight.normal_()
    graph = Graph()
    marginals, path = crf_outputs(Grid(graph, "offsets"), crf, graph.input("logits", np.float32, 3))
    graph.output("marginals", marginals, np.float32, 3)
    graph.output("path", path, np.int64)
    session = onnxruntime.InferenceSession(graph.model().SerializeToString())
    for count in (4, 0):
        own, batch = logits[: offsets[count]], Batch({}, (offsets[: count + 1],))
        marginals, path = session.run(
            None, {"offsets": offsets[: count + 1], "logits": own.numpy()}
        )
        assert np.exp(marginals) == pytest.approx(crf.marginals(own, batch).numpy(), abs=1e-5)
        assert path.tolist() == crf.viterbi(own, batch).tolist()


def test_marginals_are_over_the_legal_paths():
    crf, logits = CRF(3, 1), torch.randn(4, 3)
    crf.is_legal[2, 1] = crf.is_legal[3, 1] = False
    expected = torch.zeros(4, 3)
    for path in itertools.product(range(3), repeat=4):
        if path[0] != 1 and (2, 1) not in itertools.pairwise(path):
            expected[range(4), path] += logits[range(4), path].sum().exp()
    found = crf.marginals(logits, Batch({}, ([0, 4],)))
    torch.testing.assert_close(found, expected / expected.sum(1, keepdim=True))
