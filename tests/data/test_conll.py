"""A corpus in columns is read a sentence at a time."""

import pytest

from hiernn import HiernnError
from hiernn.data import ReadingSettings, ReadLog, Records, Request
from tests.data.helpers import decoded, load, write_text
from tests.data.reading import read_columns

TAGGED = 'Ann B-PER\n" O\nNA O\n\n\n# O\n#tag O\n'
EXPECTED = {"token": [["Ann", '"', "NA"], ["#", "#tag"]], "tag": [["B-PER", "O", "O"], ["O", "O"]]}
NEWS = (
    "-DOCSTART- -X- -X- O\n\nEU NNP B-NP B-ORG\n\nno DT B-NP O\n\n-DOCSTART- -X- -X- O\n\nhi UH O O"
)
TREEBANK = """\
# newdoc id = letter
# sent_id = 1
# text = del 10 000 _
1-2\tdel\t_\t_\t_\t_\t_\t_\t_\t_
1\tde\tde\tADP\t_\t_\t3\tcase\t_\t_
2\tel\tel\tDET\t_\t_\t3\tdet\t_\t_
2.1\tes\tser\tAUX\t_\t_\t_\t_\t_\t_
3\t10 000\t10 000\tNUM\t_\t_\t0\troot\t_\t_
4\t_\t_\t_\t_\t_\t3\tpunct\t_\t_

"""


@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("a.conll", TAGGED, {}),
        ("a.conll", TAGGED.replace(" ", "\t").replace("\n", "\r\n"), {"columns": ["token", "tag"]}),
        ("a.iob", "# a comment here\n" + TAGGED.replace(" ", "   "), {}),
        ("a.txt", TAGGED, {"columns": ["token", "tag"]}),
        ("a.tsv", "token\ttag\n" + TAGGED.replace(" ", "\t"), {}),
    ],
    ids=["spaces", "tabs", "lined up", "named columns", "header"],
)
def test_sentences_however_they_are_saved(name, text, settings):
    assert read_columns(write_text(name, text), ["token", "tag"], **settings) == EXPECTED


def test_documents_can_be_the_samples():
    source, keys = write_text("eng.train", NEWS), {"inputs": "token", "target": "tag"}
    assert len(decoded(load(source, **keys))) == 3
    assert decoded(load(source, levels="document", spelling=None, **keys)) == {
        "eng:1": {"token": [["EU"], ["no"]], "target": [["B-ORG"], ["O"]]},
        "eng:2": {"token": [["hi"]], "target": [["O"]]},
    }


def test_a_treebank_gives_its_syntactic_words():
    assert read_columns(write_text("a.conllu", TREEBANK), ["form", "upos", "document"]) == {
        "form": [["de", "el", "10 000", "_"]],
        "upos": [["ADP", "DET", "NUM", None]],
        "document": ["letter"],
    }


def test_a_line_of_another_width_is_named():
    with pytest.raises(HiernnError, match=r"a\.conll, line 8 has 3 cells, but there are 2 columns"):
        load(write_text("a.conll", TAGGED + "New York B-LOC\n"), inputs="token")


def test_empty_lines_in_a_table_are_not_sentences():
    text = "a\tp\na\tq\n\nb\tr\nb\ts\n"
    keys = {"spelling": None, "columns": ["who", "page"], "inputs": "page"}
    for name in ("a.txt", "a.conll"):
        assert decoded(load(write_text(name, text), levels="who", **keys))["b"]["page"] == [
            "r",
            "s",
        ]
    write_text("talks/1.txt", text)
    assert decoded(load("talks", **keys))["1"]["page"] == ["p", "q", "r", "s"]


def test_a_model_that_was_trained_on_a_table_per_file_still_gets_tables():
    source = write_text("a.conll", "a\tX\n\nb\tY\n")
    request = Request(ReadingSettings(columns=["token", "tag"]), ReadLog(), [], was_by_file=True)
    (block,) = Records([source], request).read(["token"])
    assert block["token"].to_pylist() == ["a", "b"]
