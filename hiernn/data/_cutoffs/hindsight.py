"""Inputs that were worked out from the whole of each history, and so give away its future."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from hiernn.data._dataset import Dataset
from hiernn.data._parse.dates import DAY
from hiernn.data._samples import EVENT_TIMES, TIMES, Samples, part_column
from hiernn.errors import HiernnError

_ITEMS_SAMPLED = 500_000
# Chance does not give so many different values, equal in such a share of the histories.
_FEWEST_VALUES, _FEWEST_HISTORIES, _LEAST_SHARE = 3, 10, 0.8
_WIDE = 5  # Totals with this standard deviation are still telling when rounded to whole numbers.

# Its words, its value for each history, and how far from that a rounded copy may be.
_Total = tuple[str, np.ndarray, np.ndarray | float]


def refuse_hindsight(train: Dataset, end: float) -> None:
    """Refuse a fact about each key that equals a total of its events. `end` is that of the data."""
    schema, items = train.schema, train.samples.counts(train.samples.levels)
    fields = schema.owned_fields.items()
    facts = {owner: it for owner, it in fields if it.columns and not schema.depth_of(it)}
    if not facts:
        return
    some = train.samples.select(slice(None, None, 1 + items.sum() // _ITEMS_SAMPLED))
    histories = some.beside(train.shown).load()
    has_dates = bool(schema.cutoffs and schema.cutoffs.has_dates)
    for owner, field in facts.items():
        if field.is_time:
            values = histories.parts(owner)[TIMES]
            values = np.where(values <= end, values, np.nan)
            totals = _last_times(train, histories, values, has_dates)
        else:
            values = _numbers(histories, owner)
            totals = chain(_totals(train, histories), _spans(train, histories, values, has_dates))
        for words, total, allowed in totals:
            is_telling = np.isfinite(values) & np.isfinite(total)
            equal = values[is_telling & (np.abs(values - total) <= allowed)]
            is_most = len(equal) >= max(_FEWEST_HISTORIES, _LEAST_SHARE * is_telling.sum())
            if is_most and len(np.unique(equal)) >= _FEWEST_VALUES:
                raise HiernnError(
                    f"'{field.name}' was worked out afterwards: for {len(equal) / is_telling.sum():.0%} "
                    f"of the keys it is {words}, even those after a cutoff. That gives the answer "
                    "away, so leave it out of data.inputs. The model reads the earlier events itself."
                )


def _month_of(times: np.ndarray) -> np.ndarray:
    days = (np.nan_to_num(times) // DAY).astype("datetime64[D]")
    return days.astype("datetime64[M]").astype("datetime64[s]").astype(float) + 0 * times


def _firsts_and_lasts(train: Dataset, histories: Samples) -> Iterator[tuple[np.ndarray, ...]]:
    """The times of all events, and then of those that count for each target."""
    for column in (EVENT_TIMES, *(outcome.stored_columns[0] for outcome in train.schema.outcomes)):
        times = histories.columns[column]
        times = np.where(np.isfinite(times), times, np.nan)
        yield tuple(_reduced(how, histories, column, times) for how in (np.fmin, np.fmax))


def _last_times(
    train: Dataset, histories: Samples, values: np.ndarray, has_dates: bool
) -> Iterator[_Total]:
    """NaN where the last event is also about the first, and so is known from the start.

    The `values` may give a last order as its day, or as its month.
    """
    step = DAY * has_dates
    are_months = has_dates and not (values - _month_of(values) >= DAY).any()
    for first, last in _firsts_and_lasts(train, histories):
        shown = _month_of(last) if are_months else last
        late = np.where(shown - first > 2 * step, shown, np.nan)
        yield "the time of the last of their events", late, step


def _spans(
    train: Dataset, histories: Samples, values: np.ndarray, has_dates: bool
) -> Iterator[_Total]:
    """In days, if the times are dates. A recency counts to a time that only its `values` show."""
    unit = DAY if has_dates else 1
    for first, last in _firsts_and_lasts(train, histories):
        last, length = np.where(last - first > 2 * unit, [last, last - first], np.nan) / unit
        is_known = np.isfinite(values + last)
        if is_known.any() and last[is_known].std() > _WIDE:
            yield "the time since their last event", np.median((values + last)[is_known]) - last, 1
        if is_known.any() and length[is_known].std() > _WIDE:
            yield "the time from their first event to their last", length, 1


def _totals(train: Dataset, histories: Samples) -> Iterator[_Total]:
    """NaN where a history has only one of what is counted."""
    schema, times = train.schema, histories.columns[EVENT_TIMES]
    extents = [*map(str, range(1, schema.levels + 1)), *(one.extent for one in schema.outcomes)]
    is_new = np.append(False, times[1:] != times[:-1])
    is_new[histories.spans[histories.extents[EVENT_TIMES]].starts.clip(max=len(times) - 1)] = True
    moments = _reduced(np.add, histories, EVENT_TIMES, is_new.astype(float))
    for counts in (moments, *(histories.spans[extent].counts for extent in extents)):
        yield "the count of all their events", np.where(counts > 1, counts, np.nan), 0
    columns = {one.stored_columns[1]: one.column for one in schema.outcomes if not one.reads_names}
    for owner, field in schema.owned_fields.items():
        if schema.depth_of(field) and not field.is_time:
            columns[part_column(owner, "numbers")] = field.name
    for column in filter(histories.columns.__contains__, columns):
        numbers = histories.columns[column].astype(float)
        numbers = numbers[:, 0] if numbers.ndim > 1 else numbers
        low, high = (_reduced(how, histories, column, numbers) for how in (np.fmin, np.fmax))
        counts = _reduced(np.add, histories, column, np.isfinite(numbers).astype(float))
        sums = _reduced(np.add, histories, column, np.nan_to_num(numbers))
        sums[~(low < high)] = np.nan
        for word, total in (("sum", sums), ("mean", sums / counts)):
            is_wide = np.isfinite(total).any() and np.nanstd(total) > _WIDE
            rounding = (0.5 if is_wide else 0.005) + 1e-4 * np.abs(total)
            yield f"the {word} of '{columns[column]}' over all their events", total, rounding


def _reduced(how: np.ufunc, histories: Samples, column: str, values: np.ndarray) -> np.ndarray:
    """One value for each history, from one for each row of a column. NaN if it has none."""
    span, found = histories.spans[histories.extents[column]], np.full(len(histories), np.nan)
    found[span.counts > 0] = how.reduceat(values, span.starts[span.counts > 0])
    return found


def _numbers(histories: Samples, owner: str) -> np.ndarray:
    """A fact as a number, or NaN. A count with few values may have been taken for a category."""
    parts = histories.parts(owner)
    if "numbers" in parts:
        return parts["numbers"][:, 0]
    if "sizes" in parts:
        return np.full(len(histories), np.nan)
    names = [*histories.dictionaries[part_column(owner, "codes")], ""]
    return np.array([float(name) if name.isdecimal() else np.nan for name in names])[parts["codes"]]
