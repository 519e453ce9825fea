"""A corpus: the prepared splits of one data set, and the schema that they follow."""

import copy
import json
import sys
from abc import ABC, abstractmethod
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Self

import numpy as np

from hiernn.data._batcher import Batcher
from hiernn.data._batches.deck import Deck
from hiernn.data._batches.loader import Epoch
from hiernn.data._batches.portion import Portion, cut_short
from hiernn.data._batches.splits import Split, make_splits, scored_split
from hiernn.data._blocks import log_notes
from hiernn.data._cutoffs.labelled import ListedHistories
from hiernn.data._data_settings import DataSettings, is_paths
from hiernn.data._describe import detail, summarize
from hiernn.data._infer import Purpose
from hiernn.data._inheritance import continuing_fields, earlier_summaries, with_earlier_scaling
from hiernn.data._pretrained import Pretrained
from hiernn.data._samples import field_owner
from hiernn.data._schema import Schema
from hiernn.data._store.cache import Write, get_store
from hiernn.data._store.files import Store
from hiernn.data._summaries.fit import SummariesChoice, are_wanted, fit_summaries
from hiernn.data._surprises import Surprises
from hiernn.errors import HiernnError

SPLITS = ("train", "val", "test")


class Corpus(ABC):
    """Reads the sources, splits them and, unless it is given a schema, fits one on the training split.

    Attributes:
        vectors: the pretrained table of each field, if the schema was fitted here.
    """

    _write: Write | None = None  # It fills a store, if the usual way does not serve.

    def __init__(
        self,
        settings: DataSettings,
        seed: int,
        schema: Schema | Purpose,
        pretrained: Pretrained | None = None,
        summaries: SummariesChoice = False,
    ) -> None:
        self._settings, self._seed = settings, seed
        self._earlier = earlier = schema.earlier if isinstance(schema, Purpose) else None
        self.splits = self._split(self._stores(schema))
        self.vectors: dict[str, np.ndarray] = {}
        is_new = isinstance(schema, Purpose)
        if isinstance(schema, Purpose):
            schema = self._fit(self.splits["train"]).with_next_set(always=schema.ranks_sets)
        if earlier:
            schema = with_earlier_scaling(schema, earlier).updated(pretrained=earlier.pretrained)
        if pretrained:
            schema, self.vectors = pretrained.applied(schema, settings.max_vocabulary, seed)
        if is_new and are_wanted(summaries, schema):
            kept = earlier and earlier_summaries(schema, earlier)
            schema = schema.updated(summaries=kept or fit_summaries(schema, self.splits["train"]))
        self.schema = schema
        self.batchers = self._batchers()
        for name in (name for name in self.splits if name != "train" or earlier):
            Surprises(self.batchers[name].surprises(self.splits[name].held_out)).log(name)

    @abstractmethod
    def epoch(self, split: str, number: int, rank: int, world_size: int) -> Epoch: ...

    @abstractmethod
    def portion(self, split: str, most_targets: int, most_items: int = sys.maxsize) -> Portion:
        """All of a split if it is within these limits, and else a fixed random part of it."""

    @abstractmethod
    def describe(self, *, in_full: bool) -> list[str]: ...

    @abstractmethod
    def _split(self, stores: dict[str, Store]) -> dict[str, Split]: ...

    def view(self, target: str) -> Self:
        """The same splits, whose portions have only one of the targets. See `Schema.views`."""
        if not target:
            return self
        view = copy.copy(self)
        view.schema = self.schema.views[target]
        view.batchers = view._batchers()
        return view

    def _batchers(self) -> dict[str, Batcher]:
        return {
            name: Batcher(self.schema, split.samples.dictionaries)
            for name, split in self.splits.items()
        }

    def cache_path(self, name: str, facts: object) -> Path | None:
        """Where to keep something that follows from these splits, the schema and some plain `facts`.

        It is None for data in memory, which is never cached. The file goes when its store does.
        """
        settings = self._settings
        given = (settings.train, settings.val, settings.test, settings.labels, settings.events)
        if not all(source is None or is_paths(source) for source in given):
            return None
        schema = self.schema.model_dump(mode="json", exclude={"summaries"})
        splits = {name: split.fingerprint for name, split in self.splits.items()}
        key = sha256(json.dumps([facts, schema, splits], sort_keys=True).encode()).hexdigest()
        return self.splits["train"].store.folder.path / f"{name}-{key[:32]}"

    def _stores(self, schema: Schema | Purpose) -> dict[str, Store]:
        stores = {}
        for name in SPLITS:
            if (source := getattr(self._settings, name)) is not None:
                settings = self._settings.model_copy(
                    update={} if name == "train" else {"split_by": None}
                )
                stores[name] = get_store(source, settings, schema, self._write)
                schema = stores[name].manifest.inferred if isinstance(schema, Purpose) else schema
                log_notes(name, stores[name].manifest.notes)
        return stores

    def _fit(self, train: Split) -> Schema:
        schema = train.histories.schema if train.histories else train.store.manifest.inferred
        fields = tuple(
            field.fitted(train.stored(field_owner(index)), self._settings)
            for index, field in enumerate(schema.fields)
        )
        if self._earlier:
            fields = continuing_fields(fields, self._earlier, self._settings)
        targets = []
        for target in schema.targets:
            labels = train.stored(target.owner)
            labelled = train.count(schema.depth_of(target)) - target.count_unlabelled(labels)
            targets.append(target.fitted(labels, fields).updated(labelled=labelled))
        return schema.updated(fields=fields).with_targets(targets)


