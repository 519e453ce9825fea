"""A file's characters and lines, whatever its encoding."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO

import chardet

from hiernn.data._blocks import Journal
from hiernn.data._limits import MOST_RECORD_CHARACTERS
from hiernn.data._read.bounds import MOST_ROW_CELLS, refuse_if_long
from hiernn.data._read.files import open_bytes
from hiernn.data._read.request import Request
from hiernn.errors import HiernnError

# Left to choose among all encodings, chardet mistakes ordinary Windows-1252 for a rarer one.
_ENCODINGS = ("cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_PIECE = 1 << 16
_HEAD_LINES = 200


class TextFile:
    """A file's characters. It is taken to be UTF-8 unless its bytes or the settings say otherwise."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self.characters_read = path, 0
        with open_bytes(path) as content:
            start, given = content.read(_PIECE), request.settings.encoding
            self._guess = None if given else _guess_encoding(start, content, path, request.journal)
        # A folder can hold thousands of small files, so those are opened only once.
        self._whole = start if len(start) < _PIECE else None
        self._encoding = given or self._guess or "utf-8-sig"

    def pieces(self, size: int) -> Iterator[str]:
        """Its characters exactly as they are, `size` at a time."""
        with self._open(newline="") as text:
            yield from map(self._unmixed, iter(lambda: text.read(size), ""))

    def passages(self, size: int = _PIECE) -> Iterator[str]:
        """Whole lines, about `size` characters at a time. Each ends in a plain newline, or the file."""
        number = 0
        with self._open(newline=None) as text:
            while piece := self._unmixed(text.read(size)):
                if not piece.endswith("\n"):
                    piece += self._unmixed(text.readline(MOST_RECORD_CHARACTERS))
                self.characters_read += len(piece)
                number += piece.count("\n", 0, -1) + 1
                last_line = len(piece) - piece.rfind("\n", 0, -1) - 1
                refuse_if_long(last_line, f"{self.path}, line {number}")
                # Files that were joined together have a byte order mark at each seam.
                yield piece.removeprefix("\ufeff").replace("\n\ufeff", "\n")

    def stretches(self) -> Iterator[list[str]]:
        """Its lines, many at a time."""
        return map(lines_of, self.passages())

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(self.stretches())

    @cached_property
    def head(self) -> list[str]:
        """Its first lines, to tell its layout by. One that is too long to be a row is cut short."""
        lines = lines_of(next(self.passages(), ""))[:_HEAD_LINES]
        return [line[:MOST_ROW_CELLS] for line in lines]

    def text(self) -> str:
        """All of it, as one record."""
        pieces, size = [], 0
        for piece in self.passages():
            pieces.append(piece)
            refuse_if_long(size := size + len(piece), f"{self.path}, which is read whole,")
        return "".join(pieces)

    @contextmanager
    def _open(self, newline: str | None) -> Iterator[IO[str]]:
        try:
            with io.BytesIO(self._whole) if self._whole else open_bytes(self.path) as content:
                yield io.TextIOWrapper(content, self._encoding, newline=newline)
        except LookupError:
            raise HiernnError(f"data.encoding is '{self._encoding}', which is unknown.") from None
        except UnicodeError:
            raise self._not_valid(self._encoding.removesuffix("-sig")) from None

    def _unmixed(self, text: str) -> str:
        """Refuse UTF-8 with a few stray bytes, all of whose accents Windows-1252 would garble."""
        if self._guess == "cp1252" and not text.encode("cp1252").decode(errors="ignore").isascii():
            raise self._not_valid("utf-8")
        return text

    def _not_valid(self, encoding: str) -> HiernnError:
        with open_bytes(self.path) as content:
            text, number = io.TextIOWrapper(content, encoding, "replace"), 1
            while (piece := text.read(_PIECE)) and "\ufffd" not in piece:
                number += piece.count("\n")
        number += piece.partition("\ufffd")[0].count("\n")
        where = f"{self.path}, line {number}"
        return HiernnError(f"{where} is not valid {encoding}. Mend it, or set data.encoding.")


def lines_of(passage: str) -> list[str]:
    """Only a newline ends a line. `str.splitlines` knows several other marks."""
    # StringIO would take four bytes for each character of a huge line.
    start = passage.rfind("\n", 0, -1) + 1
    return io.StringIO(passage[:start]).readlines() + [passage[start:]] * bool(passage)


def _guess_encoding(piece: bytes, rest: IO[bytes], path: Path, journal: Journal) -> str | None:
    """None for UTF-8. Otherwise chardet is shown the first piece that is not UTF-8."""
    if not (is_wide := _may_be_wide(piece[:200])):
        decoder = codecs.getincrementaldecoder("utf-8")()
        with suppress(UnicodeError):
            while decoder.decode(piece, final=len(piece) < _PIECE):
                piece = rest.read(_PIECE)
            return None
    # chardet needs five characters to recognise UTF-16, and takes NULs that pad cells for a sign of it.
    evidence = piece * 5 if is_wide else piece.replace(b"\0", b"")
    detected = chardet.detect(evidence, include_encodings=_ENCODINGS, compat_names=False)
    if not detected["encoding"] and b"\0" in piece:
        raise HiernnError(f"{path} is not text, nor a format that hiernn knows. See data.reader.")
    encoding = detected["encoding"] or "cp1252"
    verdict = f"is not UTF-8. It, and any other file like it, was read as {encoding}, which gives"
    if not any(verdict in note for note in journal.notes):
        words = re.findall(r"[^\s,;|]{1,40}", piece.decode(encoding, "replace"))
        word = min(words, key=str.isascii, default="")
        journal.warn(f"{path} {verdict} {word!r}. If that is wrong, set data.encoding.")
    return encoding


def _may_be_wide(start: bytes) -> bool:
    """UTF-16 and UTF-32 have a byte order mark, or else are full of what UTF-8 takes for control codes."""
    has_mark = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return has_mark or (b"\0" in start and len(re.findall(rb"[\0-\7]", start)) > len(start) / 8)
