"""The charts and tables of some predictions, from plain arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hiernn.report._figures import Axis, Chart, Matrix, Series, Table, Values
from hiernn.report._wording import decimals_for, fixed, number, percent, visible
from hiernn.tasks import Curve, span_marks

MOST_IN_MATRIX = 10  # Any more columns would not fit on a phone.
_MOST_CLASSES = 500
_MOST_LISTED = 10
_MOST_DOTS = 600
_MOST_BINS = 10
_CASES_IN_A_BIN = 25  # With fewer, the rate in a bin is mostly noise.
_FLAGGED_SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)
_ERROR_QUANTILES = (0.5, 0.75, 0.9, 0.99)
_HEAVY_TAIL = 10  # A linear axis would crowd values whose largest is so many times their mean.

# The keys are "model" and perhaps "rival", which are also colours of the style sheet.
Arrays = Mapping[str, np.ndarray]
Curves = Mapping[str, Curve]
Pairs = Mapping[str, tuple[np.ndarray, np.ndarray]]  # predicted and actual values


def gains(curves: Curves, of_what: str) -> Chart:
    model = curves["model"]
    reached = percent(np.interp(0.2, _share_flagged(model), model.recall), 0)
    return Chart(
        "Gains",
        f"The 20% of cases that the model ranks highest hold {reached} of the {of_what}.",
        Axis.of_shares("Share of cases, highest prediction first"),
        Axis.of_shares(f"Share of the {of_what} reached"),
        _lines(curves, lambda curve: (_share_flagged(curve), curve.recall), chance=(0, 1)),
    )


def roc(curves: Curves) -> Chart:
    return Chart(
        "ROC curve",
        "Nearer the top left is better. The area under it is the AUROC.",
        Axis.of_shares("Share of the negatives flagged by mistake"),
        Axis.of_shares("Share of the positives found"),
        _lines(curves, lambda curve: (curve.false_alarm_rate, curve.recall), chance=(0, 1)),
    )


def precision_recall(curves: Curves) -> Chart:
    base_rate = curves["model"].precision[-1]
    return Chart(
        "Precision and recall",
        "Nearer the top right is better.",
        Axis.of_shares("Share of the positives found (recall)"),
        Axis.of_shares("Share of flags that are right (precision)"),
        _lines(curves, lambda curve: (curve.recall, curve.precision), chance=[base_rate] * 2),
    )


def thresholds(curve: Curve) -> Table:
    """At some round shares of the cases, and at 0.5, where a positive is predicted."""
    shares, precision, recall = _share_flagged(curve), curve.precision, curve.recall
    chosen = {at: curve.thresholds[at] for at in np.searchsorted(shares, _FLAGGED_SHARES)}
    chosen[np.count_nonzero(curve.thresholds >= 0.5) - 1] = 0.5
    rows = []
    for at, threshold in sorted(chosen.items()):
        # Thresholds near 0 or 1 need more decimals to be told apart.
        decimals = min(max(1, decimals_for(100 * min(threshold, 1 - threshold), digits=2)), 4)
        flagged = f"{curve.flagged[at]:,.0f} ({percent(shares[at], 0)})"
        rates = percent(precision[at]), percent(recall[at])
        false_alarms = f"{curve.flagged[at] - curve.hits[at]:,.0f}"
        rows.append([percent(threshold, decimals), flagged, *rates, false_alarms])
    return Table(
        "Thresholds",
        "What you get if you flag each case whose probability is at least the threshold.",
        ["Threshold", "Cases flagged", "Flags that are right", "Positives found", "False alarms"],
        rows,
    )


def calibration(forecasts: Pairs, event: str) -> Chart:
    """`forecasts` are probabilities of the event, and whether it came true."""
    return Chart(
        "Calibration",
        "On the dashed line, what is called 70% likely happens 70% of the time.",
        shares := Axis.of_shares(f"Predicted probability of {event}"),
        Axis.of_shares("How often it was so"),
        [*_binned_means(forecasts), _diagonal(shares)],
    )


def survival(groups: Mapping[str, tuple[tuple[np.ndarray, np.ndarray], ...]], unit: str) -> Chart:
    """Each group has its predicted curve, and its Kaplan-Meier estimate."""
    lines = []
    for hue, (name, ((times, predicted), (steps, lasting))) in enumerate(groups.items()):
        shown = times[times <= steps[-1]][::4]
        observed = np.append(1, lasting)[steps.searchsorted(shown, "right")]
        lines.append(Series(name, times, predicted, f"hue-{hue}"))
        lines.append(Series(f"{name}, observed", shown, observed, f"hue-{hue}", "dots"))
    return Chart(
        "Survival by risk group",
        "Lines are the predictions, and dots are what happened, allowing for censoring.",
        Axis.around(lines[0].x, f"Wait ({unit})" if unit else "Wait"),
        Axis.of_shares("Share still waiting"),
        lines,
    )


def surest_first(forecasts: Pairs) -> Chart:
    """`forecasts` are the probabilities of the answers that were given, and which were right."""
    lines = []
    for who, forecast in forecasts.items():
        shares = _share_flagged(curve := Curve.of(*forecast))
        is_shown = shares >= 0.05  # The accuracy of the first few answers is mostly noise.
        lines.append(Series(who, shares[is_shown], curve.precision[is_shown], who))
    surest_half = lines[0].y[int(np.searchsorted(lines[0].x, 0.5))]
    return Chart(
        "If it answers only when it is sure",
        f"On the half of the cases that it is surest of, its accuracy is {percent(surest_half)}.",
        Axis.of_shares("Share of cases answered, surest first"),
        Axis.around([1, *(np.min(line.y) for line in lines)], "Accuracy", is_share=True),
        lines,
    )


def class_table(
    names: Sequence[str], hits: np.ndarray, predicted: np.ndarray, actual: np.ndarray
) -> Table:
    """The arrays count, for each class, the right calls, all the calls, and the cases that have it."""
    used = np.flatnonzero(actual + predicted)
    shown = used[_largest(actual[used], _MOST_CLASSES)]
    rows = [
        [
            visible(names[index]),
            f"{actual[index]:,}",
            percent(hits[index] / predicted[index] if predicted[index] else None),
            percent(hits[index] / actual[index] if actual[index] else None),
            fixed(2 * hits[index] / (actual[index] + predicted[index])),
        ]
        for index in shown
    ]
    note = "Precision is the share of its calls that are right. Recall is the share that it finds."
    if len(shown) < len(used):
        note += f" These are the {len(shown)} commonest of {len(used):,} classes."
    return Table("Each class", note, ["Class", "Cases", "Precision", "Recall", "F1"], rows)


def entity_table(
    predicted: np.ndarray, actual: np.ndarray, sequences: np.ndarray, tags: Sequence[str]
) -> Table:
    is_found, is_predicted, is_actual = span_marks(predicted, actual, sequences, tags)
    # A tag is a letter, and then perhaps a mark and the kind.
    kinds, kind_of_tag = np.unique([tag[2:] or "entity" for tag in tags], return_inverse=True)
    openings = (actual[is_found], predicted[is_predicted], actual[is_actual])
    counts = (np.bincount(kind_of_tag[own], minlength=len(kinds)) for own in openings)
    table = class_table(kinds.tolist(), *counts)
    columns = ["Kind", "Entities", *table.columns[2:]]
    return replace(table, title="Each kind of entity", columns=columns)


def confusion(predicted: np.ndarray, actual: np.ndarray, classes: Sequence[str]) -> Matrix:
    """The commonest classes come first, and the rarest share a row and a column."""
    used = np.union1d(actual, predicted)
    others = ["(others)"] if len(used) > MOST_IN_MATRIX else []
    sizes = np.bincount(actual, minlength=len(classes))
    shown = used[_largest(sizes[used], MOST_IN_MATRIX - len(others))]
    names = [visible(classes[index]) for index in shown] + others
    places = np.full(len(classes), len(shown))
    places[shown] = np.arange(len(shown))
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, (places[actual], places[predicted]), 1)
    note = "Each row shows what its cases were taken for, in percent."
    return Matrix("Confusion matrix", note, names, counts.tolist())


def confused_pairs(predicted: np.ndarray, actual: np.ndarray, names: Sequence[str]) -> Table:
    codes = (actual.astype(np.int64) * len(names) + predicted)[predicted != actual]
    pairs, counts = np.unique(codes, return_counts=True)
    rows = [
        [
            *(visible(names[index]) for index in divmod(pairs[place], len(names))),
            f"{counts[place]:,}",
            percent(counts[place] / len(codes)),
        ]
        for place in _largest(counts)
    ]
    columns = ["Actual", "Taken for", "Times", "Share of mistakes"]
    return Table("Commonest mix-ups", "" if rows else "There are none.", columns, rows, 2)


def against_actual(predicted: np.ndarray, actual: np.ndarray) -> Chart:
    shown = np.random.default_rng(0).permutation(len(actual))[:_MOST_DOTS]
    both, note = np.append(predicted[shown], actual[shown]), "Each dot is a case."
    if len(shown) < len(actual):
        note += f" These are {len(shown)} drawn at random."
    names = ("Predicted", "Actual")
    if both.min() >= 0 and both.max() > _HEAVY_TAIL * both.mean():
        x, y = (Axis.logarithmic(both.max(), f"{name}, on a log scale") for name in names)
    else:
        x, y = (Axis.around(both, name) for name in names)
    dots = Series("cases", predicted[shown], actual[shown], shape="dots")
    return Chart("Predicted against actual", note, x, y, [dots, _diagonal(x)])


def on_average(pairs: Pairs) -> Chart:
    lines = _binned_means(pairs)
    means = [mean for line in lines for mean in (*line.x, *line.y)]
    x, y = (Axis.around(means, f"Mean {name} value") for name in ("predicted", "actual"))
    note = "Cases are put in groups of equal size, from the lowest predictions to the highest."
    return Chart("Is it right on average?", note, x, y, [*lines, _diagonal(x)])


def error_sizes(pairs: Pairs) -> Table:
    sizes = [np.quantile(np.abs(own - actual), _ERROR_QUANTILES) for own, actual in pairs.values()]
    rows = [
        [f"{percent(share, 0)} of the errors are at most", *map(number, limits)]
        for share, *limits in zip(_ERROR_QUANTILES, *sizes, strict=True)
    ]
    columns = ["", *map(str.title, pairs)]
    return Table("How large the errors are", "In the target's own units.", columns, rows)


def by_length(title: str, note: str, found: Arrays) -> Chart:
    """`found` is (cases, ranks): how much of each case a ranked list has found, so far."""
    means = {who: own.mean(0) for who, own in found.items()}
    lines = [
        Series(who, np.arange(len(own)) + 1, own, who, "dotted line") for who, own in means.items()
    ]
    lengths = Axis.around([0, len(means["model"])], "Length of the list", finest=1)
    heights = Axis.around([0, *map(np.max, means.values())], is_share=True)
    return Chart(title, note, lengths, heights, lines)


def hits_of(ranked: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Whether each entry of each list is in its row of the truth."""
    return np.stack([(truth == column[:, None]).any(1) for column in ranked.T], 1)


