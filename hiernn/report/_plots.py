"""Plots as inline SVG. None holds a user's text, which only the templates escape."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

Points = Sequence[tuple[float, float]]

_MOST_POINTS = 1_000
_MOST_NAMED = 10  # lines in a legend: there are no more colours


def curves(title: str, lines: Mapping[str, Points]) -> str:
    """Each line against the epoch; or nothing, if none has a point."""
    if not any(lines.values()):
        return ""
    axes = _axes(title=title, xlabel="epoch")
    for index, (name, points) in enumerate(lines.items()):
        style = {"label": name} if index < _MOST_NAMED else {"color": "0.8", "zorder": 0}
        if points:
            axes.plot(*zip(*points, strict=True), marker=".", **style)
    if len(lines) > 1:
        axes.legend(frameon=False)
    return _svg(axes)


def against_actual(predicted: np.ndarray, actual: np.ndarray) -> str:
    axes, step = _axes(xlabel="actual", ylabel="predicted"), 1 + actual.size // _MOST_POINTS
    axes.plot(actual[::step], predicted[::step], ".", alpha=0.4)
    middle = float(np.nanmean(actual))
    axes.axline((middle, middle), slope=1, color="black", linewidth=1)
    return _svg(axes)


def _axes(**labels: str) -> Any:
    axes = Figure(figsize=(4.2, 3)).add_axes((0.19, 0.16, 0.78, 0.74))
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _svg(axes: Any) -> str:
    text = io.StringIO()
    with mpl.rc_context({"svg.fonttype": "none"}):
        axes.figure.savefig(
            text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    return text.getvalue()[text.getvalue().index("<svg") :]
