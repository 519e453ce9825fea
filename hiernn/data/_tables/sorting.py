"""Tables of any size in bounded memory: keeping blocks, sorting their rows, and working on threads."""

import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import (
    SAMPLE_ID,
    SAMPLE_NUMBER,
    Block,
    common_schema,
    concat,
    to_numpy,
    trimmed,
)

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_RUN_BYTES = 64 << 20
_HELD_BYTES = 256 << 20
_PIECE_ROWS = 4_096
_BLOCK_ROWS = 200_000
_MOST_THREADS = 8  # Each holds a block and its result.


class Spool:
    """A list of blocks. Those after the first `held_bytes` go to a temporary file in `folder`."""

    def __init__(self, folder: Path | None, held_bytes: int = 16 << 20) -> None:
        self._folder, self._room = folder, held_bytes
        self._entries: list[Block | range] = []

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115  (It closes with the spool.)
        weakref.finalize(self, file.close)
        return file

    def append(self, block: Block) -> Block:
        self._room -= block.nbytes
        if self._room >= 0:
            self._entries.append(block)
            return block
        start = self._file.tell()
        # Each block has a stream of its own, since their types may differ.
        with pa.ipc.new_stream(self._file, block.schema) as writer:
            writer.write_batch(block)
        self._entries.append(range(start, self._file.tell()))
        return block

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Block:
        if not isinstance(entry := self._entries[index], range):
            return entry
        self._file.seek(entry.start)
        return pa.ipc.open_stream(self._file.read(len(entry))).read_next_batch()

    def __iter__(self) -> Iterator[Block]:
        return map(self.__getitem__, range(len(self)))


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

    Building it reads all the rows, and keeps them as runs that are each sorted by sample. Iterating
    merges the runs into blocks of whole samples, which have `SAMPLE_NUMBER` in place of `SAMPLE_ID`.
    Each comes with the range of its samples' numbers.

    Attributes:
        ids: that of each sample, by its number. Those that are given come first, and may have no rows.
    """

    def __init__(
        self, blocks: Iterable[Block], scratch: Path | None, ids: Sequence[str] = ()
    ) -> None:
        self.ids, self._sizes = pa.array(ids, pa.string()), np.zeros(0, np.int64)
        self._pieces, self._schemas = Spool(scratch, _HELD_BYTES), set[pa.Schema]()
        self._bounds: list[tuple[int, int]] = []  # each piece's first and last sample
        run, size = [], 0
        for block in blocks:
            run.append(block)
            if (size := size + block.nbytes) > _RUN_BYTES:
                self._add(run)
                size = 0
        if run:
            self._add(run)

    def _add(self, run: list[Block]) -> None:
        rows = concat(run, "The table")
        run.clear()
        given, known = rows[SAMPLE_ID], len(self.ids)
        keys = pa.chunked_array([trimmed(self.ids), trimmed(given)]).dictionary_encode().chunks[-1]
        samples = to_numpy(keys.indices)
        # The numbers rise with each new key, which keeps the spelling of its first row.
        firsts = np.maximum.accumulate(samples).searchsorted(np.arange(known, len(keys.dictionary)))
        self.ids = pa.concat_arrays([self.ids, given.take(firsts)])
        sizes = np.bincount(samples, minlength=len(self.ids))
        sizes[: len(self._sizes)] += self._sizes
        self._sizes = sizes
        rows = rows.drop_columns([SAMPLE_ID]).append_column(SAMPLE_NUMBER, keys.indices)
        self._schemas.add(rows.schema)
        # With each place in the low bits, NumPy can use its much faster sort that is not stable.
        order = np.sort(samples.astype(np.int64) << 32 | np.arange(len(rows))) & 0xFFFFFFFF
        for places in np.split(order, range(_PIECE_ROWS, len(order), _PIECE_ROWS)):
            self._pieces.append(rows.take(places))
            self._bounds.append((samples[places[0]], samples[places[-1]]))

    def __iter__(self) -> Iterator[tuple[Block, range]]:
        if not self._bounds:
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
