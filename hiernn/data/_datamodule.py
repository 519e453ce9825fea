"""The LightningDataModule: reader, schema, store, sampler and batch, put together."""

import logging
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader

from hiernn._settings import validated
from hiernn.data._batcher import Batcher
from hiernn.data._batching import evaluation_sampler, training_sampler, training_samples
from hiernn.data._describe import detail, summarize
from hiernn.data._fit import fit_schema
from hiernn.data._loader import Batches, make_loader
from hiernn.data._readers import is_one_table
from hiernn.data._sampler import Sampler
from hiernn.data._schema.fitted import Schema
from hiernn.data._schema.layout import Layout
from hiernn.data._settings import DataSettings
from hiernn.data._splits import Split, make_splits, with_events
from hiernn.data._store.cache import get_store
from hiernn.data._store.files import Store
from hiernn.data._store.samples import Samples
from hiernn.errors import HiernnError
from hiernn.ragged import Batch

_log = logging.getLogger(__name__)


class DataModule(LightningDataModule):
    """Batches from files or tables. Its keyword arguments are the `data.*` keys.

    >>> records = [{"words": [["good", "film"], ["yes"]], "label": 1}, {"words": [["bad"]], "label": 0}]
    >>> data = DataModule(train=records, inputs="words", target="label", val_fraction=0)
    >>> data.schema.field_specs
    [FieldSpec(name='words', kind='token', size=5, depth=2)]
    >>> len(next(iter(data.train_dataloader())))
    2

    Args:
        seed: decides the splits and the order of batches.
        schema: that of a trained model. Without it, one is fitted on the training samples.
    """

    def __init__(self, *, seed: int = 0, schema: Schema | None = None, **settings: Any) -> None:
        super().__init__()
        self._settings, self._seed, self._schema = (
            validated(DataSettings, settings, "data"),
            seed,
            schema,
        )
        self._splits: dict[str, Split] = {}
        self._batchers: dict[str, Batcher] = {}
        self._training: tuple[Samples, Sampler] | None = None
        self._is_resuming = False
        if not self._settings.inputs:
            raise HiernnError("Set data.inputs to the fields that the model should read.")
        if self._settings.train is None and (schema is None or self._settings.test is None):
            raise HiernnError("Set data.train to a file, a folder or a glob.")

    @property
    def schema(self) -> Schema:
        """The fields, vocabularies, scaling and classes. The first use prepares the data."""
        self.setup()
        assert self._schema is not None
        return self._schema

    def describe(self, *, in_full: bool = False) -> str:
        """The splits and the fields' types; in full, also lengths, class balance and a sample."""
        lines = list(summarize(self.schema, self._splits))
        if in_full and self._training:
            lines += detail(self.schema, self._splits["train"], *self._training)
        return "\n".join(lines)

    def setup(self, stage: str | None = None) -> None:
        if self.trainer is not None:
            # Lightning would keep the first epoch's loader and length; each epoch has its own.
            self.trainer.reload_dataloaders_every_n_epochs = 1  # type: ignore[attr-defined]
        if self._splits:
            return
        settings, layout = self._settings, self._schema.layout if self._schema else None
        stores: dict[str, Store] = {}
        for name in ("train", "val", "test"):
            if (source := getattr(settings, name)) is not None:
                stores[name] = self._store(name, source, layout)
                layout = stores[name].manifest.layout
        if "train" in stores:
            splits = make_splits(stores, settings, self._seed)
        else:
            splits = {
                name: Split(store, with_events(store.samples)) for name, store in stores.items()
            }
        self._schema = schema = self._schema or fit_schema(
            stores["train"], splits["train"].samples, settings
        )
        for name, split in splits.items():
            self._batchers[name] = Batcher(split.store, schema)
            if name == "train":
                samples = training_samples(split.samples, schema.target_depth, settings)
                self._training = samples, training_sampler(samples, settings, self._seed)
            else:
                self._batchers[name].warn_of_surprises(name, split.samples)
        self._splits = splits

    def _store(self, name: str, source: Any, layout: Layout | None) -> Store:
        settings = self._settings
        if name != "train":
            settings = settings.model_copy(update={"split_by": None})
        if layout and layout.table_levels and not settings.levels and is_one_table(source):
            settings = settings.model_copy(update={"levels": list(layout.table_levels)})
        store = get_store(source, settings, layout)
        for note, count in store.manifest.notes.items():
            _log.info("%s: %s %s", name, f"{count:,}", note)
        return store

    def train_dataloader(self, epoch: int | None = None) -> DataLoader[Batch]:
        """The batches of one epoch: by default the trainer's current one, or else the first."""
        self.setup()
        if self._training is None:
            raise HiernnError("There is no training data: data.train is not set.")
        if epoch is None:
            epoch = self.trainer.current_epoch if self.trainer else 0
        # A restored trainer has counted the batches that its epoch has already had.
        done = 0
        if self.trainer and self._is_resuming:
            done, self._is_resuming = (
                self.trainer.fit_loop.epoch_loop.batch_progress.current.completed,
                False,
            )
        return self._loader("train", *self._training, epoch, done)

    def state_dict(self) -> dict[str, Any]:
        """What decides the batches: a run cannot go on from a checkpoint if any of it has changed."""
        return {
            "fingerprints": {name: split.store.fingerprint for name, split in self._splits.items()}
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is None or self.trainer.state.fn != "fit":
            return
        for name, fingerprint in self.state_dict()["fingerprints"].items():
            if state_dict["fingerprints"].get(name) != fingerprint:
                raise HiernnError(
                    f"The {name} data has changed since this run began, so it cannot resume. "
                    "Restore the data, or start a new run."
                )
        self._is_resuming = True

    def val_dataloader(self) -> DataLoader[Batch] | list[Any]:
        return self._evaluation_loader("val")

    def test_dataloader(self) -> DataLoader[Batch] | list[Any]:
        return self._evaluation_loader("test")

    def _evaluation_loader(self, name: str) -> DataLoader[Batch] | list[Any]:
        self.setup()
        if name not in self._splits:
            return []
        samples = self._splits[name].samples
        return self._loader(name, samples, evaluation_sampler(samples, self._settings))

    def _loader(
        self, name: str, samples: Samples, sampler: Sampler, epoch: int = 0, done: int = 0
    ) -> DataLoader[Batch]:
        uses_cuda = torch.cuda.is_available()
        if self.trainer is not None:
            sampler = replace(
                sampler, rank=self.trainer.global_rank, world_size=self.trainer.world_size
            )
            uses_cuda = self.trainer.strategy.root_device.type == "cuda"
        return make_loader(
            Batches(samples, sampler.plan(epoch), self._batchers[name]),
            self._settings,
            uses_cuda,
            done,
        )
