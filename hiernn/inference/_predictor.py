"""A trained model that predicts from raw records."""

import os
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from hiernn._settings import validated
from hiernn.data._demo import DEMO_FIELDS
from hiernn.data._keyed import KeyedBatch, keyed_batches
from hiernn.data._settings import DataSettings, ReadingSettings, is_paths
from hiernn.errors import HiernnError
from hiernn.inference._network import load_network
from hiernn.training._checkpoints import Checkpoint, read_checkpoint


class Predictor:
    """What `hiernn.load` returns.

    Attributes:
        network: the trained `HierarchicalRNN`, on the CPU until you move it.
        labels: the classes as the training data spelled them, in the order of the logits.
    """

    def __init__(self, checkpoint: Checkpoint, trust_code: bool) -> None:
        if checkpoint.schema.predicts_next:
            raise HiernnError(
                f"{checkpoint.path} predicts next tokens, not labels. See hiernn generate."
            )
        self._checkpoint, self._trusts_code = checkpoint, trust_code
        self.network = load_network(checkpoint)
        self.labels = checkpoint.schema.labels

    def predict(self, records: Any, *, labels: Any = None) -> list[dict[str, Any]]:
        """For each sample in order: its `id`, its `prediction`, and the `probabilities` by label.

        With labels per group or item, the last two are lists, nested as the target was.

        Args:
            records: as in training, but with no target needed: a list of dicts, a DataFrame, an
                Arrow table or a path.
            labels: `data.labels`, if the model takes inputs or cutoffs from it.
        """
        return [
            record
            for part in self._predictions(records, {"labels": labels})
            for record in self._records(*part)
        ]

    def _predictions(
        self, source: Any, changes: Mapping[str, Any]
    ) -> Iterator[tuple[KeyedBatch, np.ndarray]]:
        settings = self._settings(source, changes)
        weight = next(self.network.parameters())
        for keyed in keyed_batches(settings.test, settings, self._checkpoint.schema):
            with torch.no_grad():
                probabilities = self.network.probabilities(
                    keyed.batch.to(weight.device, weight.dtype)
                )
            if not probabilities.isfinite().all():
                raise HiernnError(
                    f"The model's output is not finite for one of the samples {keyed.batch.ids}."
                )
            yield keyed, probabilities.float().cpu().numpy()

    def _settings(self, source: Any, changes: Mapping[str, Any]) -> DataSettings:
        stored = self._checkpoint.config["data"]
        values = {key: stored[key] for key in ReadingSettings.model_fields if key in stored}
        if stored.get("train") is None:
            values |= DEMO_FIELDS | {"id": None}
        values["depths"] = []  # the schema has settled them
        values |= {"test": source, "target": None, "split_by": None, "labels": None, **changes}
        if values["labels"] is None:
            if values.get("cutoff"):
                raise HiernnError(
                    "This model predicts as of a time, so give data.labels, with the column "
                    f"'{values['cutoff']}'."
                )
            values["labels_key"] = None
        settings = validated(DataSettings, values, "data")
        if is_paths(settings.test) and "reader" not in changes:
            self._checkpoint.check_reader(self._trusts_code)
        return settings

    def _records(self, keyed: KeyedBatch, probabilities: np.ndarray) -> list[dict[str, Any]]:
        columns = {
            "prediction": [self.labels[index] for index in probabilities.argmax(1)],
            "probabilities": [
                dict(zip(self.labels, row, strict=True)) for row in probabilities.tolist()
            ],
        }
        for offsets in reversed(keyed.batch.offsets[: self._checkpoint.schema.target_depth]):
            bounds = list(pairwise(offsets.tolist()))
            columns = {
                name: [nodes[start:end] for start, end in bounds] for name, nodes in columns.items()
            }
        columns = {name: keys.to_pylist() for name, keys in keyed.sample_keys.items()} | columns
        return [
            dict(zip(columns, values, strict=True))
            for values in zip(*columns.values(), strict=True)
        ]

    def _rows(self, keyed: KeyedBatch, probabilities: np.ndarray) -> pa.Table:
        columns = keyed.target_keys | {
            "prediction": pa.array(self.labels).take(probabilities.argmax(1))
        }
        names = [*columns, *(f"probability_{name}" for name in self._checkpoint.schema.classes)]
        return pa.table([*columns.values(), *probabilities.T], names=names)


def load(run: str | os.PathLike[str], *, trust_code: bool = False) -> Predictor:
    """The model in a checkpoint, or a run's best one. Loading runs no code that it names.

    Args:
        trust_code: let `predict` run the checkpoint's `data.reader`, if it has one, on files.
    """
    return Predictor(read_checkpoint(os.fspath(run)), trust_code)
