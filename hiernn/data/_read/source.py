"""A source: any number of files, or a table in memory, read as one run of records.

Each file goes to the reader that its suffix names, or else to the one that its content suggests.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from hiernn._files import as_path, is_on_server
from hiernn._plugins import load_plugin
from hiernn.data._blocks import ORIGIN, UNTYPED, Block, concat
from hiernn.data._data_settings import ReadingSettings, is_paths
from hiernn.data._read.arrays import ArrayReader, is_arrays
from hiernn.data._read.arrow import open_feather, open_parquet
from hiernn.data._read.conll import DOCUMENT, ConllReader, has_marks, has_sentences
from hiernn.data._read.database import identify_server_table, open_duckdb, open_server_table
from hiernn.data._read.delimited import DelimitedReader
from hiernn.data._read.files import (
    ZIP_SIGNATURE,
    PlainTextReader,
    TextFile,
    open_bytes,
    uncompressed_name,
    write_ahead_log,
)
from hiernn.data._read.finding import (
    DATABASE_SUFFIXES,
    DATASET_INFO,
    FILE_FIELDS,
    PART,
    WORKBOOK_SUFFIXES,
    file_fields,
    list_tables,
    locate,
    partitions,
    refuse_logged_table,
    split_table,
)
from hiernn.data._read.memory import open_table
from hiernn.data._read.records import RecordReader, open_json
from hiernn.data._read.request import BLOCK_BYTES, Reader, Request, find
from hiernn.data._read.typed_cells import SqliteReader, WorkbookReader
from hiernn.data._read.xes import open_xes
from hiernn.errors import HiernnError, abridge

# A word in the name of a file, a shard or a folder, as in test-00000.parquet or TrainData.csv.
_SPLIT_NAME = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:(train|test)(?:ing)?|(validation|valid|val|dev|eval|holdout))(?![a-z])"
)
_Opener = Callable[[Path, Request], Reader]

_BY_SUFFIX: dict[str, _Opener] = {
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], open_json),
    ".xes": open_xes,
    **dict.fromkeys([".npy", ".npz"], ArrayReader),
    **dict.fromkeys([".parquet", ".pq"], open_parquet),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], open_feather),
}
_BY_START: dict[bytes, _Opener] = {
    rb"(?s).{8}DUCK..\0\0": open_duckdb,
    rb"PAR1": open_parquet,
    rb"ARROW1\0|\xff{4}": open_feather,
    rb"SQLite format 3\0": SqliteReader,
    rb'\W*\{\s*"': open_json,
}
_CONLL_SUFFIXES = (".conll", ".conllu", ".conllup", ".conllx", ".bio", ".iob", ".iob2")
_WORKBOOK_STARTS = (ZIP_SIGNATURE, b"\xd0\xcf\x11\xe0")


class Records:
    """All the records of one source.

    Attributes:
        paths: its files in order. A sheet or a table that was named is as in `shop.xlsx/orders`.
    """

    def __init__(self, source: object, request: Request) -> None:
        self._source, self._request = source, request
        self._patterns = source if isinstance(source, list) and is_paths(source) else []
        self.name = abridge(self._patterns, 3) if self._patterns else "the data in memory"
        self._is_on_server = any(map(is_on_server, self._patterns))
        if self._is_on_server and (len(self._patterns) > 1 or request.settings.reader):
            raise HiernnError(
                f"Cannot read {self.name}: a server's table is a source by itself, and takes no "
                "data.reader. To read several tables as one, name a view of them."
            )
        # A user's own reader may want a whole folder, so its folders are not searched for files.
        if request.settings.reader or self._is_on_server or not self._patterns:
            self.paths = [path for pattern in self._patterns for path in locate(pattern)]
        else:
            self.paths = list_tables(self._patterns)

    @cached_property
    def _first(self) -> Reader:
        if self.paths:
            return self._open(self.paths[0])
        if self._is_on_server:
            return open_server_table(self._patterns[0], self._request.log)
        if isinstance(self._source, list):
            return RecordReader.of("the list", self._source, self._request.log)
        if is_arrays(self._source):
            return ArrayReader(self._source, self._request)
        return open_table(self._source, self._request.log)

    @cached_property
    def _partition_fields(self) -> list[str]:
        names = partitions(self.paths[0]) if self.paths else {}
        return [name for name in names if not find(name, self._first.fields)]

    @cached_property
    def _file_fields(self) -> list[str]:
        taken = self._first.fields + self._partition_fields
        return [name for name in FILE_FIELDS if self.paths and not find(name, taken)]

    @cached_property
    def own_fields(self) -> list[str]:
        """The table's columns: those in its files, and those of the partitions inside its folder."""
        if not self._partition_fields:
            return self._first.fields
        named = as_path(self._patterns[0]).absolute().parts
        inside = [name for name in self._partition_fields if not _is_fixed(name, named)]
        return self._first.fields + inside

    @property
    def fields(self) -> list[str]:
        """Every field that can be read, which includes all that a file's path gives."""
        return self._first.fields + self._partition_fields + self._file_fields

    def is_file_field(self, name: str) -> bool:
        return name in FILE_FIELDS and name in self._file_fields

    @property
    def is_plain_text(self) -> bool:
        return isinstance(self._first, PlainTextReader)

    @property
    def is_delimited(self) -> bool:
        """Whether it is delimited text or a sheet, of which a folder has a table for each sample."""
        return isinstance(self._first, DelimitedReader | WorkbookReader)

    @property
    def unused_keys(self) -> list[str]:
        """The keys for delimited text that are set, although this format has no use for them."""
        settings = self._request.settings
        applies = {
            "columns": isinstance(self._first, DelimitedReader | WorkbookReader | ConllReader),
            "delimiter": isinstance(self._first, DelimitedReader),
        }
        return [f"data.{key}" for key in applies if getattr(settings, key) and not applies[key]]

    @property
    def is_arrays(self) -> bool:
        return isinstance(self._first, ArrayReader)

    @cached_property
    def is_one_file(self) -> bool:
        """Named as a single file, rather than being a folder or glob that happens to hold one."""
        return len(self.paths) == 1 and self.paths[0] == as_path(self._patterns[0])

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        """Blocks with a column for each of `names`. Each file is given to the log in turn."""
        return _coalesce(self._blocks(list(dict.fromkeys(names))))

    def _blocks(self, names: list[str]) -> Iterator[Block]:
        if not self.paths:
            yield from self._first.read(names)
        elif not self._request.settings.reader:
            self._check_files_are_one_table()
        for index, path in enumerate(self.paths):
            reader = self._open(path) if index else self._first
            added = self._from_path(path, names)
            for block in reader.read([name for name in names if name not in added]):
                for name, value in added.items():
                    column = pa.repeat(pa.scalar(value, UNTYPED), len(block))
                    block = block.append_column(name, column)
                # A column may be a partition of some files only, and all blocks need the same order.
                yield block.select([*names, ORIGIN]) if self._partition_fields else block

    def _from_path(self, path: Path, names: list[str]) -> dict[str, str | None]:
        """The values of those of `names` that come from a file's path and not from its content."""
        values: dict[str, str | None] = {}
        if of_file := [name for name in names if self.is_file_field(name)]:
            values |= {name: value for name, value in file_fields(path).items() if name in of_file}
        if self._partition_fields:
            given = partitions(path)
            own = {name: find(name, self.fields, self.name) for name in names}
            keys = given.keys() & self._partition_fields
            values |= {name: given[key] for name, key in own.items() if key in keys}
        return values

    def _open(self, path: Path) -> Reader:
        file, table = split_table(path)
        request = replace(self._request, table=table) if table else self._request
        return _open_file(file, request, is_alone=self.is_one_file)

    def _check_files_are_one_table(self) -> None:
        first, settings = self.paths[0], self._request.settings
        for folder in first.absolute().parents if first.suffix == ".parquet" else ():
            refuse_logged_table(folder)
        if not settings.inputs:  # A label table or a lookup table may cover several splits.
            return
        for pattern in () if settings.split_by or len(self._patterns) > 1 else self._patterns:
            names = {part for path in self.paths for part in path.parts} - {*as_path(pattern).parts}
            splits = {(it[1] or it[2]).lower() for it in map(_SPLIT_NAME.search, names) if it}
            if "train" in splits and len(splits) > 1:
                raise HiernnError(
                    f"{self.name} holds the splits {abridge(sorted(splits))}. Give each its own "
                    "key, such as data.train and data.test, or list them to read them as one."
                )
        is_file_per_sample = self.is_delimited and not self.is_one_file and not settings.levels
        if is_file_per_sample and PART.fullmatch(first.name):
            raise HiernnError(
                f"The files of {self.name} are parts of one table. Set data.levels to the column "
                "that names a sample, or to 'file' if each file is one."
            )


