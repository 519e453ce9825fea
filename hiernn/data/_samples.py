"""Samples as flat columns, on disk or in memory.

Each column has an *extent*, which says what it has one value for: "0" is the samples, "1" their
groups, and so on; the members of sets and the bytes of the ids have their own. A sample is a *span* of
each extent. Choosing samples only chooses spans, and nothing is copied until `load`.
The cutoffs of one history are samples with the same spans.
"""

import mmap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from hiernn.data._memory import from_reference, release_pages, to_reference
from hiernn.ragged import offsets_of, ranges

# What a field or a target keeps, by the name of each part. `part_column` lists the names.
Parts = dict[str, np.ndarray]

TARGET = "target"  # This is the first target's name as an owner of parts.
IDS = "ids"  # the bytes of the samples' ids
KEY = "key"  # a hash of the sample's id
CONTENT = "content"  # a hash of its values
INPUTS = "inputs"  # a hash of its values but for the target's
OPENING = "opening"  # a hash of the first few of those
# With no ids: the same hashes, of the texts before they were tokenised and the lists before folding.
UNCUT = {CONTENT: "uncut.content", INPUTS: "uncut.inputs"}
SPLIT_TIME = "split.time"  # its latest time in `data.split_by`
SPLIT_GROUP = "split.group"  # or a hash of its group there
SPLIT_NUMBER = "split.number"  # or a number that could be either
SPLIT_PART = "split.part"  # or the part that it is marked as
GROUP_STARTS, GROUP_ENDS = "groups.start", "groups.end"  # in a forecast's data, if it has times
FIRST_SCORED = "first_scored"  # if its earlier groups are only its past; never in a store
SCORED = "scored"  # with that, which nodes are scored if not all later ones; never in a store
GROUP_PARTS = "groups.part"  # in a forecast's data, if `data.split_by` marks each group
ORPHAN = "orphan"  # whether it is a label row with no events
CUTOFFS = "cutoffs"  # It sees only the events before this time.
EVENT_TIMES = "event_times"
OUTCOMES = "outcomes"  # It begins the extent of the events that count for a target.
HISTORY = "history"  # This extent has a value for each history, which all of its cutoffs share.
TIMES = "shown"  # This part is a time as it was read. It is for people, and no batch needs it.
SHARED = -1  # In place of a count: the sample has the same span as the one before it.

_PARTS = ("codes", "numbers", "seconds", "sizes", "known", TIMES)
_NUMBERS_SAMPLED = 4_000_000
_ROWS_SAMPLED = 500_000  # Where each name has its own scale, the rare ones need more.
_SLAB = 1 << 20  # A file's pages are released each time that so many elements have been read.


def lengths_column(depth: int) -> str:
    """The number of children of each node at `depth`."""
    return f"lengths.{depth}"


def field_owner(index: int) -> str:
    return f"field.{index}"


def target_owner(index: int) -> str:
    return f"{TARGET}{index or ''}"


def is_target(owner_or_column: str) -> bool:
    return owner_or_column.startswith(TARGET)


@cache
def part_column(owner: str, part: str) -> str:
    """Where an owner keeps its "codes", "numbers" or "seconds", its sets' "sizes", or which are "known".

    These names are part of a store's fingerprint, by which a resumed run recognises its data.
    """
    return owner if is_target(owner) and part in ("codes", "numbers") else f"{owner}.{part}"


def taken(parts: Parts, nodes: np.ndarray, is_known: np.ndarray | None = None) -> Parts:
    """The parts of some nodes. Those that are not known become missing values, or empty sets."""
    if "sizes" in parts:
        sizes = parts["sizes"][nodes] if is_known is None else parts["sizes"][nodes] * is_known
        members = ranges(offsets_of(parts["sizes"])[nodes], sizes)
        known = {"known": parts["known"][nodes]} if "known" in parts else {}
        return {"sizes": sizes, "codes": parts["codes"][members], **known}
    found = {name: values.take(nodes, axis=0) for name, values in parts.items()}
    if is_known is not None:
        for name, values in found.items():
            values[~is_known] = -1 if name == "codes" else np.nan
    return found


