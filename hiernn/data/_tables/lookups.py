"""`data.join`: tables that add columns to each row by a key, such as a catalogue."""

import base64
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import ORIGIN, SAMPLE_ID, Block, Column, ReadLog, to_numpy
from hiernn.data._parse.matching import CaselessMatcher, Matcher
from hiernn.data._parse.names import EXACT_KEY_FORMAT
from hiernn.data._plain import Plain
from hiernn.data._read import Records, Request, find, require
from hiernn.data._tables.joins import add_rows, keyed_rows, open_side_table, without_repeats
from hiernn.errors import HiernnError, abridge

_WORDS = ("name", "title", "description")
_ROWS_PEEKED = 100_000
_SHARED = 1.02  # A few accounts have two holders.


class Lookup(Plain):
    """A table of `data.join`. A catalogue's used columns travel with the model.

    Attributes:
        files: the name of each file that it was read from, and what that file's places are called.
        key, own_key: the data's field that it is matched on, and its own column.
        ignores_case: a key that it lacks may match one that differs only in case.
        names: the fields that it adds.
        content: those fields, with each row's key and origin, as an Arrow stream in base64.
        is_private: it is about the samples, or their accounts or orders, so a schema has no content.
        is_header: a row of it is one event or group, such as an order, however many rows match it.
        words: the column by which reasons name its keys. Its content has that too, if it can be read.
    """

    files: tuple[tuple[str, str], ...] = ()
    key: str
    own_key: str
    ignores_case: bool = True
    names: tuple[str, ...]
    content: str = ""
    is_private: bool = False
    is_header: bool = False
    words: str = ""

    def holding(self, table: Records, log: ReadLog) -> "Lookup":
        """With the content of a table. `log` is that table's alone."""
        own = require(self.own_key, table.own_fields, table.name)

        def read(kept: Sequence[str]) -> Block:
            rows = keyed_rows(table.read([own, *kept]), own, table.name, log, EXACT_KEY_FORMAT)
            return rows.select([*kept, ORIGIN, SAMPLE_ID])

        try:
            rows = read(list(dict.fromkeys(filter(None, [*self.names, self.words]))))
        except HiernnError:  # A newer table, or a run's copy of one, may lack the words.
            rows = read(self.names)
        rows = without_repeats(rows, [SAMPLE_ID], self.names, table.name, log)
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="zstd")
        with pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
            writer.write_batch(rows)
        content = base64.b64encode(sink.getvalue()).decode()
        return self.updated(files=log.files_to_store, content=content)

    def add_to(self, block: Block, names: Sequence[str], log: ReadLog) -> Block:
        source = abridge((name for name, _ in self.files), 3)
        if not self.content:
            raise HiernnError(
                f"This model reads {abridge(names)} from {source}, and keeps no copy of a table about "
                "its samples. Give data.join again, or add those columns to the input."
            )
        keys = Column.of(block, self.key, log).leaves()
        encoded = EXACT_KEY_FORMAT.parse(keys.values).dictionary_encode()
        distinct, codes = encoded.dictionary.to_pylist(), to_numpy(encoded.indices.fill_null(-1))
        rows = np.array([*self._matcher.places(distinct), -1])[codes]
        is_exact = np.array([*map(self._matcher.is_exact, distinct), False])[codes]
        log.note(f"rows with no match in {source}, whose fields are then missing", (rows < 0).sum())
        log.note(f"rows whose key {source} spells another way", (~is_exact & (rows >= 0)).sum())
        if (slot := (self.files, self.names)) not in log.opened:  # One row then has one origin.
            log.opened[slot] = min(log.open(*file) for file in self.files)
        return add_rows(block, self.rows, names, rows, keys.lengths, log.opened[slot])

    def words_for(self, key: str) -> str | None:
        if not (self.words and self.content and self.words in self.rows.column_names):
            return None
        (row,) = self._matcher.places([key])
        words = self.rows[self.words][row].as_py() if row >= 0 else None
        return words if isinstance(words, str) else None

    @cached_property
    def rows(self) -> Block:
        rows = pa.ipc.open_stream(base64.b64decode(self.content)).read_next_batch()
        rows.validate(full=True)
        return rows

    @cached_property
    def _matcher(self) -> Matcher:
        return (CaselessMatcher if self.ignores_case else Matcher)(self.rows[SAMPLE_ID].to_pylist())


class Owners:
    """Which samples have each lookup's keys, as far as the first rows with such keys show."""

    def __init__(self) -> None:
        self._pairs: defaultdict[str, set[tuple[object, object]]] = defaultdict(set)
        self._rows: Counter[str] = Counter()

    def update(self, keys: Column, samples: pa.Array) -> None:
        if (room := _ROWS_PEEKED - self._rows[keys.name]) > 0:
            keys = keys.leaves()
            given = np.flatnonzero(to_numpy(keys.values.is_valid()))[:room]
            owners = map(str, samples.take(keys.owners()[given]).to_pylist())
            pairs = zip(keys.values.take(given).to_pylist(), owners, strict=True)
            self._pairs[keys.name].update(pairs)
            self._rows[keys.name] += len(given)

    def has_one_each(self, lookup: Lookup) -> bool:
        """Whether each key belongs to one sample of several, as an account does and a product does not."""
        pairs = self._pairs[lookup.key]
        keys, samples = ({pair[side] for pair in pairs} for side in (0, 1))
        return len(samples) > 1 and len(pairs) <= _SHARED * len(keys)