def _is_fixed(partition: str, folders: Sequence[str]) -> bool:
    """Whether a pattern's folders give a partition one value, as `day=1` does and `day=*` does not."""
    return any(re.fullmatch(rf"{re.escape(partition)}=[^*?[]*", folder) for folder in folders)


def _coalesce(blocks: Iterable[Block]) -> Iterator[Block]:
    """Joins small blocks, so that many small files cost later stages no more than one large one."""
    held: list[Block] = []
    size = 0
    for block in blocks:
        size += block.nbytes
        if held and (size > BLOCK_BYTES or len(held) > 5_000 or block.schema != held[0].schema):
            yield concat(held, "")
            held, size = [], block.nbytes
        if len(block):
            held.append(block)
    if held:
        yield concat(held, "")


def _open_file(path: Path, request: Request, *, is_alone: bool) -> Reader:
    """`is_alone` says that the file is the whole of its source."""
    if request.settings.reader:
        read = load_plugin(request.settings.reader, "data.reader")
        return RecordReader(path, "record", lambda: enumerate(read(path), 1), request.log)
    suffix = uncompressed_name(path).suffix.lower()
    opener = _BY_SUFFIX.get(suffix) or _by_content(path, suffix, request.settings)
    if request.table and opener not in (SqliteReader, WorkbookReader, open_duckdb):
        raise HiernnError(
            f"{path} is not a workbook or a database, so it has no '{request.table}'."
        )
    return opener(path, request) if opener else _open_text(path, suffix, request, is_alone)


