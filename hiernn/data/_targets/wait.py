"""A wait that may be censored, and may end in one of several kinds of event.

A batch has two numbers for each: the wait, and the place of its kind, which is -1 if it is censored.
"""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._blocks import Column, descendants, to_numpy
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields.field import Field
from hiernn.data._nesting import Nesting
from hiernn.data._parse.clock import CALENDAR_UNITS, MONTHS, SECONDS, Duration
from hiernn.data._parse.dates import DAY
from hiernn.data._parse.matching import Matcher
from hiernn.data._parse.names import Dictionary, NameFormat
from hiernn.data._parse.numbers import NumberFormat
from hiernn.data._parse.stats import ColumnStats
from hiernn.data._parse.times import TimeFormat
from hiernn.data._samples import Parts, Stored
from hiernn.data._splits.strata import Strata, class_strata
from hiernn.data._survey import Survey
from hiernn.data._targets.target import Choices, LabelValue, Outputs, Question, Target
from hiernn.data._targets.wait_bins import WaitBins
from hiernn.errors import HiernnError, abridge, suggest

ANY_EVENT = "event"  # the one kind, if no column names the kinds
_CENSORED = ("0", "false", "no", "censored")
_MOST_BINS, _MOST_KINDS, _MOST_FITTED = 16, 50, 2_000_000
_FEW_BLANK = 0.05  # With no wait censored, a larger share of blanks stands for those that are.


