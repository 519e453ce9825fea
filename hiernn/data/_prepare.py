"""Reading a source into a store, with the hashes by which its samples are split and recognised."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import CUTOFF_ROWS, IS_ORPHAN, SAMPLE_ID, descendants, lengths_of, to_numpy
from hiernn.data._cutoffs.counted import refuse_repeats
from hiernn.data._data_settings import ReadingSettings, Source
from hiernn.data._encode import Encoder
from hiernn.data._nesting import Nesting
from hiernn.data._parse.names import hash_names, hash_runs, mix
from hiernn.data._parse.text import TextFormat
from hiernn.data._purpose import Purpose
from hiernn.data._samples import (
    CONTENT,
    CUTOFFS,
    GROUP_PARTS,
    INPUTS,
    KEY,
    OPENING,
    ORPHAN,
    TARGET,
    UNCUT,
    Part,
    lengths_column,
    part_column,
    span_holders,
)
from hiernn.data._schema import Schema
from hiernn.data._source import SampleSource, with_overrides
from hiernn.data._splits.columns import GroupTimes, SplitColumn, split_column
from hiernn.data._store import StoreWriter
from hiernn.data._tables.sorting import thread_map
from hiernn.ragged import ranges

_OPENING_VALUES = 3


def write_store(
    source: Source, settings: ReadingSettings, schema: Schema | Purpose, folder: Path, scratch: Path
) -> None:
    """Fill the empty `folder`."""
    if isinstance(schema, Schema):
        schema = with_overrides(schema, settings)
    samples = SampleSource(source, settings, schema, scratch)
    writer, encoder = StoreWriter(folder), Encoder(samples.schema)
    split_by, group_times = None, GroupTimes.find(samples.schema, settings)
    if settings.split_by:
        split_by = split_column(
            settings.split_by, samples.survey, is_forecast=samples.schema.is_forecast
        )
    fields = samples.schema.owned_fields.items()
    unhashed = {part_column(owner, part) for owner, field in fields for part in field.unhashed}
    # The next block is encoded while this one is hashed and written.
    for nesting, (columns, counts) in thread_map(
        lambda nesting: (nesting, encoder.columns(nesting)), samples, threads=1
    ):
        block = nesting.samples.block
        marks = {KEY: hash_names(block[SAMPLE_ID].to_pylist())}
        if not samples.schema.outcomes:  # A question about the future is split by time alone.
            hashed = {name: part for name, part in columns.items() if name not in unhashed}
            marks |= _content_hashes(hashed, counts, encoder)
            if samples.reader.id_field is None:
                marks |= _uncut_hashes(hashed, counts, encoder, nesting, samples.schema)
        # A history's hashes are the same at each cutoff, and cover later events.
        if CUTOFFS in columns:
            cutoffs = mix(marks[KEY], columns[CUTOFFS].values.view(np.uint64))
            marks |= {INPUTS: mix(marks[OPENING], cutoffs), CONTENT: mix(marks[CONTENT], cutoffs)}
        if IS_ORPHAN in block.schema.names:
            marks[ORPHAN] = to_numpy(block[IS_ORPHAN])
        if split_by and split_by.name == GROUP_PARTS:
            columns[GROUP_PARTS] = Part("1", split_by.read(nesting))
        elif split_by:
            marks[split_by.name] = _of_each_sample(split_by, nesting, settings)
        if group_times:
            columns |= group_times.read(nesting)
        writer.append(columns | {name: Part("0", values) for name, values in marks.items()}, counts)
    refuse_repeats(
        samples.log, samples.schema.table.filled, is_training=isinstance(schema, Purpose)
    )
    stored = samples.schema
    if isinstance(schema, Purpose) and stored.cutoffs:
        outcomes = (outcome.fitted(samples.log) for outcome in stored.outcomes)
        stored = stored.updated(cutoffs=stored.cutoffs.asking(outcomes))
    has_ids = samples.reader.id_field is not None
    writer.finish(stored, encoder.entries(), samples.log.notes, has_ids, samples.coverage)


def _of_each_sample(
    split_by: SplitColumn, nesting: Nesting, settings: ReadingSettings
) -> np.ndarray:
    home = nesting.having(settings.split_by or "")
    # An input of a history may change, but a sample that is in two groups or parts is refused.
    values = split_by.read(replace(home, is_history=False))
    if home is nesting.samples:
        return values
    values, cutoffs = values.repeat(lengths_of(nesting.block[CUTOFF_ROWS])), nesting.samples.cutoffs
    # An early cutoff must not count as late because its history goes on.
    is_event_time = [settings.split_by] == settings.order_by[:1]
    return np.minimum(values, cutoffs) if is_event_time and cutoffs is not None else values


def _uncut_hashes(
    columns: dict[str, Part],
    counts: dict[str, np.ndarray],
    encoder: Encoder,
    nesting: Nesting,
    schema: Schema,
) -> dict[str, np.ndarray]:
    """The hashes that samples would have if each text were one name, and nothing were folded."""
    fields = schema.owned_fields.items()
    texts = {owner: field for owner, field in fields if isinstance(field.format, TextFormat)}
    if not (texts or schema.group_size):
        return {}
    lengths = nesting.lengths[: schema.leading_field.depth]
    below = [counts["0"], *(descendants(lengths[: depth + 1]) for depth in range(len(lengths)))]
    counts = counts | {f"uncut.{depth}": own for depth, own in enumerate(below)}
    uncut = {lengths_column(at): Part(f"uncut.{at}", own) for at, own in enumerate(lengths) if at}
    uncut |= {name: part for name, part in columns.items() if not name.startswith("lengths.")}
    for owner, field in texts.items():
        if (name := part_column(owner, "codes")) in uncut:
            column, extent = nesting.values(field.name, field.depth), f"uncut.{name}"
            counts[extent] = descendants(column.lengths) if column.depth else counts["0"]
            written = column.values.cast(pa.large_string()).fill_null("")
            uncut[name] = Part(extent, hash_names(written.to_pylist()))
    hashes = _content_hashes(uncut, counts, encoder, f"uncut.{min(1, len(lengths))}")
    return {own: hashes[name] for name, own in UNCUT.items()}


def _content_hashes(
    columns: dict[str, Part], counts: dict[str, np.ndarray], encoder: Encoder, outer: str = "1"
) -> dict[str, np.ndarray]:
    """Hashes of each sample's lengths, names and numbers, whatever file they came from."""
    opening = np.zeros(len(counts["0"]), np.uint64)
    groups = counts[outer][span_holders(counts[outer])]
    content = inputs = mix(opening, hash_runs(groups, counts["0"]))
    for name, (extent, values) in columns.items():
        if values.dtype == np.float64:  # These times are there to be compared with cutoffs.
            continue
        holders = span_holders(counts[extent])
        sizes, is_lengths = counts[extent].clip(0), name.startswith("lengths.")
        if values.dtype.kind == "f":
            values += 0  # This turns -0 into 0.
            hashes = np.where(np.isnan(values), 0xFFFFFFFF, values.view(np.uint32)).ravel()
            sizes = sizes * values.shape[1]
        elif is_lengths or extent.startswith("uncut."):
            hashes = values
        elif (dictionary := encoder.dictionaries.get(name.removesuffix(".codes"))) is not None:
            hashes = dictionary.hashes(values)
        else:
            continue
        runs = hash_runs(hashes, sizes)[holders]
        content = mix(content, runs)
        if name.startswith(TARGET):
            continue
        inputs = mix(inputs, runs)
        if not is_lengths:
            few = np.minimum(sizes, _OPENING_VALUES)
            firsts = hashes[ranges(sizes.cumsum() - sizes, few)]
            opening = mix(opening, hash_runs(firsts, few)[holders])
    return {CONTENT: content, INPUTS: inputs, OPENING: opening}
