"""The figures of scores: the headline, tables, parts of the cases, importance, and learning curves."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hiernn.evaluation import Estimate, Scored, estimates
from hiernn.inference import Importance
from hiernn.report._figures import (
    TEMPLATES,
    Axis,
    Bars,
    Cell,
    Chart,
    IntervalPlot,
    Row,
    Series,
    Table,
    estimate_in,
)
from hiernn.report._wording import SPLIT_NAMES, counted, number, sentence, term_for, visible

_FEWEST_CASES = 20  # in a band, on average
HUES = 6  # The style sheet has so many.
_MOST_DOTTED = 40  # A longer curve is a plain line.

CurveRows = Sequence[Mapping[str, float]]  # those of curves.csv


def headline_plot(metrics: Mapping[str, float], key: str) -> IntervalPlot:
    term, rows = term_for(key), []
    sides = [("This model", "model", key), ("Simple rival", "rival", f"baseline/{key}")]
    for name, who, own in sides:
        if estimate := estimate_in(metrics, own):
            interval = term.spell_range(estimate.low, estimate.high)
            rows.append(Row(name, interval and f"95% interval: {interval}", **{who: estimate}))
    title = f"{term.name} on the {SPLIT_NAMES[key.partition('/')[0]]} data"
    return IntervalPlot(title, sentence(term.meaning), term, rows, is_headline=True)


def score_tables(metrics: Mapping[str, float], names: Sequence[str], explains: bool) -> list[Table]:
    """One for each split that was scored, with those of the named metrics that it has."""
    tables: list[Table] = []
    for split in (split for split in ("test", "val") if metrics.get(f"{split}/count")):
        keys = [key for name in names if (key := f"{split}/{name}") in metrics]
        sides, rows = {"Model": ""}, []
        if any(f"baseline/{key}" in metrics for key in keys):
            sides["Rival"] = "baseline/"
        for key in keys:
            # A key's middle part names one cutoff or one target. Only the first table explains.
            term, owner = term_for(key), key.partition("/")[2].rpartition("/")[0]
            detail = term.meaning if explains and not tables else owner and visible(owner)
            row = [Cell(term.name, detail)]
            for prefix in sides.values():
                value, *ends = estimate_in(metrics, prefix + key) or [None] * 3
                row.append(Cell(term.spell(value), term.spell_range(*ends)))
            rows.append(row)
        title = f"{SPLIT_NAMES[split].title()} data"
        note = f"{metrics[f'{split}/count']:,.0f} cases"
        note += ", which also guided training." if split == "val" else "."
        tables.append(Table(title, note, ["Metric", *sides], rows))
    return tables


def run_cell(folder: str, metrics: Mapping[str, float], verdict: str) -> str:
    """For a notebook. The metrics of one cutoff or one target come after the others."""
    keys = (key for key in metrics if not key.endswith(("_low", "_high", "/count", "/trained_on")))
    names = dict.fromkeys(key.partition("/")[2] for key in keys)
    tables = score_tables(metrics, sorted(names, key=lambda name: "/" in name), explains=False)
    return TEMPLATES.get_template("cell.html").render(
        title=f"Run {folder}",
        remark=verdict if tables else "There was no held-out data to score.",
        tables=tables,
    )


def banded(
    scored: Scored, metric: str, values: np.ndarray, most: int, spell: Callable[[float], object]
) -> list[Row]:
    """The metric in each of at `most` bands of the cases' `values`."""
    rows, members = [], bands(values, most)
    for is_in in (members == band for band in range(members.max() + 1)):
        part, own = estimates(scored.where(is_in), [metric]), values[is_in]
        name = " to ".join(dict.fromkeys(str(spell(end.item())) for end in (own.min(), own.max())))
        rival = Estimate(part.rival[metric].value) if metric in part.rival else None
        rows.append(Row(name, counted(len(own), "case"), part.model.get(metric), rival))
    return rows


def bands(values: np.ndarray, most: int) -> np.ndarray:
    """Each value's band. A few distinct values get one each, and more are banded by their quantiles."""
    edges = np.unique(values)
    if len(edges) > most:
        shares = np.linspace(0, 1, min(most, 1 + len(values) // _FEWEST_CASES) + 1)[1:]
        edges = np.unique(np.quantile(values, shares, method="lower"))
        # Ties can leave the last band only a few cases, and it then joins the one before.
        if len(edges) > 1 and np.count_nonzero(values > edges[-2]) < _FEWEST_CASES:
            edges = np.delete(edges, -2)
    return np.searchsorted(edges, values)


def importance_bars(rows: Sequence[Importance]) -> Bars | None:
    """A model's only input has nothing to be compared with."""
    if len(rows) < 2:
        return None
    term, largest, bars = term_for(rows[0].metric), max(abs(row.importance) for row in rows), []
    for row in rows:
        length = row.importance / largest if row.importance > 0 else 0
        bars.append((visible(row.title), length, term.spell_change(row.importance, largest, 3)))
    split = SPLIT_NAMES[rows[0].metric.partition("/")[0]]
    note = f"How much worse the {split} {term.in_sentence} gets when an input's values are shuffled"
    return Bars("Inputs that matter", note + (", in points." if term.is_share else "."), bars)


def learning_curve(rows: CurveRows, key: str, name: str, colour: str) -> Series:
    epochs, values = ([row[column] for row in rows if key in row] for column in ("epoch", key))
    is_dotted = len(epochs) <= _MOST_DOTTED
    return Series(name, epochs, values, colour, "dotted line" if is_dotted else "line")


def over_epochs(
    key: str, note: str, curves: Sequence[Series], kept: float | None = None
) -> list[Chart]:
    """One chart, or none if no curve has a point."""
    if not (curves := [curve for curve in curves if len(curve.x)]):
        return []
    term, last = term_for(key), max(curve.x[-1] for curve in curves)
    values = Axis.around((value for curve in curves for value in curve.y), is_share=term.is_share)
    epochs = Axis.around([0, last], "Epoch: a pass over the training data", finest=int(last >= 1))
    mark = None if kept is None else (f"kept: epoch {round(kept, 2):g}", kept)
    return [Chart(term.name, note, epochs, values, curves, mark)]


def compared_runs(key: str, note: str, runs: Mapping[str, CurveRows]) -> list[Chart]:
    """A curve for each run. Past the first few, they are grey and have no names."""
    curves = [
        learning_curve(rows, key, *((name, f"hue-{at}") if at < HUES else ("", "faint")))
        for at, (name, rows) in enumerate(runs.items())
    ]
    return over_epochs(key, note, curves)


def throughput(runs: Mapping[str, CurveRows]) -> list[Chart]:
    rows = [row for rows in runs.values() for row in rows]
    seconds = number(sum(row.get("seconds", 0) for row in rows))
    items = sum(row.get("seconds", 0) * row.get("items_per_second", 0) for row in rows)
    note = f"Training read {items:,.0f} items in {seconds} seconds, not counting validation."
    return compared_runs("items_per_second", note, runs)
