import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import hiernn
from hiernn import HiernnError
from hiernn.data._pretrained import load_pretrained
from hiernn.inference import Query
from tests.conftest import TINY
from tests.data.helpers import write_text

RECORDS = [{"text": ["Good film", "rare fun"], "y": 1}, {"text": ["bad film"], "y": 0}] * 2
VECTORS = "good 1 0.5 0\nBad -1 0.5 0\nfilm 0 0 2\ngreat 1 0.5 0\n. . . 0 1 0\nGood 9 9 9\n"


def trained(*overrides):
    settings = ["data.inputs=text", "data.target=y", "data.val_fraction=0", "trainer.max_epochs=2"]
    return hiernn.train([*settings, *TINY, *overrides], data=RECORDS)


def table_of(run):
    model = hiernn.load(run)
    return dict(
        zip(
            model._model.schema.fields[0].vocabulary,
            model.network.encoders[2].fields[0].weight[1:].tolist(),
            strict=True,
        )
    )


@pytest.mark.parametrize("header", ["", "6 3\n"], ids=["glove", "word2vec"])
def test_frozen_vectors_stay_serve_unseen_words_and_travel_with_the_checkpoint(header):
    run = trained(
        f"model.pretrained={write_text('v.txt', header + VECTORS)}", "model.freeze_pretrained=true"
    )
    Path("v.txt").unlink()
    run = hiernn.train([f"resume={run.path}", "trainer.max_epochs=3"], data=RECORDS)
    table = table_of(run)
    assert (table["good"], table["bad"], table[". . ."]) == ([1, 0.5, 0], [-1, 0.5, 0], [0, 1, 0])
    seen, unseen = hiernn.load(run).predict([{"text": ["good"]}, {"text": ["great"]}])
    assert seen["probabilities"] == pytest.approx(unseen["probabilities"])


def test_tuned_vectors_move_and_reduced_ones_keep_their_geometry():
    write_text("v.txt", VECTORS)
    good = table_of(trained("model.pretrained=v.txt"))["good"]
    assert [1, 0.5, 0] != good == pytest.approx([1, 0.5, 0], abs=0.1)
    whole = load_pretrained("v.txt")
    ratios = torch.pdist(torch.tensor(whole.reduced(3).vectors[:3])) / torch.pdist(
        torch.tensor(whole.vectors[:3])
    )
    torch.testing.assert_close(ratios, ratios[0].expand(3))
    assert len(table_of(trained("model.pretrained=v.txt", "model.pretrained_size=2"))["good"]) == 2


def write_model(folder):
    """Returns its table."""
    tokens = ["[UNK]", "good", "bad", "fil", "##m", "##e", "fun"]
    definition = {
        "version": "1.0",
        "truncation": {
            "max_length": 2,
            "stride": 0,
            "strategy": "LongestFirst",
            "direction": "Right",
        },
        "padding": None,
        "added_tokens": [],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": None,
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: index for index, token in enumerate(tokens)},
        },
    }
    write_text(f"{folder}/tokenizer.json", json.dumps(definition))
    table = torch.randn(len(tokens), 5)
    save_file(
        {"bert.embeddings.word_embeddings.weight": table, "other": torch.zeros(1)},
        f"{folder}/model.safetensors",
    )
    return dict(zip(tokens, table.tolist(), strict=True))


@pytest.mark.parametrize(("pin", "commit"), [("", "b"), ("@v1", "a"), ("@" + "a" * 40, "a")])
def test_a_revision_is_pinned_and_recorded(pin, commit, monkeypatch, caplog):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    cached, tables = "hub/models--own--tiny", {}
    for name, digit in (("v1", "a"), ("main", "b")):
        write_text(f"{cached}/refs/{name}", digit * 40)
        tables[digit] = write_model(f"{cached}/snapshots/{digit * 40}")
    caplog.set_level("INFO", "hiernn")
    run = trained(f"model.pretrained=own/tiny{pin}", "model.freeze_pretrained=true")
    assert table_of(run) == tables[commit]
    assert hiernn.load(run)._schema.pretrained == f"own/tiny@{commit * 40}"
    assert f"own/tiny@{commit * 40}" in caplog.text
    with pytest.raises(HiernnError, match="at the revision v2"):
        load_pretrained("own/tiny@v2")


def test_a_hugging_face_folder_gives_its_tokenizer_and_table_and_never_truncates():
    table = write_model("bert")
    run = trained("model.pretrained=bert", "model.freeze_pretrained=true")
    shutil.rmtree("bert")
    assert table_of(run) == table
    model = hiernn.load(run)
    (keyed,) = model._model.batches(Query([{"text": ["Good file<br />fun"]}]))
    arrays = keyed.arrays
    assert [
        model._model.schema.fields[0].vocabulary[index - 1] for index in arrays.fields["text"]
    ] == [
        "good",
        "fil",
        "##e",
        "fun",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("good 1 2\nbad 1\n", "line 2 is not a token and 2"),
        ("good 1.0 2.0\nbad 1.0 2.0 3.0\n", "line 2 is not a token and 2"),
        ("good 1 2\nbad nan 1\n", "line 2"),
        ("3 2\ngood 1 2\n", "first line says 3"),
        ("", "has 0 vectors"),
        ("autre 1 2\n", "none of the tokens"),
        (None, "no file or folder v.txt"),
    ],
)
def test_a_bad_file_of_vectors(content, message):
    if content is not None:
        write_text("v.txt", content)
    with pytest.raises(HiernnError, match=message):
        trained("model.pretrained=v.txt")


def test_tokens_of_a_model2vec_table_share_rows_and_have_weights():
    tokens, rows = write_model("static"), torch.randn(3, 5)
    mapping, weights = torch.tensor([0, 2, 1, 1, 0, 2, 2]), torch.rand(7)
    tensors = {"embeddings": rows, "mapping": mapping, "weights": weights}
    save_file(tensors, "static/model.safetensors")
    found = table_of(trained("model.pretrained=static", "model.freeze_pretrained=true"))
    for index, token in enumerate(tokens):
        assert found[token] == pytest.approx((rows[mapping[index]] * weights[index]).tolist())