def most_suggested(ranked: np.ndarray, hits: np.ndarray, classes: Sequence[str]) -> Table:
    times = np.bincount(ranked.ravel())
    right = np.bincount(ranked[hits], minlength=len(times))
    rows = [
        [visible(classes[at]), percent(times[at] / len(ranked)), percent(right[at] / times[at])]
        for at in _largest(times)
        if times[at]
    ]
    used = np.count_nonzero(times)
    note = f"Its lists of {ranked.shape[1]} use {used:,} different values in all."
    return Table("What it suggests most", note, ["Value", "Share of lists", "Right"], rows)


def costliest(
    predicted: np.ndarray, actual: np.ndarray, losses: np.ndarray, tokens: Sequence[str]
) -> Table:
    counts, totals, hits = (np.bincount(actual, by) for by in (None, losses, predicted == actual))
    rows = [
        [
            visible(tokens[token]),
            f"{counts[token]:,}",
            percent(hits[token] / counts[token]),
            percent(totals[token] / totals.sum()),
        ]
        for token in _largest(totals)
        if totals[token]
    ]
    columns = ["Token", "Times", "Guessed right", "Share of the loss"]
    return Table("The tokens that cost the most", "", columns, rows)


def easiest_first(losses: Arrays) -> Chart:
    x = np.linspace(0, 1, 101)
    return Chart(
        "From the easiest token to the hardest",
        "Higher is better.",
        Axis.of_shares("Share of tokens, easiest first"),
        Axis.of_shares("Probability given to the right token"),
        [Series(who, x, np.nanquantile(np.exp(-own), 1 - x), who) for who, own in losses.items()],
    )


