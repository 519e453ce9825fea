"""A wait: a hazard for each bin of time and each kind of event. Labels are as `WaitTarget` has them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiernn.data import Outputs, Schema, WaitBins, WaitTarget
from hiernn.nn import CRF
from hiernn.ragged import Batch, send
from hiernn.tasks._metrics import LogLikelihood, Loss, Metric
from hiernn.tasks._predictions import Predictions
from hiernn.tasks._settings import TaskSettings
from hiernn.tasks._survival_metrics import SurvivalMetrics
from hiernn.tasks._task import Task, to_numpy, widened

_LEAST_CHANCE = 1e-12


class Smoothing(NamedTuple):
    """The shares of a bin's logit that come from its own output and from those within `reach`, which
    is a share of all bins. The rest is common to all bins, as in proportional hazards.
    """

    own: float
    near: float
    reach: float


# A history says most about how soon. With the next item's class, a wait's whole shape may change.
OF_HISTORIES, OF_ITEMS = Smoothing(0.1, 0.2, 0.05), Smoothing(0.03, 0.97, 0.03)


class Hazards:
    """From a head's outputs to a wait's distribution. Outputs of zero give that of training.

    Neighbouring bins share their outputs, so a broad change is learned sooner than a narrow one.

    Attributes:
        usual: (kinds, bins) logits of the hazards, against the wait's going on.
        mixing: (bins, bins) how much each output adds to each logit.
    """

    def __init__(self, bins: WaitBins, smoothing: Smoothing) -> None:
        self._edges, size = torch.tensor([0, *bins.edges], dtype=torch.float64), len(bins.edges)
        own, near, reach = smoothing
        weights = np.exp(-np.abs(np.subtract.outer(*[np.arange(size)] * 2)) / (reach * size))
        self.mixing = torch.from_numpy(
            own * np.eye(size) + near * weights / weights.sum(0) + (1 - own - near) / size
        )
        self.usual = self._logits_of(torch.tensor([bins.usual], dtype=torch.float64))[0]

    def chances(self, outputs: Tensor) -> Tensor:
        """Those of `WaitBins`."""
        logits, totals = self._logits(outputs)
        return (logits - totals.cumsum(1)[:, None]).exp().cumsum(2).flatten(1)

    def outputs_of(self, chances: Tensor) -> Tensor:
        logits = self._logits_of(chances.double().cpu()) - self.usual
        return (logits @ self.mixing.inverse()).flatten(1).to(chances)

    def losses(self, outputs: Tensor, waits: Tensor, kinds: Tensor) -> Tensor:
        """Minus the logarithm of the chance of each event's bin, or of lasting as long as a censored wait."""
        (logits, totals), (places, along) = self._logits(outputs), self._places(waits, outputs)
        bins = logits.shape[2]
        inside = places.clamp(max=bins - 1)[:, None]
        is_reached = torch.arange(bins, device=waits.device) <= inside
        # Each bin that is reached counts as outlasted. The last term mends that for the wait's own bin.
        own = logits.flatten(1).gather(1, kinds.clamp(min=0).long()[:, None] * bins + inside)[:, 0]
        censored = ((1 - along).log() + totals.gather(1, inside)[:, 0]).logaddexp(along.log())
        mended = torch.where(kinds < 0, censored, own).masked_fill(places == bins, 0)
        return (totals * is_reached).sum(1) - mended

    def log_widths(self, waits: Tensor, kinds: Tensor) -> Tensor:
        """What turns `losses` into those of densities. Past the last edge, that falls as 1 / wait²."""
        edges, (places, _) = send(self._edges, waits.device), self._places(waits, waits)
        beyond = len(self.usual) * waits.double() ** 2 / edges[-1]
        within = edges.diff()[places.clamp(max=len(edges) - 2)]
        widths = torch.where(places < len(edges) - 1, within, beyond)
        return widths.log().masked_fill(kinds < 0, 0)

    def _places(self, waits: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        """Each wait's bin, which may be one past the last, and how far along that bin it lies."""
        edges = send(self._edges.to(widened(like).dtype), waits.device)
        places = torch.bucketize(waits.to(edges.dtype).contiguous(), edges[1:])
        inside = places.clamp(max=len(edges) - 2)
        return places, ((waits - edges[inside]) / edges.diff()[inside]).clamp(0, 1)

    def _logits(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the hazards; and for each bin, minus the logarithm of the chance of outlasting it."""
        outputs = widened(outputs)
        usual = send(self.usual.to(outputs.dtype), outputs.device)
        mixing = send(self.mixing.to(outputs.dtype), outputs.device)
        with torch.autocast(outputs.device.type, enabled=False):
            logits = usual + outputs.unflatten(1, usual.shape) @ mixing
        of_any = logits.logsumexp(1) if len(usual) > 1 else logits[:, 0]
        return logits, functional.softplus(of_any)

    def _logits_of(self, chances: Tensor) -> Tensor:
        curves = chances.unflatten(1, (-1, len(self._edges) - 1))
        masses = curves.diff(prepend=torch.zeros_like(curves[..., :1]))
        lasting = 1 - curves.sum(1, keepdim=True)
        return masses.clamp(min=_LEAST_CHANCE).log() - lasting.clamp(min=_LEAST_CHANCE).log()


class WaitTask(Task):
    monitorable = ("loss", "log_likelihood", "c_index", "brier")
    headlines = ("c_index",)
    target: WaitTarget

    def __init__(self, target: WaitTarget, settings: TaskSettings, schema: Schema) -> None:
        super().__init__(target, settings, schema)
        self.hazards = Hazards(target.bins, OF_HISTORIES)
        # A later period may have another level. A random split's few events would only add noise.
        self.can_calibrate = bool(schema.cutoffs) or settings.calibrate is True

    def loss(self, logits: Tensor, batch: Batch, crf: CRF | None) -> tuple[Tensor, Tensor]:
        labels = batch.labels(self.name).values
        is_known = ~labels[:, 0].isnan()
        losses = self.hazards.losses(logits, *labels.nan_to_num().T)
        return (losses * is_known).sum(), is_known.sum()

    def _decoded(self, logits: Tensor, top_k: int | None) -> Outputs:
        return Outputs(to_numpy(self.hazards.chances(self._calibrated(logits))))

    def logits_of(self, values: Tensor) -> Tensor:
        return self.hazards.outputs_of(values)

    def _losses(self, logits: Tensor, batch: Batch, crf: CRF | None, rows: np.ndarray) -> Tensor:
        labels = batch.labels(self.name).values[rows]
        return self.hazards.losses(self._calibrated(logits[rows]), *labels.T)

    def with_outputs(self, table: Predictions, outputs: Outputs) -> Predictions:
        values, truth = outputs.values, torch.from_numpy(table.truth).T
        losses = self.hazards.losses(self.logits_of(torch.from_numpy(values).double()), *truth)
        densities = -to_numpy(losses + self.hazards.log_widths(*truth))
        return replace(table, values=values, losses=to_numpy(losses), log_likelihoods=densities)

    def _metrics(self) -> list[Metric]:
        return [Loss(), LogLikelihood(), SurvivalMetrics(self.target.bins, self.target.scored_span)]
