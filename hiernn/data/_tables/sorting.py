"""Tables of any size in bounded memory: keeping blocks, sorting their rows, and working on threads."""

import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import (
    SAMPLE_ID,
    SAMPLE_NUMBER,
    Block,
    common_schema,
    concat,
    encoded,
    is_encoded,
    is_text,
    to_numpy,
    trimmed,
    with_dictionary,
)
from hiernn.data._read.request import in_blocks

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_RUN_BYTES = 48 << 20
_HELD_BYTES = 192 << 20
_DICTIONARY_BYTES = 4 << 20
_FEWEST_ENCODED = 10_000  # rows
_PIECE_ROWS = 16_384
_BLOCK_ROWS = 400_000
_MOST_THREADS = 8  # Each holds a block and its result.


class Spool:
    """A list of blocks. Those after the first `held_bytes` go to a temporary file in `folder`.

    A column's dictionary is kept once, so each must begin with the one before it.
    """

    def __init__(self, folder: Path | None, held_bytes: int = 64 << 20) -> None:
        self._folder, self._room = folder, held_bytes
        self._entries: list[tuple[Block | range, list[str]]] = []
        self._dictionaries: dict[str, pa.Array] = {}

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115  (It closes with the spool.)
        weakref.finalize(self, file.close)
        return file

    def append(self, block: Block) -> Block:
        columns = dict(zip(block.column_names, block.columns, strict=True))
        coded = [name for name, values in columns.items() if is_encoded(values)]
        for name in coded:
            self._dictionaries[name] = columns[name].dictionary
            columns[name] = columns[name].indices
        entry = pa.record_batch(columns)
        self._room -= entry.nbytes
        if self._room < 0:
            start = self._file.tell()
            # Each block has a stream of its own, since their types may differ.
            with pa.ipc.new_stream(self._file, entry.schema) as writer:
                writer.write_batch(entry)
            entry = range(start, self._file.tell())
        self._entries.append((entry, coded))
        return block

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Block:
        block, coded = self._entries[index]
        if isinstance(block, range):
            self._file.seek(block.start)
            self._file.readinto(content := pa.allocate_buffer(len(block)))  # type: ignore[attr-defined]
            block = pa.ipc.open_stream(content).read_next_batch()
        columns = dict(zip(block.column_names, block.columns, strict=True))
        for name in coded:
            columns[name] = with_dictionary(columns[name], self._dictionaries[name])
        return pa.record_batch(columns)

    def __iter__(self) -> Iterator[Block]:
        return map(self.__getitem__, range(len(self)))


def in_runs(blocks: Iterable[Block]) -> Iterator[Block]:
    """The same rows in large blocks, whose text is encoded for as long as a column has few values."""
    dictionaries: dict[str, pa.Array | None] = {}

    def column(name: str, chunks: list[pa.Array]) -> pa.Array:
        known = dictionaries.setdefault(name, chunks[0][:0] if is_text(chunks[0]) else None)
        if known is None or known.type != chunks[0].type:
            return pa.concat_arrays(chunks)
        found = pa.chunked_array([known, *chunks]).dictionary_encode()[len(known) :].chunks
        known = found[-1].dictionary
        if known.nbytes > _DICTIONARY_BYTES:
            dictionaries[name] = None
            return pa.concat_arrays(chunks)
        dictionaries[name] = known
        return with_dictionary(pa.concat_arrays([chunk.indices for chunk in found]), known)

    def joined(run: list[Block]) -> Block:
        if not dictionaries and sum(map(len, run)) < _FEWEST_ENCODED:
            return concat(run, "The table")
        if any(block.schema != run[0].schema for block in run):
            run = [concat(run, "The table")]
        names = run[0].column_names
        return pa.record_batch({name: column(name, [it[name] for it in run]) for name in names})

    runs = in_blocks(blocks, Block.get_total_buffer_size, _RUN_BYTES)
    return thread_map(joined, runs, threads=1)


def thread_map(
    work: Callable[[_Item], _Result], blocks: Iterable[_Item], threads: int = _MOST_THREADS
) -> Iterator[_Result]:
    """`map`, with the same results and errors. Arrow and NumPy release the interpreter's lock.

    The blocks are made on the calling thread, which some readers need. So is the first result, so
    that a small input starts no thread.
    """
    threads, remaining = min(threads, pa.cpu_count()), iter(blocks)
    yield from map(work, islice(remaining, 1))
    pending: deque[Future[_Result]] = deque()
    if (block := next(remaining, None)) is None:
        return
    with ThreadPoolExecutor(threads) as pool:
        while block is not None:
            if len(pending) > threads:
                yield pending.popleft().result()
            pending.append(pool.submit(work, block))
            try:
                block = next(remaining, None)
            except Exception:
                for future in pending:  # An earlier block's error comes first.
                    future.result()
                raise
        yield from (future.result() for future in pending)


