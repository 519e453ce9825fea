"""A number's embedding is linear between its knots."""

import numpy as np
import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.nn import FORMS
from hiernn.ragged import FieldSpec
from tests.future.events import JOB, QUESTION, make_events

KNOTS = (-1.0, 0.0, 0.5, 3.0)


def embedded(form, rows):
    return form(torch.tensor(rows), None).expanded().detach().numpy()


def test_a_number_mixes_its_two_knots_and_goes_on_past_the_ends():
    form = FORMS["number"](FieldSpec("x", "number", 1, knots=(KNOTS,)), 3, 0)
    at_knots, numbers = embedded(form, [[knot] for knot in KNOTS]), np.linspace(-1, 3, 17)
    expected = np.stack([np.interp(numbers, KNOTS, feature) for feature in at_knots.T], 1)
    np.testing.assert_allclose(embedded(form, numbers[:, None].tolist()), expected, atol=1e-6)
    beyond = [2 * at_knots[0] - at_knots[1], 2 * at_knots[3] - at_knots[2]]
    np.testing.assert_allclose(embedded(form, [[-2.0], [5.5]]), beyond, atol=1e-6)
    assert np.linalg.matrix_rank(at_knots[1:] - at_knots[0]) == 3


def test_a_missing_number_has_a_vector_of_its_own():
    form = FORMS["number"](FieldSpec("x", "number", 2, knots=(KNOTS,)), 3, 0)
    median, missing, also_missing = embedded(form, [[0.0, 0], [0, 1], [2, 1]])
    np.testing.assert_allclose(missing, also_missing, atol=1e-6)
    assert not np.allclose(missing, median)


@pytest.mark.parametrize("knots", [((0.0, 1.0), KNOTS, (-2.0, 0.0, 2.0)), ((0, 1),) * 3])
def test_several_numbers_give_the_sum_of_their_own_vectors(knots):
    form = FORMS["number"](FieldSpec("x", "number", 6, knots=knots), 3, 0)
    rows = torch.cat([3 * torch.randn(40, 3), torch.rand(40, 3).round()], 1)
    rows[0] = torch.tensor([0, 0, torch.nan, 0, 0, 0])
    expected = torch.zeros(40, 3)
    for column, steps in enumerate(form.steps.split([len(own) + 1 for own in knots])):
        at = torch.tensor(knots[column])
        ramps = (rows[:, column, None] - at[:-1]) / at.diff()
        ramps[:, 1:].clamp_(min=0)
        ramps[:, :-1].clamp_(max=1)
        expected += steps[-1].where(rows[:, 3 + column, None] > 0, steps[0] + ramps @ steps[1:-1])
    found = form(rows, None).expanded()
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("knots", [(), ((1.0,),), ((1.0, 1.0),), ((2.0, 1.0),)])
def test_knots_that_do_not_rise_are_refused(knots):
    with pytest.raises(HiernnError, match="two or more rising knots"):
        FORMS["number"](FieldSpec("x", "number", 1, knots=knots), 3, 0)


@pytest.mark.parametrize(
    ("setting", "size"), [("model.number_size=5", 5), ("model.number_size=0", 1)]
)
def test_a_number_reaches_the_rnn_with_its_size(setting, size):
    make_events(0).to_csv("events.csv", index=False)
    run = hiernn.train([*JOB, *QUESTION, "data.inputs=page,time", setting])
    assert hiernn.load(run).network.levels[1].rnn.input_size == 8 + size


def test_knots_that_half_precision_cannot_tell_apart_give_finite_vectors():
    form = FORMS["number"](FieldSpec("x", "number", 1, knots=((0.0, 4.0, 4.01),)), 3, 0).bfloat16()
    assert form(torch.tensor([[4.0], [4.5]]).bfloat16(), None).expanded().isfinite().all()
