"""A trained model as one ONNX file."""

import base64
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hiernn._files import replacing
from hiernn.data import Target, WaitTarget
from hiernn.errors import HiernnError, abridge
from hiernn.inference._ensemble import torch_model
from hiernn.inference._joint import own_columns
from hiernn.inference._members import refits_of
from hiernn.inference._onnx.crf import crf_outputs
from hiernn.inference._onnx.forward import forward
from hiernn.inference._onnx.graph import Graph, Grid, Value, onnx
from hiernn.inference._onnx.heads import top_classes, top_items, wait_chances
from hiernn.inference._onnx.runtime import (
    BACKTEST,
    METADATA,
    TOP_K_INPUT,
    offsets_name,
    output_name,
    scopes_of,
)
from hiernn.inference._trained import TorchModel
from hiernn.migrations import FORMAT_VERSION
from hiernn.nn import Head, ItemHead, SetHead
from hiernn.tasks import ClassTask, NextItemTask, NumberTask, Task, WaitTask
from hiernn.training import Checkpoint


class _Output(NamedTuple):
    value: Value
    dtype: type
    row_shape: tuple[int | str, ...]


def _of_class(graph: Graph, logits: Value, task: Task, head: Head) -> dict[str, _Output]:
    path = None
    if head.crf:
        logits, path = crf_outputs(Grid(graph, offsets_name(head.depth - 1)), head.crf, logits)
    chances = graph.op("Softmax", _calibrated(graph, logits, task))
    outputs = {"outputs": _Output(chances, np.float32, (task.target.outputs,))}
    return outputs | ({"chosen": _Output(path, np.int64, ())} if path else {})


def _of_set(graph: Graph, logits: Value, task: Task, head: Head) -> dict[str, _Output]:
    chances = graph.op("Sigmoid", _calibrated(graph, logits, task))
    return {"outputs": _Output(chances, np.float32, (task.target.outputs,))}


def _weighed(graph: Graph, chances: Value, task: Task) -> dict[str, _Output]:
    """Calibration takes class weights out of the probabilities. A second output says what they choose."""
    if not task.calibration or task.weights is None:
        return {}
    op, weighed = graph.op, graph.op("Mul", chances, task.weights)
    if isinstance(task, ClassTask):
        return {"chosen": _Output(op("ArgMax", weighed, axis=1, keepdims=0), np.int64, ())}
    chosen = op("GreaterOrEqual", weighed, op("Sub", 1.0, chances))
    return {"chosen": _Output(chosen, np.bool_, (task.target.outputs,))}


def _of_next_set(graph: Graph, queries: Value, task: Task, head: Head) -> dict[str, _Output]:
    assert isinstance(head.output, SetHead)
    return _ranked(*top_classes(graph, head.output, queries))


def _of_next_item(graph: Graph, queries: Value, task: Task, head: Head) -> dict[str, _Output]:
    assert isinstance(task, NextItemTask)
    (own,) = (module for module in head.modules() if isinstance(module, ItemHead))
    ways = range(1 if task.is_within else own.ways)
    chances, classes, waits = top_items(graph, own, queries, ways, task.hazards)
    details = {"details": _Output(waits, np.float32, ("bins",))} if waits else {}
    return _ranked(chances, classes) | details


def _ranked(chances: Value, classes: Value) -> dict[str, _Output]:
    return {
        "outputs": _Output(chances, np.float32, ("k",)),
        "classes": _Output(classes, np.int64, ("k",)),
    }


def _of_number(graph: Graph, logits: Value, task: Task, head: Head) -> dict[str, _Output]:
    assert isinstance(task, NumberTask)
    logits = graph.op("Cast", _calibrated(graph, logits, task), to=onnx.TensorProto.DOUBLE)
    op, target, size = graph.op, task.target, task.target.outputs
    if task.has_log_logits:
        numbers = op("Mul", op("Exp", logits), target.centers)
    else:
        numbers = op("Add", op("Mul", logits, target.scales), target.centers)
    parts = {"outputs": (graph.cut(numbers, 0, size, 1), size)}
    if count := len(task.shares):
        negated = op("Neg", graph.cut(numbers, size, axis=1))
        rising = op("Neg", graph.top(negated, op("Identity", [count]))[0])
        parts["details"] = op("Sub", rising, [task.offset]), count
    if task.is_never_negative:
        parts = {name: (op("Max", value, [0.0]), width) for name, (value, width) in parts.items()}
    return {name: _Output(value, np.float64, (width,)) for name, (value, width) in parts.items()}


def _of_wait(graph: Graph, logits: Value, task: Task, head: Head) -> dict[str, _Output]:
    assert isinstance(task, WaitTask)
    chances = wait_chances(graph, task.hazards, _calibrated(graph, logits, task))
    return {"outputs": _Output(chances, np.float32, (task.target.outputs,))}


