"""Running an exported model on raw records, without torch."""

import base64
import json
import os
from typing import NoReturn

import numpy as np

from hiernn._files import as_path
from hiernn._plugins import import_extra
from hiernn.data import Arrays, KeyedBatch, Outputs, Schema
from hiernn.errors import HiernnError
from hiernn.inference._model import Model, Rows, finite
from hiernn.inference._predictor import Predictor
from hiernn.inference._refit import RefittedModel
from hiernn.migrations import upgrade_export
from hiernn.ragged import SUMMARIES, FieldSpec

METADATA, BACKTEST = "hiernn", "hiernn.backtest"  # entries of the file's metadata
SUMMARIES_INPUT = "summaries"
# The inputs that a model of the next set has beside its fields.
RANKING_INPUTS = ("targets", "top_k", "repeats/pairs", "repeats/features")


def offsets_name(depth: int) -> str:
    return f"offsets/{depth}"


def output_name(kind: str, target: str, schema: Schema) -> str:
    return f"{kind}/{target}" if len(schema.targets) > 1 else kind


def input_names(spec: FieldSpec) -> list[str]:
    """The graph's input for each of a field's arrays."""
    parts = {
        "vector": ["values"],
        "number": ["values"],
        "token": ["ids"],
        "bag": ["ids", "bags"],
        "measurement": ["ids", "values"],
    }
    return [f"{part}/{spec.name}" for part in parts[spec.kind]]


class _OnnxModel(Model):
    is_single_pass = False

    def __init__(self, content: bytes, name: str, trust_code: bool) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read as the library starts.
        runtime = import_extra("onnxruntime", "onnx")
        runtime.disable_telemetry_events()
        try:
            self._session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise HiernnError(
                f"{name} is cut short, damaged, or not an ONNX model: {error}"
            ) from None
        stored = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA])
        own = upgrade_export(stored, name)
        super().__init__(name, Schema.model_validate(own["schema"]), own["reading"], trust_code)

    def with_backtest(self) -> Model:
        """A refitted model's file also holds the backtest's model, if that answers at some times."""
        if (stored := self._session.get_modelmeta().custom_metadata_map.get(BACKTEST)) is None:
            return self
        backtest = json.loads(stored)
        earlier = _OnnxModel(base64.b64decode(backtest["model"]), self.name, self.trust_code)
        return RefittedModel(self, earlier, float(backtest["until"]))

    def answer(self, batch: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        arrays, schema = batch.arrays, self.schema
        inputs = {offsets_name(depth): offsets for depth, offsets in enumerate(arrays.offsets)}
        for spec in schema.field_specs:
            values = arrays.fields[spec.name]
            inputs |= zip(
                input_names(spec), values if isinstance(values, tuple) else [values], strict=True
            )
        if schema.summaries:
            inputs[SUMMARIES_INPUT] = np.asarray(arrays.fields[SUMMARIES])
        if ranked := schema.next_set:
            top_k = top_k or ranked.usual_top_k
            inputs |= _ranking_inputs(arrays, top_k or ranked.outputs, rows[ranked.name])
        names = [output.name for output in self._session.get_outputs()]
        results, found = dict(zip(names, self._session.run(None, inputs), strict=True)), {}
        for target, own in rows.items():
            values = results[output_name("outputs", target, schema)]
            if (classes := results.get(output_name("classes", target, schema))) is None:
                outputs = Outputs(values, results.get(output_name("chosen", target, schema)))
                outputs = outputs if own is None else outputs.of_targets(own)
            elif top_k:
                outputs = Outputs(values, classes=classes)
            else:
                outputs = Outputs(np.take_along_axis(values, classes.argsort(1), 1))
            found[target] = finite(outputs, arrays)
        return found

    def embed(self, batch: KeyedBatch, depth: int) -> NoReturn:
        self.trained("embed")

    def trained(self, feature: str) -> NoReturn:
        raise HiernnError(
            f"{feature} is not available for an ONNX export. Use hiernn.load on the run that it "
            "came from."
        )


def _ranking_inputs(arrays: Arrays, top_k: int, rows: np.ndarray | None) -> dict[str, np.ndarray]:
    assert arrays.repeats is not None
    rows = np.arange(len(arrays.repeats)) if rows is None else rows
    *pairs, features = arrays.repeats.described(rows)
    given = rows, np.array([top_k]), np.stack(pairs, 1), features
    return dict(zip(RANKING_INPUTS, given, strict=True))


class OnnxPredictor(Predictor):
    """What `hiernn.load_onnx` returns. It has `predict` and `labels`; the rest needs the run itself."""


def load_onnx(path: str | os.PathLike[str], *, trust_code: bool = False) -> OnnxPredictor:
    """The model in a file from `hiernn export`, on ONNX Runtime. Using it never imports torch.

    Args:
        trust_code: let `predict` run the model's `data.reader`, if it has one, on files.
    """
    if not (file := as_path(path)).is_file():
        raise HiernnError(f"There is no file {file}.")
    try:
        return OnnxPredictor(_OnnxModel(file.read_bytes(), str(file), trust_code).with_backtest())
    except HiernnError:
        raise
    except (LookupError, TypeError, ValueError):
        raise HiernnError(f"{file} is damaged, or was not written by hiernn export.") from None
