"""`hiernn predict`."""

from collections.abc import Sequence
from pathlib import Path

from hiernn._files import as_path
from hiernn._validation import as_list, types_of, validated
from hiernn.data import Choices, event_sources
from hiernn.errors import HiernnError, suggest
from hiernn.inference import DEPTHS, load, write_predictions
from hiernn.workflows._config.compose import TRAIN_TYPES
from hiernn.workflows._config.overrides import values_of
from hiernn.workflows._config.stored import SOURCE_KEYS, is_true
from hiernn.workflows._console import console
from hiernn.workflows._outputs import check_replaceable, is_predictions

_TYPES: dict[str, object] = {
    "checkpoint": list[str],
    "input": list[str],
    "output": str,
    "at": list[str],
    "device": str,
    "trust_code": bool,
}
_TYPES |= {"embeddings": str, **types_of(Choices)}
_TYPES |= {key: TRAIN_TYPES[key] for key in SOURCE_KEYS}


def predict(overrides: Sequence[str]) -> Path:
    """Write the predictions, and return where."""
    values = values_of(overrides, _TYPES)
    for key in ("checkpoint", "input", "output"):
        if not values.get(key):
            raise HiernnError(
                f"Set {key}, as in: checkpoint=RUN input=new.jsonl output=predictions.csv"
            )
    choices = validated(
        Choices, {key: values[key] for key in Choices.model_fields if key in values}
    )
    if (embeddings := values.get("embeddings")) not in (None, *DEPTHS):
        raise HiernnError(
            f"embeddings cannot be '{embeddings}'. {suggest(str(embeddings), DEPTHS)}"
        )
    output = as_path(values["output"])
    inputs = [
        path for key in ("input", "data.labels", "data.join") for path in as_list(values.get(key))
    ]
    inputs += [
        table.source[0] for table in event_sources(as_list(values.get("data.events")) or None)
    ]
    check_replaceable(output, is_predictions, inputs=map(str, inputs))
    trust_code, device = is_true(values.get("trust_code", False)), values.get("device") or "cpu"
    predictor = load(values["checkpoint"], trust_code=trust_code, device=device)
    changes = {
        key.removeprefix("data."): value for key, value in values.items() if key in SOURCE_KEYS
    }
    with console():
        batches = predictor._batches(
            values["input"], changes, values.get("at"), of_groups=embeddings == "groups"
        )
        write_predictions(predictor, batches, choices, embeddings, output)
    return output
