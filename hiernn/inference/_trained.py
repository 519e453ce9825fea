"""The trained model in a checkpoint: from a batch's arrays to its outputs."""

import hashlib
from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor

from hiernn import nn
from hiernn._validation import validated
from hiernn.data import Arrays, DriftLog, KeyedBatch, Outputs, ReadingSettings, as_batch
from hiernn.errors import HiernnError
from hiernn.inference._explain.copies import without_copies
from hiernn.inference._model import Model, Rows, finite, reading_keys
from hiernn.ragged import Batch, Plan, plan_levels
from hiernn.tasks import Predictions, TaskSettings, tasks_for
from hiernn.training import Checkpoint, build_network, load_weights

_KERNELS_RUN_ON = {"fused": "cpu", "triton": "cuda"}


def checked_device(name: str | torch.device) -> torch.device:
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    kind, _, number = str(name).partition(":")
    if kind not in counts or not (number or "0").isdecimal():
        raise HiernnError(f"device cannot be '{name}'. It is cpu, cuda, cuda:N or mps.")
    if int(number or 0) >= counts[kind]:
        raise HiernnError(f"device is {name}, but torch finds {counts[kind]} of that kind.")
    return torch.device(name)


def load_network(
    checkpoint: Checkpoint, trust_code: bool = False, device: str | torch.device = "cpu"
) -> nn.HierarchicalRNN:
    """With the weights that evaluation uses, ready to predict."""
    settings, device = checkpoint.model_settings(trust_code), checked_device(device)
    if _KERNELS_RUN_ON.get(settings.backend, device.type) != device.type:
        settings = settings.model_copy(update={"backend": "auto"})
    with torch.random.fork_rng(devices=[]):
        network = build_network(checkpoint.schema, settings)
    weights = checkpoint.weights
    prefix = "average." if any(name.startswith("average.") for name in weights) else "network."
    own = {name.removeprefix(prefix): weights[name] for name in weights if name.startswith(prefix)}
    load_weights(network, own, checkpoint.path)
    return network.to(device).eval().requires_grad_(False)


