"""Inputs that were worked out from the whole of each history, and so give away its future."""

from collections.abc import Iterator
from itertools import chain, product

import numpy as np

from hiernn.data._blocks import codes_of, descendants
from hiernn.data._cutoffs.histories import HistoryDataset
from hiernn.data._cutoffs.lookahead import Steps, foretells_next, marks_last
from hiernn.data._cutoffs.totals import (
    WIDE,
    SourceRows,
    Total,
    counted,
    read_rows,
    source_totals,
    summed,
    totals_past,
)
from hiernn.data._data_settings import DataSettings
from hiernn.data._dataset import Dataset
from hiernn.data._fields.field import Field
from hiernn.data._parse.clock import limits_of
from hiernn.data._parse.dates import DAY
from hiernn.data._samples import CUTOFFS, EVENT_TIMES, HISTORY, TIMES, Samples, part_column
from hiernn.errors import HiernnError

_ITEMS_SAMPLED, _HISTORIES_FOLLOWED = 500_000, 300
# Chance does not give so many different values, equal in such a share of the histories.
_FEWEST_VALUES, _FEWEST_HISTORIES, _LEAST_SHARE = 3, 10, 0.8
# Days, weeks and months: each with how far rounding moves a count, and a spread that is far wider.
_UNITS = [(DAY, 1, WIDE), (7 * DAY, 0.6, 1.5), (30.4 * DAY, 0.6, 1.5)]

_Period = np.ndarray  # (2, histories): the times of the first events, and of the last


def refuse_hindsight(train: Dataset, settings: DataSettings) -> None:
    if settings.allow_leakage or not (train.schema.cutoffs and isinstance(train, HistoryDataset)):
        return
    histories, has_dates = _some_histories(train), train.schema.cutoffs.has_dates
    _refuse_totals(train, histories, settings, has_dates)
    _refuse_lookahead(train, histories, settings, has_dates)


