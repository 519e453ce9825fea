"""A wait's distribution and its metrics, against loops and scikit-survival."""

import numpy as np
import pytest
import torch
from sksurv.metrics import brier_score, concordance_index_censored
from sksurv.nonparametric import cumulative_incidence_competing_risks, kaplan_meier_estimator
from sksurv.util import Surv

from hiernn.data import WaitBins
from hiernn.tasks import Hazards, Predictions, Weights, kaplan_meier
from hiernn.tasks._survival_metrics import SurvivalMetrics
from hiernn.tasks._task import unknown_places
from hiernn.tasks._waits import OF_HISTORIES, OF_ITEMS


def drawn(count, decimals=6):
    draw = np.random.default_rng(0)
    waits, ends = (draw.exponential(mean, count).round(decimals) + 1 for mean in (5, 8))
    return np.minimum(waits, ends).astype(np.float32), np.where(
        waits <= ends, draw.integers(2, size=count), -1
    )


def test_with_no_inputs_the_chances_are_near_aalen_johansens():
    waits, kinds = drawn(20_000)
    bins = WaitBins.of(waits, kinds, 32)
    times, expected = cumulative_incidence_competing_risks(kinds + 1, waits)
    found = Hazards(bins, OF_HISTORIES).chances(torch.zeros(1, len(bins.usual))).numpy()
    for span in (2, 4, 9):
        assert bins.by(found, span)[0] == pytest.approx(
            expected[1:, times.searchsorted(span)], abs=0.01
        )


def test_the_likelihood_follows_from_the_chances():
    waits, kinds = drawn(300)
    hazards = Hazards(bins := WaitBins.of(waits, kinds, 8), OF_HISTORIES)
    outputs = torch.randn(len(waits), len(bins.usual), dtype=torch.float64)
    chances, label = hazards.chances(outputs), (torch.from_numpy(waits), torch.from_numpy(kinds))
    torch.testing.assert_close(hazards.outputs_of(chances), outputs, atol=1e-5, rtol=0)
    found = (-hazards.losses(outputs, *label) - hazards.log_widths(*label)).exp()
    for row, (wait, kind) in enumerate(zip(waits.tolist(), kinds, strict=True)):
        now, before = (bins.by(chances[[row]].numpy(), time)[0] for time in (wait, wait - 1e-7))
        assert found[row] == pytest.approx(
            1 - now.sum() if kind < 0 else (now - before)[kind] / 1e-7, rel=1e-3
        )
    medians = bins.quantiles(chances.numpy(), 0.5)
    assert (np.isnan(medians) == (bins.by(chances.numpy(), bins.edges[-1]).sum(1) < 0.5)).all()
    for row in np.flatnonzero(~np.isnan(medians)):
        assert bins.by(chances[[row]].numpy(), medians[row]).sum() == pytest.approx(0.5)


def test_the_density_adds_up_to_one_beyond_the_last_edge_too():
    hazards = Hazards(WaitBins(edges=[1, 3], usual=[0.2, 0.5]), OF_ITEMS)
    waits = torch.logspace(-5, 6, 20_000, dtype=torch.float64)
    label = waits, torch.zeros_like(waits)
    densities = (
        -hazards.losses(torch.zeros(len(waits), 2), *label) - hazards.log_widths(*label)
    ).exp()
    assert torch.trapezoid(densities, waits).item() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("decimals", [0, 6])
def test_the_metrics_equal_scikit_survivals(decimals):
    (waits, kinds), span = drawn(700, decimals), 5.5
    risks = (np.random.default_rng(1).random(len(waits)) / waits).round(2)
    table = Predictions(
        [], unknown_places(len(waits)), np.column_stack([waits, kinds]), values=risks[:, None]
    )
    metric, is_even = (
        SurvivalMetrics(WaitBins(edges=[span], usual=[0.5]), span),
        np.arange(len(waits)) % 2 == 0,
    )
    weights = Weights(np.arange(len(waits)) % 4, np.array([[1, 1, 1, 1], [1, 0, 1, 0.0]]))
    for rows in (slice(300), slice(300, None)):
        metric.update(table.where(rows), weights.where(rows))
    found, has_come = metric.compute(), (kinds >= 0) & (waits <= span)
    for figure, rows in zip(found["c_index"], (slice(None), is_even), strict=True):
        assert figure == pytest.approx(
            concordance_index_censored(has_come[rows], waits[rows], risks[rows])[0]
        )
    outcomes = Surv.from_arrays(kinds >= 0, waits)
    assert found["brier"][0] == pytest.approx(
        brier_score(outcomes, outcomes, 1 - risks, span)[1][0]
    )
    np.testing.assert_allclose(
        kaplan_meier(waits, kinds >= 0), kaplan_meier_estimator(kinds >= 0, waits)
    )


@pytest.mark.parametrize("values", [(7,), (12, 24, 36), (0, 10)])
def test_a_wait_that_is_always_one_of_a_few_values_is_predicted_as_one(values):
    waits = np.repeat(values, 200).astype(np.float32)
    bins = WaitBins.of(waits, np.zeros(len(waits), np.int64), 16)
    shares = (np.arange(len(values)) + 0.5) / len(values)
    found = bins.quantiles(np.tile(bins.usual, (len(values), 1)), shares)
    assert found == pytest.approx(values, rel=0.01, abs=0.1)
