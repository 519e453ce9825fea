"""How the data is understood, in words: briefly before training, and in full for `hiernn inspect`."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np

from hiernn.data._batcher import Batcher
from hiernn.data._batches.deck import Deck
from hiernn.data._batches.splits import Split
from hiernn.data._fields.field import abridged
from hiernn.data._schema import Schema

_CLASSES_SHOWN = 20
_BATCHES_MEASURED = 200


def summarize(schema: Schema, splits: Mapping[str, Split]) -> Iterator[str]:
    for name, split in splits.items():
        counts = [
            f"{split.count(depth):,} {schema.node_name(depth)}s"
            for depth in range(schema.levels + 1)
        ]
        if split.histories and split.histories.can_share:
            counts[0] += f" of {len(split.units):,} histories"
        yield "; ".join([f"{name}: {', '.join(counts)}", *_unlabelled(schema, split)])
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
    for target in (target for target in schema.targets if target.name):
        place = (
            "of the next group, " * target.shift
            + f"per {schema.node_name(schema.depth_of(target))}"
        )
        yield f"target '{target.name}': {target.describe()}{_cells(schema, target.name)}, {place}"


def _unlabelled(schema: Schema, split: Split) -> Iterator[str]:
    for name, view in schema.views.items():
        if count := view.target.count_unlabelled(split.stored(view.target.owner)):
            yield f"{count:,} unlabelled" + f" in '{name}'" * bool(name)


def _cells(schema: Schema, name: str) -> str:
    return f" from {schema.cells[name].describe()}" if name in schema.cells else ""


def detail(batcher: Batcher, train: Split, deck: Deck) -> Iterator[str]:
    schema = batcher.schema
    yield "\nLengths in train (minimum, median, 90th and 99th percentile, maximum)"
    for depth in range(schema.levels):
        lengths = train.lengths(depth)
        figures = (
            np.percentile(lengths, [0, 50, 90, 99, 100], method="higher")
            if len(lengths)
            else lengths
        )
        listed = ", ".join(f"{figure:,}" for figure in figures)
        yield f"  {schema.node_name(depth + 1)}s per {schema.node_name(depth)}: {listed}"
    for name, view in schema.views.items():
        if view.classes:
            yield f"\nClasses of '{name}' in train" if name else "\nClasses in train"
            yield from _balance(view)
    yield "\nA sample, as the model sees it"
    yield from _first_sample(train, batcher)
    if not train.histories:
        ratio = _padding(deck)
        yield f"\nPadding each batch to its longest sequences would hold {ratio:.1f} times the real items."


def _balance(schema: Schema) -> Iterator[str]:
    target = schema.target
    ranked = sorted(zip((-count for count in target.class_counts), target.classes, strict=True))
    for count, name in ranked[:_CLASSES_SHOWN]:
        yield f"  {-count / target.labelled:6.1%} {-count:>10,}  {name!r}"
    if len(ranked) > _CLASSES_SHOWN:
        yield f"  and {len(ranked) - _CLASSES_SHOWN:,} rarer ones"


def _first_sample(train: Split, batcher: Batcher) -> Iterator[str]:
    schema, units = batcher.schema, train.units
    first = np.argmin(np.where(units.counts(schema.levels) > 0, units.spans["0"].starts, np.inf))
    last_cutoff = int(train.histories.cutoffs[first]) - 1 if train.histories else 0
    arrays = train.arrays(np.array([first]), batcher, last_cutoff)
    yield f"  id: {arrays.ids[0]!r}"
    for field in schema.fields:
        texts = field.readable(arrays.fields[field.title])
        yield f"  {field.title}: {_listed(arrays.nested(texts, schema.depth_of(field))[0])}"
    for known in schema.known_inputs:
        yield f"  {known.title}: {_listed(known.readable(arrays))}"
    for name, view in schema.views.items():
        labels = arrays.targets[name].values if name else arrays.target
        if labels is not None and view.target.name:
            texts = view.target.readable(labels)
            yield f"  {view.target.name}: {_listed(arrays.nested(texts, view.target_depth)[0])}"


def _listed(node: object) -> str:
    return f"[{abridged(list(map(_listed, node)))}]" if isinstance(node, list) else str(node)


def _padding(deck: Deck) -> float:
    chunk, real, padded = deck.sampler.plan(0)[0], 0, 0
    for members in islice(np.split(chunk.samples, chunk.bounds[1:-1]), _BATCHES_MEASURED):
        batch = deck.units.select(members)
        longest = (int(batch.lengths(depth).max(initial=0)) for depth in range(batch.levels))
        real += int(batch.counts(batch.levels).sum())
        padded += len(batch) * math.prod(longest)
    return padded / max(real, 1)
