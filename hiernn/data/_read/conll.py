"""CoNLL and CoNLL-U: a word and its tags on each line, and an empty line after each sentence.

A sentence is a record, with a list for each column and the name of its `document`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import ORIGIN, Block, nest
from hiernn.data._data_settings import loosely
from hiernn.data._limits import MOST_ROW_CELLS, refuse_if_long
from hiernn.data._read.files import TextFile, uncompressed_name
from hiernn.data._read.request import Request, find, in_blocks, require
from hiernn.errors import HiernnError, abridge

DOCUMENT = "document"

_UNIVERSAL = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_USUAL = {1: ["token"], 3: ["token", "pos", "tag"], 4: ["token", "pos", "chunk", "tag"]}
_DOCUMENT_START = re.compile(r"-DOCSTART-|# ?newdoc\b(?: id ?= ?(.*))?|#begin document ?(.*)")
# A word can be "#" or a hashtag, so not every line that starts with # is a comment.
_COMMENT = re.compile(r"# ?([\w.]+( \w+)? ?=|newpar\b|end document)")
_SIGNATURE = re.compile(r"-DOCSTART-|# ?(newdoc|sent_id|global\.columns)\b")
_BYTES_A_CHARACTER = 8  # once each word is a Python string
_SPACES = re.compile(r"[ \t]+")
_BLANK = " \t\n\x1a"


@dataclass
class _Sentence:
    line: int
    document: str
    cells: list[str] = field(default_factory=list)
    size: int = 0


class ConllReader:
    def __init__(self, path: Path, request: Request) -> None:
        self._file, self._log = TextFile(path, request), request.log
        head = self._file.head
        rows = (_cells(line) for line in head if not (line[0] == "#" or _SIGNATURE.match(line)))
        first = next(filter(None, rows), [])
        is_numbered = len(first) == len(_UNIVERSAL) and first[0][:1].isdigit()
        self._is_universal = is_numbered or uncompressed_name(path).suffix.lower() == ".conllu"
        declared = re.match(r"# ?global\.columns ?=(.*)", "".join(head[:1]))
        self._has_header = _is_header(first, request)
        if request.settings.columns or self._has_header:
            self._columns = list(request.settings.columns) or first
        elif declared or self._is_universal:
            self._columns = declared[1].lower().split() if declared else _UNIVERSAL
        else:
            middle = [f"column{number}" for number in range(2, len(first))]
            self._columns = _USUAL.get(len(first), ["token", *middle, "tag"])

    @property
    def fields(self) -> list[str]:
        return self._columns if find(DOCUMENT, self._columns) else [*self._columns, DOCUMENT]

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        try:
            found = {name: require(name, self.fields, self._file.path) for name in names}
        except HiernnError as error:
            raise HiernnError(f"{error} To name its columns, set data.columns.") from None
        base = self._log.open(self._file.path)
        for sentences in in_blocks(self._sentences(), lambda one: _BYTES_A_CHARACTER * one.size):
            yield self._block(sentences, found, base)

    def _block(self, sentences: list[_Sentence], found: dict[str, str], base: int) -> Block:
        cells = list(chain.from_iterable(sentence.cells for sentence in sentences))
        width = len(self._columns)
        lengths = np.array([len(sentence.cells) // width for sentence in sentences])
        columns = {}
        for name, own in found.items():
            if own not in self._columns:
                columns[name] = pa.array([sentence.document for sentence in sentences])
                continue
            place = self._columns.index(own)
            # In CoNLL-U an underscore is a missing value, except as a word or its lemma.
            missing = "_" if self._is_universal and place not in (1, 2) else None
            values = [None if cell == missing else cell for cell in cells[place::width]]
            columns[name] = nest(pa.array(values, pa.string()), [lengths])
        origins = [base + sentence.line for sentence in sentences]
        return pa.record_batch({**columns, ORIGIN: origins})

    def _sentences(self) -> Iterator[_Sentence]:
        path, width = self._file.path, len(self._columns)
        stem, documents = uncompressed_name(path).stem, 0
        document, sentence, awaits_header = stem, None, self._has_header
        for number, line in enumerate(chain(self._file.lines(), ["\n"]), 1):
            cells, start = _cells(line), _DOCUMENT_START.match(line)
            if sentence and (start or not cells):
                yield sentence
                sentence = None
            if start:
                documents += 1
                document = (start[1] or start[2] or "").strip() or f"{stem}:{documents}"
            elif not cells or (line[0] == "#" and self._is_comment(line, cells, sentence)):
                continue
            elif len(cells) != width:
                raise HiernnError(
                    f"{path}, line {number} has {len(cells)} cells, but there are {width} columns "
                    f"({abridge(self._columns, 20)}). To name its columns, set data.columns."
                )
            elif awaits_header:
                awaits_header = False
            elif self._is_universal and re.fullmatch(r"\d+[-.]\d+", cells[0]):
                self._log.note("lines of contractions and empty nodes, skipped for their words")
            else:
                sentence = sentence or _Sentence(number, document)
                sentence.cells += cells
                sentence.size += len(line)
                if sentence.size > MOST_ROW_CELLS:
                    where = f"{path}: the sentence at line {sentence.line}"
                    refuse_if_long(len(sentence.cells), where, "cells", MOST_ROW_CELLS)
                    refuse_if_long(sentence.size, where)

    def _is_comment(self, line: str, cells: list[str], sentence: _Sentence | None) -> bool:
        if self._is_universal or line.startswith("#end document"):
            return True
        is_comment = not sentence and bool(len(cells) != len(self._columns) or _COMMENT.match(line))
        self._log.note("comment lines, skipped", is_comment)
        return is_comment


def has_marks(file: TextFile) -> bool:
    return any(map(_SIGNATURE.match, file.head[:1]))


def has_sentences(file: TextFile, request: Request) -> bool:
    """Whether a file has named columns of single words, in runs that empty lines part."""
    head = file.head
    rows = list(map(_cells, head))
    columns = request.settings.columns or (rows[0] if rows and _is_header(rows[0], request) else [])
    runs = [list(run) for has_cells, run in groupby(rows, bool) if has_cells]
    are_words = all(len(line.split()) in (0, len(columns)) for line in head)
    return len(columns) > 1 and len(runs) > 1 and len(runs[0] + runs[1]) > 3 and are_words


def _is_header(cells: list[str], request: Request) -> bool:
    if columns := request.settings.columns:
        return cells == columns
    matches = set(map(loosely, cells)).intersection(map(loosely, request.mentioned))
    return len(matches) >= min(2, len(request.mentioned) or 1)


def _cells(line: str) -> list[str]:
    """A word may hold spaces only where tabs part the columns."""
    if not (line := line.strip(_BLANK)):
        return []
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t", MOST_ROW_CELLS)]
    return _SPACES.split(line, MOST_ROW_CELLS)
