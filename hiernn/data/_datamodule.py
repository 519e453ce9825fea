"""The LightningDataModule: it gives the loaders of the prepared data."""

from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from hiernn._lightning import batches_done
from hiernn.data._loader import make_loader
from hiernn.data._memory import release_freed_memory
from hiernn.data._preparation import Preparation
from hiernn.data._sampler import Epoch
from hiernn.errors import HiernnError
from hiernn.ragged import Batch


class DataModule(Preparation, LightningDataModule):
    """Batches from files or tables. Its other keyword arguments are the `data.*` keys.

    >>> records = [{"words": [["good", "film"], ["yes"]], "label": 1}, {"words": [["bad"]], "label": 0}]
    >>> data = DataModule(train=records, inputs="words", target="label", val_fraction=0)
    >>> data.schema.field_specs
    [FieldSpec(name='words', kind='token', size=5, depth=2, embedding_size=None)]
    >>> len(next(iter(data.train_dataloader())))
    2

    Args:
        seed: decides the splits and the order of batches.
        schema: that of a trained model. Without it, one is fitted on the training samples.
        stored: what that model's checkpoint holds of its data, so that its split is not drawn again.
        init: the schema of a model to start from. Its fields keep their meaning, and its
            vocabularies grow.
        pretrains: there is no target, and the model learns each group's contents.
        has_own_labels: with no `train`, `labels` covers only `test`, so that its rows without
            events are empty samples, and not those of other splits.
        predicts_next: each item's target is the next token of the first input.
        target_kind: each labelled place has a "class", a "set" of classes, a "number" or a "wait". Several
            targets may have a kind each, by name. One that is left out then has a class. With
            "next_item", each item's target is the next value of the first input.
        ends, timed, attributes: `task.ends`, `task.timed` and `model.head.attributes`, for the
            next item.
        quantiles: `task.quantiles`, for a number.
        pretrained, pretrained_size: the `model.*` keys of those names, which shape the vocabulary.
        summaries: `model.summaries`, which adds running statistics of each history to the batches.
        future: the `future.*` keys, which ask a question about the future.
        causal: the model is causal, so it can answer at all of a history's cutoffs in one pass. By
            default it is for a question about the future, and is not for `cutoff`.
        ranks_sets: a set that is yet to come is a row of class ids, which `TrainingModule` ranks
            with the sample's own history, and not a row of 0 and 1. Above 10,000 classes it always is.
    """

    _training: Epoch | None = None

    def setup(self, stage: str | None = None) -> None:
        if self.trainer is not None:
            # Lightning would keep the first epoch's loader and length, but each epoch has its own.
            self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
        _ = self._samplers

    def teardown(self, stage: str) -> None:
        """A trainer that stops within an epoch keeps its loader, and so would keep a chunk."""
        if self._training:
            self._training.release()
            self._training = None
            release_freed_memory()

    def train_dataloader(self, epoch: int | None = None) -> DataLoader[Batch]:
        """The batches of one epoch: by default the trainer's current one, or else the first."""
        if "train" not in self.datasets:
            raise HiernnError("There is no training data: data.train is not set.")
        done = batches_done(self.trainer) if self.trainer and self._is_resuming else 0
        self._is_resuming = False
        if epoch is None:
            is_moving = self.trainer and not self.trainer.overfit_batches  # type: ignore[attr-defined]
            epoch = self.trainer.current_epoch if self.trainer and is_moving else 0
        return self._loader("train", epoch, done)

    def val_dataloader(self) -> DataLoader[Batch] | list[Batch]:
        return self._loader("val") if "val" in self.datasets else []

    def test_dataloader(self) -> DataLoader[Batch] | list[Batch]:
        return self._loader("test") if "test" in self.datasets else []

    def predict_dataloader(self) -> DataLoader[Batch]:
        """The test data's batches. Their `ids` name the rows of what `trainer.predict` gives."""
        if "test" not in self.datasets:
            raise HiernnError("There is nothing to predict for: data.test is not set.")
        return self._loader("test")

    def transfer_batch_to_device(
        self, batch: Batch, device: torch.device, dataloader_idx: int
    ) -> Batch:
        return batch.to(device)

    def state_dict(self) -> dict[str, Any]:
        return self.leakage.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is None or self.trainer.state.fn != "fit":
            is_validating = self.trainer is not None and self.trainer.state.fn == "validate"
            self.leakage.recall(state_dict, ["val" if is_validating else "test"])
            return
        self.leakage.resume(state_dict)
        self._is_resuming = True

    def _loader(self, split: str, epoch: int = 0, done: int = 0) -> DataLoader[Batch]:
        trainer = self.trainer
        ranks = (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        device = trainer.strategy.root_device if trainer else None
        batches = self.epoch(split, epoch, *ranks)
        if split == "train" and isinstance(batches, Epoch):
            self._training = batches
        loader = make_loader(batches, self.settings, device, done)
        vars(loader)["data_module"] = self  # A checkpoint says how its data was read.
        return loader
