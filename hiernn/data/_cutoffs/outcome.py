"""`future.target`: what is kept of the events that count, and the labels that a window makes of them."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import ROW_RANK, Column, ReadLog, stable_order, sum_within, to_numpy
from hiernn.data._cutoffs.conditions import Spellings, Where, parse_where
from hiernn.data._cutoffs.counted import Counted, TableEnd, first_lines, note_tables, table_ends
from hiernn.data._cutoffs.timeline import paired
from hiernn.data._limits import MOST_CATALOGUE, MOST_CLASSES
from hiernn.data._nesting import Nesting, singles
from hiernn.data._parse.names import Dictionary, NameFormat
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._plain import Plain
from hiernn.data._samples import OUTCOMES, TARGET, Part, Parts, Samples
from hiernn.data._survey import Survey
from hiernn.data._tables.events import TABLE
from hiernn.data._targets import TARGETS
from hiernn.data._targets.target import Target
from hiernn.data._targets.wait import ANY_EVENT
from hiernn.errors import HiernnError, suggest
from hiernn.ragged import ranges

EACH_ROW = "row"
_MOMENT = 300  # seconds. A till may stamp each line of an order as it is scanned.


class _Windows(NamedTuple):
    """Window `i` has the events from `starts[i]` up to `stops[i]`, which are in order of time."""

    values: np.ndarray  # each event's number or code
    starts: np.ndarray
    stops: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.stops - self.starts

    def distinct(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct values of each window, one window after another; and how many each has."""
        # An event is its value's first in a window if the one before it lies outside the window.
        order = np.argsort(self.values, kind="stable")
        is_repeat = self.values[order[1:]] == self.values[order[:-1]]
        previous = np.full(len(order), -1)
        previous[order[1:][is_repeat]] = order[:-1][is_repeat]
        events = ranges(self.starts, self.sizes)
        is_first = previous[events] < self.starts.repeat(self.sizes)
        return self.values[events[is_first]], sum_within(is_first, self.sizes)

    def reduced(self, reduction: np.ufunc, empty: float) -> np.ndarray:
        """Each window's values reduced to one, or `empty` if it has none."""
        if not len(self.starts):
            return np.zeros(0)
        bounds = np.stack([self.starts, self.stops], 1).ravel()
        # Every second result spans the space between two windows, and is thrown away.
        results = reduction.reduceat(np.append(self.values, 0), bounds)[::2]
        return np.where(self.sizes > 0, results, empty)

    def first(self, empty: float) -> np.ndarray:
        firsts = np.append(self.values, self.values.dtype.type(0))[self.starts]
        return np.where(self.sizes > 0, firsts, empty)

    def means(self) -> np.ndarray:
        return self.reduced(np.add, np.nan) / np.maximum(self.sizes, 1)


class _Function(NamedTuple):
    """One way to make a target of a window's events.

    Attributes:
        question: its words, with a place for the column.
        kinds: for each kind of target that it can give, the usual one first, how to work that out.
        reads_names: its column has names, even where the target is a number.
    """

    question: str
    kinds: dict[str, Callable[[_Windows], Any]]
    reads_names: bool = False


def _first_kinds(events: _Windows) -> np.ndarray:
    """Events with no column have their times for values, and are all of one kind."""
    return events.first(-1) if events.values.dtype.kind == "i" else np.where(events.sizes, 0, -1)


# A colon stands where `future.target` names a column.
_FUNCTIONS = {
    "any": _Function("will it have any event", {"class": lambda events: events.sizes > 0}),
    "none": _Function("will it have no event", {"class": lambda events: events.sizes == 0}),
    "count": _Function("how many events will it have", {"number": lambda events: events.sizes}),
    "count:": _Function(
        "how many distinct values of '{}' will its events have",
        {"number": lambda events: events.distinct()[1]},
        reads_names=True,
    ),
    "sum:": _Function(
        "what will be the sum of '{}' over its events",
        {"number": lambda events: events.reduced(np.add, 0)},
    ),
    "mean:": _Function("what will be the mean of '{}' over its events", {"number": _Windows.means}),
    "min:": _Function(
        "what will be the least '{}' of its events",
        {"number": lambda events: events.reduced(np.minimum, np.nan)},
    ),
    "max:": _Function(
        "what will be the greatest '{}' of its events",
        {"number": lambda events: events.reduced(np.maximum, np.nan)},
    ),
    "first:": _Function(
        "what will be the first '{}' of its events",
        {"class": lambda events: events.first(-1), "number": lambda events: events.first(np.nan)},
    ),
    "wait": _Function("how long until its next event", {"wait": _first_kinds}),
    "wait:": _Function(
        "how long until its next event, and with which '{}'", {"wait": _first_kinds}
    ),
    "set:": _Function("which values of '{}' will its events have", {"set": _Windows.distinct}),
}


