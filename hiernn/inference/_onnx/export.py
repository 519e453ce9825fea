"""A trained model as one ONNX file."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from hiernn._files import replacing
from hiernn.data import NumberLoss, Target
from hiernn.errors import HiernnError, abridge
from hiernn.inference._onnx.forward import forward
from hiernn.inference._onnx.graph import Graph, Value, onnx
from hiernn.inference._onnx.next_set import add_ranking
from hiernn.inference._onnx.runtime import METADATA, output_name
from hiernn.inference._records import reading_keys
from hiernn.inference._trained import load_network, tasks_of
from hiernn.migrations import FORMAT_VERSION
from hiernn.nn import SetHead
from hiernn.training import Checkpoint, Task, TaskSettings


def _in_units(graph: Graph, logits: Value, target: Target, task: TaskSettings) -> Value:
    wide = graph.op("Cast", logits, to=onnx.TensorProto.DOUBLE)
    return LINKS[task.loss_for(target)](graph, wide, target)


def _unstandardised(graph: Graph, logits: Value, target: Target) -> Value:
    return graph.op("Add", graph.op("Mul", logits, target.scales), target.centers)


def _clipped(graph: Graph, logits: Value, target: Target) -> Value:
    return graph.op("Max", _unstandardised(graph, logits, target), [0.0])


def _multiple_of_mean(graph: Graph, logits: Value, target: Target) -> Value:
    return graph.op("Mul", graph.op("Exp", logits), target.centers)


# For each loss of regression: what turns its logits into the user's units.
LINKS: dict[NumberLoss, Callable[[Graph, Value, Target], Value]] = {
    "squared": _unstandardised,
    "clipped": _clipped,
    "poisson": _multiple_of_mean,
    "tweedie": _multiple_of_mean,
}

# For each kind of target but the next set: what turns its logits into outputs, and their type.
OUTPUTS: dict[str, tuple[Callable[[Graph, Value, Target, TaskSettings], Value], type]] = {
    "class": (lambda graph, logits, *_: graph.op("Softmax", logits), np.float32),
    "set": (lambda graph, logits, *_: graph.op("Sigmoid", logits), np.float32),
    "number": (_in_units, np.float64),
}


def _weighed_class(graph: Graph, probabilities: Value, weights: np.ndarray, name: str) -> None:
    chosen = graph.op("ArgMax", graph.op("Mul", probabilities, weights), axis=1, keepdims=0)
    graph.output(name, chosen, np.int64)


def _weighed_members(graph: Graph, probabilities: Value, weights: np.ndarray, name: str) -> None:
    against = graph.op("Sub", np.float32(1), probabilities)
    chosen = graph.op("GreaterOrEqual", graph.op("Mul", probabilities, weights), against)
    graph.output(name, chosen, np.bool_, len(weights))


# Calibration takes class weights out of the probabilities. A second output says what they choose.
CHOICES = {"class": _weighed_class, "set": _weighed_members}


def export_onnx(checkpoint: Checkpoint, path: Path) -> None:
    # Reading the settings runs no code, and a model that names any is refused next.
    schema, settings = checkpoint.schema, checkpoint.model_settings(trust_code=True)
    obstacles = ["task=next_token"] * schema.predicts_next + ["model.head.crf"] * settings.head.crf
    obstacles += ["task=pretrain"] * schema.is_pretraining + settings.plugins
    if obstacles:
        raise HiernnError(f"The ONNX export cannot express {abridge(obstacles)}.")
    graph, network, tasks = Graph(), load_network(checkpoint), tasks_of(checkpoint)
    for name, logits in forward(graph, network).items():
        name *= len(schema.targets) > 1
        if isinstance(head := network._views()[name].head, SetHead):
            add_ranking(graph, head, logits, name)
        else:
            _add_outputs(graph, logits, tasks[name], name)
    model = graph.model()
    own = {
        "format_version": FORMAT_VERSION,
        "schema": schema.model_dump(mode="json"),
        "reading": reading_keys(checkpoint.config["data"], schema),
    }
    onnx.helper.set_model_props(model, {METADATA: json.dumps(own)})
    onnx.checker.check_model(model)
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _add_outputs(graph: Graph, logits: Value, task: Task, name: str) -> None:
    target = task._schema.target
    decode, dtype = OUTPUTS[target.kind]
    if calibration := task.calibration:
        shifts = np.array(calibration.shifts, np.float32)
        logits = graph.op("Add", graph.op("Mul", logits, np.float32(calibration.scale)), shifts)
    outputs = decode(graph, logits, target, task._settings)
    graph.output(output_name("outputs", name), outputs, dtype, target.outputs)
    if calibration and task.weights is not None:
        CHOICES[target.kind](graph, outputs, task.weights.numpy(), output_name("chosen", name))
