"""Fitting a calibration: one scale for all logits, and a shift for each class or kind of event.

With two classes this is Platt's scaling, and with more it is a temperature with a bias. Priors hold
both near what changes nothing, so that a rare class or a small split does no harm.
"""

from collections.abc import Callable

import numpy as np
import torch
from scipy import optimize, special

from hiernn.tasks import Calibration, Predictions, Task, WaitTask, members_of

_LOG_SCALE_SPREAD, _SHIFT_SPREAD = 1.0, 0.5  # the standard deviations of the priors
_MOST_LOGITS = 1_000_000
_FEWEST_TARGETS_USED = 500
_LARGEST_SCALE = 1_000

FEW_OF_A_CLASS = 10
# A window is unusual if classes that hold this share of training's labels have such other odds in it.
_UNUSUAL_SHARE, _UNUSUAL_ODDS = 0.2, 5


def why_unsuited(task: Task, truth: np.ndarray, *, is_window: bool) -> str:
    """Why validation's labels cannot calibrate a model or tune a rival. It is empty if they can.

    Args:
        is_window: they are those of a period, which may be unlike any other, as when a shop is shut.
    """
    target, size = task.target, len(truth)
    if isinstance(task, WaitTask):  # Its classes are whether an event came, or not.
        counts = np.bincount(truth[:, 1] >= 0, minlength=2)
        of_any = task.target.bins.by(np.array([task.target.bins.usual]), np.inf).sum()
        usual, rare = np.array([1 - of_any, of_any]), counts[1]
    elif target.classes:
        counts = np.bincount(members_of(truth)[1], minlength=target.outputs)[: target.outputs]
        usual, rare = class_shares(task), np.minimum(counts, size - counts).sum()
    else:
        return "" if len(np.unique(truth[~np.isnan(truth)])) > 1 else "its labels are all the same"
    if rare < FEW_OF_A_CLASS * (2 if truth.ndim == 1 else 1):
        return f"fewer than {FEW_OF_A_CLASS} of its labels differ from the commonest"
    own = (counts + 1) / (size + 2)
    has_moved = np.abs(special.logit(own) - special.logit(usual)) > np.log(_UNUSUAL_ODDS)
    has_moved &= size * np.minimum(usual, 1 - usual) >= FEW_OF_A_CLASS  # or it may be chance
    if is_window and usual[has_moved].sum() > _UNUSUAL_SHARE * usual.sum():
        return "its labels are very unlike those of the training windows (future.val)"
    return ""


def class_shares(task: Task) -> np.ndarray:
    """The share of the training targets that have each class. None is quite 0 or 1."""
    counts = np.array(task.target.class_counts or [0] * task.target.outputs) + 0.5
    total = counts.sum() if task.target.kind == "class" else task.target.labelled + 1
    return counts / max(total, counts.max() + 0.5)


def calibration_of(table: Predictions, task: Task, scale: float | None = None) -> Calibration:
    """From the predictions of a model that is not calibrated yet. Given a `scale`, it fits the shifts."""
    values, limits = table.values, np.finfo(np.float32)
    assert values is not None
    if isinstance(task, WaitTask):
        return _of_waits(values, table.truth, task, scale)
    if table.truth.ndim == 1:
        logits = np.log(values.clip(min=limits.tiny))
    else:
        logits = special.logit(values.clip(limits.tiny, 1 - limits.epsneg))
    # Training with a weight adds its logarithm to the class's logit, which is taken off first.
    offsets = np.zeros(1) if task.weights is None else np.log(task.weights.tolist())
    fitted = fit_calibration(logits - offsets, table.truth, scale=scale)
    shifts = np.array(fitted.shifts) - fitted.scale * offsets
    return Calibration(scale=fitted.scale, shifts=shifts.tolist())


def _of_waits(
    chances: np.ndarray, truth: np.ndarray, task: WaitTask, scale: float | None
) -> Calibration:
    """All of a kind's bins have one shift."""
    (kinds, bins), rows = task.hazards.usual.shape, _some(np.arange(len(truth)), chances.shape[1])
    outputs = task.logits_of(torch.from_numpy(chances[rows]).double())
    labels = torch.from_numpy(truth[rows]).T

    @torch.inference_mode(False)
    def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        own = torch.tensor(parameters, requires_grad=True)
        shifted = own[0].exp() * outputs + own[1:].repeat_interleave(bins)
        loss = task.hazards.losses(shifted, *labels).sum()
        return loss.item(), torch.autograd.grad(loss, own)[0].numpy()

    fitted = _minimized(cost, kinds, _SHIFT_SPREAD, scale)
    return fitted.updated(shifts=np.repeat(fitted.shifts, bins).tolist())


def fit_calibration(
    logits: np.ndarray,
    truth: np.ndarray,
    shift_spread: float = _SHIFT_SPREAD,
    scale: float | None = None,
) -> Calibration:
    """`truth` has a class for each row of `logits`, or a mark for each class of a set."""
    outputs, are_exclusive = logits.shape[1], truth.ndim == 1
    rows = np.flatnonzero(truth < outputs) if are_exclusive else np.arange(len(truth))
    rows = _some(rows, outputs)
    logits = logits[rows].astype(np.float64)
    marks = truth[rows, None] == np.arange(outputs) if are_exclusive else truth[rows, :outputs]
    # As in Platt's method, n labels are never taken to show more certainty than n can.
    doubt = 2 / (len(rows) + 2)
    wanted = (1 - doubt) * marks + doubt * (1 / outputs if are_exclusive else marks.mean())

    def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * logits
        shifted = scaled + parameters[1:]
        if are_exclusive:
            norms = special.logsumexp(shifted, 1, keepdims=True)
        else:
            norms = np.logaddexp(0, shifted)
        errors = np.exp(shifted - norms) - wanted
        loss = norms.sum() - (wanted * shifted).sum()
        return loss, np.append((errors * scaled).sum(), errors.sum(0))

    return _minimized(cost, outputs, shift_spread, scale)


def _some(rows: np.ndarray, outputs: int) -> np.ndarray:
    most = max(_FEWEST_TARGETS_USED, _MOST_LOGITS // outputs)
    return np.random.default_rng(0).permutation(rows)[:most]


def _minimized(
    cost: Callable[[np.ndarray], tuple[float, np.ndarray]],
    shifts: int,
    shift_spread: float,
    scale: float | None,
) -> Calibration:
    """`cost` takes the scale's logarithm and the shifts, and gives its gradient too."""
    precisions = 1 / np.append(_LOG_SCALE_SPREAD, np.full(shifts, shift_spread)) ** 2

    def with_priors(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = cost(parameters)
        return loss + (precisions * parameters**2).sum() / 2, gradient + precisions * parameters

    scales = np.log([scale or 1 / _LARGEST_SCALE, scale or _LARGEST_SCALE])
    bounds = [tuple(scales), *[(None, None)] * shifts]
    best = optimize.minimize(with_priors, np.zeros(1 + shifts), jac=True, bounds=bounds).x
    return Calibration(scale=np.exp(best[0]), shifts=best[1:].tolist())