class NestedCorpus(Corpus):
    """`keeps_orphans`: with no training data, label rows that have no events are empty samples."""

    def __init__(
        self,
        settings: DataSettings,
        seed: int,
        schema: Schema | Purpose,
        pretrained: Pretrained | None,
        summaries: SummariesChoice,
        keeps_orphans: bool,
    ) -> None:
        self._keeps_orphans = keeps_orphans
        super().__init__(settings, seed, schema, pretrained, summaries)
        for target in self.schema.targets if settings.window and "train" in self.splits else ():
            if not self.schema.depth_of(target):
                raise HiernnError(
                    "data.window needs a label per group or item. A sample's one label"
                    f"{f' in {target.name!r}' * bool(target.name)} is for all of it."
                )
        self._decks = {name: self._deck(name, split) for name, split in self.splits.items()}

    def epoch(self, split: str, number: int, rank: int, world_size: int) -> Epoch:
        return self._decks[split].epoch(number, rank, world_size)

    def portion(self, split: str, most_targets: int, most_items: int = sys.maxsize) -> Portion:
        whole = part = self.splits[split]
        if split == "train" and (depth := self.schema.target_depth):
            # Training reads a very long sample in windows, so it may not fit in memory whole.
            part = cut_short(whole, most_targets)
        portion = Portion.of_samples(part, self.batchers[split], most_targets, most_items)
        if part is whole:
            return portion
        return replace(portion, share=portion.share * part.count(depth) / whole.count(depth))

    def describe(self, *, in_full: bool) -> list[str]:
        lines = list(summarize(self.schema, self.splits))
        if in_full and "train" in self.splits:
            lines += detail(self.batchers["train"], self.splits["train"], self._decks["train"])
        return lines

    def _deck(self, name: str, split: Split) -> Deck:
        batcher, seed = self.batchers[name], self._seed if name == "train" else None
        if split.histories:
            return Deck.of_histories(split.histories, batcher, self._settings, seed)
        return Deck.of_samples(split.samples, batcher, self._settings, seed)

    def _split(self, stores: dict[str, Store]) -> dict[str, Split]:
        if "train" in stores:
            splits = make_splits(stores, self._settings, self._seed)
        else:
            splits = {
                name: scored_split(name, store, self._keeps_orphans)
                for name, store in stores.items()
            }
        return {name: self._with_histories(name, split) for name, split in splits.items()}

    def _with_histories(self, name: str, split: Split) -> Split:
        if not (schema := split.store.manifest.inferred).cutoffs:
            return split
        is_train = name == "train"
        joined = not (is_train and self._settings.truncate)
        return replace(
            split,
            histories=ListedHistories(
                schema, split.samples, joined=joined, has_periods=not is_train
            ),
        )
