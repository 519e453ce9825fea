"""A file's bytes, even if it is compressed or behind a URL, and its characters in any encoding."""

import codecs
import io
import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import IO

import chardet
import numpy as np
import pyarrow as pa
from xopen import xopen

from hiernn._files import is_url
from hiernn.data._blocks import ORIGIN, Block
from hiernn.data._limits import MOST_RECORD_CHARACTERS, MOST_ROW_CELLS, refuse_if_long
from hiernn.data._read.request import Request, find
from hiernn.errors import HiernnError

ZIP_SIGNATURE = b"PK\3\4"

# Text may begin with "BZh" too, so bzip2 is known by the mark of its first block, or of its end.
_TEXT_LIKE_BZIP2 = re.compile(rb"BZh(?![1-9](1AY&SY|\x17rE8P\x90))")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_ARCHIVE_CLUTTER = re.compile(r".*/|(.*/)?(\.[^/]*|Thumbs\.db|desktop\.ini|_SUCCESS)|__MACOSX/.*")

_WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# Left to choose among all encodings, chardet mistakes ordinary Windows-1252 for a rarer one.
_NARROW = (*(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)), "gb18030", "big5hkscs")
_LEAST_CONFIDENCE = 0.04  # Below this, chardet's choice for a few Western words is a coin's toss.
_PIECE = 1 << 16
_HEAD_LINES = 200


def uncompressed_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def write_ahead_log(database: Path) -> Path:
    """Where a database keeps its latest rows: beside the file itself, and not beside a link to it."""
    file = database if is_url(database) else database.resolve()
    duckdbs = file.with_name(f"{file.name}.wal")
    return duckdbs if duckdbs.is_file() else file.with_name(f"{file.name}-wal")


class _Nameless(io.BufferedReader):
    """Given a file that has a name, xopen would trust its suffix over its content."""

    name = None


@contextmanager
def open_bytes(path: Path, *, decompress: bool = True) -> Iterator[IO[bytes]]:
    """A file's content, decompressed according to what it is, whatever it is called."""
    try:
        with _Nameless(path.open("rb")) as file:
            if not decompress or _TEXT_LIKE_BZIP2.match(file.peek(10)):
                yield file
                return
            is_zip = file.peek(4).startswith(ZIP_SIGNATURE)
            with _only_member(file, path) if is_zip else xopen(file, "rb", threads=0) as content:
                yield content
    except (ValueError, LookupError):
        raise
    except Exception as error:  # Each decompressor and file system has error classes of its own.
        cause = getattr(error, "strerror", None) or f"it is cut short or damaged ({error})"
        raise HiernnError(f"Cannot read {path}: {cause}.") from None


def _only_member(file: IO[bytes], path: Path) -> IO[bytes]:
    try:
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not _ARCHIVE_CLUTTER.fullmatch(name)]
        if len(names) == 1:
            return archive.open(names[0])
    except ValueError as error:
        raise zipfile.BadZipFile(error) from None
    advice = "Unpack it, or name it .xlsx if it is a workbook."
    raise HiernnError(f"{path} is an archive of {len(names)} files. {advice}")


class LocalFile:
    """A file for a library that jumps about in it.

    Attributes:
        path: the file itself or, if that is remote or compressed, a copy that lasts as long as
            this object does.
    """

    def __init__(self, path: Path) -> None:
        self.path, is_compressed = path, uncompressed_name(path) != path
        if is_url(path) or is_compressed:
            folder = tempfile.mkdtemp(prefix="hiernn-")
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
            self.path = Path(folder, "copy")
            copies = {path: self.path}
            if (log := write_ahead_log(path)).is_file():
                copies[log] = Path(folder, f"copy{log.name[-4:]}")
            for source, target in copies.items():
                with open_bytes(source, decompress=is_compressed) as old, target.open("wb") as new:
                    shutil.copyfileobj(old, new)


