"""Every pool and every form of field has all of its parts."""

import json
import subprocess
import sys
from typing import get_args, get_type_hints

import numpy as np
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from hiernn import Batch, FieldSpec, HiernnError, Ragged
from hiernn.inference._onnx import forward as onnx_forms
from hiernn.inference._onnx.graph import Graph
from hiernn.nn import (
    FORMS,
    POOLS,
    Bridge,
    HierarchicalRNN,
    LevelSpec,
    PoolName,
    advance,
    frozen,
    restore_carried,
)

GROUPS = [[1, 2], [], [3], [4, 5, 6]]


def model_with(pool, *, bidirectional=False):
    inner = LevelSpec(hidden_size=5, pool=pool, num_layers=2, bidirectional=True)
    outer = LevelSpec(hidden_size=4, pool=pool, num_layers=2, bidirectional=bidirectional)
    return HierarchicalRNN([FieldSpec("x", "token", 9)], 3, [outer, inner]).eval()


def batch_of(*samples):
    ragged = Ragged.from_lists(samples, levels=2, dtype=torch.int64)
    return Batch({"x": ragged.values}, ragged.offsets)


def exported(model):
    graph = Graph()
    graph.output("outputs", onnx_forms.forward(graph, model)["target"], np.float32, 3)
    return graph.model()


def test_the_tables_hold_the_same_kinds():
    assert set(POOLS) == set(get_args(PoolName)) == set(onnx_forms.POOLS)
    kinds = get_args(get_type_hints(FieldSpec)["kind"])
    assert set(FORMS) == set(kinds) == set(onnx_forms.FORMS)


@pytest.mark.parametrize("prepare", [frozen, lambda model: model])
@pytest.mark.parametrize("pool", POOLS)
@torch.no_grad()
def test_the_running_form_equals_the_batch_form_across_saves(pool, prepare):
    model, carried, seen = model_with(pool), {}, []
    running = prepare(model)
    for groups in ([], GROUPS[:1], [], GROUPS[1:3], GROUPS[3:]):
        seen += groups
        logits, carried = advance(running, batch_of(groups), carried)
        assert_close(logits["target"], model(batch_of(seen)))
        saved = json.dumps({name: [part.tolist() for part in carried[name]] for name in carried})
        assert_close(restore_carried(json.loads(saved)), carried, atol=0, rtol=0)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("pool", POOLS)
@torch.no_grad()
def test_the_onnx_form_equals_the_batch_form(pool, bidirectional):
    model, batch = model_with(pool, bidirectional=bidirectional), batch_of(GROUPS, [], GROUPS[2:])
    file = exported(model)
    inputs = {f"offsets/{depth}": offsets.numpy() for depth, offsets in enumerate(batch.offsets)}
    session = onnxruntime.InferenceSession(file.SerializeToString())
    (logits,) = session.run(None, inputs | {"ids/x": batch.fields["x"].numpy()})
    assert_close(torch.from_numpy(logits), model(batch))
    names = [node.name for node in file.graph.node]
    assert all(names)
    assert len(set(names)) == len(names)


def test_an_unknown_kind_is_an_error(monkeypatch):
    with pytest.raises(HiernnError, match=r"no pool 'maen'\. Did you mean 'mean'"):
        Bridge("maen")
    with pytest.raises(HiernnError, match="no pool 'median'"):
        restore_carried({"median": [[0.0]]})
    with pytest.raises(HiernnError, match="no kind of field 'tokens'"):
        HierarchicalRNN([FieldSpec("x", "tokens", 9)], 3)
    monkeypatch.delitem(onnx_forms.POOLS, "first")
    with pytest.raises(HiernnError, match="cannot express 'first'"):
        exported(model_with("first"))


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("token", (torch.tensor([1]), torch.tensor([0, 1])), "should be one tensor"),
        ("bag", torch.tensor([1, 2]), "should be a pair"),
        ("measurement", (torch.tensor([1, 2]), torch.zeros(2, 2)), r"shape \(1,\), but has \(2,\)"),
    ],
)
def test_values_in_another_form_are_refused(kind, values, message):
    model = HierarchicalRNN([FieldSpec("x", kind, 9)], 3, [LevelSpec()])
    with pytest.raises(HiernnError, match=message):
        model(Batch({"x": values}, ([0, 1],)))


def test_numba_is_loaded_only_when_a_kernel_runs():
    script = (
        "import sys, torch, hiernn.nn; hiernn.nn.HierarchicalRNN(2, 2, backend='torch')"
        "(torch.ones(1, 1, 1, 2)); assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
