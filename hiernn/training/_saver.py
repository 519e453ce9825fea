"""last.ckpt: saved at each epoch, on a timer, and when a signal stops the run.

It is saved only just before a batch that starts an optimiser step, or at the end of training. At
those points no gradient, validation or decision is pending, so the position alone says how to go on.
"""

import signal
import time
from contextlib import ExitStack
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from hiernn._lightning import saved_batches_done, set_saved_position, stop_polling_for_sigterm
from hiernn._signals import handling, stop_signals
from hiernn.errors import Interrupted
from hiernn.ragged import Batch

# Ranks on GPUs agree on whether to save only this often, since their steps are short.
_STEPS_BETWEEN_POLLS = 20


class Saver(Callback):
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