class Roles(NamedTuple):
    """The columns that name a sample, that name its groups, and that give a row's time."""

    sample: str | None
    groups: Sequence[str]
    time: str | None


def read_lookups(
    trained: Sequence[Lookup],
    fields: Sequence[str],
    wanted: Sequence[str],
    roles: Roles,
    request: Request,
) -> tuple[Lookup, ...]:
    """The tables of `data.join`, each with the `wanted` fields that it adds to the data's `fields`.

    A table that has all the columns of a model's lookup replaces that one, and has its key.
    """
    paths, named = request.settings.join, request.settings.join_key
    if named and len(named) != len(paths) and not trained:
        raise HiernnError("data.join_key needs one entry for each table of data.join.")
    kept, available, new = list(trained), list(fields), []
    for number, path in enumerate(paths):
        # Its origins count from its own first file.
        log = ReadLog(notes=request.log.notes, formats=request.log.formats)
        table = open_side_table([path], replace(request, log=log))
        added = [name for name in table.own_fields if not find(name, available)]
        alike = [
            at for at, it in enumerate(kept) if all(find(n, table.own_fields) for n in it.names)
        ]
        if alike:
            kept[alike[0]] = kept[alike[0]].holding(table, log)
        else:
            entry = named[number] if len(named) == len(paths) else ""
            key, own = _join_keys(entry, path, available, request)
            request.log.note(f"table, {table.name}, joined where its '{own}' is the data's '{key}'")
            new.append((table, log, key, own, set(added) - {own}))
        available += added

    lookups: list[Lookup] = []
    # A later table's key may be in an earlier one.
    for table, log, key, own, offered in reversed(new):
        if not (names := tuple(name for name in wanted if find(name, offered))):
            raise HiernnError(
                f"No field of {table.name} is used. Add one to data.inputs, or remove it from data.join."
            )
        wanted = list(dict.fromkeys([*wanted, key]))
        others = [name for name in table.own_fields if name != own]
        is_private = key == roles.sample or bool(roles.sample and find(roles.sample, others))
        is_header = is_private or key in roles.groups or roles.time in names
        lookup = Lookup(
            key=key, own_key=own, names=names, is_private=is_private, is_header=is_header
        )
        if not is_header and key in request.settings.inputs:
            lookup = lookup.updated(words=_words_column(own, key, others))
        lookups.insert(0, lookup.holding(table, log))
    return (*lookups, *kept)


def _words_column(own: str, key: str, columns: Sequence[str]) -> str:
    """For `product_id` it is such as `name` or `product_name`, and not `supplier_name`."""
    stems = ("", *(re.sub(r"(?i)[ _]?(id|code|no)$", "", name) for name in (own, key)))
    wanted = (f"{stem}{joint}{word}" for word in _WORDS for stem in stems for joint in ("", "_"))
    return next(filter(None, (find(name, columns) for name in wanted)), "")


def _join_keys(entry: str, path: str, fields: Sequence[str], request: Request) -> tuple[str, str]:
    """The data's field and the table's column: those that `entry` names, or that the two settle."""
    table = open_side_table([path], replace(request, log=(log := ReadLog())))
    if entry:
        # Either name may have colons of its own.
        ends = [found.start() for found in re.finditer(":|$", entry)]
        end = next((at for at in reversed(ends) if find(entry[:at], fields)), ends[0])
        key = entry[:end]
        own = entry[end + 1 :] or key.rpartition(".")[2]
        return require(key, fields, "The data"), require(own, table.own_fields, table.name)
    shared = {
        own: it for own in table.own_fields if (it := find(own, fields) or _ending_in(own, fields))
    }
    if own_id := find("id", table.own_fields):
        # Many tables number their own rows as `id`. Others refer to those of products as `product_id`.
        stem = re.sub(r".*[/\\]|\..*", "", path)
        if referring := find(f"{stem}_id", fields) or find(f"{stem.removesuffix('s')}_id", fields):
            return referring, own_id
        if own_id in shared and not find(shared[own_id], request.mentioned):
            del shared[own_id]
    if len(shared) > 1:
        rows = keyed_rows(table.read(list(shared)), None, table.name, log)
        shared = {own: key for own, key in shared.items() if len(rows[own].unique()) == len(rows)}
    if len(shared) != 1:
        raise HiernnError(
            f"It is not clear which column {table.name} is joined on. It has "
            f"{abridge(table.own_fields, 20)}. Set data.join_key to that column or, if the data calls "
            "it otherwise, to both names, as in product_id:id."
        )
    ((own, key),) = shared.items()
    return key, own


def _ending_in(name: str, fields: Sequence[str]) -> str | None:
    """The one nested field, such as `visits.code`, whose last part is `name`."""
    nested = [field for field in fields if find(name, [field.rpartition(".")[2]])]
    return nested[0] if len(nested) == 1 else None
