"""Reading and splitting the sources, and fitting a schema. It needs no Lightning, which is slow to import."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hiernn._validation import show_keys, validated
from hiernn.data._attributes import with_catalogue
from hiernn.data._blocks import ReadLog, log_notes
from hiernn.data._cache import Write, get_store
from hiernn.data._cutoffs.backtest import check_for_future, plan_backtest
from hiernn.data._cutoffs.future_settings import FutureSettings
from hiernn.data._cutoffs.hindsight import refuse_hindsight
from hiernn.data._data_settings import SPLITS, DataSettings, is_paths
from hiernn.data._dataset import Dataset
from hiernn.data._describe import describe, describe_in_full, spelled_cutoffs
from hiernn.data._drift import DriftLog
from hiernn.data._inheritance import continuing_fields, earlier_summaries, with_earlier_scaling
from hiernn.data._pretrained import load_pretrained
from hiernn.data._purpose import Purpose
from hiernn.data._read import Records
from hiernn.data._read.request import Request
from hiernn.data._sampler import Batches, Sampler
from hiernn.data._samples import KEY
from hiernn.data._schema import Schema
from hiernn.data._splits.leakage import Leakage
from hiernn.data._splits.splits import Split, make_splits
from hiernn.data._splits.state import DataState
from hiernn.data._store import Store
from hiernn.data._summaries.fit import SummariesChoice, are_wanted, fit_summaries
from hiernn.data._targets import TARGETS
from hiernn.data._targets.target import Question
from hiernn.errors import HiernnError, suggest


class Prepared(NamedTuple):
    schema: Schema
    vectors: dict[str, np.ndarray]
    splits: dict[str, Split]
    datasets: dict[str, Dataset]
    leakage: Leakage


class Preparation:
    """All of a `DataModule` but its loaders. That class documents the arguments."""

    _write: Write | None = None  # It fills a store, if the usual way does not serve.

    def __init__(
        self,
        *,
        train: object = None,
        val: object = None,
        test: object = None,
        inputs: str | Sequence[str] = (),
        target: str | Sequence[str] | None = None,
        levels: str | Sequence[str] = (),
        order_by: str | Sequence[str] = (),
        batch_size: int | None = None,
        seed: int = 0,
        schema: Schema | None = None,
        stored: DataState | None = None,
        init: Schema | None = None,
        pretrains: bool = False,
        has_own_labels: bool = False,
        predicts_next: bool = False,
        target_kind: str | Mapping[str, str] = "class",
        ends: bool = False,
        timed: bool = False,
        quantiles: Sequence[float | str] = (),
        attributes: Sequence[str] = (),
        pretrained: str | None = None,
        pretrained_size: int | None = None,
        summaries: SummariesChoice = "auto",
        future: Mapping[str, object] | None = None,
        causal: bool | None = None,
        ranks_sets: bool = False,
        **settings: object,
    ) -> None:
        super().__init__()
        settings |= {"train": train, "val": val, "test": test, "inputs": inputs, "target": target}
        settings |= {"levels": levels, "order_by": order_by, "batch_size": batch_size}
        self.settings = given = validated(DataSettings, settings, "data")
        if given.train is None and (schema is None or given.test is None):
            raise HiernnError("Set data.train to a file, a folder or a glob.")
        self._future = validated(FutureSettings, future or {}, "future")
        self._check_settings()
        self._seed, self._trained, self._has_own_labels = seed, schema, has_own_labels
        asked = "class" if isinstance(target_kind, Mapping) else target_kind
        own = target_kind if isinstance(target_kind, Mapping) else {}
        names = [*given.targets, *(outcome.name for outcome in self._future.outcomes)]
        for name in sorted(own.keys() - names):
            raise HiernnError(
                f"target_kind names '{name}', which is no target. {suggest(name, names)}"
            )
        for kind in {asked, *own.values()} - TARGETS.keys():
            raise HiernnError(f"target_kind cannot be '{kind}'. {suggest(kind, TARGETS)}")
        if pretrains and (given.target or given.cutoff or self._future.target):
            raise HiernnError(
                "Pretraining reads whole samples, and has no target. Leave out data.target, "
                "data.cutoff and future.target."
            )
        usual = asked if given.target or asked == "next_item" else "none"
        outcomes = tuple(one.giving(own.get(one.name, asked)) for one in self._future.outcomes)
        outcomes = tuple(one.updated(compares_tables=bool(given.events)) for one in outcomes)
        if given.event and not any(TARGETS[it].may_be_censored for it in (asked, *own.values())):
            raise HiernnError("data.event says how each wait ended, so it needs task=survival.")
        is_causal = bool(outcomes) if causal is None else causal
        self._purpose = Purpose(
            target_kind="next_token" if predicts_next else "contents" if pretrains else usual,
            is_causal=is_causal and bool(outcomes or given.cutoff),
            next_item={
                "ends": ends,
                "shift": not ends,
                "is_timed": timed,
                "attributes": tuple(attributes),
            },
            quantiles=tuple(map(str, quantiles)),
            ranks_sets=ranks_sets,
            own_kinds={} if predicts_next else {name: str(kind) for name, kind in own.items()},
            outcomes=outcomes,
            earlier=None if schema else init,
        )
        # A trained model has its own copy of the vectors.
        self._pretrained = None if schema or init else pretrained
        self._pretrained_size, self._summaries = pretrained_size, summaries
        self._stored, self._is_resuming = stored, False

    @property
    def schema(self) -> Schema:
        """The fields, formats, vocabularies, scaling and classes. The first use prepares the data."""
        return self._prepared.schema

    @property
    def vectors(self) -> dict[str, np.ndarray]:
        """The pretrained table of each field, if the schema was fitted here."""
        return self._prepared.vectors

    @property
    def splits(self) -> dict[str, Split]:
        """Which samples of which source are "train", "val" and "test"."""
        return self._prepared.splits

    @property
    def datasets(self) -> dict[str, Dataset]:
        """The batches of each split."""
        return self._prepared.datasets

    @property
    def leakage(self) -> Leakage:
        """Which of the scored samples the model has trained on."""
        return self._prepared.leakage

    def describe(self, *, in_full: bool = False) -> str:
        """The splits and the fields' types; in full, also lengths, class balance and a sample."""
        lines = list(describe(self.schema, self.splits, self.datasets))
        if in_full and "train" in self.datasets:
            lines += describe_in_full(self.datasets["train"], self._samplers["train"])
        return "\n".join(lines)

    def cache_path(self, name: str, facts: object) -> Path | None:
        """Where to keep something that follows from these splits, the schema and some plain `facts`.

        It is None for data in memory, which is never cached. The file goes when its store does.
        """
        settings = self.settings
        given = (settings.train, settings.val, settings.test, settings.labels, settings.events)
        if not all(source is None or is_paths(source) for source in given):
            return None
        schema = self.schema.model_dump(mode="json", exclude={"summaries"})
        splits = {name: split.fingerprint for name, split in self.splits.items()}
        key = sha256(json.dumps([facts, schema, splits], sort_keys=True).encode()).hexdigest()
        return self.splits["train"].store.folder.path / f"{name}-{key[:32]}"

    def epoch(self, split: str, number: int = 0, rank: int = 0, world_size: int = 1) -> Batches:
        """One rank's batches of one epoch, in NumPy."""
        return self._samplers[split].epoch(number, rank, world_size)

    def _give_items(self, has_items: bool) -> None:
        """Say whether the loaders' batches need their groups and items, which only an RNN reads."""
        for sampler in self._samplers.values() if self.schema.summaries else ():
            assert sampler.table
            sampler.table.has_items = has_items

    def _check_settings(self) -> None:
        if not self.settings.inputs:
            raise HiernnError("Set data.inputs to the fields that the model should read.")
        if self._future.target:
            check_for_future(self.settings, self._future)
        elif self.settings.cutoff_inclusive and not self.settings.cutoff:
            raise HiernnError(
                "data.cutoff_inclusive needs cutoffs: set data.cutoff or future.target."
            )
        for key in ("sequence_length", "stride", "segment"):
            if getattr(self.settings, key):
                raise HiernnError(
                    f"data.{key} is for plain text: task=next_token, with no data.inputs."
                )

    @cached_property
    def _prepared(self) -> Prepared:
        purpose, pretrained = self._purpose, None
        if self._pretrained:
            pretrained = load_pretrained(self._pretrained).reduced(self._pretrained_size)
            purpose = purpose.updated(tokenizer=pretrained.tokenizer)
        if not self._trained and any(entry.count(":") > 1 for entry in self._future.where):
            columns = self._columns()
            outcomes = tuple(one.among(columns) for one in purpose.outcomes)
            purpose = purpose.updated(outcomes=outcomes)
        stores = self._stores(self._trained or purpose)
        schema = self._trained or stores["train"].manifest.inferred
        if self._future.target or schema.outcomes:
            schema, splits = plan_backtest(schema, stores, self.settings, self._future)
        else:
            splits = self._split(stores)
        leakage = Leakage(splits, schema, self.settings, self._stored)
        splits = leakage.splits
        datasets = {name: self._dataset(name, split, schema) for name, split in splits.items()}
        vectors: dict[str, np.ndarray] = {}
        if not self._trained:
            train = datasets["train"]
            refuse_hindsight(train, self.settings)
            schema = self._fit(train)
            if pretrained:
                schema, vectors = pretrained.applied(
                    schema, self.settings.max_vocabulary, self._seed
                )
            if are_wanted(self._summaries, schema):
                kept = purpose.earlier and earlier_summaries(schema, purpose.earlier)
                schema = schema.updated(summaries=kept or fit_summaries(train.with_schema(schema)))
            datasets = {name: dataset.with_schema(schema) for name, dataset in datasets.items()}
        for name, dataset in datasets.items():
            if name != "train" or purpose.earlier:
                DriftLog(dataset.drifts()).log(name)
        return Prepared(schema, vectors, splits, datasets, leakage)

    def _columns(self) -> list[str]:
        """The inputs and, if it can be opened twice, the training source's own columns."""
        settings = self.settings
        if settings.meds or not (is_paths(settings.train) or hasattr(settings.train, "__len__")):
            return settings.inputs
        return settings.inputs + Records(settings.train, Request(settings, ReadLog(), [])).fields

    def _stores(self, wanted: Schema | Purpose) -> dict[str, Store]:
        """The first store decides the formats of the others."""
        stores = {}
        for name in SPLITS:
            if (source := getattr(self.settings, name)) is not None:
                changes = {} if name == "train" else {"split_by": None}
                settings = self.settings.model_copy(update=changes)
                store = stores[name] = get_store(source, settings, wanted, self._write)
                wanted = store.manifest.inferred if isinstance(wanted, Purpose) else wanted
                log_notes(name, store.manifest.notes)
        return stores

    def _split(self, stores: Mapping[str, Store]) -> dict[str, Split]:
        return make_splits(
            stores, self.settings, self._seed, self._stored, keeps_orphans=self._has_own_labels
        )

    def _dataset(self, name: str, split: Split, schema: Schema) -> Dataset:
        samples, shown = split.samples, split.store.shown.as_parts()
        if schedule := schema.schedule:
            if name == "train":  # Training then does not depend on the order of the file.
                samples = samples.select(np.argsort(samples.column(KEY), kind="stable"))
            times, is_inclusive = np.array(schedule.cutoffs[name]), schedule.is_inclusive
            dataset = Dataset.at(samples, schema, times, is_inclusive=is_inclusive, shown=shown)
            if not len(dataset):
                reason = f"no history has an earlier event. Choose other ones with future.{name}"
                if active := self._future.active:
                    reason = f"no history has an event in the future.active={active} before them"
                raise HiernnError(
                    f"No one is asked at the {name} cutoffs ({spelled_cutoffs(dataset)}): {reason}."
                )
        else:
            is_whole = not (name == "train" and self.settings.truncate)
            dataset = Dataset.of(samples, schema, shown=shown, is_single_pass=is_whole)
        return dataset.as_split(has_ids=split.store.manifest.has_ids)

    def _fit(self, train: Dataset) -> Schema:
        """The schema with the vocabularies, scaling and classes of the training samples."""
        schema, earlier, targets = train.schema, self._purpose.earlier, []
        question = Question(self._purpose.quantiles)
        if schedule := schema.schedule:
            lag = 0 if schedule.is_inclusive else schedule.resolution
            question = question._replace(horizon=schedule.horizon, lag=lag)
        try:
            fields = tuple(
                field.fitted(train.stored(owner), self.settings)
                for owner, field in schema.owned_fields.items()
            )
            if earlier:
                fields = continuing_fields(fields, earlier, self.settings)
            for target in schema.targets.values():
                labels = train.stored(target.owner)
                labelled = train.count(target.model_depth) - target.count_unlabelled(labels)
                fitted = target.asked(question).fitted(labels, fields)
                targets.append(fitted.updated(labelled=labelled))
        except HiernnError as error:
            if not schema.outcomes:
                raise
            raise HiernnError(
                f"{error} Training is at {spelled_cutoffs(train)}. Try another future.horizon."
            ) from None
        schema = schema.updated(fields=fields).with_targets(targets)
        schema = with_catalogue(schema.with_next_set(always=self._purpose.ranks_sets))
        if earlier:
            return with_earlier_scaling(schema, earlier).updated(pretrained=earlier.pretrained)
        return schema

    @cached_property
    def _samplers(self) -> dict[str, Sampler]:
        return {
            name: Sampler.for_training(dataset, self.settings, self._seed)
            if name == "train"
            else Sampler.for_scoring(dataset, self.settings)
            for name, dataset in self.datasets.items()
        }


show_keys(Preparation.__init__, DataSettings)
