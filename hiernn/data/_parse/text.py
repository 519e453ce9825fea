"""Splitting text into lines, sentences, words and characters, in any script, by Unicode's rules."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
from icu4py.breakers import SentenceBreaker, WordBreaker

from hiernn._plugins import import_extra
from hiernn.data._blocks import is_text, lengths_of, sum_within, text_bytes, to_numpy
from hiernn.data._parse.format import Format, without_missing
from hiernn.ragged import offsets_of

Step = Literal["lines", "sentences", "words", "characters"]
_Split = Callable[[list[str]], Iterable[Sequence[str]]]  # It gives the pieces of each text.
_Rewrites = tuple[tuple[str, str], ...]

_LINE_BREAK = re.compile(r"\r\n?|<[bB][rR] ?/?>")
_FEW = 100  # With fewer texts, Arrow's fixed costs are more than it saves.
_OPENING = 100  # So many characters are enough to tell a text from a name.

# These scripts put no spaces between words. Arrow and `regex` both understand the pattern.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"

_ANY_LANGUAGE = ""

_INVISIBLE = regex.compile(
    r"[\p{Default_Ignorable_Code_Point}\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f]"
)
# Persian, Indic scripts and emoji need their joiners in order to be displayed correctly.
_INVISIBLE_AND_NEEDLESS = regex.compile(
    r"(?!(?<=[\p{Arabic}\pM\p{Emoji_Modifier}\p{So}])[\u200c\u200d]\S)" + _INVISIBLE.pattern
)
# A typographer's quotes and dashes count as plain ones, and the Turkish dotted capital as an i.
_PLAIN = str.maketrans("\u2018\u2019“”\u2010\u2011\u2012\u2013\u2014İ", "''\"\"-----i")
# ICU keeps these within a word, but "the end.Then" and "_very_" are more common than such words.
_INNER_MARK = regex.compile(r"(_|(?<=[\pL\pM])[.:](?=\pL))")
_CHUNK_OR_NEWLINE = re.compile(r"\S+|\n")
_NO_SPACE_AFTER = regex.compile(r"[\n\p{Ps}¿¡\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]")
_NO_SPACE_BEFORE = regex.compile(r"[\n\p{Pe}\p{Terminal_Punctuation}\u3000-\u303f\uff08]")
_UNSPACED_PAIR = regex.compile(rf"(?:{_UNSPACED}|ー){{2}}")

_BREAK_TAG = re.compile(r"<[bB][rR] ?/?>")
_BLANK_LINE = re.compile(r"\n\s*\n")
# ICU does not end a sentence at the Greek question mark or the Tibetan shad.
_OTHER_END = regex.compile(r"(?<=\p{Greek};|[།༎]) (?![།༎])")
_AFTER_FULL_STOP = re.compile(r"(?<=\. )")
_LAST_WORD = regex.compile(r"(?r)(\pL[\pL\pM.]*)\.\s*\Z")

# ICU goes on after a full stop if a small letter follows. These lists cover the other cases.
_BEFORE_NAMES = re.compile(
    r"Mrs?|Ms|Dr|Prof|St|Mt|[JS]r|Sra|Mme|Mlle|Rev|Gen|Col|Capt|Lt|Sgt|vs|cf|e\.g|i\.e|al|bzw"
)
_BEFORE_NUMBERS = re.compile(
    r"(?i)nos?|nr|figs?|eq|vol|ch|sec|art|pp?|ca|approx|jan|feb|mar|apr|ju[nl]|aug|sept?|oct|nov|dec"
)
_IN_SMALL_LETTERS = re.compile(rf"(?i){_BEFORE_NAMES.pattern}|etc|inc|ltd|co|corp|approx|(\w\.)+\w")


class TextFormat(Format):
    """How a text becomes tokens.

    Attributes:
        steps: the units that it is split into, from large to small.
        tokenizer: a Hugging Face tokenizer as JSON, which then does the splitting into words.
        rewrites: in place of Unicode's rules, substitutions that put a NUL between the pieces.
        missing: only those of `data.missing`, since a text such as "None" is something that was said.
    """

    steps: tuple[Step, ...] = ("words",)
    tokenizer: str | None = None
    rewrites: dict[Literal["sentences", "words", "written words"], _Rewrites] = {}

    def parse(self, values: pa.Array) -> tuple[list[str] | pa.Array, tuple[np.ndarray, ...]]:
        """The tokens, and the lengths at each level that the steps add. A null is an empty text."""
        if self.missing or not is_text(values):
            values = without_missing(values, self.missing).cast(pa.string())
        pieces = [self._normalized(text or "") for text in values.to_pylist()]
        levels: list[np.ndarray] = []
        for step in self.steps:
            is_last = len(levels) == len(self.steps) - 1
            if step == "words" and is_last and len(pieces) > _FEW and not self.tokenizer:
                words, lengths = _words_in_bulk(pieces, self._words)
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
        return _fold(word) if "words" in self.steps else word

    def split_plain(self, text: str) -> list[str]:
        """The tokens of plain text, from which `spelled` writes a text again.

        Words keep their case, and a line break is a word.
        """
        if "words" not in self.steps:
            return list(text)
        if self.rewrites:
            return _rewritten(self.rewrites["written words"], text)
        chunks = _CHUNK_OR_NEWLINE.findall(text)
        return list(chain.from_iterable(map(_WRITTEN_WORDS.__getitem__, chunks)))

    def spelled(self, token: str, previous: str) -> str:
        """A token of plain text, as it is written after `previous`."""
        is_joined = (
            "words" not in self.steps
            or _NO_SPACE_AFTER.fullmatch(previous)
            or _NO_SPACE_BEFORE.fullmatch(token)
            or _UNSPACED_PAIR.fullmatch(previous[-1] + token[0])
        )
        return token if is_joined else f" {token}"

    def _normalized(self, text: str) -> str:
        """A model of characters sees the invisible ones too, since each may have a label."""
        is_of_characters = self.steps[-1:] == ("characters",) and "words" not in self.steps
        if not (self.rewrites or is_of_characters or (text.isascii() and text.isprintable())):
            text = _INVISIBLE.sub("", text)
        return unicodedata.normalize("NFC", text)

    def _split(self, step: Step, texts: list[str]) -> Iterable[Sequence[str]]:
        match step:
            case "lines":
                return map(_lines, texts)
            case "sentences" if self.rewrites:
                return map(partial(_rewritten, self.rewrites["sentences"]), texts)
            case "sentences":
                return map(_sentences, texts)
            case "words" if self.tokenizer:
                return _subwords(self.tokenizer)(texts)
            case "words":
                return map(self._words, texts)
            case "characters":
                return texts

    def _words(self, text: str) -> list[str]:
        if not self.rewrites:
            return _words(text)
        return [word.lower() for word in _rewritten(self.rewrites["words"], text.translate(_PLAIN))]


def count_word_breaks(texts: pa.Array) -> np.ndarray:
    """How often one word ends and another begins, in the opening of each text."""
    openings = pc.utf8_slice_codeunits(texts, 0, _OPENING)
    written = text_bytes(openings)
    if written.isascii() and not any(gap in written for gap in (b"  ", b"\t", b"\n", b"\f", b"\r")):
        spaces = np.flatnonzero(np.frombuffer(written, np.uint8) == ord(" "))
        return np.diff(np.searchsorted(spaces, offsets_of(to_numpy(pc.binary_length(openings)))))
    breaks = to_numpy(pc.count_substring_regex(openings, r"[\s\pZ]+")).astype(np.int64)
    is_unspaced = to_numpy(pc.match_substring_regex(openings, _UNSPACED))
    breaks[is_unspaced] = [
        max(0, sum(word[0].isalnum() for word in _words(opening)) - 1)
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


def compiled(tokenizer: Any) -> Any:
    """sentence-transformers needs a release of tokenizers before 1, which has no such step."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@lru_cache(maxsize=2)