def _calibrated(graph: Graph, logits: Value, task: Task) -> Value:
    if not task.calibration:
        return logits
    shifts = np.array(task.calibration.shifts, np.float32)
    return graph.op("Add", graph.op("Mul", logits, np.float32(task.calibration.scale)), shifts)


# For each kind of target that can be exported: the graph's outputs, from its logits.
OUTPUTS: dict[str, Callable[[Graph, Value, Task, Head], dict[str, _Output]]] = {
    "class": _of_class,
    "set": _of_set,
    "next_set": _of_next_set,
    "next_item": _of_next_item,
    "wait": _of_wait,
    "number": _of_number,
}


def _mean(
    graph: Graph, each: Sequence[dict[str, _Output]], targets: Sequence[Target], joint: Target
) -> dict[str, _Output]:
    """An ensemble's outputs, from those of each member and its target."""
    op = graph.op

    def mean(terms: Iterable[Value], dtype: type) -> Value:
        return op("Div", op("Sum", *terms), np.array(len(each), dtype))

    first = each[0]["outputs"]
    chances = mean(map(partial(_in_joint_columns, graph, joint), each, targets), first.dtype)
    if "classes" in each[0]:
        return _ranked(*graph.top(chances, graph.input(TOP_K_INPUT, np.int64)))
    outputs = {"outputs": _Output(chances, first.dtype, (joint.outputs,))}
    if details := each[0].get("details"):
        terms = (own["details"].value for own in each)
        outputs["details"] = details._replace(value=mean(terms, details.dtype))
    return outputs


def _in_joint_columns(
    graph: Graph, joint: Target, outputs: dict[str, _Output], own: Target
) -> Value:
    op, values = graph.op, outputs["outputs"].value
    if classes := outputs.get("classes"):  # The member has ranked all of them.
        values = op("ScatterElements", values, classes.value, values, axis=1)
    if isinstance(own, WaitTarget) and isinstance(joint, WaitTarget):
        matrix = own.bins.rebinned(np.eye(own.outputs), joint.bins.edges)
        return op("MatMul", values, matrix.astype(np.float32))
    if own.classes == joint.classes:
        return values
    return op("Gather", op("Pad", values, [0, 0, 0, 1]), own_columns(own, joint), axis=1)


def export_onnx(members: Sequence[Checkpoint], path: Path) -> None:
    """Several members become one graph, whose outputs are their mean."""
    for member in members:
        # Reading the settings runs no code, and a model that names any is refused next.
        schema, plugins = member.schema, member.model_settings(trust_code=True).plugins
        unexportable = {
            "task=next_token": schema.predicts_next and not schema.has_labels,
            "task=pretrain": schema.is_pretraining,
            "an ensemble with task.timed": len(members) > 1 and member.config["task"]["timed"],
        }
        if obstacles := [key for key, is_used in unexportable.items() if is_used] + plugins:
            raise HiernnError(f"The ONNX export cannot express {abridge(obstacles)}.")
    refits, until = refits_of(members)
    model = _model_of(torch_model(refits, trust_code=False))
    if until is not None and any(member.refit for member in members):
        backtest = _model_of(torch_model(members, trust_code=False)).SerializeToString()
        entry = json.dumps({"until": until, "model": base64.b64encode(backtest).decode()})
        model.metadata_props.add(key=BACKTEST, value=entry)
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _model_of(trained: TorchModel) -> "onnx.ModelProto":
    graph, members, by_target = Graph(), trained.members, defaultdict(list)
    for member, scope in zip(members, scopes_of(members), strict=True):
        graph.scope = scope
        for name, logits in forward(graph, member.network).items():
            task, head = member.tasks[name], member.network.heads[name]
            by_target[name].append(OUTPUTS[task.target.kind](graph, logits, task, head))
    graph.scope = ""
    for name, each in by_target.items():
        task, targets = trained.tasks[name], [member.tasks[name].target for member in members]
        outputs = _mean(graph, each, targets, task.target) if len(members) > 1 else each[0]
        outputs |= _weighed(graph, outputs["outputs"].value, task)
        for kind, (value, dtype, row_shape) in outputs.items():
            graph.output(output_name(kind, name, trained.schema), value, dtype, *row_shape)
    model, own = graph.model(), {"format_version": FORMAT_VERSION, **_how_it_reads(trained)}
    if len(members) > 1:
        own["members"] = list(map(_how_it_reads, members))
    onnx.helper.set_model_props(model, {METADATA: json.dumps(own)})
    onnx.checker.check_model(model)
    return model


def _how_it_reads(model: TorchModel) -> dict[str, object]:
    profile = {what: one.model_dump() for what, one in model.profile.items()}
    schema = model.schema.model_dump(mode="json")
    return {"schema": schema, "reading": model.reading, "profile": profile}
