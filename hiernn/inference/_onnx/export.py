"""A trained model as one ONNX file."""

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hiernn._files import replacing
from hiernn.errors import HiernnError, abridge
from hiernn.inference._model import reading_keys
from hiernn.inference._onnx.crf import crf_outputs
from hiernn.inference._onnx.forward import forward
from hiernn.inference._onnx.graph import Graph, Grid, Value, onnx
from hiernn.inference._onnx.heads import top_classes, top_items, wait_chances
from hiernn.inference._onnx.runtime import BACKTEST, METADATA, offsets_name, output_name
from hiernn.inference._trained import TrainedModel
from hiernn.migrations import FORMAT_VERSION
from hiernn.nn import Head, ItemHead, SetHead
from hiernn.tasks import NextItemTask, NumberTask, Task, WaitTask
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
    # Calibration takes class weights out of the probabilities. A second output says what they choose.
    if task.calibration and task.weights is not None:
        path = graph.op("ArgMax", graph.op("Mul", chances, task.weights), axis=1, keepdims=0)
    return outputs | ({"chosen": _Output(path, np.int64, ())} if path else {})


def _of_set(graph: Graph, logits: Value, task: Task, head: Head) -> dict[str, _Output]:
    op, shape = graph.op, (task.target.outputs,)
    chances = op("Sigmoid", _calibrated(graph, logits, task))
    outputs = {"outputs": _Output(chances, np.float32, shape)}
    if task.calibration and task.weights is not None:
        chosen = op("GreaterOrEqual", op("Mul", chances, task.weights), op("Sub", 1.0, chances))
        outputs["chosen"] = _Output(chosen, np.bool_, shape)
    return outputs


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


def export_onnx(checkpoint: Checkpoint, path: Path) -> None:
    # Reading the settings runs no code, and a model that names any is refused next.
    schema, settings = checkpoint.schema, checkpoint.model_settings(trust_code=True)
    unexportable = {
        "task=next_token": schema.predicts_next and not schema.has_labels,
        "task=pretrain": schema.is_pretraining,
    }
    if obstacles := [key for key, is_used in unexportable.items() if is_used] + settings.plugins:
        raise HiernnError(f"The ONNX export cannot express {abridge(obstacles)}.")
    model = _model_of(checkpoint.refit or checkpoint)
    if checkpoint.refit and (until := checkpoint.refit_until) is not None:
        backtest = base64.b64encode(_model_of(checkpoint).SerializeToString()).decode()
        entry = json.dumps({"until": until, "model": backtest})
        model.metadata_props.add(key=BACKTEST, value=entry)
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _model_of(checkpoint: Checkpoint) -> "onnx.ModelProto":
    schema = checkpoint.schema
    graph, trained = Graph(), TrainedModel(checkpoint, trust_code=False)
    for name, logits in forward(graph, trained.network).items():
        task, head = trained.tasks[name], trained.network.heads[name]
        outputs = OUTPUTS[task.target.kind](graph, logits, task, head)
        for kind, (value, dtype, row_shape) in outputs.items():
            graph.output(output_name(kind, name, schema), value, dtype, *row_shape)
    model = graph.model()
    own = {
        "format_version": FORMAT_VERSION,
        "schema": schema.model_dump(mode="json"),
        "reading": reading_keys(checkpoint.config["data"], schema),
        "profile": {what: one.model_dump() for what, one in checkpoint.profile.items()},
    }
    onnx.helper.set_model_props(model, {METADATA: json.dumps(own)})
    onnx.checker.check_model(model)
    return model
