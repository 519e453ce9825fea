"""Text in any script, as the web and mail have it."""

import random

import pyarrow as pa
import pytest

from hiernn.data import TextDataModule
from hiernn.data._parse.text import TextFormat
from hiernn.migrations._formats import upgrade_formats
from tests.data.helpers import load, write_text

INVISIBLE = "\xad\u200b\u200c\u200d\u200e\u202a\u2060\ufeff\ufe0f\x00\x1b"
upgrade_formats(FORMAT_1 := {"rules": "format1"})


def split(text, step, **options):
    return TextFormat(steps=(step,), **options).parse(pa.array([text]))[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("อาหารอร่อยมาก", "อาหาร อร่อย มาก"),
        ("我今天很高兴。", "我 今天 很 高兴 。"),
        ("私は学生です", "私 は 学生 です"),
        ("चाय गरम थी।", "चाय गरम थी ।"),
        ("Don’t pay 3.50—it's _bad_.Really", "don't pay 3.50 - it's _ bad _ . really"),
        ("İzmir ΟΔΟΣ οδος STRASSE Straße", "izmir οδοσ οδοσ strasse strasse"),
        ("ok👍🏽🇫🇷<br />no", "ok 👍🏽 🇫🇷 no"),
    ],
)
def test_words(text, expected):
    assert split(text, "words") == expected.split()


@pytest.mark.parametrize(
    "marked",
    [
        "चाय गरम थी। |दुकान छोटी थी।",
        "أين القطار؟ |لا أعرف۔ |نعم",
        "你好。|好!|再见",
        "Τι κάνεις; |Καλά.",
        "It takes approx. ten days. |We met at 9 a.m. on the pier. |So did I. |Bye",
        "Dr. Li and J. Ng (e.g. Oslo) live at No. 10 Hill St. in town. |I said no. |Yes.",
        "Это А. С. Пушкин. |Да.",
        "it is good. |mr. li left at 9 a.m. today . |fine",
        "See a.com/?q=1 now. |Go",
        "The boats came\r\nback to\nOslo.\n|Nobody knew",
        "A title\n \n|the text<br />|more\u2029|and more",
    ],
)
def test_sentences(marked):
    expected = [" ".join(part.replace("<br />", "").split()) for part in marked.split("|")]
    assert split(marked.replace("|", ""), "sentences") == expected


@pytest.mark.parametrize("mark", INVISIBLE, ids=ascii)
def test_invisible_characters_neither_make_nor_cut_tokens(mark):
    text = "A cafe\u0301 here.\n\nGood."
    splitting = TextFormat(steps=("sentences", "words"))
    tokens, lengths = splitting.parse(pa.array([mark.join(["", *text, ""])]))
    assert tokens == ["a", "café", "here", ".", "good", "."]
    assert lengths[1].tolist() == [4, 2]
    assert splitting.split_plain(f"{mark}A won{mark}der {mark}\n") == ["A", "wonder", "\n"]


@pytest.mark.parametrize("word", ["İzmir", "Don’t", "Cafe\u0301", "ΟΔΟΣ", "co\xadop"])
def test_a_pretrained_word_is_folded_as_text_is(word):
    assert [TextFormat().token_for(word)] == split(word, "words")


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (["อาหารอร่อยมากวันนี้", "พนักงานร้านนี้ดีมาก"], "text"),
        (["我今天很高兴见到你", "这家饭店的菜很好吃"], "text"),
        (["哈尔滨", "乌鲁木齐"], "category"),
        (["コーヒー", "อาหาร"], "category"),
    ],
)
def test_text_is_told_from_names_in_scripts_without_spaces(values, kind):
    assert load([{"x": values}], inputs="x").schema.fields[0].kind == kind


def test_plain_text_is_split_into_words_and_written_again():
    text = "我今天很高兴。再见\nHello, (big) World!\nอาหารอร่อย\nمی\u200cخواهم، نه؟\n"
    source = write_text("text.txt", text)
    data = TextDataModule(train=source, tokenize="words", sequence_length=4, val_fraction=0)
    (field,) = data.schema.fields
    assert {"今天", "World", "อร่อย", "می\u200cخواهم"} < set(field.vocabulary)
    tokens = field.format.split_plain(text)
    assert "".join(map(field.format.spelled, tokens, ["\n", *tokens])) == text


@pytest.mark.parametrize("rules", [{}, FORMAT_1], ids=["unicode", "format 1"])
def test_many_texts_are_split_as_each_is_alone(rules):
    draw, splitting = random.Random(0), TextFormat(**rules)
    pieces = [*"aB.'_1 \n\xa0\x1c今天\xad\u0301>", "<br />", "<br", "/>"]
    texts = ["".join(draw.choices(pieces, k=draw.randrange(9))) for _ in range(500)]
    alone = [split(text, "words", **rules) for text in texts]
    words, (lengths,) = splitting.parse(pa.array(texts))
    assert words.to_pylist() == [word for part in alone for word in part]
    assert lengths.tolist() == list(map(len, alone))


def test_a_model_of_format_1_keeps_its_rules():
    old = FORMAT_1
    assert split("今天 3.5 a\xadb", "words", **old) == [*"今天3.5a\xadb"]
    assert split("Approx. ten\ndays", "sentences", **old) == ["Approx.", "ten", "days"]
    assert TextFormat(**old).split_plain("今天很好 3.5") == ["今天很好", "3", ".", "5"]
