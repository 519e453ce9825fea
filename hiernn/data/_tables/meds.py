"""A data set in the Medical Event Data Standard (MEDS), whose splits are lists of subjects.

The source `ROOT/data/NAME` means the split NAME. Where `ROOT/metadata/subject_splits.parquet`
exists, it says who is in that split, whichever shards hold them. Otherwise the folder does.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hiernn._files import as_path
from hiernn.data._blocks import SAMPLE_ID, Block, Column, ReadLog
from hiernn.data._data_settings import Source, is_paths
from hiernn.data._parse.names import as_keys
from hiernn.data._read import Records, Request
from hiernn.data._tables.joins import keyed_rows, open_side_table, without_repeats
from hiernn.errors import HiernnError, abridge

_SPLITS = "metadata/subject_splits.parquet"


class _Split(NamedTuple):
    root: Path
    name: str

    @property
    def shards(self) -> str:
        return str(self.root / "data")

    @property
    def subjects(self) -> str:
        return str(self.root / _SPLITS)


def _listed_split(source: Source) -> _Split | None:
    """The split that a source names, if its data set has a list of each split's subjects."""
    if not is_paths(source) or len(source) > 1:
        return None
    path = as_path(source[0]).absolute()
    is_split = path.parent.name == "data" and not path.is_file() and "*" not in path.name
    root = path.parent.parent
    return _Split(root, path.name) if is_split and (root / _SPLITS).is_file() else None


def meds_paths(source: list[str]) -> list[str]:
    """The files and folders that a source is read from."""
    split = _listed_split(source)
    return [split.shards, split.subjects] if split else source


def open_meds(source: Source, request: Request) -> Records:
    split = _listed_split(source)
    return _SplitRecords(split, request) if split else Records(source, request)


class _SplitRecords(Records):
    """The rows of one split's subjects. A shard that has none of them is not read."""

    def __init__(self, split: _Split, request: Request) -> None:
        super().__init__([split.shards], request)
        self.name, self._key = f"{split.shards}/{split.name}", request.settings.levels[0]
        self._subjects = _subjects(split, self._key, request)
        self.paths = [path for path in self.paths if self._has_subjects(path)]
        if not self.paths:
            raise HiernnError(f"No subject of the split '{split.name}' has rows in {split.shards}.")

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        for block in super().read([*names, self._key]):
            is_wanted = self._are_subjects(block, self._request.log)
            if is_wanted.true_count:
                yield block.filter(is_wanted)

    def _has_subjects(self, shard: Path) -> bool:
        if shard.suffix != ".parquet":  # The standard's shards are exactly these files.
            return False
        journal = ReadLog()
        blocks = Records([str(shard)], replace(self._request, log=journal)).read([self._key])
        return any(self._are_subjects(block, journal).true_count for block in blocks)

    def _are_subjects(self, block: Block, journal: ReadLog) -> pa.Array:
        return pc.is_in(as_keys(Column.of(block, self._key, journal)), self._subjects)


def _subjects(split: _Split, key: str, request: Request) -> pa.Array:
    table, log = open_side_table([split.subjects], request), request.log
    rows = keyed_rows(table.read([key, "split"]), key, table.name, log)
    # This refuses a subject who is in two splits.
    rows = without_repeats(rows, [SAMPLE_ID], ["split"], table.name, log)
    names = rows["split"]
    subjects = rows[SAMPLE_ID].filter(pc.equal(names, split.name))
    if not len(subjects):
        raise HiernnError(
            f"{split.subjects} has no split '{split.name}', only "
            f"{abridge(names.unique().to_pylist())}. Set data.train, data.val and data.test to "
            "data/NAME for one of those, or the last two to null."
        )
    return subjects
