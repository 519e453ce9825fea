"""Splitting text into lines, sentences, words and characters."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from types import ModuleType
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn._plugins import import_extra
from hiernn.data._blocks import is_text, lengths_of, sum_within, text_bytes, to_numpy
from hiernn.data._plain import Plain
from hiernn.data._values import segmentation, segmentation_format1
from hiernn.data._values.missing import Spellings, without_missing
from hiernn.ragged import offsets_of

Step = Literal["lines", "sentences", "words", "characters"]
_Split = Callable[[list[str]], Iterable[Sequence[str]]]  # It gives the pieces of each text.

_LINE_BREAK = re.compile(r"\r\n?|<[bB][rR] ?/?>")
_FEW = 100  # With fewer texts, Arrow's fixed costs are more than it saves.
_OPENING = 100  # So many characters are enough to tell a text from a name.


class TextFormat(Plain):
    """How a text becomes tokens.

    Attributes:
        steps: the units that it is split into, from large to small.
        tokenizer: a Hugging Face tokenizer as JSON, which then does the splitting into words.
        rules: where sentences and words end. A model keeps those that it was trained with.
        missing: only those of `data.missing`, since a text such as "None" is something that was said.
    """

    steps: tuple[Step, ...] = ("words",)
    tokenizer: str | None = None
    rules: Literal["unicode", "format1"] = "unicode"
    missing: Spellings = ()

    def parse(self, values: pa.Array) -> tuple[list[str] | pa.Array, tuple[np.ndarray, ...]]:
        """The tokens, and the lengths at each level that the steps add. A null is an empty text."""
        if self.missing or not is_text(values):
            values = without_missing(values, self.missing).cast(pa.string())
        pieces = [self._normalized(text or "") for text in values.to_pylist()]
        levels: list[np.ndarray] = []
        for step in self.steps:
            is_last = len(levels) == len(self.steps) - 1
            if step == "words" and is_last and len(pieces) > _FEW and not self.tokenizer:
                words, lengths = _words_in_bulk(pieces, self._rules.words)
                return words, (*levels, lengths)
            parts = list(self._split(step, pieces))
            levels.append(np.fromiter(map(len, parts), np.int64, len(parts)))
            pieces = list(chain.from_iterable(parts))
        return pieces, tuple(levels)

    def token_for(self, word: str) -> str:
        """The token that a word of a pretrained table stands for."""
        if self.tokenizer:
            return word
        word = self._normalized(word)
        return self._rules.fold(word) if "words" in self.steps else word

    def split_plain(self, text: str) -> list[str]:
        """The tokens of plain text, from which `spelled` writes a text again."""
        return self._rules.written_words(text) if "words" in self.steps else list(text)

    def spelled(self, token: str, previous: str) -> str:
        """A token of plain text, as it is written after `previous`."""
        has_space = "words" in self.steps and not self._rules.is_joined(previous, token)
        return f" {token}" if has_space else token

    @property
    def _rules(self) -> ModuleType:
        return segmentation if self.rules == "unicode" else segmentation_format1

    def _normalized(self, text: str) -> str:
        """A model of characters sees the invisible ones too, since each may have a label."""
        if self.steps[-1] != "characters" or "words" in self.steps:
            text = self._rules.visible(text)
        return unicodedata.normalize("NFC", text)

    def _split(self, step: Step, texts: list[str]) -> Iterable[Sequence[str]]:
        match step:
            case "lines":
                return map(_lines, texts)
            case "sentences":
                return map(self._rules.sentences, texts)
            case "words" if self.tokenizer:
                return _subwords(self.tokenizer)(texts)
            case "words":
                return map(self._rules.words, texts)
            case "characters":
                return texts


def count_word_breaks(texts: pa.Array) -> np.ndarray:
    """How often one word ends and another begins, in the opening of each text."""
    openings = pc.utf8_slice_codeunits(texts, 0, _OPENING)
    written = text_bytes(openings)
    if written.isascii() and not any(gap in written for gap in (b"  ", b"\t", b"\n", b"\f", b"\r")):
        spaces = np.flatnonzero(np.frombuffer(written, np.uint8) == ord(" "))
        return np.diff(np.searchsorted(spaces, offsets_of(to_numpy(pc.binary_length(openings)))))
    breaks = to_numpy(pc.count_substring_regex(openings, r"[\s\pZ]+")).astype(np.int64)
    is_unspaced = to_numpy(pc.match_substring_regex(openings, segmentation.UNSPACED))
    breaks[is_unspaced] = [
        max(0, sum(word[0].isalnum() for word in segmentation.words(opening)) - 1)
        for opening in openings.filter(is_unspaced).to_pylist()
    ]
    return breaks


def _words_in_bulk(
    texts: list[str], words_of: Callable[[str], list[str]]
) -> tuple[pa.Array, np.ndarray]:
    """The words and their counts, with one call for each distinct chunk between spaces."""
    whole_tags = pc.replace_substring_regex(pa.array(texts), r"(<[bB][rR]) (/?>)", r"\1\2")
    chunks = pc.ascii_split_whitespace(pc.ascii_lower(whole_tags))
    encoded = chunks.flatten().dictionary_encode()
    distinct = [
        (chunk,) if chunk.isascii() and chunk.isalnum() else tuple(words_of(chunk))
        for chunk in encoded.dictionary.to_pylist()
    ]
    words = pa.array(distinct, pa.list_(pa.string())).take(encoded.indices)
    return words.flatten(), sum_within(lengths_of(words), lengths_of(chunks))


def _lines(text: str) -> list[str]:
    return list(filter(None, map(str.strip, _LINE_BREAK.sub("\n", text).split("\n"))))


@lru_cache(maxsize=2)
def _subwords(definition: str) -> _Split:
    tokenizer = import_extra("tokenizers", "pretrained").Tokenizer.from_str(definition).compile()
    spellings = {index: token for token, index in tokenizer.get_vocab().items()}

    def split(texts: list[str]) -> Iterable[Sequence[str]]:
        lines = [_LINE_BREAK.sub(" ", text) for text in texts]
        # Many published tokenizers cut or pad to a fixed length, unless they are told not to.
        encoded = tokenizer.encode_batch(
            lines, add_special_tokens=False, padding=None, truncation=None
        )
        return (list(map(spellings.__getitem__, encoding.ids)) for encoding in encoded)

    return split
