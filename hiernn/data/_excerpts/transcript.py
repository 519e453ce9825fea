"""One sample as its user wrote it: the values, keys and times of its groups and items."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hiernn.data._excerpts.excerpt import Excerpt
from hiernn.data._excerpts.landmarks import GROUP_KEYS, ROW_TIMES
from hiernn.data._fields.field import SHOWN, Originals
from hiernn.data._fields.tokens import Text
from hiernn.data._parse.clock import spelled_span, spelled_times
from hiernn.data._parse.times import TimeFormat
from hiernn.data._samples import CUTOFFS, EVENT_TIMES, TIMES, part_column

Time = str | float | None


class Transcript:
    """A node is named by its depth and by its place among all the sample's nodes at that depth."""

    def __init__(self, sample: Excerpt) -> None:
        self._sample, self._columns = sample, sample.samples.columns
        schema, depths = sample.schema, range(sample.levels + 1)
        self._ancestors = [
            [sample.ancestors(depth, above) for above in range(depth + 1)] for depth in depths
        ]
        leader = schema.fields[schema.leader]
        self._text = leader if isinstance(leader, Text) else None
        self._times: dict[int, list[Time]] = {}
        # A time and its calendar read one column, so the first of them speaks for both.
        self._owners = {name: owners[0] for name, owners in sample.inputs.items()}

    @property
    def is_text(self) -> bool:
        """Whether the items are the words or the characters of a text."""
        return self._text is not None

    @property
    def cutoff(self) -> Time:
        if not (layout := self._sample.schema.cutoffs):
            return None
        # An inclusive cutoff's limit is the next float after it, which rounding takes back.
        cutoff = float(f"{self._columns[CUTOFFS][0]:.15g}")
        return spelled_times(np.array([cutoff]), layout.format)[0]

    def span(self, seconds: float) -> str:
        return spelled_span(seconds, self._clock[2] if self._clock else TimeFormat())

    def inputs_at(self, depth: int) -> list[str]:
        depth_of = self._sample.depth_of
        return [name for name, owner in self._owners.items() if depth_of(owner) == depth]

    def ancestor(self, depth: int, node: int, above: int) -> int:
        return int(self._ancestors[depth][above][node])

    def under(self, depth: int, node: int, below: int) -> range:
        """The nodes at the depth `below` that lie in a node."""
        return range(*np.searchsorted(self._ancestors[below][depth], [node, node + 1]))

    def position(self, depth: int, node: int) -> list[int]:
        """Its group's place in the sample, and so on down to its own place, each counted from 0."""
        line = [self.ancestor(depth, node, above) for above in range(depth + 1)]
        return [
            line[above + 1] - self.under(above, line[above], above + 1).start
            for above in range(depth)
        ]

    def keys(self, depth: int, node: int) -> dict[str, object]:
        """By column, its own key and those of the groups that it lies in."""
        return {
            name: keys[self.ancestor(depth, node, above)]
            for above, (name, keys) in self._keys.items()
            if above <= depth
        }

    def title(self, depth: int, node: int) -> str:
        """Such as "invoice 536365". A node that has no key has a number, which counts from 1."""
        if depth in self._keys:
            name, keys = self._keys[depth]
            return f"{name} {keys[node]}"
        return f"{self._sample.schema.node_name(depth)} {self.position(depth, node)[-1] + 1}"

    def time(self, depth: int, node: int) -> Time:
        """When it begins, if the data says."""
        if not depth or self._clock is None:
            return None
        if depth not in self._times:
            seconds, own, writing = self._clock
            if depth >= own:
                starts = seconds[self._ancestors[depth][own]]
            else:
                starts = np.full(self._sample.count(depth), np.nan)
                np.fmin.at(starts, self._ancestors[own][depth], seconds)
            self._times[depth] = spelled_times(starts, writing)
        return self._times[depth][node]

    def values(self, name: str, nodes: Sequence[int]) -> Originals:
        """An input's values at some nodes of its own depth, for each column that it reads."""
        columns = self._originals[name]
        return {column: [values[node] for node in nodes] for column, values in columns.items()}

    def texts(self, name: str, node: int) -> dict[str, str]:
        """An input's value at a node. Of a measurement that has no number, it is the name alone."""
        values = {column: found[node] for column, found in self._originals[name].items()}
        return {
            column: as_text(value)
            for column, value in values.items()
            if column == name or value is not None
        }

    def phrase(self, name: str, node: int) -> str:
        """An input's value at a node, such as "price 2.55"."""
        return self._sample.fields[self._owners[name]].in_words(self.texts(name, node))

    def line(self, depth: int, node: int) -> str:
        """A node's own values, but for its `time`. Missing ones are named only if all are missing."""
        names = [name for name in self.inputs_at(depth) if name != self._time_input]
        given = [name for name in names if self._originals[name][name][node] is not None]
        return ", ".join(self.phrase(name, node) for name in given or names)

    def passage(self, items: Sequence[int]) -> str:
        """Some items of a text, written out."""
        assert self._text is not None
        tokens = list(map(str, self.values(self._text.name, items)[self._text.name]))
        splitting, depth = self._text.format, self._sample.levels
        if splitting.steps[-1] == "words":
            return "".join([*tokens[:1], *map(splitting.spelled, tokens[1:], tokens)])
        if splitting.steps[-1] != "characters":
            return " ".join(tokens)
        if self._sample.schema.group_size:
            return "".join(tokens)
        # Splitting a text into groups of characters has dropped the spaces between those.
        groups = self._ancestors[depth][depth - 1][list(items)]
        runs = np.split(np.array(tokens, object), np.flatnonzero(np.diff(groups)) + 1)
        return " ".join(map("".join, runs))

    @cached_property
    def _originals(self) -> dict[str, Originals]:
        samples, fields = self._sample.samples, self._sample.fields
        return {
            name: fields[owner].originals(
                samples.parts(owner), samples.dictionaries.get(part_column(owner, "codes"), [])
            )
            for name, owner in self._owners.items()
        }

    @cached_property
    def _keys(self) -> dict[int, tuple[str, np.ndarray]]:
        extents = self._sample.samples.extents
        names = [name for name in extents if name.startswith(GROUP_KEYS)]
        return {
            int(extents[name]): (name.removeprefix(GROUP_KEYS), self._columns[name])
            for name in names
        }

    @cached_property
    def _time_input(self) -> str | None:
        """The input that says when things happen: the one that orders rows, or else the first time."""
        sample = self._sample
        names = [
            field.name
            for owner, field in sample.fields.items()
            if field.is_time and sample.depth_of(owner)
        ]
        if sample.has_cutoffs or sample.time_column in names:
            return sample.time_column
        return next(iter(names), None)

    @cached_property
    def _clock(self) -> tuple[np.ndarray, int, TimeFormat] | None:
        """The times that place the nodes, the depth that has them, and their format."""
        sample, extents = self._sample, self._sample.samples.extents
        if layout := sample.schema.cutoffs:
            column, writing = EVENT_TIMES, layout.format
        elif self._time_input:
            owner = self._owners[self._time_input]
            own = sample.fields[owner].format
            assert isinstance(own, TimeFormat)
            column, writing = part_column(owner, TIMES), own
        elif ROW_TIMES in self._columns:
            column, writing = ROW_TIMES, sample.schema.table.time_format(sample.time_column or "")
        else:
            return None
        return self._columns[column], int(extents[column]), writing


def as_text(value: object) -> str:
    if isinstance(value, list):
        more = [f"and {len(value) - SHOWN:,} more"] if len(value) > SHOWN else []
        return f"[{', '.join([*map(as_text, value[:SHOWN]), *more])}]"
    return "(missing)" if value is None else str(value)