def for_each(blocks: Iterable[Block], work: Callable[[Block], object]) -> None:
    """Work on one block while the next is made. `work` may keep a state."""
    deque(thread_map(work, blocks, threads=1), maxlen=0)


class SortedRows:
    """An external merge sort, which brings each sample's rows together in their own order.

    Building it reads all the rows, and keeps each block as a run that is sorted by sample. Iterating
    merges the runs into blocks of whole samples, which have `SAMPLE_NUMBER` in place of `SAMPLE_ID`.
    Each comes with the range of its samples' numbers. A lone block's rows are left as they are.

    Attributes:
        ids: that of each sample, by its number. Those that are given come first, and may have no rows.
    """

    def __init__(
        self, blocks: Iterable[Block], scratch: Path | None, ids: Sequence[str] = ()
    ) -> None:
        self.ids, self._sizes = pa.array(ids, pa.string()), np.zeros(0, np.int64)
        self._pieces, self._schemas = Spool(scratch, _HELD_BYTES), set[pa.Schema]()
        self._bounds: list[tuple[int, int]] = []  # each piece's first and last sample
        runs: Iterator[Block] = map(self._numbered, blocks)
        self._only = list(islice(runs, 2))
        if len(self._only) > 1 or sum(map(len, self._only)) > _BLOCK_ROWS:
            runs, self._only = chain(iter(self._only), runs), []
            for run in thread_map(_by_sample, runs):
                self._add(run)

    def _numbered(self, rows: Block) -> Block:
        given, known = encoded(rows[SAMPLE_ID]), len(self.ids)
        keys, numbers = trimmed(given.dictionary), given.indices
        if not known and keys is given.dictionary:
            self.ids = keys
        else:
            keys = pa.chunked_array([trimmed(self.ids), keys]).dictionary_encode().chunks[-1]
            # The numbers rise with each new key, which keeps the spelling of its first row.
            highest = np.maximum.accumulate(to_numpy(keys.indices))
            firsts = highest.searchsorted(np.arange(known, len(keys.dictionary)))
            self.ids = pa.concat_arrays([self.ids, given.dictionary.take(firsts)])
            numbers = keys.indices.take(numbers)
        return rows.set_column(rows.schema.get_field_index(SAMPLE_ID), SAMPLE_NUMBER, numbers)

    def _add(self, run: Block) -> None:
        samples = to_numpy(run[SAMPLE_NUMBER])
        sizes = np.bincount(samples, minlength=len(self.ids))
        sizes[: len(self._sizes)] += self._sizes
        self._sizes = sizes
        self._schemas.add(run.schema)
        for start in range(0, len(run), _PIECE_ROWS):
            piece = self._pieces.append(run[start : start + _PIECE_ROWS])
            self._bounds.append((samples[start], samples[start + len(piece) - 1]))

    def __iter__(self) -> Iterator[tuple[Block, range]]:
        if not self._bounds:
            yield from ((rows, range(len(self.ids))) for rows in self._only)
            return
        schema, ends = common_schema(self._schemas, "The table"), self._sizes.cumsum()
        cuts = np.searchsorted(ends, np.arange(0, ends[-1], _BLOCK_ROWS), "right")
        firsts, lasts = np.array(self._bounds).T
        for start, stop in pairwise(np.unique([0, *cuts[cuts > cuts[0]], len(ends)]).tolist()):
            slices = []
            for index in np.flatnonzero((lasts >= start) & (firsts < stop)).tolist():
                piece = self._pieces[index]
                piece = piece[slice(*to_numpy(piece[SAMPLE_NUMBER]).searchsorted([start, stop]))]
                slices.append(piece if piece.schema == schema else piece.cast(schema))
            yield pa.concat_batches(slices), range(start, stop)


def _by_sample(rows: Block) -> Block:
    # With each place in the low bits, NumPy can use its much faster sort that is not stable.
    places = to_numpy(rows[SAMPLE_NUMBER]).astype(np.int64) << 32 | np.arange(len(rows))
    places.sort()
    return pc.take(rows, places.astype(np.uint32), boundscheck=False)
