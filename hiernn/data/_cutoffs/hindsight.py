"""Inputs that were worked out from the whole of each history, and so give away its future."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from hiernn.data._cutoffs.histories import HistoryDataset
from hiernn.data._cutoffs.totals import (
    WIDE,
    SourceRows,
    Total,
    counted,
    read_rows,
    source_totals,
    summed,
)
from hiernn.data._data_settings import DataSettings
from hiernn.data._dataset import Dataset
from hiernn.data._fields.field import Field
from hiernn.data._parse.dates import DAY
from hiernn.data._samples import CUTOFFS, EVENT_TIMES, HISTORY, TIMES, Samples, part_column
from hiernn.errors import HiernnError

_ITEMS_SAMPLED = 500_000
# Chance does not give so many different values, equal in such a share of the histories.
_FEWEST_VALUES, _FEWEST_HISTORIES, _LEAST_SHARE = 3, 10, 0.8

_Period = np.ndarray  # (2, histories): the times of the first events, and of the last


def refuse_hindsight(train: Dataset, settings: DataSettings) -> None:
    """Refuse a fact about each key that equals a total of its events, with those after a cutoff."""
    schema = train.schema
    fields = schema.owned_fields.items()
    facts = {owner: it for owner, it in fields if it.columns and not schema.depth_of(it)}
    if not (facts and schema.cutoffs and isinstance(train, HistoryDataset)):
        return
    histories, has_dates = _some_histories(train), schema.cutoffs.has_dates
    end = schema.schedule.data_end if schema.schedule else np.inf
    values = {owner: _values(histories, owner, it, end) for owner, it in facts.items()}
    values = {owner: own for owner, own in values.items() if _are_varied(own)}
    numbers = [owner for owner in values if not facts[owner].is_time]
    is_read = numbers or (values and train.rows)
    tables = read_rows(settings, schema.table, histories.ids()) if is_read else []
    totals = chain.from_iterable(source_totals(rows, len(histories), settings) for rows in tables)
    if train.rows:  # The store ends at the cutoffs, and only a history that goes on can tell.
        periods = [_period(tables, len(histories))]
        goes_on = periods[0][1] >= histories.columns[CUTOFFS]
        values = {owner: np.where(goes_on, own, np.nan) for owner, own in values.items()}
    else:
        periods = list(_stored_periods(train, histories))
        totals = chain(_stored_totals(train, histories), totals)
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
            "of data.inputs. The model reads the earlier events itself."
        )


def _month_of(times: np.ndarray) -> np.ndarray:
    days = (np.nan_to_num(times) // DAY).astype("datetime64[D]")
    return days.astype("datetime64[M]").astype("datetime64[s]").astype(float) + 0 * times


def _stored_periods(train: Dataset, histories: Samples) -> Iterator[_Period]:
    """That of all events, and then that of those that count for each target."""
    for column in (EVENT_TIMES, *(outcome.stored_columns[0] for outcome in train.schema.outcomes)):
        times = histories.columns[column]
        times = np.where(np.isfinite(times), times, np.nan)
        yield np.stack([_reduced(how, histories, column, times) for how in (np.fmin, np.fmax)])


def _period(tables: list[SourceRows], keys: int) -> _Period:
    period = np.full((2, keys), np.nan)
    for rows in tables:
        np.fmin.at(period[0], rows.owners, rows.times)
        np.fmax.at(period[1], rows.owners, rows.times)
    return period


def _last_times(periods: list[_Period], values: np.ndarray, has_dates: bool) -> Iterator[Total]:
    """NaN where the last event is also about the first, and so is known from the start.

    The `values` may give a last order as its day, or as its month.
    """
    step = DAY * has_dates
    are_months = has_dates and not (values - _month_of(values) >= DAY).any()
    for first, last in periods:
        shown = _month_of(last) if are_months else last
        late = np.where(shown - first > 2 * step, shown, np.nan)
        yield "the time of the last of their events", late, step


def _spans(periods: list[_Period], values: np.ndarray, has_dates: bool) -> Iterator[Total]:
    """In days, if the times are dates. A recency counts to a time that only its `values` show."""
    unit = DAY if has_dates else 1
    for first, last in periods:
        last, length = np.where(last - first > 2 * unit, [last, last - first], np.nan) / unit
        is_known = np.isfinite(values + last)
        if is_known.any() and last[is_known].std() > WIDE:
            yield "the time since their last event", np.median((values + last)[is_known]) - last, 1
        if is_known.any() and length[is_known].std() > WIDE:
            yield "the time from their first event to their last", length, 1


def _stored_totals(train: Dataset, histories: Samples) -> Iterator[Total]:
    """Those of the events as the model has them: joined, grouped and chosen by `future.where`."""
    schema, times = train.schema, histories.columns[EVENT_TIMES]
    extents = [*map(str, range(1, schema.levels + 1)), *(one.extent for one in schema.outcomes)]
    is_new = np.append(False, times[1:] != times[:-1])
    is_new[histories.spans[histories.extents[EVENT_TIMES]].starts.clip(max=len(times) - 1)] = True
    moments = _reduced(np.add, histories, EVENT_TIMES, is_new.astype(float))
    for counts in (moments, *(histories.spans[extent].counts for extent in extents)):
        yield counted("all their events", counts)
    columns = {one.stored_columns[1]: one.column for one in schema.outcomes if not one.reads_names}
    for owner, field in schema.owned_fields.items():
        if schema.depth_of(field) and not field.is_time:
            columns[part_column(owner, "numbers")] = field.name
    for column in filter(histories.columns.__contains__, columns):
        numbers = histories.columns[column].astype(float)
        numbers = numbers[:, 0] if numbers.ndim > 1 else numbers
        owners = np.arange(len(histories)).repeat(histories.spans[histories.extents[column]].counts)
        yield from summed(f"'{columns[column]}'", numbers, owners, len(histories))


def _reduced(how: np.ufunc, histories: Samples, column: str, values: np.ndarray) -> np.ndarray:
    """One value for each history, from one for each row of a column. NaN if it has none."""
    span, found = histories.spans[histories.extents[column]], np.full(len(histories), np.nan)
    found[span.counts > 0] = how.reduceat(values, span.starts[span.counts > 0])
    return found


def _values(histories: Samples, owner: str, field: Field, end: float) -> np.ndarray:
    """A fact as a time up to `end`, a number, or NaN. A count with few values may be a category."""
    parts = histories.parts(owner)
    if field.is_time:
        return np.where(parts[TIMES] <= end, parts[TIMES], np.nan)
    if "numbers" in parts:
        return parts["numbers"][:, 0]
    if "sizes" in parts:
        return np.full(len(histories), np.nan)
    names = [*histories.dictionaries[part_column(owner, "codes")], ""]
    return np.array([float(name) if name.isdecimal() else np.nan for name in names])[parts["codes"]]