def _subwords(definition: str) -> _Split:
    given = import_extra("tokenizers", "pretrained").Tokenizer.from_str(definition)
    tokenizer = compiled(given)
    # Many published tokenizers cut or pad to a fixed length, unless they are told not to.
    whole = {} if tokenizer is given else {"padding": None, "truncation": None}
    if tokenizer is given:
        given.no_padding()
        given.no_truncation()
    spellings = {index: token for token, index in tokenizer.get_vocab().items()}

    def split(texts: list[str]) -> Iterable[Sequence[str]]:
        lines = [_LINE_BREAK.sub(" ", text) for text in texts]
        encoded = tokenizer.encode_batch(lines, add_special_tokens=False, **whole)
        return (list(map(spellings.__getitem__, encoding.ids)) for encoding in encoded)

    return split


def _rewritten(rewrites: _Rewrites, text: str) -> list[str]:
    for pattern, replacement in rewrites:
        text = regex.sub(pattern, replacement, text)
    return list(filter(None, text.split("\0")))


class _Remembered(dict[str, tuple[str, ...]]):
    """The words of each chunk of text between spaces. The same short chunks come again and again."""

    _MOST_CHUNKS, _LONGEST_CHUNK = 2**18, 24

    def __init__(self, split: Callable[[str], list[str]]) -> None:
        self._split = split

    def __missing__(self, chunk: str) -> tuple[str, ...]:
        if len(self) >= self._MOST_CHUNKS:
            self.clear()
        words = tuple(self._split(chunk))  # Unlike lists, these do not slow the garbage collector.
        if len(chunk) <= self._LONGEST_CHUNK:
            self[chunk] = words
        return words


