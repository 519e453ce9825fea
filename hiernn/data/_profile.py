"""A profile of some samples, and how far a later input has moved from it.

Each statistic is a share: of the values that are missing, say, or that lie below an edge. So one rule
judges them all. It is Cohen's h between two shares, less what chance allows.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hiernn.data._cutoffs.histories import HistoryDataset
from hiernn.data._cutoffs.timeline import Timeline
from hiernn.data._dataset import Dataset
from hiernn.data._drift import FEWEST_COMPARED, Move, Profile, Spread, shown
from hiernn.data._fields.field import Field
from hiernn.data._fields.number import Number
from hiernn.data._fields.time import Time
from hiernn.data._fields.tokens import Category, Measurement, TokenField
from hiernn.data._parse.dates import DAY
from hiernn.data._samples import Parts, Samples
from hiernn.ragged import UNKNOWN_TOKEN, offsets_of, owners_of

FEWEST_PROFILED = 50  # A statistic of fewer samples might tell of one of them, so it is not stored.

_LEVELS = (0.1, 0.25, 0.5, 0.75, 0.9)
_FENCE = 5  # The outer edges lie so many times the inner ones' range beyond them.
_SOME, _FAR = 0.2, 0.5  # Cohen's small and medium effects
_STANDARD_ERRORS = 2.5
# Large customers may buy ten times as much, but not twenty times as much at every level alike.
_LEAST_FACTOR, _MOST_DISTORTION = 20, 3
_MOST_VALUES = 20_000  # of each statistic, in memory
_MOST_NAMES, _MOST_COMPONENTS = 100, 16
_MOST_CATEGORIES, _CATEGORIES_SHOWN = 50, 5
_LATEST = " in the latest events"


class Series(NamedTuple):
    """Some values, which are marks if only their share is wanted.

    Attributes:
        samples: how many samples they come from.
        side: 1 or -1, if only a rise or only a fall is of note.
        has_units: they are an input's own numbers.
    """

    what: str
    values: np.ndarray
    samples: int
    side: int = 0
    has_units: bool = False


class Profiler:
    """Keeps a bounded random part of each series, over any number of blocks.

    Args:
        since: the events from this time on also have statistics of their own. By default, they are
            those in the last horizon that came after the training data.
    """

    def __init__(self, since: float | None = None) -> None:
        self._since, self._random = since, np.random.default_rng(0)
        self._series: dict[str, Series] = {}
        self._rates = defaultdict[str, float](lambda: 1)

    def add(self, dataset: Dataset) -> None:
        for series in _series_of(dataset, self._since):
            self.keep(series)

    def keep(self, new: Series) -> None:
        values, rate = new.values, self._rates[new.what]
        old = self._series.get(new.what, new._replace(values=values[:0], samples=0))
        share = min(1, _MOST_VALUES / max(1, len(old.values) + rate * len(values)))
        kept = [self._some(old.values, share), self._some(values, share * rate)]
        self._rates[new.what] *= share
        self._series[new.what] = new._replace(
            values=np.concatenate(kept), samples=old.samples + new.samples
        )

    def profile(self) -> Profile:
        return {series.what: _spread(series) for series in self._with(FEWEST_PROFILED)}

    def moves(self, profile: Profile) -> list[Move]:
        """One for each statistic that can be compared, the farthest first."""
        pairs = ((series, profile.get(series.what)) for series in self._with(FEWEST_COMPARED))
        moves = [_move(series, usual) for series, usual in pairs if usual]
        return sorted(moves, key=lambda move: -move.distance)

    def _with(self, samples: int) -> Iterator[Series]:
        return (one for one in self._series.values() if one.samples >= samples and len(one.values))

    def _some(self, values: np.ndarray, share: float) -> np.ndarray:
        if share == 1:
            return values
        count = self._random.binomial(len(values), share)
        return values[self._random.choice(len(values), count, replace=False, shuffle=False)]


def _spread(series: Series) -> Spread:
    edges: list[float] = []
    if series.values.dtype != bool:
        inner = np.quantile(series.values, _LEVELS)
        reach = _FENCE * (inner[-1] - inner[0] or abs(inner[0]))
        edges = sorted({*_rounded(np.array([inner[0] - reach, *inner, inner[-1] + reach]))})
    shares = _shares(series.values, edges).round(3).tolist()
    return Spread(samples=series.samples, edges=edges, shares=shares, sizes=_sizes(series))


def _rounded(numbers: np.ndarray) -> list[float]:
    return [float(f"{number:.3g}") for number in numbers]


def _shares(values: np.ndarray, edges: list[float]) -> np.ndarray:
    """That of the marks; or those below each edge, and then those above each."""
    if not edges:
        return values.mean(keepdims=True)
    ordered, own = np.sort(values), np.array(edges, values.dtype)
    counts = [ordered.searchsorted(own), len(values) - ordered.searchsorted(own, "right")]
    return np.concatenate(counts) / len(values)


def _sizes(series: Series) -> list[float]:
    """A change of units multiplies them all by one factor. Zeros would say nothing of it."""
    sizes = np.abs(series.values[series.values != 0]) if series.has_units else np.zeros(0)
    are_enough = len(sizes) * series.samples >= FEWEST_COMPARED * len(series.values)
    return _rounded(np.quantile(sizes, _LEVELS)) if are_enough else []


def _move(series: Series, usual: Spread) -> Move:
    shares, before = _shares(series.values, usual.edges), np.array(usual.shares)
    changes = 2 * (np.arcsin(np.sqrt(shares)) - np.arcsin(np.sqrt(before)))
    if series.side:  # A rise puts fewer values below an edge, and more above it.
        changes *= series.side * (np.repeat([-1, 1], len(usual.edges)) if usual.edges else 1)
    at = int((changes if series.side or usual.edges else np.abs(changes)).argmax())
    size = changes[at] if series.side else abs(changes[at])
    chance = _STANDARD_ERRORS * np.sqrt(1 / series.samples + 1 / usual.samples)
    distance, where = max(0.0, float(size - chance)), ""
    if usual.edges:
        is_above, place = divmod(at, len(usual.edges))
        where = f" are {'above' if is_above else 'below'} {usual.edges[place]:,g}"
    text = f"{series.what}: {shares[at]:.1%}{where}, where training had {before[at]:.1%}."
    factor = _factor(_sizes(series), usual.sizes)
    if factor:
        text += f" They are about {factor:,g} times as large, as if in other units."
    move = Move(
        series.what, "some" if distance >= _SOME else "no", round(distance, 2), text, factor
    )
    return move._replace(moved="far") if distance >= _FAR or factor else move


def _factor(sizes: list[float], usual: list[float]) -> float | None:
    """That between two units, if the numbers are plainly in other units."""
    if not (sizes and usual):
        return None
    ratios = np.divide(sizes, usual)
    is_far = ratios.min() >= _LEAST_FACTOR or ratios.max() <= 1 / _LEAST_FACTOR
    is_alike = ratios.max() <= _MOST_DISTORTION * ratios.min()
    return float(f"{np.median(ratios):.1g}") if is_far and is_alike else None


def _series_of(dataset: Dataset, since: float | None) -> Iterator[Series]:
    schema, everyone = dataset.schema, np.arange(len(dataset))
    samples, latest = dataset.samples.load(), None
    own = samples  # These have the inputs that a label table gives.
    if isinstance(dataset, HistoryDataset) and (layout := schema.cutoffs):
        timeline, limits = Timeline(samples), dataset.last_limits[dataset.units]
        groups, ages = timeline.begun(everyone, limits), limits - timeline.beginnings
        what = "ages of the histories" + (", in days" if layout.has_dates else "")
        ages = ages[np.isfinite(ages)] / (DAY if layout.has_dates else 1)
        yield Series(what, ages, len(ages), side=-1)
        if schedule := layout.schedule:
            if since is None:
                since = max(schedule.data_end, dataset.limits[-1] - schedule.horizon.seconds)
            earlier = timeline.begun(everyone, np.minimum(limits, since))
            latest = samples.windows(everyone, earlier, groups - earlier).load()
        samples = samples.windows(everyone, 0 * groups, groups).load()
        if dataset.rows:
            rows = dataset.rows.select(dataset.spans.starts[dataset.units])
            own = rows.only(rows.columns.keys() - samples.columns.keys()).load()
    for depth in range(samples.levels):
        # Histories grow as time passes, so only shorter ones are of note.
        grows = not depth and bool(schema.cutoffs or schema.is_forecast)
        what = f"{schema.node_name(depth + 1)}s per {schema.node_name(depth)}"
        yield Series(what, samples.lengths(depth).astype(np.float32), len(samples), -grows)
    for owner, field in schema.owned_fields.items():
        ids = dataset.batcher.ids.get(owner)
        if holder := next((one for one in (samples, own) if one.extent_of(owner)), None):
            yield from _of_field(field, holder, owner, ids)
        if latest and holder and schema.depth_of(field):
            found = _of_field(field, latest, owner, ids)
            yield from (series._replace(what=series.what + _LATEST) for series in found)


def _of_field(
    field: Field, samples: Samples, owner: str, ids: np.ndarray | None
) -> Iterator[Series]:
    parts, name = samples.parts(owner), f"'{field.name}'"
    counts = samples.spans[str(samples.extent_of(owner))].counts
    owners, having = owners_of(offsets_of(counts)), int(np.count_nonzero(counts))
    if isinstance(field, TokenField) and ids is not None:
        codes = parts["codes"]
        is_missing = parts["sizes"] == 0 if field.is_set else codes < 0
        yield Series(f"missing values of {name}", is_missing, having)
        is_unknown = ids[codes[codes >= 0]] == UNKNOWN_TOKEN
        yield Series(f"unknown values of {name}", is_unknown, having, side=1)
        if isinstance(field, Category) and len(field.vocabulary) <= _MOST_CATEGORIES:
            for place, category in enumerate(field.vocabulary[:_CATEGORIES_SHOWN], 1):
                what = f"values of {name} that are {shown(category)}"
                yield Series(what, ids[codes] == place, having if category else 0)
    if isinstance(field, Number | Time | Measurement):
        is_missing = np.isnan(parts["numbers"][:, 0] if field.is_time else parts["numbers"])
        yield Series(f"missing values of '{field.columns[-1]}'", is_missing.ravel(), having)
    for what, numbers, rows in _amounts(field, parts, ids):
        is_known = np.isfinite(numbers)
        holders = int(np.count_nonzero(np.bincount(owners[rows][is_known.any(1)])))
        yield Series(what, numbers[is_known], holders, has_units=True)


def _amounts(
    field: Field, parts: Parts, ids: np.ndarray | None
) -> Iterator[tuple[str, np.ndarray, np.ndarray | slice]]:
    """Each run of (places, width) numbers that share a unit, with its name and its places."""
    name, every = f"'{field.name}'", slice(None)
    if isinstance(field, Measurement) and ids is not None:
        names = ids[parts["codes"]]
        for place, measured in enumerate(field.vocabulary[:_MOST_NAMES], 1):
            rows = np.flatnonzero(names == place)
            yield f"values of '{field.value}' for {shown(measured)}", parts["numbers"][rows], rows
    elif isinstance(field, Number) and 0 < field.width <= _MOST_COMPONENTS:
        for place in range(field.width):
            yield f"values of {name} at index {place}", parts["numbers"][:, place, None], every
    elif isinstance(field, Number):
        yield f"values of {name}", parts["numbers"], every
    elif isinstance(field, Time) and field.depth and field.format.unit == "plain":
        yield f"gaps of {name}", field.gaps(parts)[:, None], every  # A date states its own unit.
