"""Running an exported model on raw records, without torch."""

import base64
import json
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from pydantic import TypeAdapter

from hiernn._files import as_path
from hiernn._plugins import import_extra
from hiernn.data import Arrays, KeyedBatch, Outputs, Profile, Schema, Target
from hiernn.errors import HiernnError
from hiernn.inference._joint import check_alike, joint_batches, joint_columns
from hiernn.inference._model import InputReader, Model, Query, Rows, finite, of_members
from hiernn.inference._predictor import Predictor
from hiernn.inference._refit import RefittedModel
from hiernn.migrations import upgrade_export
from hiernn.ragged import NO_CLASS, SUMMARIES, FieldSpec, ItemRepeats, Repeats

METADATA, BACKTEST = "hiernn", "hiernn.backtest"  # entries of the file's metadata
SUMMARIES_INPUT = "summaries"
ITEMS_INPUT = "recent_classes"
_MOST_LOGITS = 2**25  # in one run of the graph
# The inputs that a model of the next set or item has beside its fields.
TOP_K_INPUT, RANKING_INPUTS = "top_k", ("targets", "repeats/pairs", "repeats/features")


def scopes_of(members: Sequence[object]) -> list[str]:
    """What the names of each member's inputs begin with."""
    return [f"{place}/" for place in range(len(members))] if len(members) > 1 else [""]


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
        "spelling": ["ids", "bags"],
        "measurement": ["ids", "values"],
    }
    return [f"{part}/{spec.name}" for part in parts[spec.kind]]


class _Member(InputReader):
    is_single_pass = False

    def __init__(
        self, stored: dict[str, Any], name: str, trust_code: bool, check_drift: bool
    ) -> None:
        super().__init__(
            name, Schema.model_validate(stored["schema"]), stored["reading"], trust_code
        )
        if check_drift:
            self.profile = TypeAdapter(Profile).validate_python(stored.get("profile", {}))

    def inputs(self, arrays: Arrays) -> dict[str, np.ndarray]:
        inputs = {offsets_name(depth): offsets for depth, offsets in enumerate(arrays.offsets)}
        for spec in self.schema.field_specs:
            values = arrays.fields[spec.name]
            parts = values if isinstance(values, tuple) else [values]
            inputs |= zip(input_names(spec), parts, strict=True)
        if self.schema.summaries:
            inputs[SUMMARIES_INPUT] = np.asarray(arrays.fields[SUMMARIES])
        if isinstance(arrays.repeats, ItemRepeats):
            inputs[ITEMS_INPUT] = arrays.repeats.recent()
        return inputs


