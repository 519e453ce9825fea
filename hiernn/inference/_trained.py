"""The trained model in a checkpoint: from a batch's arrays to its outputs."""

import copy
import hashlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Self, cast

import numpy as np
import torch
from torch import Tensor

from hiernn import nn
from hiernn._validation import validated
from hiernn.data import (
    Announcements,
    Arrays,
    Outputs,
    ReadingSettings,
    Surprises,
    Updates,
    as_batch,
)
from hiernn.errors import HiernnError
from hiernn.inference._model import finite, reading_keys
from hiernn.ragged import Batch
from hiernn.training import (
    Checkpoint,
    Decoded,
    Scores,
    SetRanking,
    Task,
    TaskSettings,
    build_network,
    objectives_for,
)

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
    try:
        network.load_state_dict(own)
    except RuntimeError:
        raise HiernnError(
            f"The weights in {checkpoint.path} do not fit the model that it describes."
        ) from None
    return network.to(device).eval().requires_grad_(False)


def tasks_of(checkpoint: Checkpoint) -> dict[str, Task]:
    """Each target's, with its calibration."""
    objectives = objectives_for(checkpoint.schema, checkpoint.settings(TaskSettings, "task"))
    for objective in objectives:
        objective.task.calibration = checkpoint.calibrations.get(objective.name)
    return {objective.name: objective.task for objective in objectives}


def on_host(decoded: Decoded) -> Outputs:
    path, classes = (
        None if part is None else part.cpu().numpy() for part in (decoded.path, decoded.classes)
    )
    return Outputs(decoded.values.cpu().numpy(), path, classes)


class _LossAlone(Scores):
    """On few samples, the other metrics would take longer than the network does."""

    def add(self, name: str, *values: object) -> None:
        if name in self:
            super().add(name, *values)


class TrainedModel:
    """What a predictor, all of its streams and a report share.

    Unless a method answers by target, it is for a model of one target, or for a `view` of one.
    """

    def __init__(
        self, checkpoint: Checkpoint, trust_code: bool, device: str | torch.device = "cpu"
    ) -> None:
        self.schema, self.network = checkpoint.schema, load_network(checkpoint, trust_code, device)
        self.reading = reading_keys(checkpoint.config["data"], self.schema)
        self.tasks = tasks_of(checkpoint)
        self.surprises = Surprises()  # These are of all of its streams together.

    @property
    def task(self) -> Task:
        (task,) = self.tasks.values()
        return task

    def view(self, target: str) -> Self:
        """The model of just one of the targets, with the same weights. See `Schema.views`."""
        if not target:
            return self
        view = copy.copy(self)
        view.schema, view.network = self.schema.views[target], self.network._views()[target]
        view.tasks = {"": self.tasks[target]}
        return view

    @torch.no_grad()
    def outputs(
        self, arrays: Arrays, top_k: int | None = None, rows: np.ndarray | None = None
    ) -> Outputs:
        """Those of all targets, or of some `rows`. Of a next set, only the `top_k` are computed."""
        return self.outputs_by_target(arrays, top_k, {"": rows})[""]

    @torch.no_grad()
    def outputs_by_target(
        self, arrays: Arrays, top_k: int | None, rows: Mapping[str, np.ndarray | None]
    ) -> dict[str, Outputs]:
        batch, found = self._on_device(arrays), {}
        for name, logits in nn.by_target(self.network(batch)).items():
            task, own = self.tasks[name], rows[name]
            if isinstance(task, SetRanking):
                scores = cast(nn.SetScores, logits)
                chosen = scores if own is None else scores[torch.from_numpy(own)]
                found[name] = finite(on_host(task.ranked(chosen, top_k)), arrays)
            else:
                outputs = finite(self.decoded(logits, batch, self.network, name), arrays)
                found[name] = outputs if own is None else outputs.of_targets(own)
        return found

    @torch.no_grad()
    def set_scores(self, arrays: Arrays) -> nn.SetScores:
        """Those of a model of the next set."""
        return self.network(self._on_device(arrays))

    @torch.no_grad()
    def outputs_at(self, arrays: Arrays, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """For each of some targets, the probability of one class, or one of its numbers."""
        if not isinstance(self.task, SetRanking):
            return self.outputs(arrays).values[rows, outputs].astype(np.float64)
        scores = self.set_scores(arrays)[torch.from_numpy(rows)]
        classes = torch.from_numpy(outputs).to(scores.device)
        return scores.at(classes[:, None])[:, 0].cpu().double().sigmoid().numpy()

    @torch.no_grad()
    def scores(
        self,
        batches: Iterable[Arrays],
        *,
        loss_alone: bool = False,
        outputs: list[np.ndarray] | None = None,
    ) -> dict[str, float]:
        """The task's metrics, as an evaluation gives them.

        Args:
            outputs: if given, each batch's are added to it. Of a next set, it is the top probability.
        """
        if (device := next(self.network.parameters()).device).type == "mps":
            raise HiernnError("The metrics need float64, which MPS lacks. Load with device='cpu'.")
        scores = _LossAlone({}) if loss_alone else Scores(self.task.metrics())
        scores.to(device).keep_local()
        task = self.task.to(device)
        for batch in map(task.scored, map(self._on_device, batches)):
            logits = self.network(batch)
            task.update(scores, logits, batch, self.network.crf)
            if outputs is not None and isinstance(task, SetRanking):
                outputs.append(on_host(task.ranked(logits, 1)).values)
            elif outputs is not None:
                outputs.append(self.decoded(logits, batch, self.network).values)
        return scores.compute()

    def decoded(
        self, logits: Tensor, batch: Batch, network: nn.HierarchicalRNN, target: str = ""
    ) -> Outputs:
        task = self.tasks[target].to(logits.device)
        return on_host(task.decode(logits, batch, network._views()[target].crf))

    @torch.no_grad()
    def embeddings(self, arrays: Arrays, depth: int) -> np.ndarray:
        return self.network.embed(self._on_device(arrays), depth).float().cpu().numpy()

    @cached_property
    def updates(self) -> Updates:
        return Updates(self.schema, self.settings)

    @cached_property
    def announcements(self) -> Announcements:
        return Announcements(self.schema, self.settings)

    @property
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

    def _on_device(self, arrays: Arrays) -> Batch:
        weight = next(self.network.parameters())
        return as_batch(arrays).to(weight.device, weight.dtype)
