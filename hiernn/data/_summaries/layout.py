"""Which statistics a model's summaries hold, and how each is scaled. It is part of the schema."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING

from hiernn.data._fields.field import Field
from hiernn.data._plain import Plain

if TYPE_CHECKING:
    from hiernn.data._schema import Schema


class Source(Plain):
    """Some series of numbers: one, or one for each category of a field.

    Attributes:
        key: the place of the field whose categories divide the events.
        categories: ids below this have a series.
        amount: the places of a field and of one of its numbers. With none, each event counts as 1.
        is_total: the numbers of each group are added up first.
    """

    key: int | None = None
    categories: int = 1
    amount: tuple[int, int] | None = None
    is_total: bool = False


# All summaries have these two sources first: a 1 for each group, and each group's number of items.
GROUPS, SIZES = Source(), Source(is_total=True)


class Column(Plain):
    """One statistic of one series.

    Attributes:
        source: its place in `Summaries.sources`.
        category: the series' id; or the name of a batch's field, whose id at each group is meant.
        statistic: the name of a `kernels.Statistic`.
        detail: for a recent statistic, the place of its half-life. For a share, that of the
            source whose sum is the whole.
        knots, scores: training's quantiles of the statistic, and those of a standard normal.
    """

    source: int
    category: int | str = 0
    statistic: str
    detail: int = 0
    knots: list[float] = []
    scores: list[float] = []


class Summaries(Plain):
    """A row of statistics for each sample.

    Attributes:
        is_per_group: there is a row for each group instead, of its history up to its own end.
        clock: the place of the field that tells the time. With none, each group takes one unit.
        half_lives: in the clock's units.
        anchored: the names of some targets. For each, one of the last columns is the logarithm of
            a first guess at it, as a multiple of its training mean.
    """

    is_per_group: bool
    clock: int | None
    half_lives: tuple[float, ...]
    sources: tuple[Source, ...]
    columns: tuple[Column, ...]
    anchored: tuple[str, ...] = ()


def summarised(schema: "Schema") -> dict[int, Field]:
    """By their places, the fields that change within a sample, and so have a history."""
    return {place: field for place, field in enumerate(schema.fields) if schema.depth_of(field)}


def is_one_per_group(field: Field, schema: "Schema") -> bool:
    """Whether the field gives each group a single category."""
    return schema.depth_of(field) == 1 and field.spec(1).kind == "token"


def are_sound(summaries: Summaries, schema: "Schema") -> bool:
    """Whether stored summaries fit their schema. The kernel trusts every index that they hold."""
    times = [place for place, field in summarised(schema).items() if field.is_time]
    return (
        summaries.is_per_group == (schema.deepest_target > 0)
        and summaries.clock in (None, *times)
        and all(0 < half_life < math.inf for half_life in summaries.half_lives)
        and bool(summaries.half_lives and summaries.columns)
        and len(summaries.anchored) <= len(summaries.columns)
        and summaries.sources[:2] == (GROUPS, SIZES)
        and all(_has_its_fields(source, schema) for source in summaries.sources[2:])
        and all(_has_its_series(column, summaries, schema) for column in summaries.columns)
        and all(_has_its_statistic(column, summaries) for column in summaries.columns)
        and all(map(_is_scaled, summaries.columns))
    )


def _has_its_fields(source: Source, schema: "Schema") -> bool:
    fields = summarised(schema)
    if source.amount:
        place, column = source.amount
        if place not in fields or not 0 <= column < fields[place].amount_count:
            return False
    if source.key is None:
        return source.amount is not None and source.categories == 1
    if source.key not in fields or not 0 < source.categories <= fields[source.key].categories:
        return False
    if source.amount is None:
        return True
    # Each number needs one category beside it.
    key, numbers = fields[source.key], fields[source.amount[0]]
    return key.spec(0).kind != "bag" and schema.depth_of(key) == schema.depth_of(numbers)


def _has_its_series(column: Column, summaries: Summaries, schema: "Schema") -> bool:
    if not 0 <= column.source < len(summaries.sources):
        return False
    source = summaries.sources[column.source]
    if isinstance(column.category, int):
        return 0 <= column.category < source.categories
    if source.key is None or not summaries.is_per_group:
        return False
    key = schema.fields[source.key]
    titles = [key.title, *(known.title for known in schema.known_inputs if known.field is key)]
    has_every_category = source.categories == key.categories
    return column.category in titles and has_every_category and is_one_per_group(key, schema)


def _has_its_statistic(column: Column, summaries: Summaries) -> bool:
    # This import loads Numba, which a model without summaries may never need.
    from hiernn.kernels import Statistic  # noqa: PLC0415

    details = (GROUPS, SIZES) if column.statistic == "share" else summaries.half_lives
    names = [statistic.name.lower() for statistic in Statistic]
    return column.statistic in names and 0 <= column.detail < len(details)


def _is_scaled(column: Column) -> bool:
    knots, scores = column.knots, column.scores
    are_rising = all(low < high for low, high in pairwise(knots))
    return len(knots) == len(scores) > 1 and are_rising and all(map(math.isfinite, knots + scores))
