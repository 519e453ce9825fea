"""How training went: the learning curves of a run, or of a sweep's jobs."""

from collections.abc import Mapping, Sequence

from hiernn.report._figures import Axis, Chart, Series
from hiernn.report._wording import number, term_for

HUES = 6  # The style sheet has so many.
_MOST_DOTTED = 40  # A longer curve is a plain line.

CurveRows = Sequence[Mapping[str, float]]  # those of curves.csv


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
