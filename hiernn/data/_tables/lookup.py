"""`data.join`: lookup tables, whose used columns travel with the model."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import ORIGIN, SAMPLE_ID, Block, Column, Journal, to_numpy
from hiernn.data._parse.matching import Matcher
from hiernn.data._parse.names import KEY_FORMAT, NameFormat
from hiernn.data._plain import Plain
from hiernn.data._read.request import Request, find
from hiernn.data._tables.side_tables import KeyedTable, add_rows, open_side_table
from hiernn.errors import HiernnError, abridge


class Lookup(Plain):
    """A table that is matched on the one field that it shares with the data.

    Attributes:
        files: the name of each file that it was read from, and what that file's places are called.
        key: the data's field that it is matched on.
        names: the fields that it adds.
        content: those fields, with each row's key and origin, as an Arrow stream in base64.
        naming: how the keys on both sides become names.
    """

    files: tuple[tuple[str, str], ...]
    key: str
    names: tuple[str, ...]
    content: str
    naming: NameFormat = KEY_FORMAT

    @classmethod
    def read(
        cls,
        path: str,
        key: str,
        own_key: str,
        names: Sequence[str],
        request: Request,
        naming: NameFormat,
    ) -> Self:
        journal = Journal(
            notes=request.journal.notes
        )  # Its origins then count from its own first file.
        table = KeyedTable(
            open_side_table([path], replace(request, journal=journal)),
            own_key,
            names,
            journal,
            naming,
        )
        table.keep_one_row_per()
        rows = table.rows.select([*names, ORIGIN]).append_column(SAMPLE_ID, table.keys)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(
            sink, rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
        ) as writer:
            writer.write_batch(rows.take([first for first, *_ in table.rows_by_key.values()]))
        content = base64.b64encode(sink.getvalue()).decode()
        return cls(
            files=tuple(journal.files), key=key, names=tuple(names), content=content, naming=naming
        )

    def add_to(self, block: Block, journal: Journal) -> Block:
        keys = Column.of(block, self.key, journal).leaves()
        encoded = self.naming.parse(keys.values).dictionary_encode()
        names, codes = encoded.dictionary.to_pylist(), to_numpy(encoded.indices.fill_null(-1))
        rows = np.array([*self._matcher.places(names), -1])[codes]
        is_exact = np.array([*map(self._matcher.is_exact, names), False])[codes]
        source = abridge((name for name, _ in self.files), 3)
        journal.note(
            f"rows with no match in {source}, whose fields are then missing", (rows < 0).sum()
        )
        journal.note(f"rows whose key {source} spells another way", (~is_exact & (rows >= 0)).sum())
        first_origin = min(journal.open(*file) for file in self.files)
        return add_rows(block, self._rows, self.names, rows, keys.lengths, first_origin)

    @cached_property
    def _rows(self) -> Block:
        rows = pa.ipc.open_stream(base64.b64decode(self.content)).read_next_batch()
        rows.validate(full=True)
        return rows

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self._rows[SAMPLE_ID].to_pylist(), is_loose=self.naming.is_loose)


def read_lookups(
    fields: Sequence[str], wanted: Sequence[str], request: Request, naming: NameFormat
) -> list[Lookup]:
    """The tables of `data.join`, each with the `wanted` fields that it adds to the data's `fields`."""
    available, joins = list(fields), []
    for path in request.settings.join:
        table = open_side_table([path], request)
        shared = [
            (key, own)
            for own in table.own_fields
            if (key := find(own, available) or _ending_in(own, available))
        ]
        if len(shared) != 1:
            raise HiernnError(
                f"{table.name} must share exactly one field with the data, to be joined on. It has "
                f"{abridge(table.own_fields, 20)}, and shares {abridge(own for _, own in shared) or 'none'}."
            )
        joins.append((path, table, *shared[0]))
        available += [own for own in table.own_fields if own != shared[0][1]]

    lookups: list[Lookup] = []
    for path, table, key, own_key in reversed(
        joins
    ):  # A later table's key may be in an earlier one.
        names = [name for name in wanted if find(name, table.own_fields) not in (None, own_key)]
        if not names:
            raise HiernnError(
                f"No field of {table.name} is used. Add one to data.inputs, or remove it from data.join."
            )
        wanted = [*(name for name in wanted if name not in names), key]
        lookups.insert(
            0, Lookup.read(path, key, own_key, list(dict.fromkeys(names)), request, naming)
        )
    return lookups


def needed(
    lookups: Sequence[Lookup], wanted: Sequence[str], present: Sequence[str]
) -> tuple[list[Lookup], list[str]]:
    """The lookups that add wanted fields which are not `present`; and the fields to read for the rest."""
    used: list[Lookup] = []
    for lookup in reversed(lookups):
        if names := tuple(
            name for name in lookup.names if name in wanted and not find(name, present)
        ):
            wanted = [*(name for name in wanted if name not in names), lookup.key]
            used.insert(0, lookup if names == lookup.names else lookup.updated(names=names))
    return used, list(dict.fromkeys(wanted))


def _ending_in(name: str, fields: Sequence[str]) -> str | None:
    """The one nested field, such as `visits.code`, whose last part is `name`."""
    nested = [field for field in fields if find(name, [field.rpartition(".")[2]])]
    return nested[0] if len(nested) == 1 else None