def span_holders(counts: np.ndarray) -> np.ndarray:
    """For each sample, the first one that has its span."""
    return np.maximum.accumulate(np.where(counts == SHARED, 0, np.arange(len(counts))))


class Part(NamedTuple):
    extent: str
    values: np.ndarray


@dataclass(frozen=True)
class Span:
    starts: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray) -> "Span":
        """Spans that follow one another, but for those that are `SHARED`."""
        span = Span(offsets_of(np.maximum(counts, 0))[:-1], counts)
        return span[span_holders(counts)] if counts.min(initial=0) == SHARED else span

    def __getitem__(self, index: np.ndarray | slice) -> "Span":
        return Span(self.starts[index], self.counts[index])


@dataclass(frozen=True)
class Samples:
    columns: dict[str, np.ndarray]
    extents: dict[str, str]  # of each column
    spans: dict[str, Span]  # of each extent
    levels: int
    dictionaries: dict[str, list[str]]  # of each column of codes

    @classmethod
    def of(
        cls,
        columns: Mapping[str, Part],
        counts: Mapping[str, np.ndarray],
        levels: int,
        dictionaries: dict[str, list[str]],
    ) -> Self:
        """All the samples in some columns, given how much of each extent each sample has."""
        values = {name: part.values for name, part in columns.items()}
        extents = {name: part.extent for name, part in columns.items()}
        spans = {extent: Span.of(sizes) for extent, sizes in counts.items()}
        return cls(values, extents, spans, levels, dictionaries)

    def __len__(self) -> int:
        return len(self.spans["0"].starts)

    def __getstate__(self) -> dict[str, Any]:
        references = {name: to_reference(array) for name, array in self.columns.items()}
        return vars(self) | {"columns": references}

    def __setstate__(self, state: dict[str, Any]) -> None:
        arrays = {name: from_reference(column) for name, column in state["columns"].items()}
        vars(self).update(state, columns=arrays)

    def counts(self, depth: int) -> np.ndarray:
        """How many nodes each sample has at `depth`."""
        return self.spans[str(depth)].counts

    @property
    def nbytes(self) -> int:
        totals = {extent: int(span.counts.sum()) for extent, span in self.spans.items()}
        return sum(
            totals[self.extents[name]] * array.strides[0] for name, array in self.columns.items()
        )

    def lengths(self, depth: int) -> np.ndarray:
        """How many children each node at `depth` has."""
        return self.column(lengths_column(depth)) if depth else self.counts(1)

    def parts(self, owner: str) -> Parts:
        names = {part: part_column(owner, part) for part in _PARTS}
        return {part: self.columns[name] for part, name in names.items() if name in self.columns}

    def extent_of(self, owner: str) -> str | None:
        """That of the places at which an owner has values, if it has any."""
        parts = self.parts(owner)
        return self.extents[part_column(owner, max(parts))] if parts else None

    def ids(self) -> list[str]:
        text, bounds = self.column(IDS).tobytes(), offsets_of(self.spans[IDS].counts)
        return [text[start:end].decode() for start, end in pairwise(bounds.tolist())]

    def only(self, names: Collection[str]) -> Self:
        """With fewer columns, so that there is less to load."""
        return replace(self, columns={name: self.columns[name] for name in names})

    def columns_of(self, owners: Iterable[str]) -> set[str]:
        return {part_column(owner, part) for owner in owners for part in self.parts(owner)}

    def beside(self, columns: Mapping[str, Part]) -> Self:
        """With more columns, which are laid out as those that it has of the same extents."""
        values = {name: part.values for name, part in columns.items()}
        extents = {name: part.extent for name, part in columns.items()}
        return replace(self, columns=self.columns | values, extents=self.extents | extents)

    def with_parts(self, owner: str, parts: Parts, extent: str | None = None) -> Self:
        """Loaded samples with other values for an owner. `extent` is needed if it had none."""
        extent = extent or self.extent_of(owner)
        assert extent is not None
        columns = {part_column(owner, part): Part(extent, values) for part, values in parts.items()}
        if "sizes" not in parts:
            return self.beside(columns)
        members = f"{owner}.codes"
        columns[part_column(owner, "codes")] = Part(members, parts["codes"])
        bounds = offsets_of(parts["sizes"])[offsets_of(self.spans[extent].counts)]
        return replace(self.beside(columns), spans=self.spans | {members: Span.of(np.diff(bounds))})

    def as_parts(self) -> dict[str, Part]:
        return {name: Part(self.extents[name], values) for name, values in self.columns.items()}

    def select(self, index: np.ndarray | slice) -> Self:
        return replace(self, spans={extent: span[index] for extent, span in self.spans.items()})

    def column(self, name: str) -> np.ndarray:
        """The values of these samples, in their order."""
        return _gather([self.columns[name]], self.spans[self.extents[name]])[0]

    def load(self) -> Self:
        """A copy in memory, whose columns hold just these samples, in order."""
        columns: dict[str, np.ndarray] = {}
        for extent, span in self.spans.items():
            if names := [name for name in self.columns if self.extents[name] == extent]:
                gathered = _gather([self.columns[name] for name in names], span)
                columns.update(zip(names, gathered, strict=True))
        spans = {extent: Span.of(span.counts) for extent, span in self.spans.items()}
        return replace(self, columns=columns, spans=spans)

    def pieces(self, size: int = _SLAB) -> list[Self]:
        """Consecutive runs of samples, each of about `size` values or fewer."""
        weights = sum(span.counts for span in self.spans.values())
        pieces = cut_into_pieces(np.cumsum(weights), size) if len(self) else []
        return list(map(self.select, pieces))

    def windows(self, owners: np.ndarray, first_groups: np.ndarray, groups: np.ndarray) -> Self:
        """Parts of samples: from sample `owners[i]`, `groups[i]` groups starting at `first_groups[i]`."""
        whole = self.select(owners)
        # Spans within this selection's own nodes, which are numbered as if it were loaded.
        bases = {extent: offsets_of(span.counts)[owners] for extent, span in self.spans.items()}
        parts = {"1": Span(bases["1"] + first_groups, groups)}
        for name, child in self.nestings():
            if (parent := parts.get(self.extents[name])) is not None:
                offsets = offsets_of(self.column(name))
                starts = offsets[parent.starts]
                parts[child] = Span(starts, offsets[parent.starts + parent.counts] - starts)
        spans = {
            extent: Span(whole.spans[extent].starts + part.starts - bases[extent], part.counts)
            for extent, part in parts.items()
        }
        return replace(self, spans=whole.spans | spans)

    def nestings(self) -> list[tuple[str, str]]:
        """Each column of lengths, from the top down, with the extent that it divides."""
        levels = [(lengths_column(depth), str(depth + 1)) for depth in range(1, self.levels)]
        sets = [name for name in self.columns if name.endswith(".sizes")]
        return levels + [(name, name.replace(".sizes", ".codes")) for name in sets]


