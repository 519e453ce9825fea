"""`early_stopping.rnn`: an RNN that validation gives no share stops, and the summaries go on alone."""

import logging
from collections.abc import Callable
from typing import Any, cast

from lightning.pytorch import Callback, LightningModule, Trainer

from hiernn._lightning import batches_done, wrap_for_ddp_again
from hiernn.data import DataModule
from hiernn.training._module import TrainingModule

_log = logging.getLogger(__name__)

# An RNN may be slow to find an order. So before it is stopped, it goes without a share for a whole
# epoch, for so many steps and items, and until it has been asked so often about each history. A
# small run, which is quick anyway, thus gives it many epochs.
_TRIAL_STEPS, _TRIAL_ITEMS, _TRIAL_QUESTIONS = 64, 200_000, 3
_CHECKS_PER_EPOCH = 4
# With fewer steps or labels between two checks, the summaries need several epochs anyway.
_FEWEST_STEPS_BETWEEN_CHECKS, _FEWEST_LABELS_BETWEEN_CHECKS = 16, 10_000


class StopIdleRNN(Callback):
    """If the model starts with no share for its RNN, that never trains.

    Args:
        checks_often: once the RNN is stopped, validate several times in an epoch. That is then cheap,
            and the summaries are soon at their best.
        then: it is called when the RNN stops, and again when such a run resumes.
    """

    def __init__(
        self,
        data: DataModule,
        *,
        checks_often: bool = False,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        self._data, self._checks_often, self._then = data, checks_often, then
        self.is_stopped = False
        # The epochs that were done at the last validation, and at the last that gave the RNN a share.
        self.checked_at = self.useful_at = 0.0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = cast(TrainingModule, pl_module)
        if self.is_stopped or not (module._chooses_share or module.network.needs_rnn):
            self._stop(trainer, module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        module = cast(TrainingModule, pl_module)
        if self.is_stopped or trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        of_epoch = batches_done(trainer) / trainer.num_training_batches
        self.checked_at = trainer.current_epoch + of_epoch
        if not module._is_rnn_idle or module.network.needs_rnn:
            self.useful_at = self.checked_at

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """It stops only between whole epochs, since the later ones have other batches."""
        batches, idle_epochs = trainer.num_training_batches, self.checked_at - self.useful_at
        if self.is_stopped or idle_epochs < 1 or batches_done(trainer) < batches:
            return
        train = self._data.datasets["train"]
        trial = max(
            _TRIAL_STEPS * trainer.accumulate_grad_batches / batches,
            _TRIAL_ITEMS / max(1, int(train.costs.sum())),
            _TRIAL_QUESTIONS * len(train) / train.count(0),
        )
        if idle_epochs >= trial:
            self._stop(trainer, cast(TrainingModule, pl_module))
            if self.is_stopped:
                _log.info("Validation gives the RNN no share, so it stops (early_stopping.rnn).")

    def _stop(self, trainer: Trainer, module: TrainingModule) -> None:
        each = (head.get_submodule("summary_nets") for head in module.network.heads.values())
        kept = {weight for nets in each for weight in nets.parameters() if weight.requires_grad}
        if not kept:  # They are frozen, so only the RNN can learn.
            return
        for weight in {*module.network.parameters()} - kept:
            weight.requires_grad_(False).grad = None
        wrap_for_ddp_again(trainer)
        self.is_stopped = module._is_rnn_stopped = True
        module._chooses_share = False
        self._data._give_items(False)
        self._then()
        if self._checks_often and self._is_soon_at_its_best(trainer.world_size):
            trainer.val_check_interval = 1 / _CHECKS_PER_EPOCH

    def _is_soon_at_its_best(self, world_size: int) -> bool:
        steps = len(self._data.epoch("train", world_size=world_size)) // _CHECKS_PER_EPOCH
        labels = self._data.datasets["train"].count(0) // _CHECKS_PER_EPOCH
        is_large = steps >= _FEWEST_STEPS_BETWEEN_CHECKS and labels >= _FEWEST_LABELS_BETWEEN_CHECKS
        return is_large and not self._data.schema.deepest_target

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("is_stopped", "checked_at", "useful_at")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update({name: state_dict[name] for name in self.state_dict()})
