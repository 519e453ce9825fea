"""Trained networks: from a batch's arrays to outputs. Each use is written once, for one or several."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from hiernn import nn
from hiernn._validation import validated
from hiernn.data import Arrays, DriftLog, KeyedBatch, Outputs, ReadingSettings, as_batch
from hiernn.errors import HiernnError
from hiernn.inference._explain.copies import without_copies
from hiernn.inference._model import Model, Rows, finite, of_members, reading_keys
from hiernn.ragged import Batch, Plan, plan_levels
from hiernn.tasks import Predictions, Task, TaskSettings, tasks_for
from hiernn.training import Checkpoint, build_network, load_weights

if TYPE_CHECKING:
    from hiernn.inference._explain.wording import Reason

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


class Pass(NamedTuple):
    """One network's forward pass: what it was given, each target's logits, and the batch that it read."""

    arrays: Arrays
    logits: dict[str, Any]
    batch: Batch


class TorchModel(Model):
    """One network, or an ensemble. An argument `batches` has the same samples as each member reads them."""

    tasks: dict[str, Task]

    @property
    @abstractmethod
    def members(self) -> "Sequence[TrainedModel]": ...

    @abstractmethod
    def joined(self, passes: Sequence[Pass], target: str) -> tuple[Any, nn.CRF | None]:
        """The logits that answer for all members, and any CRF that decodes them."""

    def trained(self, feature: str) -> "TorchModel":
        return self

    def passes(self, batches: Sequence[Arrays]) -> list[Pass]:
        return [member.run(arrays) for member, arrays in zip(self.members, batches, strict=True)]

    def answer(self, batch: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        return self.outputs(self.passes([own.arrays for own in of_members(batch)]), top_k, rows)

    @torch.no_grad()
    def outputs(
        self, passes: Sequence[Pass], top_k: int | None = None, rows: Rows | None = None
    ) -> dict[str, Outputs]:
        """Those of every target, or those of some `rows`. Of a next set, only the `top_k` are computed."""
        (arrays, _, batch), found = passes[0], {}
        for name, own in (rows or dict.fromkeys(self.tasks)).items():
            logits, crf = self.joined(passes, name)
            found[name] = finite(self.tasks[name].decode(logits, batch, crf, top_k, own), arrays)
        return found

    @torch.no_grad()
    def outputs_at(
        self, batches: Sequence[Arrays], target: str, rows: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """For each of some rows, the probability of one class, or one of its numbers."""
        passes = [
            member.run(
                without_copies(arrays, member.schema) if member.network.needs_rnn else arrays
            )
            for member, arrays in zip(self.members, batches, strict=True)
        ]
        if (task := self.tasks[target]).target.is_sampled:
            scores = task.conditioned(self.joined(passes, target)[0][torch.from_numpy(rows)])
            found = scores.at(torch.from_numpy(outputs).to(scores.device)[:, None])
            return scores.head.probabilities(found[:, 0].cpu().double()).numpy()
        values = self.outputs(passes, rows={target: rows})[target].values
        return values[np.arange(len(rows)), outputs].astype(np.float64)

    @torch.no_grad()
    def predictions(
        self, labelled: Arrays, target: str, batches: Sequence[Arrays] = ()
    ) -> Iterator[Predictions]:
        """Those that an evaluation would score. A single network reads the `labelled` batch itself."""
        passes = self.passes(batches or [labelled])
        batch = self.members[0].on_device(labelled) if batches else passes[0].batch
        logits, crf = self.joined(passes, target)
        yield from self.tasks[target].predictions(logits, batch, crf)

    def reasons(
        self, batch: KeyedBatch, target: str, count: int, label: str | None, rows: np.ndarray | None
    ) -> list[list["Reason"]]:
        from hiernn.inference._explain.reasons import reasons_for  # noqa: PLC0415

        datasets = [own.dataset() for own in of_members(batch)]
        return reasons_for(self, datasets, target, count, label, rows)

    def attention(self, batch: KeyedBatch) -> dict[int, np.ndarray]:
        if not (weights := self.attention_of([own.arrays for own in of_members(batch)])):
            raise HiernnError(
                "No attention pool has a say in this model's answers. Train it with "
                "model.bridge.pool=attention or model.head.pool=attention."
            )
        return weights

    @abstractmethod
    def attention_of(self, batches: Sequence[Arrays]) -> dict[int, np.ndarray]: ...

    def stream(self, sample: Mapping[str, object], state: Any, explain: int | None) -> Any:
        from hiernn.inference._stream import Stream  # noqa: PLC0415

        return Stream(self, sample, state, explain)


class TrainedModel(TorchModel):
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

    @property
    def members(self) -> "Sequence[TrainedModel]":
        return [self]

    def joined(self, passes: Sequence[Pass], target: str) -> tuple[Any, nn.CRF | None]:
        return passes[0].logits[target], self.network.heads[target].crf

    @torch.no_grad()
    def run(self, arrays: Arrays) -> Pass:
        schema, read, plans = self.schema, arrays, tuple[Plan, ...]()
        if not (self.network.needs_rnn or schema.deepest_target or schema.ranked):
            offsets, plans = _without_groups(len(arrays.ids), len(arrays.offsets))
            read = arrays._replace(offsets=offsets, paths=None)
        batch = self.on_device(read, plans)
        return Pass(arrays, self.network.logits(batch), batch)

    @torch.no_grad()
    def surprise(self, batch: KeyedBatch, target: str) -> np.ndarray:
        logits = self.run(batch.arrays).logits[target]
        return self.tasks[target].surprise(logits, self.on_device(batch.as_given()))

    @torch.no_grad()
    def embed(self, batch: KeyedBatch, depth: int) -> np.ndarray:
        is_skipped = self.config.get("early_stopping", {}).get("rnn") and not self.network.needs_rnn
        if is_skipped and self.config["model"]["rnn_share"] == 0 and not self.config["init"]:
            raise HiernnError(
                "Embeddings come from the RNN, which model.rnn_share=0 left untrained. Train with "
                "early_stopping.rnn=false too."
            )
        return self.network.embed(self.on_device(batch.arrays), depth).float().cpu().numpy()

    @torch.no_grad()
    def attention_of(self, batches: Sequence[Arrays]) -> dict[int, np.ndarray]:
        network = self.network
        weights = network.attention(self.on_device(batches[0])) if network.needs_rnn else {}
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

    def on_device(self, arrays: Arrays, plans: tuple[Plan, ...] = ()) -> Batch:
        batch, weight = as_batch(arrays, plans), next(self.network.parameters())
        is_as_built = weight.is_cpu and weight.dtype == torch.float32
        return batch if is_as_built else batch.to(weight.device, weight.dtype)


@lru_cache(maxsize=16)
def _without_groups(samples: int, levels: int) -> tuple[tuple[np.ndarray, ...], tuple[Plan, ...]]:
    """The offsets and plans of empty samples. Summaries need no others, and planning is not free."""
    offsets = tuple(np.zeros(size + 1, np.int64) for size in (samples, *[0] * (levels - 1)))
    return offsets, plan_levels(list(map(torch.from_numpy, offsets)))
