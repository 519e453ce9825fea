"""Blocks that are kept, so that they can be read again once all of them have been seen."""

import uuid
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import pyarrow as pa

from hiernn.data._blocks import Block

_HELD_BYTES = 1 << 20


class Spool:
    """The first megabyte stays in memory, and the rest goes to disk. Reading it deletes its file."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{uuid.uuid4().hex}.spool"
        self._held: list[Block] = []
        self._ends: list[int] = []
        self.nbytes = 0
        self.schemas: set[pa.Schema] = set()

    def append(self, block: Block) -> None:
        self.schemas.add(block.schema)
        self.nbytes += block.get_total_buffer_size()
        if self.nbytes <= _HELD_BYTES:
            self._held.append(block)
            return
        # Each has a stream of its own, since their types may differ.
        with (
            pa.OSFile(str(self._path), "ab") as file,
            pa.ipc.new_stream(file, block.schema) as writer,
        ):
            writer.write_batch(block)
        self._ends.append(self._path.stat().st_size)

    def __iter__(self) -> Iterator[Block]:
        yield from self.peek()
        self._path.unlink(missing_ok=True)

    def peek(self) -> Iterator[Block]:
        """The blocks, which stay to be read again."""
        yield from self._held
        if not self._ends:
            return
        with pa.OSFile(str(self._path)) as file:
            for start, end in pairwise([0, *self._ends]):
                yield pa.ipc.open_stream(file.read_buffer(end - start)).read_next_batch()