class TrainedModel(Model):
    """One network with its tasks. A predictor, its streams and a report all share it.

    Attributes:
        config, data_state: the checkpoint's.
    """

    def __init__(
        self, checkpoint: Checkpoint, trust_code: bool, device: str | torch.device = "cpu"
    ) -> None:
        self.network = load_network(checkpoint, trust_code, device)
        self.tasks = tasks_for(checkpoint.schema, checkpoint.settings(TaskSettings, "task"))
        for name, task in self.tasks.items():
            task.calibration = checkpoint.calibrations.get(name)
        self.drifts = DriftLog()  # These are of all of its streams together.
        self.config, self.data_state = checkpoint.config, checkpoint.data_state
        reading = reading_keys(checkpoint.config["data"], checkpoint.schema)
        super().__init__(str(checkpoint.path), checkpoint.schema, reading, trust_code)
        self.profile = checkpoint.profile

    def networks(self, feature: str) -> "list[TrainedModel]":
        return [self]

    def answer(self, batch: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        return self.outputs(batch.arrays, top_k, rows)

    def embed(self, batch: KeyedBatch, depth: int) -> np.ndarray:
        return self.embeddings(batch.arrays, depth)

    @torch.no_grad()
    def logits(self, arrays: Arrays) -> tuple[dict[str, Tensor], Batch]:
        """Each target's, and the batch as the network read it."""
        schema, plans = self.schema, tuple[Plan, ...]()
        if not (self.network.needs_rnn or schema.deepest_target or schema.ranked):
            offsets, plans = _without_groups(len(arrays.ids), len(arrays.offsets))
            arrays = arrays._replace(offsets=offsets, paths=None)
        batch = self._on_device(arrays, plans)
        return self.network.logits(batch), batch

    def outputs(
        self, arrays: Arrays, top_k: int | None = None, rows: Rows | None = None
    ) -> dict[str, Outputs]:
        """Those of every target, or those of some `rows`. Of a next set, only the `top_k` are computed."""
        logits, batch = self.logits(arrays)
        return {
            name: finite(self.decoded(name, logits[name], batch, top_k, own), arrays)
            for name, own in (rows or dict.fromkeys(logits)).items()
        }

    @torch.no_grad()
    def decoded(
        self,
        target: str,
        logits: Tensor,
        batch: Batch,
        top_k: int | None = None,
        rows: np.ndarray | None = None,
    ) -> Outputs:
        return self.tasks[target].decode(logits, batch, self.network.heads[target].crf, top_k, rows)

    @torch.no_grad()
    def outputs_at(
        self, arrays: Arrays, target: str, rows: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """For each of some rows, the probability of one class, or one of its numbers."""
        if self.network.needs_rnn:
            arrays = without_copies(arrays, self.schema)
        by_target, batch = self.logits(arrays)
        if isinstance(logits := by_target[target], nn.Scores):
            scores = self.tasks[target].conditioned(logits[torch.from_numpy(rows)])
            found = scores.at(torch.from_numpy(outputs).to(scores.device)[:, None])
            return scores.head.probabilities(found[:, 0].cpu().double()).numpy()
        values = finite(self.decoded(target, logits, batch, rows=rows), arrays).values
        return values[np.arange(len(rows)), outputs].astype(np.float64)

    @torch.no_grad()
    def surprise(self, batch: KeyedBatch, target: str) -> np.ndarray:
        logits, _ = self.logits(batch.arrays)
        return self.tasks[target].surprise(logits[target], self._on_device(batch.as_given()))

    @torch.no_grad()
    def predictions(self, arrays: Arrays, target: str) -> Iterator[Predictions]:
        """Those that an evaluation would score."""
        logits, batch = self.logits(arrays)
        crf = self.network.heads[target].crf
        yield from self.tasks[target].predictions(logits[target], batch, crf)

    @torch.no_grad()
    def embeddings(self, arrays: Arrays, depth: int) -> np.ndarray:
        is_skipped = self.config.get("early_stopping", {}).get("rnn") and not self.network.needs_rnn
        if is_skipped and self.config["model"]["rnn_share"] == 0 and not self.config["init"]:
            raise HiernnError(
                "Embeddings come from the RNN, which model.rnn_share=0 left untrained. Train with "
                "early_stopping.rnn=false too."
            )
        return self.network.embed(self._on_device(arrays), depth).float().cpu().numpy()

    @torch.no_grad()
    def attention_of(self, arrays: Arrays) -> dict[int, np.ndarray]:
        weights = self.network.attention(self._on_device(arrays)) if self.network.needs_rnn else {}
        return {depth: own.float().cpu().numpy() for depth, own in weights.items()}

    @cached_property
    def settings(self) -> ReadingSettings:
        """How training read its samples."""
        # A cutoff is a column of a label table, for which a stream's own fields stand in.
        return validated(ReadingSettings, self.reading | {"labels": ["the stream"]}, "data")

    @cached_property
    def frozen(self) -> nn.HierarchicalRNN:
        return nn.frozen(self.network)

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for _, weight in sorted(self.network.state_dict().items()):
            digest.update(weight.cpu().float().numpy().tobytes())
        return digest.hexdigest()[:16]

    def _on_device(self, arrays: Arrays, plans: tuple[Plan, ...] = ()) -> Batch:
        batch, weight = as_batch(arrays, plans), next(self.network.parameters())
        is_as_built = weight.is_cpu and weight.dtype == torch.float32
        return batch if is_as_built else batch.to(weight.device, weight.dtype)


@lru_cache(maxsize=16)
def _without_groups(samples: int, levels: int) -> tuple[tuple[np.ndarray, ...], tuple[Plan, ...]]:
    """The offsets and plans of empty samples. Summaries need no others, and planning is not free."""
    offsets = tuple(np.zeros(size + 1, np.int64) for size in (samples, *[0] * (levels - 1)))
    return offsets, plan_levels(list(map(torch.from_numpy, offsets)))