class WaitTarget(Target):
    """Its outputs are those of `WaitBins`.

    Attributes:
        format, dates: that of its column, which has numbers, or else dates or durations.
        event, names: the column of the kinds, and its format.
        clock, clock_format: if its column has each sample's end, that of the rows' times. Each
            group is then a landmark, whose wait runs from its last row to the end.
        unit: that of the waits. It has no name if they are plain numbers.
        lag: an event that is dated a day has come only by the end of that day.
        slack: how much shorter than the horizon a whole window may be, as February is.
        spans: those that a prediction has by default, as they would be typed. The last is scored.
    """

    learned: ClassVar[tuple[str, ...]] = (*Target.learned, "kinds", "bins", "spans")
    label_part = "seconds"
    may_be_censored = True
    task = "survival"

    kind: str = "wait"
    format: NumberFormat = NumberFormat()
    dates: TimeFormat | None = None
    event: str = ""
    names: NameFormat = NameFormat()
    clock: str = ""
    clock_format: TimeFormat | None = None
    unit: Duration = Duration(count=1)
    lag: float = 0
    slack: float = 0
    horizon: float | None = None
    kinds: list[str] = []
    bins: WaitBins = WaitBins(edges=[], usual=[])
    spans: list[str] = []

    @classmethod
    def other_columns(cls, settings: ReadingSettings) -> list[str]:
        return list(filter(None, [settings.event, *settings.order_by[: not settings.cutoff]]))

    @classmethod
    def infer(cls, name: str, survey: Survey, fields: Sequence[Field], leader: Field) -> Target:
        found, settings = survey.fields[name], survey.settings
        depth = settings.fixed_depths.get(name, found.steady_depth)
        target = cls(name=name, depth=min(depth, leader.depth), event=settings.event or "")
        if settings.event:
            target = target.updated(names=survey.stats(settings.event).name_format())
        has_rows = settings.levels and leader.depth and not settings.cutoff
        may_have_landmarks = has_rows and not depth and name not in settings.fixed_depths
        nature = found.stats.time_format().nature if found.stats.is_time else None
        for clock in settings.order_by[:1] if may_have_landmarks else ():
            times = stats.time_format() if (stats := survey.stats(clock)).is_time else None
            if (times.nature == nature) if times else (not nature and stats.is_numeric):
                target = target.updated(depth=1, clock=clock, clock_format=times)
        if not found.stats.is_time:
            return target.updated(format=found.stats.number_format())
        if nature == "dates" and not target.clock:
            raise HiernnError(
                f"'{name}' holds dates, so it needs a long table with dates in data.order_by, and one "
                "end for each sample. Or give the wait as a number."
            )
        return target.updated(dates=found.stats.time_format(), unit=Duration(count=1, unit="d"))

    @classmethod
    def of_outcome(cls, name: str, stats: ColumnStats | None) -> Target:
        return cls(name=name)

    def asked(self, question: Question) -> Self:
        if (horizon := question.horizon) is None:
            return self
        unit = Duration(count=1, unit="d" if horizon.unit in MONTHS else horizon.unit)
        length = horizon.seconds / unit.seconds
        lost_hour = SECONDS["h"] if horizon.unit in CALENDAR_UNITS else 0
        slack = 3 * DAY if horizon.unit in MONTHS else lost_hour
        own = {"unit": unit, "horizon": length, "lag": question.lag, "slack": slack / unit.seconds}
        return self.updated(**own, spans=[str(horizon)])

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        depth = 0 if self.clock else self.depth
        column = nesting.values(self.name, depth)
        waits = (self.dates or self.format).parse(column).astype(np.float64)
        if self.event:
            codes, is_given = self._events(nesting, dictionary, depth, len(waits))
            waits[~is_given] = np.nan
        else:
            codes = dictionary.encode([ANY_EVENT]).repeat(len(waits))
        codes[np.isnan(waits)] = -1
        if not self.clock:
            column.refuse(waits < 0, "is {}, but a wait cannot be negative")
            return {"seconds": waits, "codes": codes}
        rows = Column.of(nesting.block, self.clock, nesting.log).leaves()
        landmarks = np.full(rows.lengths[0].sum(), np.nan)
        np.fmax.at(landmarks, rows.owners(1), (self.clock_format or self.format).parse(rows))
        waits = waits.repeat(rows.lengths[0]) - landmarks
        late = f"groups at or after their sample's '{self.name}', which are not asked"
        nesting.log.note(late, int((waits <= 0).sum()))
        return {
            "seconds": np.where(waits > 0, waits, np.nan),
            "codes": codes.repeat(rows.lengths[0]),
        }

    def _events(
        self, nesting: Nesting, dictionary: Dictionary, depth: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each wait's kind, and whether it is given. It may be in only the last of a sample's rows."""
        column = Column.of(nesting.having(self.event).block, self.event, nesting.log).leaves()
        names = self.names.parse(column.values)
        is_censored = pc.is_in(pc.utf8_lower(names), pa.array(_CENSORED))
        codes = dictionary.encode(pc.if_else(is_censored, None, names))
        codes = np.where(to_numpy(names.is_valid()), codes, -2)
        if column.depth < depth:
            codes = codes.repeat(descendants(nesting.lengths[column.depth : depth]))
        elif column.depth > depth:
            each, codes = codes, np.full(count, -2)
            np.maximum.at(codes, column.owners(depth), each)
        return codes.clip(min=-1), codes > -2

    def fitted(self, train: Stored, fields: Sequence[Field]) -> Self:
        counts = dict(zip(train.dictionary, train.code_counts().tolist(), strict=False))
        target = self.updated(kinds=sorted(name for name, count in counts.items() if count))
        every = 1 + sum(map(len, train.pieces("codes"))) // _MOST_FITTED
        parts = {
            part: np.concatenate([piece[::every] for piece in train.pieces(part)])
            for part in ("seconds", "codes")
        }
        parts["codes"] = target.ids_of(train.dictionary)[parts["codes"]]
        waits, kinds = (labels := target.array(parts, 0))[~np.isnan(labels[:, 0])].T
        if len(target.kinds) > _MOST_KINDS:
            raise HiernnError(f"'{self.name}' passes the limit of {_MOST_KINDS} kinds of event.")
        if not (ended := waits[kinds >= 0]).any():
            raise HiernnError(f"No wait of '{self.name}' ends in an event in the training samples.")
        if self.event and len(target.kinds) > 1 and len(ended) == len(waits):
            raise HiernnError(
                f"'{self.event}' has {abridge(target.kinds)}, and none of those means censored. "
                "Write that as 0 or false."
            )
        blank = np.count_nonzero(np.isnan(parts["seconds"]) & (parts["codes"] < 0))
        if len(ended) == len(waits) and blank > _FEW_BLANK * len(waits):
            raise HiernnError(
                f"No wait of '{self.name}' is censored, but {blank:,} are blank. If those have not ended, "
                "give each the time when it was last seen, and 0 in data.event. Or else remove them."
            )
        step = self.lag / self.unit.seconds * (self.lag >= DAY or not self.unit.unit)
        bins = WaitBins.of(waits, kinds.astype(np.int64), _MOST_BINS, self.horizon, step)
        quartiles = (
            float(f"{one:.2g}") for one in np.quantile(ended[ended > 0], [0.25, 0.5, 0.75])
        )
        spans = [f"{min(span, bins.edges[-1]):.7g}{self.unit.unit}" for span in quartiles]
        spans = self.spans if self.horizon else list(dict.fromkeys(spans))
        return target.updated(bins=bins, outputs=len(bins.usual), spans=spans)

    def scaled_as(self, earlier: Self) -> Self:
        """A kind of event that is new counts as censored."""
        return self.updated(
            kinds=earlier.kinds, bins=earlier.bins, outputs=earlier.outputs, spans=earlier.spans
        )

    def ids_of(self, dictionary: Sequence[str]) -> np.ndarray:
        """A kind that training never saw counts as censored."""
        return np.array([*Matcher(self.kinds).places(dictionary), -1])

    def is_labelled(self, parts: Parts) -> np.ndarray:
        return ~np.isnan(parts["seconds"])

    def array(self, parts: Parts, classes: int) -> np.ndarray:
        seconds, has_ended = parts["seconds"], parts["codes"] >= 0
        # A cutoff within a day has seen all of it. A day has 23 hours when the clocks go forward.
        if 0 < self.lag <= DAY:
            seconds = np.floor(seconds / self.lag + 1 / 23) * self.lag
        waits = (seconds + self.lag * has_ended) / self.unit.seconds
        horizon = self.horizon or np.inf
        is_whole = waits >= horizon - self.slack * ~has_ended
        labels = np.stack([np.where(is_whole, horizon, waits), parts["codes"]], 1)
        return np.where(np.isnan(waits)[:, None], np.nan, labels).astype(np.float32)

    def strata(self, stored: Stored) -> Strata:
        def find(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
            places = np.flatnonzero(self.is_labelled(parts))
            return places, parts["codes"][places]

        return class_strata(stored, find, shift=False)

    def base_rate(self, stored: Stored, labelled: int) -> str:
        return f"{stored.code_counts()[:-1].sum() / labelled:.1%} end in an event"

    def describe(self) -> str:
        of_kinds = f", for {' or '.join(map(repr, self.kinds))}" if len(self.kinds) > 1 else ""
        since = f", from each group's last '{self.clock}'" if self.clock else ""
        return f"a wait of up to {self.bins.edges[-1]:,.4g}{self.unit.unit}{of_kinds}{since}"

    def readable(self, array: np.ndarray) -> list[str]:
        def spelled(wait: float, kind: float) -> str:
            return f"{wait:.4g}+" if kind < 0 else f"{wait:.4g} {self.kinds[int(kind)]}"

        return ["-" if np.isnan(wait) else spelled(wait, kind) for wait, kind in array.tolist()]

    def length_of(self, span: str) -> float:
        """A span as it was typed, in the waits' unit."""
        parsed, last = Duration.parse(span), self.bins.edges[-1]
        if parsed is None or bool(parsed.unit) != bool(self.unit.unit):
            raise HiernnError(
                f"within cannot have '{span}'. It takes spans such as {self.spans[-1]}."
            )
        if (length := parsed.seconds / self.unit.seconds) > last * (1 + 1e-6):
            raise HiernnError(
                f"within has {span}, but this model looks only {last:,.6g}{self.unit.unit} ahead."
            )
        return length

    def results(self, outputs: Outputs, choices: Choices) -> dict[str, list[object]]:
        medians, chances = self._answers(outputs, choices)

        def by_span(kind: int | slice) -> list[dict[str, float]]:
            columns = [own[:, kind].reshape(len(own), -1).sum(1) for own in chances.values()]
            return [dict(zip(chances, row, strict=True)) for row in np.stack(columns, 1).tolist()]

        found: dict[str, list[object]] = {"prediction": medians.to_pylist()}
        found["probabilities"] = [*by_span(slice(None))] if len(medians) else []
        if len(self.kinds) > 1:
            each = zip(*map(by_span, range(len(self.kinds))), strict=True) if len(medians) else ()
            found["kinds"] = [dict(zip(self.kinds, own, strict=True)) for own in each]
        return found

    def result_columns(self, outputs: Outputs, choices: Choices) -> list[tuple[str, pa.Array]]:
        medians, chances = self._answers(outputs, choices)
        columns = [(f"probability_{span}", pa.array(own.sum(1))) for span, own in chances.items()]
        for place, kind in enumerate(self.kinds) if len(self.kinds) > 1 else ():
            columns += [
                (f"probability_{span}_{kind}", pa.array(own[:, place]))
                for span, own in chances.items()
            ]
        return [("prediction", medians), *columns]

    def heights(self, outputs: Outputs, choices: Choices) -> tuple[str, np.ndarray]:
        *_, by_last_span = self._answers(outputs, choices)[1].values()
        return f"chances of '{self.name}'", by_last_span.sum(1)

    def _answers(
        self, outputs: Outputs, choices: Choices
    ) -> tuple[pa.Array, dict[str, np.ndarray]]:
        """The median waits; and by span, the (targets, kinds) chances."""
        if choices.top_k or choices.threshold is not None:
            raise HiernnError(
                "top_k and threshold apply to classes, and this model predicts a wait."
            )
        medians = pa.array(self.bins.quantiles(outputs.values, 0.5), from_pandas=True)
        spans = choices.within or self.spans
        return medians, {span: self.bins.by(outputs.values, self.length_of(span)) for span in spans}

    @property
    def usual_outputs(self) -> Sequence[float]:
        return self.bins.usual

    @property
    def scored_span(self) -> float:
        return self.length_of(self.spans[-1])

    @property
    def leading_output(self) -> int:
        """The chance of the first kind of event, by about the span that is scored."""
        place = int(np.searchsorted(self.bins.edges, self.scored_span))
        return min(place, len(self.bins.edges) - 1)

    def output_named(self, label: str) -> int:
        if label not in self.kinds:
            raise HiernnError(
                f"There is no kind of event '{label}' to explain. {suggest(label, self.kinds)}"
            )
        return self.kinds.index(label) * len(self.bins.edges) + self.leading_output

    def label_of(self, output: int) -> LabelValue | None:
        return self.kinds[output // len(self.bins.edges)] if len(self.kinds) > 1 else None
