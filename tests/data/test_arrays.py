"""Arrays and tensors as data give what the same samples give as nested lists."""

import numpy as np
import pytest
import torch

import hiernn
from hiernn import HiernnError
from tests.data.helpers import decoded, load

BACKWARDS = ["features", "inner", "outer", "batch"]
NAMES = {"inputs": ["x", "kind", "age"], "target": "y"}


def padded(samples=12):
    """The arrays, with NaN for padding, and the same samples as records."""
    draw = np.random.default_rng(0)
    groups, items = draw.integers(1, 5, samples), draw.integers(1, 6, (samples, 4))
    x, kind = draw.normal(size=(samples, 4, 5, 3)), draw.choice(list("abc"), (samples, 4))
    age, y = draw.normal(40, 9, samples), np.arange(samples) % 2
    items[np.arange(4) >= groups[:, None]] = 0
    x[np.arange(5) >= items[..., None]] = np.nan
    records = [
        {
            "x": [x[at, group, : items[at, group]].tolist() for group in range(groups[at])],
            "kind": kind[at, : groups[at]].tolist(),
            "age": age[at],
            "y": y[at],
        }
        for at in range(samples)
    ]
    return {"x": x, "kind": kind, "age": age, "y": y, "groups": groups, "items": items}, records


@pytest.mark.parametrize("lengths", [["groups", "items"], "items"])
@pytest.mark.parametrize("form", ["arrays", "tensors", "file"])
@pytest.mark.parametrize("axes", [[], BACKWARDS, ["batch", "features", "inner", "outer"]])
def test_padding_is_dropped_in_any_order_of_axes(axes, form, lengths):
    arrays, records = padded()
    if axes == BACKWARDS:
        arrays = {name: array.T.copy() for name, array in arrays.items()}
    elif axes:
        arrays["x"] = arrays["x"].transpose(0, 3, 2, 1).copy()
    if form == "tensors":
        arrays["x"] = torch.tensor(arrays["x"], requires_grad=True)
        arrays["items"] = torch.tensor(arrays["items"])
    elif form == "file":
        np.savez("data.npz", **arrays)
    data = load("data.npz" if form == "file" else arrays, axes=axes, lengths=lengths, **NAMES)
    assert decoded(data) == decoded(load(records, **NAMES))


def test_the_axes_say_whether_the_last_is_a_vector():
    counts = np.arange(120).reshape(4, 2, 5, 3) % 7
    vectors = load(counts, inputs="x", axes=BACKWARDS[::-1]).schema
    assert (vectors.levels, vectors.field_specs[0].size) == (2, 3)
    assert load(counts[..., 0] / 3, inputs="x", axes=["batch", "outer", "inner"]).schema.levels == 2


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({"groups": np.full(12, 5)}, {"lengths": "groups"}, "'groups' has 5, .* from 0 to 4"),
        ({"groups": np.full(12, 1.5)}, {"lengths": "groups"}, "'groups' has 1.5"),
        ({"items": np.ones((12, 3))}, {"lengths": "items"}, r"'items' have the shape \(3,\)"),
        ({}, {"lengths": [3, 4]}, "Give the arrays by name"),
        ({"y": np.ones(3)}, {}, "number of samples.*data.axes"),
        ({}, {"axes": ["batch", "inner"]}, "data.axes names 2 axes"),
        ({}, {"axes": ["outer", "inner"]}, "one of them is batch"),
    ],
)
def test_what_does_not_fit_is_refused(changes, keys, message):
    with pytest.raises(HiernnError, match=message):
        load(padded()[0] | changes, **keys, **NAMES)


def test_the_keys_are_refused_for_records():
    with pytest.raises(HiernnError, match="are for arrays"):
        load(padded()[1], lengths="groups", **NAMES)


def test_a_model_trains_on_arrays_and_predicts_for_them():
    arrays, records = padded()
    arrays = {name: array.T for name, array in arrays.items()}
    quick = "model=small trainer.max_epochs=1 data.val_fraction=0 report=false"
    model = hiernn.load(hiernn.train(quick, data=arrays, axes=BACKWARDS, lengths="items", **NAMES))
    assert model.predict(arrays) == model.predict(records)
    with pytest.raises(HiernnError, match=r"data\.lengths names the array 'items'"):
        model.predict(arrays["x"])

    dense = torch.randn(8, 2, 4, 3, dtype=torch.bfloat16)
    run = hiernn.train(quick, data=dense, labels=torch.arange(8) % 2, inputs="x", target="y")
    model = hiernn.load(run)
    assert model.predict(dense) == model.predict([{"x": one.tolist()} for one in dense])