def _refuse_lookahead(
    train: HistoryDataset, histories: Samples, settings: DataSettings, has_dates: bool
) -> None:
    """Refuse an input of each row or group that tells when the next one comes, or that none does."""
    histories = histories.select(
        slice(None, None, len(histories) // _HISTORIES_FOLLOWED or 1)
    ).load()
    schema, times = train.schema, histories.columns[EVENT_TIMES]
    depth = int(histories.extents[EVENT_TIMES])
    step, units = (DAY, (DAY, 3_600, 60, 1)) if has_dates else (1.0, (1,))
    if schedule := schema.schedule:
        ends, step = np.full(len(histories), schedule.data_end), min(step, schedule.horizon.seconds)
    else:
        ends = histories.columns[CUTOFFS]
    lengths = tuple(map(histories.lengths, range(depth)))
    owners = np.arange(len(histories)).repeat(descendants(lengths))
    # A group's value may be given on each of its rows, or each row may have the group's time.
    sizes = [descendants(lengths[level:]) for level in range(1, depth)]
    starts = [times[own.cumsum() - own].repeat(own) for own in sizes[:1]]
    for owner, field in schema.owned_fields.items():
        if not (field.columns and 0 < (own_depth := schema.depth_of(field)) <= depth):
            continue
        values = _values(histories, owner, field, np.inf)
        values = values.repeat(sizes[own_depth - 1]) if own_depth < depth else values
        for rows in (Steps.of(owners, own, values) for own in (*starts, times)):
            if foretells_next(rows, ends, () if field.is_time else units, step):
                raise _looks_ahead(field.name, "when the key's next event is")
            is_marked = marks_last(rows, are_whole=not train.rows)
            if is_marked and train.rows:  # The store ends at the cutoffs, so ask the source.
                tables = read_rows(settings, schema.table, histories.ids())
                is_marked = any(_marks_last_in(table, field.name) for table in tables)
            if is_marked:
                raise _looks_ahead(field.name, "which event is a key's last")


def _marks_last_in(table: SourceRows, name: str) -> bool:
    if name not in table.columns:
        return False
    codes = codes_of(table.columns[name].values)
    rows = Steps.of(table.owners, table.times, codes)
    mark = np.bincount(1 + rows.least[~rows.goes_on].astype(int), minlength=1).argmax() - 1
    return marks_last(Steps.of(table.owners, table.times, codes == mark))


def _looks_ahead(name: str, what: str) -> HiernnError:
    return HiernnError(
        f"'{name}' was worked out afterwards: it tells {what}, even across a cutoff. That gives the "
        "answer away, so leave it out of data.inputs. If it was booked in advance, give it as it stood "
        "then, with the bookings that were not kept. If all were kept, or if it records a closing "
        "event as that happens, set data.allow_leakage=true."
    )


def _refuse_totals(
    train: HistoryDataset, histories: Samples, settings: DataSettings, has_dates: bool
) -> None:
    """Refuse a fact about each key that equals a total of its events, with those after a cutoff."""
    schema = train.schema
    fields = schema.owned_fields.items()
    facts = {owner: it for owner, it in fields if it.columns and not schema.depth_of(it)}
    if not facts:
        return
    end = schema.schedule.data_end if schema.schedule else np.inf
    values = {owner: _values(histories, owner, it, end) for owner, it in facts.items()}
    values = {owner: own for owner, own in values.items() if _are_varied(own)}
    numbers = [owner for owner in values if not facts[owner].is_time]
    is_read = numbers or (values and train.rows)
    tables = read_rows(settings, schema.table, histories.ids()) if is_read else []
    totals: Iterator[Total]
    if train.rows:  # The store ends at the cutoffs, and only a history that goes on can tell.
        cutoffs = limits_of(histories.columns[CUTOFFS], is_inclusive=settings.cutoff_inclusive)
        periods = [_period([(rows.owners, rows.times) for rows in tables], len(histories))]
        totals = chain.from_iterable(totals_past(rows, cutoffs, settings) for rows in tables)
        goes_on = periods[0][1] >= cutoffs
        values = {owner: np.where(goes_on, own, np.nan) for owner, own in values.items()}
    else:
        periods = list(_stored_periods(train, histories))
        unread = (source_totals(rows, len(histories), settings) for rows in tables)
        totals = chain(_stored_totals(train, histories), *unread)
    for owner, own in values.items():
        for total in (_spans if owner in numbers else _last_times)(periods, own, has_dates):
            _refuse_equal(facts[owner].name, own, total)
    for total in totals if numbers else ():
        for owner in numbers:
            _refuse_equal(facts[owner].name, values[owner], total)


def _some_histories(train: HistoryDataset) -> Samples:
    """One that has several cutoffs of its own is taken at the first that is listed."""
    samples = train.samples.beside(train.shown)
    if rows := train.rows:
        samples = rows.select(np.unique(rows.spans[HISTORY].starts, return_index=True)[1])
    items = samples.counts(samples.levels).sum()
    return samples.select(slice(None, None, 1 + items // _ITEMS_SAMPLED)).load()


def _are_varied(values: np.ndarray) -> bool:
    return len(np.unique(values[np.isfinite(values)])) >= _FEWEST_VALUES


def _refuse_equal(name: str, values: np.ndarray, total: Total) -> None:
    words, totals, allowed = total
    is_telling = np.isfinite(values) & np.isfinite(totals)
    equal = values[is_telling & (np.abs(values - totals) <= allowed)]
    if len(equal) >= max(_FEWEST_HISTORIES, _LEAST_SHARE * is_telling.sum()) and _are_varied(equal):
        raise HiernnError(
            f"'{name}' was worked out afterwards: for {len(equal) / is_telling.sum():.0%} of the keys "
            f"it is {words}, even those after a cutoff. That gives the answer away, so leave it out "
            "of data.inputs. The model reads the earlier events itself. If it was fixed in advance, "
            "as a loan's term is, set data.allow_leakage=true."
        )


def _month_of(times: np.ndarray) -> np.ndarray:
    days = (np.nan_to_num(times) // DAY).astype("datetime64[D]")
    return days.astype("datetime64[M]").astype("datetime64[s]").astype(float) + 0 * times


def _stored_periods(train: Dataset, histories: Samples) -> Iterator[_Period]:
    """That of all events, and then that of those that count for each target."""
    for column in (EVENT_TIMES, *(outcome.stored_columns[0] for outcome in train.schema.outcomes)):
        yield _period([(_owners(histories, column), histories.columns[column])], len(histories))


def _period(events: list[tuple[np.ndarray, np.ndarray]], keys: int) -> _Period:
    """From the owners and the times of each table's events."""
    period = np.full((2, keys), np.nan)
    for owners, times in events:
        is_known = np.isfinite(times)
        np.fmin.at(period[0], owners[is_known], times[is_known])
        np.fmax.at(period[1], owners[is_known], times[is_known])
    return period


def _last_times(periods: list[_Period], values: np.ndarray, has_dates: bool) -> Iterator[Total]:
    """NaN where the last event is also about the first, and so is known from the start.

    The `values` may give a last order as its day or its month, or a churn date some days after it.
    """
    step = DAY * has_dates
    are_months = has_dates and not (values - _month_of(values) >= DAY).any()
    for first, last in periods:
        shown = _month_of(last) if are_months else last
        late = np.where(shown - first > 2 * step, shown, np.nan)
        yield "the time of the last of their events", late, step
        is_known = np.isfinite(values + late)
        spreads = (own[is_known].std() for own in (last, last - first))
        if is_known.any() and min(spreads) > WIDE * (step or 1):
            offset = np.median((values - late)[is_known])
            yield "a fixed time from the last of their events", late + offset, step


def _spans(periods: list[_Period], values: np.ndarray, has_dates: bool) -> Iterator[Total]:
    """A recency counts to a time that only its `values` show."""
    for (first, last), (unit, allowed, wide) in product(
        periods, _UNITS if has_dates else [(1, 1, WIDE)]
    ):
        last, length = np.where(last - first > 2 * unit, [last, last - first], np.nan) / unit
        if not (is_known := np.isfinite(values + last)).any():
            continue
        if last[is_known].std() > wide and length[is_known].std() > allowed:
            since = np.median((values + last)[is_known]) - last
            yield "the time since their last event", since, allowed
        if length[is_known].std() > WIDE:
            yield "the time from their first event to their last", length, 1


def _stored_totals(train: Dataset, histories: Samples) -> Iterator[Total]:
    """Those of the events as the model has them: joined, grouped and chosen by `future.where`."""
    schema, times = train.schema, histories.columns[EVENT_TIMES]
    extents = [*map(str, range(1, schema.levels + 1)), *(one.extent for one in schema.outcomes)]
    owners = _owners(histories, EVENT_TIMES)
    is_new = np.append(True, times[1:] != times[:-1]) | (np.diff(owners, prepend=-1) > 0)
    moments = np.bincount(owners, is_new, len(histories))
    for counts in (moments, *(histories.spans[extent].counts for extent in extents)):
        yield counted("all their events", counts)
    columns = {one.stored_columns[1]: one.column for one in schema.outcomes if not one.reads_names}
    for owner, field in schema.owned_fields.items():
        if schema.depth_of(field) and not field.is_time:
            columns[part_column(owner, "numbers")] = field.name
    for column in filter(histories.columns.__contains__, columns):
        numbers = histories.columns[column].astype(float)
        numbers = numbers[:, 0] if numbers.ndim > 1 else numbers
        yield from summed(
            f"'{columns[column]}'", numbers, _owners(histories, column), len(histories)
        )


def _owners(histories: Samples, column: str) -> np.ndarray:
    return np.arange(len(histories)).repeat(histories.spans[histories.extents[column]].counts)


def _values(histories: Samples, owner: str, field: Field, end: float) -> np.ndarray:
    """An input as times up to `end`, or numbers, or NaN. A count with few values may be a category.

    Two other names are 0 and 1, and more are all infinite.
    """
    parts = histories.parts(owner)
    if field.is_time:
        return np.where(parts[TIMES] <= end, parts[TIMES], np.nan)
    if "numbers" in parts:
        return parts["numbers"][:, 0]
    if "sizes" in parts:
        return np.full(len(parts["sizes"]), np.nan)
    names = histories.dictionaries[part_column(owner, "codes")]
    numbers = [float(name) if name.isdecimal() else np.inf for name in names]
    return np.array([*((0, 1) if len(names) == 2 else numbers), np.nan])[parts["codes"]]
