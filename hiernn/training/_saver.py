"""Saving a run's checkpoints, and checking that it can resume from last.ckpt."""

import io
import signal
import time
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import Annotated, Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import CheckpointIO
from pydantic import Field, create_model

from hiernn._files import as_path
from hiernn._lightning import (
    saved_batches_done,
    saved_loops_example,
    set_saved_position,
    stop_polling_for_sigterm,
)
from hiernn._plugins import Plugin
from hiernn._signals import handling, stop_signals
from hiernn._validation import flattened
from hiernn.data import Schema
from hiernn.errors import HiernnError, Interrupted
from hiernn.ragged import Batch
from hiernn.training._checkpoints import (
    Entry,
    checked_entry,
    damaged,
    load_content,
    load_weights,
    own_entry,
    save_content,
)
from hiernn.training._module import TrainingModule
from hiernn.training._optimizer import build_optimizer

# Ranks on GPUs agree on whether to save only this often, since their steps are short.
_STEPS_BETWEEN_POLLS = 20

# What resuming reads. Lightning would pass over a missing entry, and the run would take another course.
_PROGRESS: dict[str, Any] = {
    "epoch": int,
    "global_step": int,
    "pytorch-lightning_version": Annotated[str, Field(pattern=r"^\d")],
    "training.plateau_factor": float,
    "training.epoch_loss": list[float],
    "callbacks.History.rows": list[dict[str, float]],
    "callbacks.Referee.best": dict[str, float],
    "callbacks.Referee.stale": int,
    "callbacks.Referee.mark": float | None,
    "callbacks.Referee.judged_step": int,
    "optimizer_states": list[dict[str, Any]],
    "lr_schedulers": list,
}
# A run may have begun without these callbacks.
_IF_SAVED: dict[str, dict[str, Any]] = {
    "callbacks.Timer": {"time_elapsed": dict[str, float]},
    "callbacks.StopIdleRNN": {"is_stopped": bool, "checked_at": float, "useful_at": float},
}


class Saver(Callback):
    """Saves last.ckpt at each epoch, on a timer, and when a signal stops the run.

    It does so only just before a batch that starts an optimiser step, or at the end of training. No
    gradient, validation or decision is then pending, so the position alone says how to go on.
    """

    def __init__(self, path: Path, interval_seconds: float) -> None:
        self._path, self._interval = path, interval_seconds
        self._saved_at = time.monotonic()
        self._signal = 0
        self._handlers = ExitStack()
        # While last.ckpt is being saved, this is the epoch and batch that come next.
        self._position: tuple[int, int] | None = None
        self._next_batch = 0
        self._hosts: torch.distributed.ProcessGroup | None = None  # None is the default group.

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # This replaces Lightning's handler, which exits with status 0 and saves nothing.
        self._handlers.enter_context(handling(stop_signals(), self._note_signal))
        self._signal = signal.SIGTERM if trainer.received_sigterm else self._signal
        stop_polling_for_sigterm(trainer)
        if trainer.world_size > 1 and trainer.strategy.root_device.type != "cpu":
            # The hosts agree among themselves, so that none has to wait for its GPU.
            self._hosts = torch.distributed.new_group(backend="gloo")

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int
    ) -> None:
        if batch_idx % trainer.accumulate_grad_batches:
            return
        signal_number, is_due = self._poll(trainer, batch_idx)
        if signal_number or is_due or batch_idx == 0:
            self._save(trainer, trainer.current_epoch, batch_idx)
        if signal_number:
            raise Interrupted(signal_number)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Batch, index: int
    ) -> None:
        self._next_batch = (index + 1) % int(trainer.num_training_batches)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning counts an epoch that max_steps or max_time cut short as a whole one.
        self._save(trainer, trainer.current_epoch - (self._next_batch > 0), self._next_batch)
        self._handlers.close()
        if signal_number := self._poll(trainer, 0)[0]:
            raise Interrupted(signal_number)

    def on_exception(self, *_: Any, **__: Any) -> None:
        self._handlers.close()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._position is not None:
            set_saved_position(checkpoint, *self._position)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._next_batch = saved_batches_done(checkpoint)

    def _poll(self, trainer: Trainer, batch_idx: int) -> tuple[int, bool]:
        """The signal that any rank has had, and whether any rank's timer has run out."""
        news = [self._signal, int(time.monotonic() - self._saved_at >= self._interval)]
        if trainer.world_size > 1:
            if self._hosts and batch_idx % _STEPS_BETWEEN_POLLS:
                return 0, False
            shared = torch.tensor(news, device="cpu")
            torch.distributed.all_reduce(shared, torch.distributed.ReduceOp.MAX, self._hosts)
            news = shared.tolist()
        return news[0], bool(news[1])

    def _save(self, trainer: Trainer, epoch: int, batch: int) -> None:
        self._position = epoch, batch
        try:
            trainer.save_checkpoint(str(self._path), weights_only=False)
        finally:
            self._position, self._saved_at = None, time.monotonic()

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        # A second Ctrl-C stops the run without waiting for it to save.
        if self._signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._signal = number