class Outcome(Plain):
    """It does not depend on any cutoff or horizon, so one store serves them all.

    Attributes:
        function: its key in `_FUNCTIONS`.
        column: the one that the function reads, if any.
        per: the column that names an order, whose rows repeat one amount; or `EACH_ROW`.
        spellings: by column, how training read those of `where`.
        compares_tables: the source is training's and has several tables, so `read` notes their times.
        table_ends: those of the tables or files that give a large part of the labels.
        target_kind: one of those that the function can give.
        owner: that of the target that it gives.
    """

    function: str
    column: str = ""
    where: Where = {}
    per: str = ""
    spellings: dict[str, Spellings] = {}
    compares_tables: bool = False
    table_ends: dict[str, TableEnd] = {}
    target_kind: str
    owner: str = TARGET
    names: NameFormat = NameFormat()
    numbers: NumberFormat = NumberFormat()

    @classmethod
    def parse(cls, target: str, where: Sequence[str], per: Sequence[str] = ()) -> Self:
        name, colon, column = target.partition(":")
        function = name.lower() + colon
        if function not in _FUNCTIONS or (colon and not column):
            forms = [key.replace(":", ":COLUMN") for key in _FUNCTIONS]
            raise ValueError(f"future.target cannot be '{target}'. {suggest(target, forms)}")
        kind = next(iter(_FUNCTIONS[function].kinds))
        outcome = cls(function=function, column=column, where=parse_where(where), target_kind=kind)
        keys = [
            it[len(column) + 1 :] for it in per if outcome.adds_up and it.startswith(f"{column}:")
        ]
        return outcome.updated(per=next(iter(keys), ""))

    @property
    def adds_up(self) -> bool:
        """Whether an amount that is repeated changes the target."""
        return self.function in ("sum:", "mean:")

    @property
    def name(self) -> str:
        """That of the target that it gives."""
        return self.function + self.column

    @property
    def extent(self) -> str:
        """In a store, this has the events that count, in order of time."""
        return self.owner.replace(TARGET, OUTCOMES)

    @property
    def stored_columns(self) -> tuple[str, str]:
        """Those of the events' times and, if it reads a column, of their values."""
        return f"{self.extent}.times", f"{self.extent}.values"

    @property
    def target_kinds(self) -> list[str]:
        return list(_FUNCTIONS[self.function].kinds)

    def giving(self, target_kind: str) -> Self:
        """With this kind of target, if its function can give that."""
        return self.updated(target_kind=target_kind) if target_kind in self.target_kinds else self

    @property
    def may_be_censored(self) -> bool:
        return TARGETS[self.target_kind].may_be_censored

    @property
    def reads_names(self) -> bool:
        """Whether its column has names, and not numbers."""
        return self.target_kind != "number" or _FUNCTIONS[self.function].reads_names

    @property
    def columns(self) -> list[str]:
        others = "" if self.per == EACH_ROW else self.per, TABLE if self.compares_tables else ""
        return list(filter(None, [self.column, *self.where, *others]))

    def among(self, columns: Collection[str]) -> Self:
        """With its conditions read again, now that the source's columns are known."""
        entries = [f"{name}:{pattern}" for name, own in self.where.items() for pattern in own]
        return self.updated(where=parse_where(entries, columns))

    def infer(self, survey: Survey) -> tuple[Self, Target]:
        """Itself with the formats of the training source, and the target that it gives."""
        outcome, stats = self, survey.stats(self.column) if self.column else None
        if stats:
            outcome = self.giving("number") if stats.is_numeric and stats.has_fractions else self
            outcome = outcome.updated(names=stats.name_format())
            if not outcome.reads_names:
                outcome = outcome.updated(numbers=stats.number_format())
        spellings = {
            name: Spellings.of(survey.stats(name).name_format(), patterns)
            for name, patterns in self.where.items()
        }
        outcome = outcome.updated(spellings=spellings)
        return outcome, TARGETS[outcome.target_kind].of_outcome(self.name, stats)

    def fitted(self, log: ReadLog) -> Self:
        """With what `read` noted of the training source, once all of that has been read."""
        spellings = {
            name: own.fitted(name, self.where[name], log.formats[self.owner, Spellings, name])
            for name, own in self.spellings.items()
        }
        ends = table_ends(log, self.owner, are_files=not self.compares_tables)
        return self.updated(spellings=spellings, compares_tables=False, table_ends=ends)

    def read(
        self, nesting: Nesting, classes: Dictionary, others: Dictionary, *, has_dates: bool
    ) -> tuple[dict[str, Part], np.ndarray]:
        """The events that count, and how many each history has. Those with no value do not count.

        Args:
            classes: takes the values if they are the target's classes.
            others: takes them if they are only counted.
        """
        ranks = Column.of(nesting.block, ROW_RANK, nesting.log).leaves()
        rows, does_count = np.arange(len(ranks.values)), self._matches(nesting, ranks.owners())
        columns, (of_times, of_values) = {}, self.stored_columns
        if self.column:
            column = self._rows(nesting, self.column)
            column = (nesting.lists(column) if self.column in nesting.cells else column).leaves()
            # A row that holds a list is an event for each of the list's values.
            rows = column.owners(ranks.depth)
            does_count = does_count[rows]
            dictionary = others if self.target_kind == "number" else classes
            columns[of_values] = values = self._values(column, does_count, dictionary)
            does_count &= values >= 0 if self.reads_names else ~np.isnan(values)
        elif self.target_kind == "class":
            classes.encode(["false", "true"])
        elif self.target_kind == "wait":
            classes.encode([ANY_EVENT])
        columns[of_times] = times = nesting.event_times(ranks.depth)[rows]
        owners = ranks.owners()[rows]
        kept = np.flatnonzero(does_count & np.isfinite(times))
        kept = kept[stable_order(owners[kept], times[kept], to_numpy(ranks.values)[rows[kept]])]
        amounts = values[kept] if self.adds_up else np.ones(len(kept))
        events = Counted(rows[kept], owners[kept], times[kept], amounts)
        if len(kept):
            tables = self._rows(nesting, TABLE).values if self.compares_tables else None
            note_tables(events, tables, nesting, self.owner)
        if len(kept) and self.adds_up and self.per != EACH_ROW and column.depth == ranks.depth:
            orders = self._rows(nesting, self.per) if self.per else None
            kept = kept[first_lines(events, self.column, orders, nesting, _MOMENT * has_dates)]
        parts = {name: Part(self.extent, values[kept]) for name, values in columns.items()}
        return parts, np.bincount(owners[kept], minlength=len(nesting.block))

    def labels(
        self, histories: Samples, owners: np.ndarray, starts: np.ndarray, stops: np.ndarray
    ) -> Parts:
        """The target's parts, for windows of time in the loaded histories that `owners` numbers."""
        times, values = map(histories.columns.get, self.stored_columns)
        assert times is not None
        counts = histories.spans[self.extent].counts
        events = paired(np.arange(len(histories)).repeat(counts), times)
        bounds = (np.searchsorted(events, paired(owners, edge)) for edge in (starts, stops))
        windows = _Windows(times if values is None else values, *bounds)
        found = _FUNCTIONS[self.function].kinds[self.target_kind](windows)
        if self.target_kind == "set":
            return {"codes": found[0], "sizes": found[1], "known": np.ones(len(owners), bool)}
        if self.target_kind == "wait":
            ends = np.where(found >= 0, windows._replace(values=times).first(0), stops)
            return {"codes": found.astype(np.int32), "seconds": ends - starts}
        if self.target_kind == "class":
            return {"codes": found.astype(np.int32)}
        return {"numbers": found.astype(np.float32)[:, None]}

    def in_words(self, window: str) -> str:
        conditions = [
            f"'{name}' is {' or '.join(patterns)}" for name, patterns in self.where.items()
        ]
        where = f"in which {' and '.join(conditions)} " if conditions else ""
        return f"{_FUNCTIONS[self.function].question.format(self.column)} {where}{window}"

    def _values(self, column: Column, does_count: np.ndarray, dictionary: Dictionary) -> np.ndarray:
        """Rows that do not count may hold anything, so they are not parsed."""
        column = column.holding(pc.if_else(pa.array(does_count), column.values, None))
        if not self.reads_names:
            return self.numbers.parse(column)
        codes = dictionary.encode(self.names.parse(column.values))
        if self.target_kind != "number":
            most = MOST_CATALOGUE if self.target_kind == "set" else MOST_CLASSES
            column.refuse(codes >= most, f"passes the limit of {most:,} classes")
        return codes

    def _matches(self, nesting: Nesting, owners: np.ndarray) -> np.ndarray:
        matches = np.ones(len(owners), bool)
        for name, patterns in self.where.items():
            cells = singles(self._rows(nesting, name)).values.dictionary_encode()
            own = self.spellings.get(name, Spellings())
            matches &= own.matches(cells, patterns)
            if name in self.spellings and not own.matched:  # It has yet to be fitted.
                keys = nesting.log.formats.setdefault((self.owner, Spellings, name), Counter())
                keys.update(own.keys_by_value(cells, owners))
        return matches

    def _rows(self, nesting: Nesting, name: str) -> Column:
        if name not in nesting.rows.fields:
            raise HiernnError(
                f"future.target and future.where need columns of the events, and '{name}' is not one."
            )
        column = Column.of(nesting.block, name, nesting.log)
        for _ in range(nesting.rows.depth):
            column = column.descend()
        return column
