"""Which statistics are worth keeping, for the fields that a schema has.

An *anchor* is a history's own recent rate of something, from which a count or an amount is predicted.
Other columns are scaled by rank, so to them the largest customers look alike. Yet those make most
of a skewed target's error, and their next month is much like their last ones.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hiernn.data._schema import Schema
from hiernn.data._summaries.layout import (
    GROUPS,
    SIZES,
    Column,
    Source,
    is_one_per_group,
    summarised,
)
from hiernn.data._targets.target import Target

SCALES = 5  # how many half-lives there are
_ALL, _SOME = range(SCALES), (1, 3)

_MOST_COLUMNS = 768
_MOST_FREQUENT = 48  # So many categories of a field may have all of their statistics.
_MOST_COUNTED = 48  # So many more have just a count.
_FREQUENT = 0.01  # This is a frequent category's least share of its field's values.
_MOST_CROSSED = 2  # So many numbers are also summarised within each category.
_FEW_KINDS = 12  # With a label per group, only so few categories each keep their own columns.
_MOST_MATCHED = 100_000  # A stream keeps a row for each category that it has seen.
# The anchor is this much the training mean, so that an idle history is not predicted to stay idle.
_PRIOR = 1 / 3
_LEAST_GAIN = 0.1  # It must explain this share of the deviance that the mean alone leaves.
_MULTIPLES = _PRIOR * 1.25 ** np.arange(50)  # of the mean, up to about 20,000

_Statistics = Sequence[tuple[str, int]]


def _statistics(plain: str, **scaled: Sequence[int]) -> _Statistics:
    return [(name, 0) for name in plain.split()] + [
        (name, scale) for name, scales in scaled.items() for scale in scales
    ]


_OF_GROUPS = _statistics(
    "count since_last since_first rate mean_gap gap_spread longest_gap last_gap lateness",
    recent_count=_ALL,
)
_OF_TOTALS = _statistics(
    "sum rate mean spread lowest highest first last", recent_sum=_ALL, recent_mean=_SOME
)
_OF_ITEMS = _statistics("mean spread lowest highest", recent_mean=_SOME)
_OF_READINGS = _statistics(
    "sum mean spread lowest highest first last change", recent_mean=(1, 2, 3)
)
_OF_CATEGORIES = _statistics("count since_last", recent_count=_SOME)
_WITHIN_CATEGORIES = _statistics("sum mean")
_OF_MATCHES = _statistics("count since_last", recent_count=_ALL)
_WITHIN_MATCHES = _statistics("sum mean first last", recent_mean=_ALL)


class _Wish(NamedTuple):
    """Some statistics of one series, each of which becomes a column if there is room."""

    rank: float  # Where there are too many columns, those of the lowest ranks are kept.
    source: Source
    category: int | str
    statistics: _Statistics


def choose(schema: Schema, shares: dict[int, np.ndarray]) -> tuple[list[Source], list[Column]]:
    """`shares`: for each field that has categories, how much of training each id makes up."""
    wishes = sorted(_wishes(schema, shares), key=lambda wish: wish.rank)
    wanted = [(wish, *statistic) for wish in wishes for statistic in wish.statistics]
    wanted = wanted[:_MOST_COLUMNS]
    sources = list(dict.fromkeys([GROUPS, SIZES, *(wish.source for wish, _, _ in wanted)]))
    return sources, [
        Column(
            source=sources.index(wish.source), category=wish.category, statistic=name, detail=detail
        )
        for wish, name, detail in wanted
    ]


def _wishes(schema: Schema, shares: dict[int, np.ndarray]) -> Iterator[_Wish]:
    yield _Wish(0, GROUPS, 0, _OF_GROUPS)
    if schema.levels > 1:
        yield _Wish(0, SIZES, 0, _OF_TOTALS)
    for amount in _amounts(schema):
        is_in_groups = schema.depth_of(schema.fields[amount[0]]) > 1
        yield _Wish(0, Source(amount=amount, is_total=is_in_groups), 0, _OF_TOTALS)
        if is_in_groups:
            yield _Wish(0, Source(amount=amount), 0, _OF_ITEMS)
    for place, of_ids in shares.items():
        matches = list(_by_match(schema, place))
        yield from matches
        # With a row for each group, columns are costly. So a field of many categories has only the
        # columns of the group's own category.
        if not matches or len(of_ids) <= 1 + _FEW_KINDS:
            yield from _by_category(schema, place, of_ids)


def _amounts(schema: Schema) -> list[tuple[int, int]]:
    """The numbers that mean the same at every event, unlike the values of measurements."""
    return [
        (place, column)
        for place, field in summarised(schema).items()
        if not field.categories
        for column in range(field.amount_count)
    ]


def _crossed(schema: Schema, place: int) -> list[tuple[int, int]]:
    """The numbers to summarise within each of a field's categories."""
    field = schema.fields[place]
    if field.amount_count:
        return [(place, 0)]
    depth = None if field.spec(0).kind == "bag" else schema.depth_of(field)
    beside = (one for one in _amounts(schema) if schema.depth_of(schema.fields[one[0]]) == depth)
    return list(beside)[:_MOST_CROSSED]


