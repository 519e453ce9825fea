"""The kernel checks no bounds, so whatever holds its indices is checked as it loads."""

import copy
import json
import math
from functools import reduce
from operator import getitem

import onnx
import pytest
import torch

import hiernn
from hiernn import HiernnError
from hiernn.cli import main
from hiernn.data import DataModule, Schema
from tests.future.events import JOB, make_events

PER_GROUP = ["data.inputs=page,amount,time", "data.target=channel", "model.causal=true"]


def with_value(stored, path, value):
    changed = copy.deepcopy(stored)
    reduce(getitem, path[:-1], changed)[path[-1]] = value
    return changed


def test_every_wrong_index_in_a_schema_is_refused():
    keys = {
        "levels": "customer",
        "order_by": "time",
        "inputs": ["page", "amount", "time", "country"],
    }
    data = DataModule(train=make_events(0), target="channel", summaries=True, **keys)
    stored, summaries = data.schema.model_dump(mode="json"), data.schema.summaries
    assert Schema.model_validate(stored).summaries == summaries
    kinds = {
        (column.statistic, type(column.category)): n for n, column in enumerate(summaries.columns)
    }
    recent, share, match = kinds["recent_count", int], kinds["share", int], kinds["count", str]
    matched = summaries.columns[match].source
    crossed = next(
        n for n, one in enumerate(summaries.sources) if one.amount and one.key is not None
    )
    for *path, value in [
        ("is_per_group", False),
        ("clock", 0),
        ("clock", 99),
        ("half_lives", []),
        ("half_lives", 0, 0),
        ("columns", []),
        ("sources", 0, "categories", 0),
        ("sources", matched, "categories", 2),
        ("sources", matched, "categories", 10**12),
        ("sources", matched, "key", None),
        ("sources", matched, "key", 3),
        ("sources", crossed, "amount", [1, 1]),
        ("sources", crossed, "amount", [-1, 0]),
        ("columns", 0, "source", 99),
        ("columns", 0, "source", -1),
        ("columns", 0, "category", 10**9),
        ("columns", 0, "category", -1),
        ("columns", 0, "category", "page"),
        ("columns", match, "category", "amount"),
        ("columns", 0, "statistic", "median"),
        ("columns", recent, "detail", 5),
        ("columns", recent, "detail", -1),
        ("columns", share, "detail", 4),
        ("columns", -1, "knots", []),
        ("columns", -1, "scores", [0.0]),
        ("columns", 0, "knots", 0, 1e9),
        ("columns", 0, "scores", 0, math.nan),
    ]:
        with pytest.raises(ValueError, match="summaries do not fit"):
            Schema.model_validate(with_value(stored, ["summaries", *path], value))


def test_a_damaged_checkpoint_export_or_stream_state_is_refused():
    events = make_events(0)
    events.to_csv("events.csv", index=False)
    run, path = hiernn.train([*JOB, *PER_GROUP]), ["schema", "summaries", "columns", 0, "category"]
    content = torch.load(run.best_checkpoint)
    torch.save(with_value(content, ["hiernn", *path], 10**9), "edited.ckpt")
    with pytest.raises(HiernnError, match=r"edited\.ckpt is damaged"):
        hiernn.load("edited.ckpt")

    assert main(["export", f"checkpoint={run.path}", "output=model.onnx"]) == 0
    exported = onnx.load("model.onnx")
    (entry,) = exported.metadata_props
    entry.value = json.dumps(with_value(json.loads(entry.value), path, 10**9))
    onnx.save(exported, "edited.onnx")
    with pytest.raises(HiernnError, match=r"edited\.onnx is damaged"):
        hiernn.load_onnx("edited.onnx")

    model = hiernn.load(run)
    stream = model.stream(state=model.stream().state_dict())
    stream.update(events.dropna()[:1])
    state = stream.state_dict()
    assert model.stream(state=state).state_dict() == state
    for *place, value in [([],), (0, 0, -1), (0, -1, 10**9), (0, 0, 0.5), (1, []), (2, [math.nan])]:
        with pytest.raises(HiernnError, match="its summaries do not fit"):
            model.stream(state=with_value(state, ["carried", "summaries", *place], value))
