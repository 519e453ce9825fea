"""What the charts and tables say, against scikit-learn and naive loops."""

import re
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

from hiernn.report import _charts as charts
from hiernn.report._figures import TEMPLATES, Axis
from hiernn.report._kinds import VIEWS
from hiernn.report._scores import bands
from hiernn.tasks import Curve


@pytest.fixture
def yes_or_no():
    """Probabilities with many ties, and what came true."""
    random = np.random.default_rng(0)
    chances = random.beta(2, 3, 3_000).round(3)
    return chances, random.random(3_000) < chances**2 + 0.1


def figure(text):
    return float(text.replace(",", "").rstrip("%")) / (100 if text.endswith("%") else 1)


def test_the_curves_equal_scikit_learns(yes_or_no):
    chances, is_yes = yes_or_no
    curves = {"model": Curve.of(chances, is_yes)}
    false_alarms, found, _ = metrics.roc_curve(is_yes, chances, drop_intermediate=False)
    line = charts.roc(curves).series[0]
    np.testing.assert_allclose([line.x, line.y], [false_alarms, found])

    precision, recall, _ = metrics.precision_recall_curve(is_yes, chances)
    line, chance = charts.precision_recall(curves).series
    np.testing.assert_allclose([line.x[1:], line.y[1:]], [recall[-2::-1], precision[-2::-1]])
    assert chance.y == pytest.approx([is_yes.mean()] * 2)

    line = charts.gains(curves, "positives").series[0]
    flagged = [(chances >= threshold).mean() for threshold in np.unique(chances)[::-1]]
    np.testing.assert_allclose([line.x[1:], line.y[1:]], [flagged, found[1:]])


def test_the_area_under_the_drawn_curve_is_the_auroc(yes_or_no):
    chances, is_yes = yes_or_no
    chart = charts.roc({"model": Curve.of(chances, is_yes)})
    markup = TEMPLATES.get_template("figures.html").module.chart(chart)
    points = re.search(r'(?s)<g class="model.*?points="(.*?)"', markup)[1]
    x, y = np.array([point.split(",") for point in points.split()], float).T / 100
    assert len(x) < len(chart.series[0].x)
    assert metrics.auc(x, 1 - y) == pytest.approx(metrics.roc_auc_score(is_yes, chances), abs=1e-3)


def test_each_threshold_gives_what_its_row_says(yes_or_no):
    chances, is_yes = yes_or_no
    rows = charts.thresholds(Curve.of(chances, is_yes)).rows
    assert "50.0%" in [row[0] for row in rows]
    for threshold, flagged, precision, recall, false_alarms in rows:
        flags = chances >= figure(threshold) - 1e-9
        (_, wrong), (_, right) = metrics.confusion_matrix(is_yes, flags)
        assert (figure(flagged.split()[0]), figure(false_alarms)) == (wrong + right, wrong)
        expected = metrics.precision_score(is_yes, flags), metrics.recall_score(is_yes, flags)
        assert (figure(precision), figure(recall)) == pytest.approx(expected, abs=6e-4)


def test_calibration_equals_scikit_learns(yes_or_no):
    chances, is_yes = yes_or_no
    line = charts.calibration({"model": (chances, is_yes)}, "a yes").series[0]
    expected = calibration_curve(is_yes, chances, n_bins=10, strategy="quantile")
    np.testing.assert_allclose([line.y, line.x], expected)


@pytest.mark.parametrize("count", [4, 14])
def test_the_tables_of_classes_equal_scikit_learns(count):
    predicted, actual = np.random.default_rng(0).integers(count, size=(2, 600))
    names = list("abcdefghijklmno")
    tallies = (actual[actual == predicted], predicted, actual)
    rows = charts.class_table(names, *(np.bincount(each, minlength=15) for each in tallies)).rows
    precision, recall, f1, support = metrics.precision_recall_fscore_support(actual, predicted)
    found = [list(map(figure, row[1:])) for row in sorted(rows)]
    np.testing.assert_allclose(found, np.transpose([support, precision, recall, f1]), atol=6e-4)

    matrix = charts.confusion(predicted, actual, names)
    shown = np.array([name if name in matrix.names else "(others)" for name in names])
    expected = metrics.confusion_matrix(shown[actual], shown[predicted], labels=matrix.names)
    assert matrix.counts == expected.tolist()
    assert len(matrix.names) == min(count, 10)

    pairs = Counter((names[a], names[p]) for a, p in zip(actual, predicted, strict=True) if a != p)
    rows = charts.confused_pairs(predicted, actual, names).rows
    assert [int(row[2]) for row in rows] == [times for _, times in pairs.most_common(10)]
    assert all(pairs[row[0], row[1]] == int(row[2]) for row in rows)