class _OnnxModel(Model):
    def __init__(self, content: bytes, name: str, trust_code: bool, check_drift: bool) -> None:
        self._content, self.name, self._check_drift = content, name, check_drift
        stored = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA])
        own = upgrade_export(stored, name)
        self._members = [
            _Member(it, name, trust_code, check_drift) for it in own.get("members", [own])
        ]
        is_ensemble = len(self._members) > 1
        schema = Schema.model_validate(own["schema"]) if is_ensemble else self._members[0].schema
        super().__init__(name, schema, own["reading"], trust_code)

    def __getstate__(self) -> dict[str, object]:
        """A session cannot be pickled, so a copy starts its own."""
        return {name: value for name, value in vars(self).items() if name != "_session"}

    @cached_property
    def _session(self) -> Any:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read as the library starts.
        runtime = import_extra("onnxruntime", "onnx")
        runtime.disable_telemetry_events()
        try:
            return runtime.InferenceSession(self._content, providers=["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise HiernnError(
                f"{self.name} is cut short, damaged, or not an ONNX model: {error}"
            ) from None

    def with_backtest(self) -> Model:
        """A refitted model's file also holds the backtest's model, if that answers at some times."""
        if (stored := self._session.get_modelmeta().custom_metadata_map.get(BACKTEST)) is None:
            return self
        backtest = json.loads(stored)
        content = base64.b64decode(backtest["model"])
        earlier = _OnnxModel(content, self.name, self.trust_code, self._check_drift)
        return RefittedModel(self, earlier, float(backtest["until"]))

    def batches(self, query: Query) -> Iterator[KeyedBatch]:
        first, *others = self._members
        return joint_batches(self._members, query) if others else first.batches(query)

    def answer(self, batch: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        arrays, schema, batches = batch.arrays, self.schema, [it.arrays for it in of_members(batch)]
        check_alike(self._members, batches, schema.deepest_target)
        inputs, found = _scoped(list(map(_Member.inputs, self._members, batches))), {}
        if ranked := schema.ranked:
            results, found[ranked.name] = self._ranking(inputs, batches, top_k, rows[ranked.name])
        else:
            results = self._run(inputs)
        for target, own in rows.items():
            if target not in found:
                values = results[output_name("outputs", target, schema)]
                chosen = results.get(output_name("chosen", target, schema))
                details = results.get(output_name("details", target, schema))
                outputs = Outputs(values, chosen, details=details)
                found[target] = outputs if own is None else outputs.of_targets(own)
        return {target: finite(found[target], arrays) for target in rows}

    def _run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, inputs), strict=True))

    def _ranking(
        self,
        inputs: dict[str, np.ndarray],
        batches: Sequence[Arrays],
        top_k: int | None,
        rows: np.ndarray | None,
    ) -> tuple[dict[str, np.ndarray], Outputs]:
        """The graph's outputs, and the ranked target's. It runs for a few of those `rows` at a time."""
        histories = [own.repeats for own in batches if own.repeats is not None]
        target, history = self.schema.ranked, histories[0]
        assert target
        if history.barred and getattr(target, "bins", None):
            raise HiernnError(
                "An export of a model with task.timed takes neither exclude nor candidates."
            )
        rows = np.arange(len(history)) if rows is None else rows
        top_k, everything, parts = top_k or target.usual_top_k, range(target.outputs), []
        wanted = np.array([len(everything) if history.barred or not top_k else top_k])
        for own in np.array_split(rows, 1 + len(rows) * len(everything) // _MOST_LOGITS):
            given = _scoped([_ranking_inputs(one, own) for one in histories])
            results = self._run(inputs | given | {TOP_K_INPUT: wanted})
            values = results[output_name("outputs", target.name, self.schema)]
            classes = results[output_name("classes", target.name, self.schema)]
            if history.barred:
                is_barred = np.take_along_axis(self._barred(histories, own, target), classes, 1)
                order = np.argsort(is_barred, 1, kind="stable")[:, :top_k]
                values = np.where(is_barred, 0, values)
                classes = np.where(is_barred, NO_CLASS, classes)
                values, classes = (np.take_along_axis(one, order, 1) for one in (values, classes))
            parts.append((values, classes, results.get("details", values[:, :0])))
        values, classes, waits = map(np.concatenate, zip(*parts, strict=True))
        details = waits if waits.shape[1] else None
        if top_k or history.barred:
            return results, Outputs(values, classes=classes, details=details)
        return results, Outputs(np.take_along_axis(values, classes.argsort(1), 1), details=details)

    def _barred(self, histories: Sequence[Repeats], rows: np.ndarray, target: Target) -> np.ndarray:
        """(rows, classes): those that no member may rank."""
        is_barred = np.ones((len(rows), target.outputs), bool)
        for columns, history in zip(self._ranked_columns, histories, strict=True):
            assert history.barred
            is_barred[:, columns] &= history.barred(rows, range(len(columns)))
        return is_barred

    @cached_property
    def _ranked_columns(self) -> list[np.ndarray]:
        joint = self.schema.ranked
        assert joint
        return [joint_columns(one.schema.targets[joint.name], joint) for one in self._members]

    def trained(self, feature: str) -> NoReturn:
        raise HiernnError(
            f"{feature} is not available for an ONNX export. Use hiernn.load on the run that it "
            "came from."
        )


def _ranking_inputs(history: Repeats, rows: np.ndarray) -> dict[str, np.ndarray]:
    *pairs, features = history.described(rows)
    return dict(zip(RANKING_INPUTS, (rows, np.stack(pairs, 1), features), strict=True))


def _scoped(each: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    pairs = zip(scopes_of(each), each, strict=True)
    return {scope + name: values for scope, inputs in pairs for name, values in inputs.items()}


class OnnxPredictor(Predictor):
    """What `hiernn.load_onnx` returns. It has `predict` and `labels`; the rest needs the run itself."""


def load_onnx(
    path: str | os.PathLike[str], *, trust_code: bool = False, check_drift: bool = True
) -> OnnxPredictor:
    """The model in a file from `hiernn export`, on ONNX Runtime. Using it never imports torch.

    Args:
        trust_code: let `predict` run the model's `data.reader`, if it has one, on files.
        check_drift: as in `hiernn.load`.
    """
    if not (file := as_path(path)).is_file():
        raise HiernnError(f"There is no file {file}.")
    try:
        model = _OnnxModel(file.read_bytes(), str(file), trust_code, check_drift)
        return OnnxPredictor(model.with_backtest())
    except HiernnError:
        raise
    except (LookupError, TypeError, ValueError):
        raise HiernnError(f"{file} is damaged, or was not written by hiernn export.") from None
