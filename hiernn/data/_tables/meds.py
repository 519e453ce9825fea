"""A data set in the Medical Event Data Standard (MEDS), whose splits are lists of subjects.

The source `ROOT/data/NAME` means the split NAME. Where `ROOT/metadata/subject_splits.parquet`
exists, it says who is in that split, whichever shards hold them. Otherwise the folder does.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hiernn._files import as_path
from hiernn.data._blocks import ORIGIN, SAMPLE_ID, Block, Column
from hiernn.data._data_settings import Source, is_paths
from hiernn.data._parse.names import as_keys
from hiernn.data._read import Records, Request, find
from hiernn.data._tables.joins import keyed_rows, open_side_table, without_repeats
from hiernn.errors import HiernnError, abridge

_OPTIONAL = "numeric_value"  # A shard may lack this column.
_SPLITS = "metadata/subject_splits.parquet"


class _Split(NamedTuple):
    name: str
    shards: str  # the folder that has those of every split
    subjects: str  # the file that lists each split's


def _listed_split(source: Source) -> _Split | None:
    """The split that a source names, if its data set has a list of each split's subjects."""
    if not is_paths(source) or len(source) > 1:
        return None
    path = as_path(source[0]).absolute()
    is_split = path.parent.name == "data" and not path.is_file() and "*" not in path.name
    root = path.parent.parent
    if not (is_split and (root / _SPLITS).is_file()):
        return None
    return _Split(path.name, str(root / "data"), str(root / _SPLITS))


def meds_paths(source: list[str]) -> list[str]:
    """The files and folders that a source is read from."""
    split = _listed_split(source)
    return [split.shards, split.subjects] if split else source


class MedsRecords(Records):
    """The rows of one split's subjects. A shard that has none of them is not read."""

    def __init__(self, source: Source, request: Request) -> None:
        split = _listed_split(source)
        super().__init__([split.shards] if split else source, request)
        self._key = request.settings.levels[0]
        self._subjects = _subjects(split, self._key, request) if split else None
        if split:
            self.name = f"{split.shards}/{split.name}"
            # The standard's shards are exactly the Parquet files.
            shards = (path for path in self.paths if path.suffix == ".parquet")
            self.paths = list(filter(self._has_subjects, shards))
            if not self.paths:
                raise HiernnError(
                    f"No subject of the split '{split.name}' has rows in {split.shards}."
                )

    @property
    def fields(self) -> list[str]:
        return list(dict.fromkeys([*super().fields, _OPTIONAL]))

    def read(self, names: Sequence[str]) -> Iterator[Block]:
        wanted = list(dict.fromkeys([*names, self._key]))
        shards: list[object] = [[str(path)] for path in self.paths]
        for source in shards or [self._source]:
            shard = Records(source, self._request)
            own = [name for name in wanted if name != _OPTIONAL or find(name, shard.fields)]
            for block in map(self._of_subjects, shard.read(own)):
                given = {it: block[it] if it in own else pa.nulls(len(block)) for it in wanted}
                yield pa.record_batch(given | {ORIGIN: block[ORIGIN]})

    def _has_subjects(self, shard: Path) -> bool:
        blocks = Records([str(shard)], self._request).read([self._key])
        return any(map(len, map(self._of_subjects, blocks)))

    def _of_subjects(self, block: Block) -> Block:
        if self._subjects is None:
            return block
        keys = as_keys(Column.of(block, self._key, self._request.log))
        return block.filter(pc.is_in(keys, self._subjects))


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
