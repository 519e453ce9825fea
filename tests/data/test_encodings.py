"""A file's bytes become the same text however they are compressed and encoded."""

import bz2
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest

from hiernn import HiernnError
from hiernn.data import ReadingSettings, ReadLog, Request
from hiernn.data._read import TextFile
from tests.data.helpers import load, write_text

WIDE = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
PLAIN = "1,plain\n" * 50_000


def text_of(content, name="file.txt", **keys):
    Path(name).write_bytes(content)
    return "".join(
        TextFile(Path(name), Request(ReadingSettings(**keys), ReadLog(), [])).pieces(1000)
    )


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.csv", content)
        archive.writestr("__MACOSX/._inner.csv", "clutter")
    return file.getvalue()


COMPRESSORS = {
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "zip": zipped,
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", *WIDE])
@pytest.mark.parametrize(
    "text",
    ["é", "café", "a,é\n\x1a", '<meta charset="utf-8"> é', "BM,£5,“so”\r\n", PLAIN + "2,café\n"],
    ids=["one letter", "one word", "DOS", "declared", "signs", "late"],
)
def test_any_encoding_of_a_tiny_or_a_large_file(text, encoding):
    assert text_of(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
@pytest.mark.parametrize("text", ["привет мир, как дела\n", "id,text\n1,日本語のテキストです\n"])
def test_other_scripts(text, encoding):
    assert text_of(text.encode(encoding)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", ["name,page\n1,café\0\0\n", "name,page\n1,\x1b[31mcafé\n"])
def test_padding_and_control_codes_are_text(text, encoding):
    assert text_of(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b"caf\xe9\n" + PLAIN.encode() + "café\n".encode(), 1),
        ("café\n".encode() + PLAIN.encode() + b"caf\xe9\n", 50_002),
    ],
    ids=["stray byte first", "stray byte last"],
)
def test_utf8_with_a_stray_byte_is_refused(content, line):
    with pytest.raises(HiernnError, match=f"line {line} is not valid utf-8"):
        text_of(content)


@pytest.mark.parametrize("name", ["file.txt", "file.csv.gz"])
@pytest.mark.parametrize("compressor", COMPRESSORS)
def test_compression_is_known_by_content(compressor, name):
    content = COMPRESSORS[compressor](PLAIN.encode())
    assert text_of(content, name) == text_of(PLAIN.encode(), name) == PLAIN
    for damaged in (content[: len(content) // 2], content[:12] + b"\xff" * 60 + content[72:]):
        with pytest.raises(HiernnError, match=f"Cannot read {name}"):
            text_of(damaged, name)


def test_a_source_that_is_not_utf8_gets_one_note_even_from_the_cache(caplog):
    caplog.set_level("INFO")
    for index, word in enumerate(["café", "thé", "maté"]):
        write_text(f"notes/{index}.txt", f"some {word} please", "cp1252")
    for _ in range(2):
        caplog.clear()
        load("notes", inputs="text")
        assert caplog.text.count("read as Windows-1252 (data.encoding)") == 1
    caplog.clear()
    load("notes", inputs="text", encoding="cp1252")
    assert "data.encoding" not in caplog.text


@pytest.mark.parametrize("text", ["BZh", "BZhang,score\n1,2\n", "BZh91,score\n1,2\n"])
def test_plain_text_may_begin_like_bzip2(text):
    assert text_of(text.encode()) == text


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("Москва", "cp1251"), ("καλημέρα", "cp1253"), ("서울특별시", "cp949")],
)
def test_another_script_needs_its_encoding_which_does_not_apply_to_utf8(word, encoding):
    text = PLAIN + f"2,{word}\n" * 9
    with pytest.raises(HiernnError, match=f"{word}.*data.encoding={encoding}"):
        text_of(text.encode(encoding))
    assert text_of(text.encode(encoding), encoding=encoding) == text
    assert text_of(text.encode(), encoding=encoding) == text
