"""The target of `task=next_item`: the first input's next value, at each item."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from hiernn.data._arrays import Arrays
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._drift import Drift
from hiernn.data._fields.field import Field
from hiernn.data._fields.time import Time
from hiernn.data._fields.tokens import NameField, TokenField
from hiernn.data._limits import MOST_CATALOGUE
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.matching import NO_MATCH, Matcher
from hiernn.data._parse.names import NameFormat
from hiernn.data._samples import Parts, Stored, field_owner
from hiernn.data._survey import Survey
from hiernn.data._targets.classes import naming_of, ranked
from hiernn.data._targets.ranked import RankedTarget
from hiernn.data._targets.self_supervised import NextTokenTarget
from hiernn.data._targets.target import Choices, Outputs, Target, shifted
from hiernn.data._targets.wait_bins import WaitBins
from hiernn.errors import HiernnError, abridge
from hiernn.ragged import GROUP_CLASSES, NO_CLASS, UNLABELLED, CarriedHistory, ItemRepeats, Labels

END, _UNKNOWN = "(end)", "(unknown)"

_MOST_BINS = 128


class NextItemTarget(RankedTarget):
    """Its classes are the input's vocabulary, then any `END`, and then a catalogue's other rows.

    A batch has the next item's class. All the values that training never saw are one more class.

    Attributes:
        ends: each sample is complete, so `END` follows its last item.
        attributes: the inputs that describe a class, from its row in a table of `data.join`.
        is_timed: the wait for the next item is predicted too.
        time: then, the column that orders a table's rows, which is on the waits' clock.
        clock, bins, unit: then, the place of the input of times, and the waits' bins and seconds.
        trained: how many of the classes training has.
    """

    learned: ClassVar[tuple[str, ...]] = (*RankedTarget.learned, "trained", "clock", "bins", "unit")
    has_column = False
    most_listed = 100
    task = "next_item"

    kind: str = "next_item"
    ends: bool = False
    attributes: tuple[str, ...] = ()
    is_timed: bool = False
    time: str = ""
    trained: int = 0
    clock: int = 0
    bins: WaitBins | None = None
    unit: float = 1

    @classmethod
    def needs_amounts(cls, name: str, settings: ReadingSettings) -> dict[str, bool]:
        return NextTokenTarget.needs_amounts(name, settings)

    @classmethod
    def infer(cls, name: str, survey: Survey, fields: Sequence[Field], leader: Field) -> Target:
        first, depth = fields[0], NextTokenTarget.infer(name, survey, fields, leader).depth
        is_named = isinstance(first, NameField)
        naming = naming_of(survey.stats(first.name)) if is_named else {"format": NameFormat()}
        levels = depth + bool(survey.settings.group_size)
        return cls(name=first.name, depth=depth, source=first.name, source_depth=levels, **naming)

    def fitted(self, train: Stored, fields: Sequence[Field]) -> Self:
        field, items = fields[0], Stored(train.samples, field_owner(0))
        assert isinstance(field, TokenField)
        by_token = np.bincount(
            field.ids_of(items.dictionary), items.code_counts(), 1 + len(field.vocabulary)
        )
        found = zip(field.vocabulary, by_token[1:].astype(int).tolist(), strict=True)
        counts = {name: count for name, count in found if name}
        if self.ends and END in counts:
            raise HiernnError(f"task.ends adds the class '{END}', which '{self.name}' has already.")
        counts |= {END: len(train.samples)} if self.ends else {}
        if len(counts) < 2:
            raise HiernnError(f"Training needs at least two values of '{self.name}'.")
        return (self._timed(train, fields) if self.is_timed else self).updated(
            classes=[self.spellings.get(name, name) for name in counts],
            class_counts=list(counts.values()),
            outputs=len(counts),
            trained=len(counts),
            label_type="text" if self.ends else self.label_type,
            lookalikes=getattr(field, "lookalikes", []),
        )

    def timed_by(self, columns: Sequence[str]) -> Self:
        """`columns` give the events' time. Nested records have none."""
        if len(columns) > 1:
            raise HiernnError(f"task.timed needs one column of times, so join {abridge(columns)}.")
        return self.updated(time="".join(columns))

    def _timed(self, train: Stored, fields: Sequence[Field]) -> Self:
        clocks = [
            (at, it)
            for at, it in enumerate(fields)
            if isinstance(it, Time) and it.depth == self.depth and self.time in ("", it.name)
        ]
        if len(clocks) != 1:
            wanted = f"'{self.time}'" if self.time else "one time, and no other,"
            raise HiernnError(
                f"task.timed needs each item's time, so {wanted} must be among data.inputs with a "
                "value for each item. Name it in data.time."
            )
        place, clock = clocks[0]
        unit = 1 if clock.format.unit == "plain" else DAY
        waits = clock.gaps(Stored(train.samples, field_owner(place)).some()) / unit
        waits = waits[waits >= 0].astype(np.float32)
        bins = WaitBins.of(waits, np.zeros(len(waits), np.int64), _MOST_BINS)
        return self.updated(clock=place, bins=bins, unit=unit)

    def scaled_as(self, earlier: Self) -> Self:
        return self.updated(bins=earlier.bins) if self.bins and earlier.bins else self

    def results(self, outputs: Outputs, choices: Choices) -> dict[str, list[object]]:
        waits = {name: own.to_pylist() for name, own in self._waits(outputs)}
        return super().results(outputs, choices) | waits

    def result_columns(self, outputs: Outputs, choices: Choices) -> list[tuple[str, pa.Array]]:
        return super().result_columns(outputs, choices) + self._waits(outputs)

    def _waits(self, outputs: Outputs) -> list[tuple[str, pa.Array]]:
        """The median wait, given the predicted class."""
        if not self.bins or outputs.details is None:
            return []
        medians = self.bins.quantiles(outputs.details, 0.5)
        best = ranked(outputs, Choices(top_k=1))[0][:, 0]
        has_none = np.isnan(medians) | (best < 0) | (best == self.end)
        return [("wait", pa.array(medians, mask=has_none))]

    def with_catalogue(self, names: Sequence[str]) -> Self:
        """With a class for each of the `names` that training lacks."""
        places = Matcher(self.names, others=self.lookalikes).places(names)
        new = [name for name, place in zip(names, places, strict=True) if place == NO_MATCH]
        if self.outputs + len(new) > MOST_CATALOGUE:
            raise HiernnError(f"The catalogue passes the limit of {MOST_CATALOGUE:,} classes.")
        is_numeric = self.label_type != "text" and all(name.isdecimal() for name in new)
        return self.updated(
            classes=[*self.classes, *new],
            class_counts=self.class_counts + [0] * len(new),
            outputs=self.outputs + len(new),
            label_type=self.label_type if is_numeric else "text",
            lookalikes=sorted({*self.lookalikes} - {*new}),
        )

    @property
    def end(self) -> int | None:
        return self.trained - 1 if self.ends else None

    def drifts(self, stored: Stored) -> list[Drift]:
        return []  # The input reports them.

    def unseen_labels(self, dictionary: Sequence[str]) -> tuple[str, ...]:
        return (_UNKNOWN,)

    def ids_of_source(self, names: Sequence[str], unseen_labels: Sequence[str]) -> np.ndarray:
        ids = super().ids_of_source(names, ())
        ids[:-1][ids[:-1] == NO_CLASS] = self.outputs
        return ids

    def repeats(self, arrays: Arrays, past: CarriedHistory) -> ItemRepeats:
        classes, bounds = arrays.fields[GROUP_CLASSES]
        return ItemRepeats(classes, bounds, arrays.offsets[0], self.outputs, past)

    def batch_labels(
        self, arrays: Arrays, parts: Parts, unseen: tuple[str, ...]
    ) -> Labels[np.ndarray]:
        classes, bounds = arrays.fields[GROUP_CLASSES][0], arrays.bounds(len(arrays.offsets))
        own = np.where(classes == NO_CLASS, UNLABELLED, classes)
        following = shifted(own, bounds)
        if self.ends:
            following[bounds[1:][np.diff(bounds) > 0] - 1] = self.end
        return Labels(following, own, unseen)

    def describe(self) -> str:
        new = self.outputs - self.trained
        of_catalogue = f", {new:,} of them known only by their attributes" if new else ""
        return f"the next of {self.outputs:,} classes{of_catalogue}"

    def _predictions(self, outputs: Outputs, choices: Choices) -> list[object]:
        places, chances = (part[:, 0].tolist() for part in ranked(outputs, Choices(top_k=1)))
        least = choices.threshold or 0
        return [
            self.labels[place] if place >= 0 and chance >= least else None
            for place, chance in zip(places, chances, strict=True)
        ]
