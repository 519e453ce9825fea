"""Working on some blocks while the next are made. Arrow and NumPy release the interpreter's lock.

The results and the errors are those of a plain loop. The blocks are made on the calling thread,
which some readers need.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from hiernn.data._blocks import Block

_Result = TypeVar("_Result")

_FEW_BYTES = 1 << 18
_MOST_THREADS = 8  # Each holds a block and its result.


def is_small(block: Block) -> bool:
    """Whether its work is done before a thread would have started."""
    return block.get_total_buffer_size() < _FEW_BYTES


def for_each(blocks: Iterable[Block], work: Callable[[Block], None]) -> None:
    """One block at a time, so `work` may keep a state."""
    for _ in thread_map(work, blocks, threads=1):
        pass


def thread_map(
    work: Callable[[Block], _Result], blocks: Iterable[Block], threads: int = _MOST_THREADS
) -> Iterator[_Result]:
    threads, remaining = min(threads, pa.cpu_count()), iter(blocks)
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while (block := _next(remaining, pending)) is not None:
            if len(pending) > threads:
                yield pending.popleft().result()
            if pending or not is_small(block):
                pending.append(pool.submit(work, block))
            else:
                yield work(block)
        yield from (future.result() for future in pending)


def _next(blocks: Iterator[Block], pending: Iterable[Future[_Result]]) -> Block | None:
    try:
        return next(blocks, None)
    except Exception:
        for future in pending:  # An earlier block's error comes first.
            future.result()
        raise


mapped = thread_map