def test_the_surest_answers_come_first():
    random = np.random.default_rng(0)
    confidence = random.random(200)
    is_right = random.random(200) < confidence
    (line,) = charts.surest_first({"model": (confidence, is_right)}).series
    in_order = is_right[np.argsort(-confidence)]
    assert line.y == pytest.approx([in_order[: round(200 * share)].mean() for share in line.x])


def test_the_charts_of_numbers():
    actual = np.random.default_rng(0).exponential(50, 500)
    predicted = actual * np.random.default_rng(1).lognormal(size=500)
    in_order, pairs = actual[np.argsort(-predicted)], {"model": (predicted, actual)}
    gains = charts.gains({"model": Curve.of(predicted, actual)}, "total")
    assert gains.series[0].y[1:] == pytest.approx(in_order.cumsum() / actual.sum())
    tenths = in_order[::-1].reshape(10, 50).mean(1)
    assert charts.on_average(pairs).series[0].y == pytest.approx(tenths)
    median = figure(charts.error_sizes(pairs).rows[0][1])
    expected = metrics.median_absolute_error(actual, predicted)
    assert median == pytest.approx(expected, rel=5e-3)
    dots = charts.against_actual(predicted, actual).series[0]
    assert sorted(zip(dots.x, dots.y, strict=True)) == sorted(zip(predicted, actual, strict=True))


def test_the_tables_of_lists_and_tokens():
    ranked, truth = np.array([[0, 1], [0, 2], [1, 0]]), np.array([[1, -1], [0, 2], [3, -1]])
    hits = charts.hits_of(ranked, truth)
    assert hits.tolist() == [[False, True], [True, True], [False, False]]
    assert charts.most_suggested(ranked, hits, list("abcd")).rows == [
        ["a", "100.0%", "33.3%"],
        ["b", "66.7%", "50.0%"],
        ["c", "33.3%", "100.0%"],
    ]
    predicted, actual, losses = np.array([1, 1, 1]), np.array([1, 2, 2]), np.array([1.0, 1, 2])
    assert charts.costliest(predicted, actual, losses, ["?", "\n", " "]).rows == [
        ["(space)", "2", "0.0%", "75.0%"],
        ["\\n", "1", "100.0%", "25.0%"],
    ]


def test_bands_keep_equal_values_together_and_in_order():
    lengths = np.random.default_rng(0).geometric(0.3, 1_000)
    places = bands(lengths, 5)
    assert np.unique(places).tolist() == list(range(places.max() + 1))
    assert 2 < places.max() < 5
    assert all(
        lengths[places == at].max() < lengths[places > at].min() for at in range(places.max())
    )
    assert bands(np.array([*range(50), *[50] * 100, 51]), 5).max() == 1
    assert bands(np.array([7, 3, 7]), 5).tolist() == [1, 0, 1]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.floats(width=32), max_size=4), st.booleans())
def test_an_axis_holds_its_values_with_a_few_distinct_labels(values, is_share):
    axis = Axis.around(values, is_share=is_share)
    places = axis.places([value for value in values if np.isfinite(value)])
    assert ((places > -0.01) & (places < 100.01)).all()
    assert 2 <= len(set(axis.labels)) == len(axis.ticks) <= 6


def test_each_kind_of_entity_is_counted_whole():
    tags = ["B-LOC", "B-PER", "I-PER", "O"]
    actual, predicted = np.array([[1, 2, 3, 0, 1, 2, 2], [1, 2, 0, 0, 1, 3, 2]])
    table = charts.entity_table(predicted, actual, np.array([0, 0, 0, 0, 0, 0, 1]), tags)
    assert table.rows == [
        ["PER", "3", "66.7%", "66.7%", "0.667"],
        ["LOC", "1", "50.0%", "100.0%", "0.667"],
    ]


def test_misses_and_false_alarms_take_turns():
    chances = np.array([0.99, 0.98, 0.97, 0.4, 0.3, 0.9])
    model = SimpleNamespace(values=np.stack([1 - chances, chances], 1), chosen=(chances > 0.5) * 1)
    scored = SimpleNamespace(model=model, rival=None, truth=np.array([0, 0, 0, 1, 1, 1]))
    errors = VIEWS["two classes"].errors(scored)
    assert np.argsort(-errors).tolist() == [0, 4, 1, 3, 2, 5]
    assert (errors > 0).tolist() == [True] * 5 + [False]