@dataclass(frozen=True)
class Stored:
    """One field's or target's values in some samples, which are counted in bounded memory.

    Attributes:
        owner: it begins the names of the columns.
        read: gives the parts a piece at a time, if they are not simply the samples' columns.
    """

    samples: Samples
    owner: str
    read: Callable[[], Iterable[Parts]] | None = None

    @classmethod
    def of(cls, owner: str, parts: Parts, dictionaries: dict[str, list[str]]) -> Self:
        """Of a small batch in memory."""
        return cls(Samples({}, {}, {}, 0, dictionaries), owner, lambda: [parts])

    @property
    def dictionary(self) -> list[str]:
        return self.samples.dictionaries.get(part_column(self.owner, "codes"), [])

    def pieces(self, part: str) -> Iterator[np.ndarray]:
        """All the values of one part, a piece at a time, in the order of the file."""
        if self.read:
            return (parts[part] for parts in self.read() if part in parts)
        name = part_column(self.owner, part)
        if name not in self.samples.columns:
            return iter(())
        order = np.argsort(self.samples.spans["0"].starts, kind="stable")
        size = 1 + 2**20 // int(np.prod(self.samples.columns[name].shape[1:]))
        return (piece.column(name) for piece in self.samples.select(order).pieces(size))

    def code_counts(self) -> np.ndarray:
        """How often each entry of the dictionary occurs; and last, how often none does."""
        return self._code_counts.copy()

    @cached_property
    def _code_counts(self) -> np.ndarray:
        counts = np.zeros(len(self.dictionary) + 1, np.int64)
        for codes in self.pieces("codes"):
            counts += np.bincount(codes + 1, minlength=len(counts))
        return np.concatenate([counts[1:], counts[:1]])

    def missing_numbers(self) -> int:
        return sum(int(np.isnan(numbers).sum()) for numbers in self.pieces("numbers"))

    def some(self) -> Parts:
        """The parts of enough samples to find percentiles by. Training's order is already a shuffle."""
        if self.read:
            found: list[Parts] = []
            for parts in self.read():
                found.append(parts)
                if sum(len(one["numbers"]) for one in found) > _rows_sampled(parts):
                    break
            return {name: np.concatenate([parts[name] for parts in found]) for name in found[0]}
        samples, parts = self.samples, self.samples.parts(self.owner)
        rows = samples.spans[samples.extents[part_column(self.owner, "numbers")]].counts.cumsum()
        first = samples.select(slice(int(rows.searchsorted(_rows_sampled(parts))) + 1))
        return {part: first.column(part_column(self.owner, part)) for part in parts}