class AtomicCheckpointIO(CheckpointIO):
    """Adds what prediction needs to each checkpoint, and never leaves half of one.

    Lightning's own writes through the system's temporary folder, and swallows a PermissionError.
    """

    def __init__(self, config: dict[str, Any], schema: Schema) -> None:
        self._own = own_entry(config, schema)

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: object = None
    ) -> None:
        _check_is_plain({key: checkpoint.get(key) for key in ("callbacks", "lr_schedulers")})
        save_content(checkpoint | {"hiernn": self._own}, as_path(path))

    def load_checkpoint(
        self, path: str | Path, map_location: object = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        return load_content(as_path(path))

    def remove_checkpoint(self, path: str | Path) -> None:
        as_path(path).unlink()


def _check_is_plain(states: dict[str, Any]) -> None:
    """A user's own part may have a state that no later command could load."""
    torch.save(states, archive := io.BytesIO())
    archive.seek(0)
    if kinds := torch.serialization.get_unsafe_globals_in_checkpoint(archive):
        raise HiernnError(
            f"The state_dict of a callback or of optimizer.schedule holds a {min(kinds)}. A "
            "checkpoint takes only tensors, numbers, text, lists and dicts."
        )


def check_resumable(path: Path, module: TrainingModule, trainer: Trainer) -> None:
    """Refuse a checkpoint that lacks any of the state that `trainer` needs to go on with `module`."""
    content = load_content(path)
    loops = flattened(saved_loops_example(trainer), "loops.", leaves=["loops.fit_loop.state_dict"])
    types = _PROGRESS | {key: type(example) for key, example in loops}
    for name, own in _IF_SAVED.items():
        if any(key.startswith(name) for key, _ in flattened(content)):
            types |= flattened(own, f"{name}.")
    fields: dict[str, Any] = {key: (kind, ...) for key, kind in types.items()}
    shape = create_model("Progress", __base__=Entry, **fields)
    checked_entry(shape, dict(flattened(content, leaves=types)), path)
    if (best := content["callbacks"]["Referee"]["best"]) and module._monitor not in best:
        raise damaged(path, f"it has no entry 'callbacks.Referee.best.{module._monitor}'")
    if not any(str(key).endswith("DataModule") for key in content):
        raise damaged(path, "it has no record of its data")
    load_weights(module, content["state_dict"], path)
    if len(content["lr_schedulers"]) != isinstance(module._optimizer.schedule, Plugin):
        raise damaged(path, "its 'lr_schedulers' do not fit optimizer.schedule")
    if not _fits_optimizer(content["optimizer_states"], module):
        raise damaged(path, "its 'optimizer_states' do not fit the model that it describes")


def _fits_optimizer(states: list[dict[str, Any]], module: TrainingModule) -> bool:
    """torch checks only how many weights each group has."""
    optimizer = build_optimizer(module.network, module._optimizer)
    fresh_groups = list(map(dict, optimizer.param_groups))
    is_rmsprop = isinstance(optimizer, torch.optim.RMSprop)
    moments = ["square_avg"] if is_rmsprop else ["exp_avg", "exp_avg_sq"]
    try:
        (state,) = states
        optimizer.load_state_dict(state)
        if isinstance(module._optimizer.name, Plugin):  # Its state may have any form.
            return True
        for group, fresh in zip(optimizer.param_groups, fresh_groups, strict=True):
            if any(type(group[key]) is not type(one) for key, one in fresh.items()):
                return False
        return all(
            kept["step"].shape == () and kept[name].shape == weight.shape
            for weight, kept in optimizer.state.items()
            for name in moments
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return False
