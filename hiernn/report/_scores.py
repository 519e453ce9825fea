"""The figures of scores: the headline, the tables, parts of the cases, and the inputs' importance."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hiernn.evaluation import Estimate, Scored, estimates
from hiernn.inference import Importance
from hiernn.report._figures import TEMPLATES, Bars, Cell, IntervalPlot, Row, Table, estimate_in
from hiernn.report._wording import SPLIT_NAMES, counted, sentence, term_for, visible

_FEWEST_CASES = 20  # in a band, on average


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