class TextFile:
    """A file's characters. `data.encoding` is for a file that is not UTF-8."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self.characters_read = path, 0
        with open_bytes(path) as content:
            start = content.read(_PIECE)
            self._encoding = _encoding_of(start, content, path, request)
        self._is_guessed = not request.settings.encoding
        # A folder can hold thousands of small files, so those are opened only once.
        self._whole = start if len(start) < _PIECE else None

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
                number += count_lines(piece) + (not piece.endswith("\n"))
                last_line = len(piece) - piece.rfind("\n", 0, -1) - 1
                refuse_if_long(last_line, f"{self.path}, line {number}")
                # Files that were joined together have a byte order mark at each seam.
                yield piece.removeprefix("\ufeff").replace("\n\ufeff", "\n")

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(map(_lines_of, self.passages()))

    @cached_property
    def head(self) -> list[str]:
        """Its first lines, to tell its layout by. One that is too long to be a row is cut short."""
        lines = _lines_of(next(self.passages(), ""))[:_HEAD_LINES]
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
        is_western = self._is_guessed and self._encoding == "cp1252"
        if is_western and not text.encode("cp1252").decode(errors="ignore").isascii():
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


def count_lines(text: str) -> int:
    """Its newlines. In a long text NumPy counts them three times as fast as Python does."""
    content = np.frombuffer(text.encode(errors="replace"), np.uint8)
    return int(np.count_nonzero(content == ord("\n")))


def _lines_of(passage: str) -> list[str]:
    """Only a newline ends a line. `str.splitlines` knows several other marks."""
    # StringIO would take four bytes for each character of a huge line.
    start = passage.rfind("\n", 0, -1) + 1
    return [*io.StringIO(passage[:start]), passage[start:]] if passage else []


def _encoding_of(piece: bytes, rest: IO[bytes], path: Path, request: Request) -> str:
    """UTF-8 if the file is that. Otherwise chardet is shown the first piece that is not."""
    given = request.settings.encoding
    if not (is_wide := _may_be_wide(piece[:200])):
        decoder, is_ascii = codecs.getincrementaldecoder("utf-8")(), True
        with suppress(UnicodeError):
            while decoder.decode(piece, final=len(piece) < _PIECE):
                is_ascii &= piece.isascii()
                piece = rest.read(_PIECE)
            return given if given and is_ascii else "utf-8-sig"
    if given:
        return given
    # chardet needs five characters to recognise UTF-16, and takes NULs that pad cells for a sign of it.
    lines = (line for line in piece.replace(b"\0", b"").splitlines(True) if not line.isascii())
    evidence = piece * 5 if is_wide else b"".join(lines)
    found = chardet.detect(evidence, include_encodings=_WIDE + _NARROW, compat_names=False)
    if not (encoding := found["encoding"]) and b"\0" in piece:
        raise HiernnError(f"{path} is not text, nor a format that hiernn knows. See data.reader.")
    if encoding in _WIDE:
        return encoding
    as_found, as_western = (evidence.decode(one or "cp1252", "replace") for one in (encoding, None))
    if as_found != as_western and found["confidence"] >= _LEAST_CONFIDENCE:
        word = min(re.findall(r"[^\s,;|]{1,40}", as_found), key=str.isascii)
        raise HiernnError(
            f"{path} is not UTF-8, and does not say what it is. As {encoding} it has the word "
            f"{word!r}. If that is right, set data.encoding={encoding}."
        )
    request.log.note("files that are not UTF-8, read as Windows-1252 (data.encoding)")
    return "cp1252"


def _may_be_wide(start: bytes) -> bool:
    """UTF-16 and UTF-32 have a byte order mark, or else are full of what UTF-8 takes for control codes."""
    has_mark = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return has_mark or (b"\0" in start and len(re.findall(rb"[\0-\7]", start)) > len(start) / 8)


@dataclass
class PlainTextReader:
    path: Path
    request: Request
    fields = ["text"]

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        for name in names:
            if not find(name, self.fields):
                raise HiernnError(
                    f"{self.path} has no field '{name}'. It looks like plain text, whose one field is "
                    "'text'. If it is a table with no header row, set data.columns."
                )
        columns = {name: [TextFile(self.path, self.request).text()] for name in names}
        yield pa.record_batch({**columns, ORIGIN: [self.request.log.open(self.path, "")]})
