"""Every use of Lightning's private counters and loop state.

They may change in any release of Lightning, so pyproject.toml caps its version.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only


@contextmanager
def acting_as_rank(rank: int) -> Iterator[None]:
    """Lightning takes its rank from any variable called RANK, and its loggers write only on rank 0."""
    state = vars(rank_zero_only)
    before, state["rank"] = state["rank"], rank
    try:
        yield
    finally:
        state["rank"] = before


def stop_polling_for_sigterm(trainer: Trainer) -> None:
    """Before each step, Lightning's ranks agree on whether one came. That makes a GPU's host wait."""
    vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = _do_nothing


def _do_nothing() -> None:
    pass


def wrap_for_ddp_again(trainer: Trainer) -> None:
    """DDP waits for the gradient of every weight that was not frozen when it was built."""
    if isinstance(strategy := trainer.strategy, DDPStrategy):
        strategy.model._remove_autograd_hooks()  # type: ignore[union-attr, operator]
        strategy.model = trainer.lightning_module
        strategy.configure_ddp()


def batches_done(trainer: Trainer) -> int:
    """How many training batches of the current epoch are finished."""
    return trainer.fit_loop.epoch_loop.batch_progress.current.completed


def saved_loops_example(trainer: Trainer) -> dict[str, Any]:
    """The part of a checkpoint's "loops" entry that resuming reads, as `trainer` would save it."""
    return {"fit_loop": trainer.fit_loop.state_dict()}


def saved_batches_done(checkpoint: dict[str, Any]) -> int:
    """What `batches_done` will be in a run that resumes from `checkpoint`."""
    batches = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
    return batches["current"]["completed"]


def set_saved_position(checkpoint: dict[str, Any], epoch: int, batch: int) -> None:
    """Make a run that resumes from `checkpoint` go on with this epoch and batch.

    Lightning counts the epochs and batches that are ready, started, processed and completed. Those
    counts disagree in most hooks, and a resumed run would then skip or repeat a batch.
    """
    loop = checkpoint["loops"]["fit_loop"]
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    checkpoint["epoch"] = epoch
    for counters in (epochs["total"], epochs["current"]):
        _set_all(counters, epoch)
        if batch > 0:
            # An epoch that is not marked as started would start again from its first batch.
            counters.update(ready=epoch + 1, started=epoch + 1)
    _set_all(batches["current"], batch)
    _set_all(batches["total"], batches["total"]["completed"])
    batches["is_last_batch"] = False


def _set_all(counters: dict[str, int], value: int) -> None:
    counters.update(dict.fromkeys(counters, value))
