"""Checks that every kind of field and of target must pass."""

import json

import numpy as np
import pytest

from hiernn.data import TARGETS, Schema
from hiernn.data._fields import FIELDS
from hiernn.inference._onnx.export import OUTPUTS
from hiernn.tasks._registry import TASKS
from tests.data.helpers import load
from tests.inference.cases import patients

INPUTS = [
    f"visits.{name}" for name in ("codes", "values", "drugs", "date", "place", "note", "kind")
]


def every_kind(**settings):
    pair = ["visits.codes", "visits.values"]
    return load(patients(30, 0), inputs=INPUTS, name_value=pair, calendar="visits.date", **settings)


def with_cutoffs():
    rows = [{"who": day % 3, "day": f"2024-01-{day:02}"} for day in range(1, 29)]
    future = {"target": "wait", "horizon": "3d"}
    return load(rows, levels="who", order_by="day", inputs="day", future=future, val_fraction=0.1)


@pytest.mark.parametrize(
    "kind", [kind for kind in FIELDS if kind.key != "embed"]
)  # It needs a model.
def test_each_kind_of_field_gives_the_arrays_of_its_spec_and_reads_them_back(kind):
    data = (
        every_kind(spelling="visits.kind") if kind.key else with_cutoffs()
    )  # No key declares what cutoffs add.
    train, specs = data.datasets["train"], data.schema.field_specs
    arrays = train.holding(train.load()).batch()
    fields = [pair for pair in zip(data.schema.fields, specs, strict=True) if type(pair[0]) is kind]
    assert fields
    for field, spec in fields:
        assert len(field.readable(arrays.fields[spec.name])) == arrays.bounds(spec.depth)[-1]
        assert field.describe()
        assert kind.model_validate_json(field.model_dump_json()).model_dump() == field.model_dump()


def test_each_kind_of_field_gives_back_the_values_that_it_read():
    data, visits = every_kind(val_fraction=0), patients(30, 0)[4]["visits"]
    everyone = data.datasets["train"].load()
    sample = everyone.select(np.array([everyone.ids().index("4")])).load()
    found = []
    for owner, field in data.schema.owners.items():
        dictionary = sample.dictionaries.get(f"{owner}.codes", [])
        found += field.originals(sample.parts(owner), dictionary).items()
    expected = {
        "codes": [code for visit in visits for code in visit["codes"]],
        "values": [value for visit in visits for value in visit["values"]],
        "drugs": [list(map(str, visit["drugs"])) for visit in visits],
        "place": [pytest.approx(visit["place"]) for visit in visits],
        **{name: [visit[name] for visit in visits] for name in ("date", "kind")},
    }
    assert [name for name, _ in found].count("visits.date") == 2  # Its calendar has it too.
    assert {name for name, _ in found} == set(INPUTS)
    for name, values in found:
        assert name == "visits.note" or values == expected[name.removeprefix("visits.")]


@pytest.mark.parametrize(
    ("target", "kind"), [("sick", "class"), ("tags", "set"), ("cost", "number")]
)
def test_a_schema_is_plain_data_that_reads_back_whole(target, kind):
    schema = every_kind(target=target, target_kind=kind).schema
    stored = json.loads(json.dumps(schema.model_dump(mode="json")))
    assert Schema.model_validate(stored).model_dump() == schema.model_dump()


def test_nothing_fitted_is_left_in_the_key_of_a_store():
    one, other = (
        every_kind(target="cost", target_kind="number", val_fraction=0.5, seed=seed).schema
        for seed in (0, 1)
    )
    assert one.model_dump() != other.model_dump()
    assert one.unfitted().model_dump() == other.unfitted().model_dump()


def test_each_kind_of_target_has_a_task_and_an_onnx_form():
    assert TARGETS.keys() == TASKS.keys()
    # A model that predicts only its own inputs is not exported.
    assert OUTPUTS.keys() == {
        kind for kind, target in TARGETS.items() if target.has_column or target.is_sampled
    }


def test_a_schema_tells_what_was_fitted():
    records = [{"x": ["a", "b", "b"], "n": [1.5, 2.5, 3.5], "y": y} for y in "pqq"]
    schema = load(records, inputs=["x", "n"], target="y", vectors=False).schema
    names, numbers = schema.fitted
    assert (names.vocabulary, names.centers) == (["b", "a"], [])
    assert (numbers.vocabulary, numbers.centers) == ([], [2.5])
    assert (schema.labelled, schema.class_counts) == (3, [1, 2])