def _by_content(path: Path, suffix: str, settings: ReadingSettings) -> _Opener | None:
    if suffix in WORKBOOK_SUFFIXES:
        # Many programs export delimited text under a workbook's suffix.
        with open_bytes(path, decompress=uncompressed_name(path) != path) as content:
            if content.read(4) in _WORKBOOK_STARTS:
                return WorkbookReader
    if suffix in (".csv", ".tsv", *_CONLL_SUFFIXES):
        return None
    if _asks_for_plain_text(settings) and suffix not in DATABASE_SUFFIXES:
        return PlainTextReader
    with open_bytes(path) as content:
        start = content.read(64)
    return next((opener for mark, opener in _BY_START.items() if re.match(mark, start)), None)


def _open_text(path: Path, suffix: str, request: Request, is_alone: bool) -> Reader:
    settings = request.settings
    # Given a delimiter or other levels, or a model that was trained so, a CoNLL file is a long table.
    is_table = settings.delimiter or request.was_by_file or settings.levels not in ([], [DOCUMENT])
    if not is_table and suffix in _CONLL_SUFFIXES:
        return ConllReader(path, request)
    file = TextFile(path, request)
    if suffix == ".csv":
        return DelimitedReader(file, request)
    # In a folder of tables, a label table or a table of words to spell out, empty lines mean nothing.
    may_have_sentences = is_alone and settings.inputs and not settings.tokenize
    if not is_table and (has_marks(file) or (may_have_sentences and has_sentences(file, request))):
        return ConllReader(path, request)
    table = DelimitedReader(file, request)
    is_prose = suffix != ".tsv" and not _describes_a_table(settings) and table.is_prose()
    return PlainTextReader(path, request) if is_prose else table


def _describes_a_table(settings: ReadingSettings) -> bool:
    return bool(settings.columns or settings.delimiter or settings.levels)


def _asks_for_plain_text(settings: ReadingSettings) -> bool:
    named = {*settings.inputs, *(settings.targets if settings.labels is None else ())}
    names_only_text = "text" in settings.inputs and named <= {"text", *FILE_FIELDS}
    return names_only_text and not _describes_a_table(settings)


def is_table_file(source: object) -> bool:
    """Whether a source starts with delimited text or a sheet that is named as a single file."""
    if not isinstance(source, list) or not is_paths(source) or is_on_server(source[0]):
        return False
    path, _ = split_table(as_path(source[0]))
    return uncompressed_name(path).suffix.lower() not in _BY_SUFFIX and path.is_file()


def identify(patterns: Sequence[str]) -> Iterator[object]:
    """All that reading `patterns` depends on, as plain data: not where files are, or their dates."""
    if len(patterns) == 1 and is_on_server(patterns[0]):
        yield identify_server_table(patterns[0])
        return
    paths = list_tables(patterns)
    # A table that is named alone has many samples, but each table of a folder is one sample.
    yield paths == [as_path(patterns[0])]
    for path in paths:
        file, table = split_table(path)
        yield identify_file(file), table, partitions(path)
        # A database's latest changes, and the names of a data set's classes, are in other files.
        if uncompressed_name(file).suffix.lower() in (*DATABASE_SUFFIXES, ".arrow"):
            for other in (write_ahead_log(file), file.with_name(DATASET_INFO)):
                if other.is_file() and other.stat().st_size:
                    yield identify_file(other)


def identify_file(path: Path) -> tuple[str, str, str]:
    with open_bytes(path, decompress=False) as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    return path.absolute().parent.name, path.name, digest
