"""Fitting a calibration: one scale for all logits, and a shift for each class.

With two classes this is Platt's scaling, and with more it is a temperature with a bias. Priors hold
both near what changes nothing, so that a rare class or a small split does no harm.
"""

import numpy as np
from scipy import optimize, special

from hiernn.tasks import Calibration, Predictions, Task, members_of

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
    if not target.classes:
        return "" if len(np.unique(truth[~np.isnan(truth)])) > 1 else "its labels are all the same"
    counts = np.bincount(members_of(truth)[1], minlength=target.outputs)[: target.outputs]
    if np.minimum(counts, size - counts).sum() < FEW_OF_A_CLASS * (2 if truth.ndim == 1 else 1):
        return f"fewer than {FEW_OF_A_CLASS} of its labels differ from the commonest"
    usual, own = class_shares(task), (counts + 1) / (size + 2)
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
    if table.truth.ndim == 1:
        logits = np.log(values.clip(min=limits.tiny))
    else:
        logits = special.logit(values.clip(limits.tiny, 1 - limits.epsneg))
    # Training with a weight adds its logarithm to the class's logit, which is taken off first.
    offsets = np.zeros(1) if task.weights is None else np.log(task.weights.tolist())
    fitted = fit_calibration(logits - offsets, table.truth, scale=scale)
    shifts = np.array(fitted.shifts) - fitted.scale * offsets
    return Calibration(scale=fitted.scale, shifts=shifts.tolist())


def fit_calibration(
    logits: np.ndarray,
    truth: np.ndarray,
    shift_spread: float = _SHIFT_SPREAD,
    scale: float | None = None,
) -> Calibration:
    """`truth` has a class for each row of `logits`, or a mark for each class of a set."""
    outputs, are_exclusive = logits.shape[1], truth.ndim == 1
    rows = np.flatnonzero(truth < outputs) if are_exclusive else np.arange(len(truth))
    most = max(_FEWEST_TARGETS_USED, _MOST_LOGITS // outputs)
    rows = np.random.default_rng(0).permutation(rows)[:most]
    logits = logits[rows].astype(np.float64)
    marks = truth[rows, None] == np.arange(outputs) if are_exclusive else truth[rows, :outputs]
    # As in Platt's method, n labels are never taken to show more certainty than n can.
    doubt = 2 / (len(rows) + 2)
    wanted = (1 - doubt) * marks + doubt * (1 / outputs if are_exclusive else marks.mean())
    precisions = 1 / np.append(_LOG_SCALE_SPREAD, np.full(outputs, shift_spread)) ** 2

    def cost(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        scaled = np.exp(parameters[0]) * logits
        shifted = scaled + parameters[1:]
        if are_exclusive:
            norms = special.logsumexp(shifted, 1, keepdims=True)
        else:
            norms = np.logaddexp(0, shifted)
        errors = np.exp(shifted - norms) - wanted
        loss = norms.sum() - (wanted * shifted).sum() + (precisions * parameters**2).sum() / 2
        return loss, np.append((errors * scaled).sum(), errors.sum(0)) + precisions * parameters

    bounds = [
        tuple(np.log([scale or 1 / _LARGEST_SCALE, scale or _LARGEST_SCALE])),
        *[(None, None)] * outputs,
    ]
    best = optimize.minimize(cost, np.zeros(1 + outputs), jac=True, bounds=bounds).x
    return Calibration(scale=np.exp(best[0]), shifts=best[1:].tolist())
