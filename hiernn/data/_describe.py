"""How the data is understood, in words: briefly before training, and in full for `hiernn inspect`."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from hiernn.data._dataset import Dataset
from hiernn.data._fields.field import abridged
from hiernn.data._sampler import Sampler
from hiernn.data._schema import Schema
from hiernn.data._splits.splits import Split
from hiernn.data._tables.layout import LevelKey
from hiernn.data._targets.target import Target

_CLASSES_SHOWN = 20
_BATCHES_MEASURED = 200


def spelled_cutoffs(dataset: Dataset) -> str:
    """A dataset's cutoffs in a few words, or nothing if it has none."""
    layout = dataset.schema.cutoffs
    return layout.clock.spell_all(dataset.cutoffs.tolist()) if layout else ""


def describe(
    schema: Schema, splits: Mapping[str, Split], datasets: Mapping[str, Dataset]
) -> Iterator[str]:
    for target in schema.targets.values():
        yield from _question(schema, target, datasets)
    for name, dataset in datasets.items():
        depths = range(schema.levels + 1)
        counts = [f"{dataset.count(depth):,} {schema.node_name(depth)}s" for depth in depths]
        if dataset.is_single_pass:
            counts[0] += f" of {len(dataset):,} histories"
        yield "; ".join([f"{name}: {', '.join(counts)}", *_unlabelled(dataset)])
    yield from (f"{name} is {split.origin}" for name, split in splits.items() if split.origin)
    for field in schema.fields:
        kind = field.describe() + _cells(schema, field.name)
        yield f"input '{field.name}': {kind}, per {schema.node_name(schema.depth_of(field))}"
    for known in schema.known_inputs:
        yield f"input '{known.title}': known in advance, so each group sees that of the next"
    if summaries := schema.summaries:
        clock = f"{schema.node_name(1)}s, since no input is a time"
        if summaries.clock is not None:
            clock = f"'{schema.fields[summaries.clock].name}'"
        yield f"summaries: {len(summaries.columns)} running statistics; recency goes by {clock}"
    if schema.pretrained:
        yield f"pretrained vectors: {schema.pretrained}"
    for target in schema.targets.values():
        if target.has_column or target.is_sampled:
            place = f"per {schema.node_name(target.model_depth)}"
            place = f"of the next group, {place}" if target.shift and target.has_column else place
            yield f"target '{target.name}': {target.describe()}{_cells(schema, target.name)}, {place}"


def _question(schema: Schema, target: Target, datasets: Mapping[str, Dataset]) -> Iterator[str]:
    outcome, schedule = schema.outcome_of(target), schema.schedule
    if not (outcome and schedule):
        return
    key = LevelKey.parse(schema.table.levels[0]).column
    recent = f"in the {schedule.active.in_words()} " if schedule.active else ""
    yield (
        f"question: at a cutoff, for each '{key}' with an event {recent}before it, "
        f"{outcome.in_words(schedule.window_in_words())}?"
    )
    for name, dataset in datasets.items():
        labels = dataset.stored(target.owner)
        labelled = dataset.count(0) - target.count_unlabelled(labels)
        rate = f"; {target.base_rate(labels, labelled)}" if labelled else ""
        yield f"  {name} at {spelled_cutoffs(dataset)}: {labelled:,} labels{rate}"


def _unlabelled(dataset: Dataset) -> Iterator[str]:
    targets = dataset.schema.targets
    for name, target in targets.items():
        if count := target.count_unlabelled(dataset.stored(target.owner)):
            which = f" in '{name}'" if len(targets) > 1 else ""
            yield f"{count:,} unlabelled{which}"


def _cells(schema: Schema, name: str) -> str:
    return f" from {schema.cells[name].describe()}" if name in schema.cells else ""


def describe_in_full(train: Dataset, sampler: Sampler) -> Iterator[str]:
    schema = train.schema
    yield "\nLengths in train (minimum, median, 90th and 99th percentile, maximum)"
    for depth in range(schema.levels):
        figures = lengths = train.lengths(depth)
        if len(lengths):
            figures = np.percentile(lengths, [0, 50, 90, 99, 100], method="higher")
        listed = ", ".join(f"{figure:,}" for figure in figures)
        yield f"  {schema.node_name(depth + 1)}s per {schema.node_name(depth)}: {listed}"
    for name, target in schema.targets.items():
        if target.classes:
            which = f" of '{name}'" if len(schema.targets) > 1 else ""
            yield f"\nClasses{which} in train"
            yield from _balance(target)
    yield "\nA sample, as the model sees it"
    yield from _first_sample(train)
    if not schema.cutoffs:
        ratio = _padding(sampler)
        yield f"\nPadding each batch to its longest sequences would hold {ratio:.1f} times the real items."


def _balance(target: Target) -> Iterator[str]:
    ranked = sorted(zip((-count for count in target.class_counts), target.classes, strict=True))
    for count, name in ranked[:_CLASSES_SHOWN]:
        yield f"  {-count / target.labelled:6.1%} {-count:>10,}  {name!r}"
    if len(ranked) > _CLASSES_SHOWN:
        yield f"  and {len(ranked) - _CLASSES_SHOWN:,} rarer ones"


def _first_sample(train: Dataset) -> Iterator[str]:
    """The first in the file that has any items. Of a history, that is its last cutoff."""
    schema, starts = train.schema, train.samples.spans["0"].starts
    first = np.argmin(np.where(train.sizes(schema.levels) > 0, starts, np.inf))
    arrays = train.holding(train.select(np.array([first])).load().select(slice(-1, None))).batch()
    yield f"  id: {arrays.ids[0]!r}"
    for field in schema.fields:
        texts = field.readable(arrays.fields[field.title])
        yield f"  {field.title}: {_listed(arrays.nested(texts, schema.depth_of(field))[0])}"
    for known in schema.known_inputs:
        yield f"  {known.title}: {_listed(known.readable(arrays))}"
    for name, target in schema.targets.items():
        if name in arrays.targets and target.has_column:
            texts = target.readable(arrays.targets[name].values)
            yield f"  {name}: {_listed(arrays.nested(texts, target.model_depth)[0])}"


def _listed(node: object) -> str:
    return f"[{abridged(list(map(_listed, node)))}]" if isinstance(node, list) else str(node)


def _padding(sampler: Sampler) -> float:
    chunk, real, padded = sampler.plan(0)[0], 0, 0
    for members in islice(np.split(chunk.units, chunk.bounds[1:-1]), _BATCHES_MEASURED):
        batch = sampler.dataset.samples.select(members)
        longest = (int(batch.lengths(depth).max(initial=0)) for depth in range(batch.levels))
        real += int(batch.counts(batch.levels).sum())
        padded += len(batch) * math.prod(longest)
    return padded / max(real, 1)