def _fold(word: str) -> str:
    """The one spelling that stands for a word in any case and typography."""
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", word.translate(_PLAIN).casefold())


def _words(text: str) -> list[str]:
    """Folded words, and each mark or symbol.

    >>> _words("Don't pay 1,000 for 北京烤鸭!")
    ["don't", 'pay', '1,000', 'for', '北京', '烤鸭', '!']
    """
    chunks = _BREAK_TAG.sub(" ", text).split()
    return list(chain.from_iterable(map(_FOLDED_WORDS.__getitem__, chunks)))


def _sentences(text: str) -> list[str]:
    """A sentence goes on over a line break, and ends at a blank line or a `<br>` at the latest.

    >>> _sentences("Dr. Li came at 9 a.m. and\\nleft. Why?<br>The end")
    ['Dr. Li came at 9 a.m. and left.', 'Why?', 'The end']
    """
    if not text.isprintable():
        text = "\n".join(text.replace("\N{PARAGRAPH SEPARATOR}", "\n\n").splitlines())
    if not text.isascii():
        text = _OTHER_END.sub("\n\n", text)
    has_capitals, found = not text.islower(), []
    for paragraph in _BLANK_LINE.split(_BREAK_TAG.sub("\n\n", text)):
        pieces = list(SentenceBreaker(paragraph.replace("\n", " "), _ANY_LANGUAGE))
        if not has_capitals:  # ICU would take each full stop for that of an abbreviation.
            pieces = list(filter(None, chain.from_iterable(map(_AFTER_FULL_STOP.split, pieces))))
        start = 0
        for end, piece in enumerate(pieces, 1):
            if end == len(pieces) or not _goes_on(piece, pieces[end], has_capitals):
                found.append("".join(pieces[start:end]).strip())
                start = end
    return list(filter(None, found))


def _goes_on(piece: str, following: str, has_capitals: bool) -> bool:
    if piece[-1] != " " and (piece[-1] + following[0]).isascii():
        return True  # The mark is within something, such as a web address.
    if not (last := _LAST_WORD.match(piece)):
        return False
    word, letter = last[1], last[1].rpartition(".")[2]
    is_initial = len(letter) == 1 and letter.isupper() and word != "I"
    abbreviations = _BEFORE_NAMES if has_capitals else _IN_SMALL_LETTERS
    return bool(
        is_initial
        or abbreviations.fullmatch(word)
        or (following[0].isdigit() and _BEFORE_NUMBERS.fullmatch(word))
    )


def _words_of(chunk: str) -> list[str]:
    if chunk.isascii() and chunk.isalnum():
        return [chunk]
    if chunk.isascii() and chunk[:-1].isalnum():  # Most other chunks end in a single mark.
        return [chunk[:-1], chunk[-1]]
    return [word for part in _INNER_MARK.split(chunk) for word in WordBreaker(part, _ANY_LANGUAGE)]


def _written_words_of(chunk: str) -> list[str]:
    return _words_of(unicodedata.normalize("NFC", _INVISIBLE_AND_NEEDLESS.sub("", chunk)))


_FOLDED_WORDS = _Remembered(lambda chunk: _words_of(_fold(chunk)))
_WRITTEN_WORDS = _Remembered(_written_words_of)
