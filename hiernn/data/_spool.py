"""Runs of blocks: keeping them to be read again, and working on several at once."""

import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, TypeVar

import pyarrow as pa

from hiernn.data._blocks import Block

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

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
