"""One sample as its user wrote it: the values, keys and times of its groups and items."""

from collections.abc import Sequence

import numpy as np

from hiernn.data._editing import EditableSamples
from hiernn.data._encode import ROW_TIMES
from hiernn.data._fields.field import SHOWN
from hiernn.data._fields.tokens import Text
from hiernn.data._keyed import GROUP_KEYS
from hiernn.data._parse.clock import spelled_span, spelled_time
from hiernn.data._parse.times import TimeFormat
from hiernn.data._samples import CUTOFFS, EVENT_TIMES, TIMES, part_column


class ReadableSample:
    """
    Attributes:
        values: for each input and each column that it reads, the value at each node of its depth.
        text: the field whose words or characters the items are, if they are.
    """

    def __init__(self, sample: EditableSamples) -> None:
        self.sample, stored, depths = sample, sample.samples, range(sample.levels + 1)
        self.ancestors = [
            [sample.ancestors(depth, above) for above in range(depth + 1)] for depth in depths
        ]
        # A time and its calendar read one column, so the first of them speaks for both.
        self._owners = {name: owners[0] for name, owners in sample.inputs.items()}
        # But a spelling knows its tokens' case.
        self._owners |= {
            one.name: at for at, one in sample.fields.items() if one.kind == "spelling"
        }
        self.values = {
            name: sample.fields[owner].originals(
                stored.parts(owner), stored.dictionaries.get(part_column(owner, "codes"), [])
            )
            for name, owner in self._owners.items()
        }
        self._keys = {
            int(stored.extents[name]): (name.removeprefix(GROUP_KEYS), keys)
            for name, keys in stored.columns.items()
            if name.startswith(GROUP_KEYS)
        }
        leader = sample.schema.leading_field
        self.text = leader if isinstance(leader, Text) else None
        self._time_input, column, self._time_format = self._clock()
        self._seconds = [self._starts(depth, column) for depth in depths]

    @property
    def cutoff(self) -> str | float | None:
        if not self.sample.schema.cutoffs:
            return None
        # An inclusive cutoff's limit is the next float after it, which rounding takes back.
        cutoff = float(f"{self.sample.samples.columns[CUTOFFS][0]:.15g}")
        return spelled_time(cutoff, self._time_format)

    def time(self, depth: int, node: int) -> str | float | None:
        """When a node begins, or None if the data does not say."""
        return spelled_time(float(self._seconds[depth][node]), self._time_format)

    def span(self, seconds: float) -> str:
        return spelled_span(seconds, self._time_format)

    def inputs_at(self, depth: int) -> list[str]:
        depth_of = self.sample.depth_of
        return [name for name, owner in self._owners.items() if depth_of(owner) == depth]

    def under(self, depth: int, node: int, below: int) -> range:
        """The nodes at the depth `below` that lie in a node."""
        return range(*self.ancestors[below][depth].searchsorted([node, node + 1]))

    def position(self, depth: int, node: int) -> list[int]:
        """Its group's place in the sample, and so on down to its own place, each counted from 0."""
        line = [int(nodes[node]) for nodes in self.ancestors[depth]]
        return [line[at + 1] - self.under(at, line[at], at + 1).start for at in range(depth)]

    def keys(self, depth: int, node: int) -> dict[str, object]:
        """By column, its own key and those of the groups that it lies in."""
        line = self.ancestors[depth]
        return {
            name: keys[line[at][node]] for at, (name, keys) in self._keys.items() if at <= depth
        }

    def title(self, depth: int, node: int) -> str:
        """Such as "invoice 536365". A node that has no key has a number, which counts from 1."""
        if depth in self._keys:
            name, keys = self._keys[depth]
            return f"{name} {keys[node]}"
        return f"{self.sample.schema.node_name(depth)} {self.position(depth, node)[-1] + 1}"

    def texts(self, name: str, node: int) -> dict[str, str]:
        """An input's value at a node. Of a measurement that has no number, it is the name alone."""
        return {
            column: _as_text(self._named(column, values[node]))
            for column, values in self.values[name].items()
            if column == name or values[node] is not None
        }

    def _named(self, column: str, value: object) -> object:
        """A key of a catalogue gives way to the words that it has there."""
        if isinstance(value, list):
            return [self._named(column, member) for member in value]
        lookups = (it for it in self.sample.schema.table.lookups if it.key == column)
        words = (it.words_for(value) for it in lookups if isinstance(value, str))
        return next(filter(None, words), value)

    def typical(self, name: str) -> str | None:
        """The typical value of an input of the whole sample, if it has one."""
        sample, owner = self.sample, self._owners[name]
        if (parts := sample.typical(owner)) is None:
            return None
        column = part_column(owner, "codes")
        dictionary = sample.source.samples.dictionaries.get(column, [])
        (value,) = sample.fields[owner].originals(parts, dictionary)[name]
        return _as_text(self._named(name, value))

    def phrase(self, name: str, node: int) -> str:
        """An input's value at a node, such as "price 2.55"."""
        return self.sample.fields[self._owners[name]].in_words(self.texts(name, node))

    def line(self, depth: int, node: int) -> str:
        """A node's own values, but for its time. Missing ones are named only if all are missing."""
        names = [name for name in self.inputs_at(depth) if name != self._time_input]
        given = [name for name in names if self.values[name][name][node] is not None]
        return ", ".join(self.phrase(name, node) for name in given or names)

    def passage(self, items: Sequence[int]) -> str:
        """Some items of a text, written out."""
        assert self.text is not None
        splitting, values = self.text.format, self.values[self.text.name][self.text.name]
        tokens = [str(values[item]) for item in items]
        if splitting.steps[-1] == "words":
            return "".join([*tokens[:1], *map(splitting.spelled, tokens[1:], tokens)])
        if splitting.steps[-1] != "characters":
            return " ".join(tokens)
        if self.sample.schema.group_size:
            return "".join(tokens)
        # Splitting a text into groups of characters has dropped the spaces between those.
        groups = self.ancestors[-1][-2][list(items)]
        runs = np.split(np.array(tokens, object), np.flatnonzero(np.diff(groups)) + 1)
        return " ".join(map("".join, runs))

    def _clock(self) -> tuple[str | None, str, TimeFormat]:
        """The input that says when things happen, the column that has those times, and their format."""
        sample, ordering = self.sample, self.sample.time_column
        if layout := sample.schema.cutoffs:
            return ordering, EVENT_TIMES, layout.format
        owners = [owner for owner in self._owners.values() if sample.depth_of(owner)]
        for owner in sorted(owners, key=lambda owner: sample.fields[owner].name != ordering):
            if (field := sample.fields[owner]).is_time:
                assert isinstance(field.format, TimeFormat)
                return field.name, part_column(owner, TIMES), field.format
        return None, ROW_TIMES, sample.schema.table.time_format(ordering or "")

    def _starts(self, depth: int, column: str) -> np.ndarray:
        stored, count = self.sample.samples, self.sample.count(depth)
        if not depth or column not in stored.columns:
            return np.full(count, np.nan)
        seconds, own = stored.columns[column], int(stored.extents[column])
        if depth >= own:
            return seconds[self.ancestors[depth][own]]
        starts = np.full(count, np.nan)
        np.fmin.at(starts, self.ancestors[own][depth], seconds)
        return starts


def _as_text(value: object) -> str:
    if isinstance(value, list):
        more = [f"and {len(value) - SHOWN:,} more"] if len(value) > SHOWN else []
        return f"[{', '.join([*map(_as_text, value[:SHOWN]), *more])}]"
    return "(missing)" if value is None else str(value)