def _largest(values: np.ndarray, most: int = _MOST_LISTED) -> list[int]:
    return np.argsort(-values, kind="stable")[:most].tolist()


def _share_flagged(curve: Curve) -> np.ndarray:
    return curve.flagged / curve.flagged[-1]


def _lines(
    curves: Curves, points: Callable[[Curve], tuple[np.ndarray, np.ndarray]], chance: Values
) -> list[Series]:
    """`chance` has the heights at both ends of the line that a random order would give."""
    lines = [Series(who, *points(curve), colour=who) for who, curve in curves.items()]
    return [*lines, Series("chance", (0, 1), chance, "guide")]


def _binned_means(pairs: Pairs) -> list[Series]:
    """The mean predicted and actual values, in bins of the predictions that are about equally full."""
    lines = []
    for who, (predicted, actual) in pairs.items():
        bins = min(_MOST_BINS, max(2, len(predicted) // _CASES_IN_A_BIN))
        edges = np.quantile(predicted, np.linspace(0, 1, bins + 1)[1:-1])
        places = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
        x, y = (np.bincount(places, own) / np.bincount(places) for own in (predicted, actual))
        lines.append(Series(who, x, y, who, "dotted line"))
    return lines


def _diagonal(axis: Axis) -> Series:
    ends = (axis.ticks[0], axis.ticks[-1])
    return Series("perfect", ends, ends, "guide")
