"""The splits with their batchers, for callers that do not yet read `DataModule.datasets`."""

import copy
import sys
from dataclasses import replace
from typing import Any, Self

from hiernn.data._batcher import Batcher
from hiernn.data._batches.portion import Portion, cut_short
from hiernn.data._batches.splits import Split
from hiernn.data._batches.text_epochs import ScoredWindows
from hiernn.data._cutoffs.labelled import ListedHistories
from hiernn.data._cutoffs.scheduled import ScheduledHistories


class Corpus:
    def __init__(self, data: Any) -> None:
        self._data, self.schema = data, data.schema
        self.epoch = data.epoch
        self.splits = {name: self._with_histories(name, one) for name, one in data.splits.items()}
        self.batchers = self._batchers()
        for name, split in self.splits.items():
            vars(split)["dataset"] = data.datasets[name]

    def cache_path(self, name: str, facts: object) -> Any:
        return self._data.cache_path(name, [facts, list(self.schema.targets.keys())])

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

    def portion(self, split: str, most_targets: int, most_items: int = sys.maxsize) -> Portion:
        whole = part = self.splits[split]
        if self.schema.is_plain_text:
            windows = ScoredWindows(part.samples, self.batchers[split], 1, 0, 1, self._data._length)
            return windows.portion(part, min(most_targets, most_items))
        if split == "train" and (depth := self.schema.target_depth):
            # Training reads a very long sample in windows, so it may not fit in memory whole.
            part = cut_short(whole, most_targets)
        portion = Portion.of_samples(part, self.batchers[split], most_targets, most_items)
        if part is whole:
            return portion
        return replace(portion, share=portion.share * part.count(depth) / whole.count(depth))

    def _with_histories(self, name: str, split: Split) -> Split:
        split = Split(split.store, split.samples, split.origin, split.is_drawn)
        if not (schema := split.store.manifest.inferred).cutoffs:
            return split
        if self._data._schedule:
            layout = schema.cutoffs.updated(schedule=self._data._schedule)
            asked = ScheduledHistories(schema, layout, split.samples, name)
            return Split(split.store, asked.units, histories=asked)
        joined = not (name == "train" and self._data.settings.truncate)
        return replace(split, histories=ListedHistories(schema, split.samples, joined=joined))
