"""Brings each sample's rows together, and puts them in order.

Rows have their sample's key `k0`, and the columns `o0`, `o1`... that order them. They come back with
`sample` in place of the latter, which is a number that rises in the order of first appearance.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._alongside import for_each, mapped
from hiernn.data._blocks import Block, to_numpy

_MEMORY_LIMIT = "900MB"
_MOST_IN_MEMORY = (
    512 << 20
)  # bytes. With their sort keys, such rows take about as much as that limit.
_BLOCK_ROWS = 200_000


def by_sample(
    rows: Iterator[Block], order: Sequence[str], size: int, scratch: Path
) -> Iterator[Block]:
    """Blocks of whole samples. Rows that tie keep their order. `size` is their bytes as they were read."""
    if size <= _MOST_IN_MEMORY:
        return _in_memory(rows, order)
    return _whole_samples(_on_disk(rows, order, scratch))


def _in_memory(blocks: Iterable[Block], order: Sequence[str]) -> Iterator[Block]:
    """Each block is sorted by sample, and then a slice of each is merged, so all work is in cache."""
    runs = list(blocks)
    keys = pa.chunked_array([run["k0"] for run in runs]).dictionary_encode()
    sizes = np.zeros(len(keys.chunks[-1].dictionary), np.int64)
    for index, chunk in enumerate(keys.chunks):
        np.add.at(sizes, to_numpy(chunk.indices), 1)
        runs[index] = runs[index].append_column("sample", chunk.indices)
    for index, run in enumerate(mapped(_by_sample_alone, runs)):
        runs[index] = run
    ends = sizes.cumsum()
    cuts = np.unique(
        [*np.searchsorted(ends, np.arange(0, ends[-1], _BLOCK_ROWS), "right"), len(ends)]
    )
    bounds = [np.searchsorted(to_numpy(run["sample"]), cuts) for run in runs]
    for cut in range(len(cuts) - 1):
        slices = [run[own[cut] : own[cut + 1]] for run, own in zip(runs, bounds, strict=True)]
        rows = pa.concat_batches(slices)
        places = pc.sort_indices(rows, [(name, "ascending") for name in ("sample", *order)])
        yield rows.drop_columns(order).take(places)


def _by_sample_alone(rows: Block) -> Block:
    """With each place in the low bits, NumPy can use its much faster sort that is not stable."""
    keys = to_numpy(rows["sample"]).astype(np.int64) << 32 | np.arange(len(rows))
    return rows.take(np.sort(keys) & 0xFFFFFFFF)


def _numbered(blocks: Iterable[Block]) -> Iterator[Block]:
    done = 0
    for block in blocks:
        yield block.append_column("n", pa.array(done + np.arange(len(block))))
        done += len(block)


def _on_disk(blocks: Iterator[Block], order: Sequence[str], scratch: Path) -> Iterator[Block]:
    import duckdb  # noqa: PLC0415  (slow to import)

    options: dict[str, str | bool | int | float | list[str]] = {
        "memory_limit": _MEMORY_LIMIT,
        "temp_directory": str(scratch / "sort"),
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    path = str(scratch / "rows.arrows")
    first = next(rows := _numbered(blocks))
    kept = [name for name in first.column_names if name not in (*order, "n")]
    # Were DuckDB to pull the rows from Python, it would wrap our errors in its own.
    with pa.ipc.new_stream(path, first.schema) as writer:
        for_each(chain([first], rows), writer.write_batch)
    with (
        duckdb.connect(config=options) as database,
        pa.OSFile(path) as once,
        pa.OSFile(path) as again,
    ):
        database.execute("SET enable_progress_bar = false")
        # DuckDB cannot tell a stream's size, and might hash the rows instead of the samples.
        database.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        database.register("keys", pa.ipc.open_stream(once))
        database.execute(
            "CREATE TABLE samples AS SELECT k0, min(n) AS sample FROM keys GROUP BY k0"
        )
        database.register("r", pa.ipc.open_stream(again))
        query = (
            f"SELECT sample, {', '.join(kept)} FROM r JOIN samples USING (k0) "
            f"ORDER BY {', '.join(['sample', *order, 'n'])}"
        )
        yield from database.sql(query).to_arrow_reader(_BLOCK_ROWS)


def run_starts(groups: np.ndarray) -> np.ndarray:
    """Where each run of equal values starts, and then where the last one ends."""
    return np.concatenate([[0], np.flatnonzero(np.diff(groups)) + 1, [len(groups)]])


def _whole_samples(blocks: Iterable[Block]) -> Iterator[Block]:
    """The same rows, cut between samples only."""
    unfinished: list[Block] = []
    for block in blocks:
        if last_start := run_starts(to_numpy(block["sample"]))[-2]:
            yield pa.concat_batches([*unfinished, block[:last_start]])
            unfinished = []
        unfinished.append(block[last_start:])
    if unfinished:
        yield pa.concat_batches(unfinished)