def _by_category(schema: Schema, place: int, shares: np.ndarray) -> Iterator[_Wish]:
    """Ids are in order of frequency, from 1."""
    field = schema.fields[place]
    kept = min(field.categories, 1 + _MOST_FREQUENT + _MOST_COUNTED)
    counted = Source(key=place, categories=kept)
    whole = [GROUPS, SIZES].index(SIZES if schema.depth_of(field) > 1 else GROUPS)
    # A rare event among few kinds may be the one that matters, as may a rare measurement.
    are_all_frequent = field.amount_count or field.categories <= 1 + _MOST_FREQUENT
    for category in range(1, kept):
        if category > _MOST_FREQUENT or not (are_all_frequent or shares[category] >= _FREQUENT):
            yield _Wish(category, counted, category, _statistics("count"))
        elif field.amount_count:
            yield _Wish(category, counted, category, _statistics("count since_last"))
            yield _Wish(category, counted.updated(amount=(place, 0)), category, _OF_READINGS)
        else:
            yield _Wish(category, counted, category, [*_OF_CATEGORIES, ("share", whole)])
            for amount in _crossed(schema, place):
                yield _Wish(category, counted.updated(amount=amount), category, _WITHIN_CATEGORIES)


def _by_match(schema: Schema, place: int) -> Iterator[_Wish]:
    """With a label per group: the earlier groups of its own category, or of the next group's."""
    field = schema.fields[place]
    can_match = is_one_per_group(field, schema) and field.categories <= _MOST_MATCHED
    if not (schema.deepest_target and can_match):
        return
    titles = {known.field.name: known.title for known in schema.known_inputs}
    title = titles.get(field.name, field.title)
    counted = Source(key=place, categories=field.categories)
    yield _Wish(0, counted, title, _OF_MATCHES)
    for amount in _crossed(schema, place):
        yield _Wish(0, counted.updated(amount=amount), title, _WITHIN_MATCHES)


def may_have_anchor(target: Target, schema: Schema) -> bool:
    """It has to be one skewed number for each row of the summaries."""
    row_depth = min(schema.deepest_target, 1)
    has_one_per_row = target.outputs == 1 and schema.depth_of(target) == row_depth
    return has_one_per_row and target.usual_loss in ("poisson", "tweedie")


def candidates(columns: list[Column]) -> list[Column]:
    """The recent rates of all that is counted or added up."""
    return [
        column.updated(statistic="recent_rate", detail=scale)
        for column in columns
        if column.statistic in ("count", "sum")
        for scale in range(SCALES)
    ]


def best_anchor(columns: list[Column], rates: np.ndarray, targets: np.ndarray) -> Column | None:
    """The candidate that alone predicts best, scaled to the logarithm of that prediction.

    Args:
        rates: (rows, columns).
        targets: (rows), with NaN where there is none.
    """
    is_labelled = ~np.isnan(targets)
    actual, rates = targets[is_labelled].clip(min=0), np.fmax(rates[is_labelled], 0, dtype=float)
    if not actual.any():
        return None
    actual, means = actual / actual.mean(), rates.mean(0)
    predicted = _PRIOR + (1 - _PRIOR) * rates / np.where(means > 0, means, 1)
    # Predictions and targets both have a mean of 1, so Poisson's deviance has only these terms.
    gains = actual @ np.log(predicted)
    whole = actual @ np.log(np.where(actual > 0, actual, 1))
    best = int(gains.argmax())
    if not gains[best] > _LEAST_GAIN * whole > 0:
        return None
    knots = means[best] * (_MULTIPLES - _PRIOR) / (1 - _PRIOR)
    return columns[best].updated(knots=knots.tolist(), scores=np.log(_MULTIPLES).tolist())