def _rows_sampled(parts: Parts) -> int:
    most = _NUMBERS_SAMPLED // parts["numbers"].shape[1]
    return most if "codes" in parts else min(most, _ROWS_SAMPLED)


def cut_into_pieces(totals: np.ndarray, size: int) -> list[slice]:
    """A piece begins at each unit whose running total reaches another multiple of `size`.

    So a piece holds less than `size` beside its first unit. No units make one empty piece.
    """
    starts = np.flatnonzero(np.diff(totals // size)) + 1
    return [slice(*bounds) for bounds in pairwise([0, *starts.tolist(), len(totals)])]


def read_runs(column: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A few short runs of a column, after which none of its file stays resident."""
    values = column.take(ranges(starts, lengths), axis=0)
    release_pages(column)
    return values


def _gather(arrays: list[np.ndarray], span: Span) -> list[np.ndarray]:
    if not any(isinstance(array.base, mmap.mmap) for array in arrays):
        index = ranges(span.starts, span.counts)
        return [array.take(index, axis=0) for array in arrays]
    # Pages of a map stay resident once touched, so this reads in file order and releases them.
    targets = offsets_of(span.counts)
    results = [np.empty((targets[-1], *array.shape[1:]), array.dtype) for array in arrays]
    order = np.argsort(span.starts, kind="stable")
    is_in_order = (span.starts[1:] >= span.starts[:-1]).all()
    slab = max(1, _SLAB * 4 // max(4, *(array.strides[0] for array in arrays)))
    for piece in cut_into_pieces((span.starts + span.counts)[order], slab):
        part = order[piece]
        sources = ranges(span.starts[part], span.counts[part])
        places: np.ndarray | slice = slice(*targets[[piece.start, piece.stop]])
        if not is_in_order:
            places = ranges(targets[part], span.counts[part])
        for result, array in zip(results, arrays, strict=True):
            result[places] = array.take(sources, axis=0)
            release_pages(array)
    return results
