"""A model that answers batches: a checkpoint's network, an ensemble, or an ONNX export."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from hiernn._plugins import check_reader
from hiernn._validation import validated
from hiernn.data import (
    DEMO_FIELDS,
    Arrays,
    DataSettings,
    KeyedBatch,
    KeyedReader,
    Outputs,
    Profile,
    ReadingSettings,
    Schema,
    Source,
    as_texts,
    for_records,
    is_paths,
    time_now,
)
from hiernn.errors import HiernnError

if TYPE_CHECKING:
    from hiernn.data import Shortlist
    from hiernn.inference._explain.wording import Reason
    from hiernn.inference._trained import TorchModel

# For each target that is wanted: its places in a batch, or None for all of them.
Rows = Mapping[str, np.ndarray | None]

_SIDE_TABLES = ("labels", "events")
_as_source = TypeAdapter(Source).validate_python


class Query(NamedTuple):
    """The samples that a model is asked about.

    Attributes:
        changes: `data.*` keys to read them by, such as `labels` and `events`.
        at: the times to answer at.
        of_groups: something is wanted of each group, so each sample needs groups of its own.
        is_quiet: what is odd about the source goes unlogged.
        shortlist: the classes that a ranking may have.
    """

    source: Source
    changes: Mapping[str, object] = {}
    at: object = None
    of_groups: bool = False
    is_quiet: bool = False
    shortlist: "Shortlist | None" = None


@dataclass(frozen=True)
class JointBatch(KeyedBatch):
    of_members: Sequence[KeyedBatch]  # Each has the same samples.


def of_members(batch: KeyedBatch) -> Sequence[KeyedBatch]:
    """The batch as each network of an ensemble reads it, or as the only one does."""
    return batch.of_members if isinstance(batch, JointBatch) else [batch]


class InputReader:
    """Turns a query into a model's batches. It imports no torch, so that an export can run without it.

    Args:
        name: what errors call the model.
        reading: its `reading_keys`.
    """

    is_single_pass: ClassVar[bool] = True  # It can answer at all of a history's cutoffs at once.

    def __init__(
        self, name: str, schema: Schema, reading: Mapping[str, object], trust_code: bool
    ) -> None:
        self.name, self.reading, self.trust_code = name, dict[str, Any](reading), trust_code
        self.schema = for_records(schema) if schema.is_plain_text else schema
        self.profile: Profile = {}  # what it compares its inputs with
        self._readers: dict[bool, KeyedReader] = {}  # with a label table, and without

    def times(self, at: object) -> list[str]:
        """The times in `at` as they would be typed, with the present in place of "now"."""
        return [time_now(self.schema) if text.lower() == "now" else text for text in as_texts(at)]

    def batches(self, query: Query) -> Iterator[KeyedBatch]:
        times = self.times(query.at)
        sources = {key: _as_source(query.changes.get(key)) for key in _SIDE_TABLES}
        if isinstance(sources["events"], list | dict):
            sources["events"] = sources["events"] or None
        sources["test"], has_labels = _as_source(query.source), sources["labels"] is not None
        self._check_cutoffs(query, has_times=bool(times), has_labels=has_labels)
        reader = self._reader_for(query, has_labels=has_labels)
        if "reader" not in query.changes and reader.settings.reader and is_paths(sources["test"]):
            check_reader(self.name, reader.settings.reader, self.trust_code)
        is_single_pass = self.is_single_pass and not query.of_groups
        batches = reader.batches(
            sources,
            times,
            is_single_pass=is_single_pass,
            is_quiet=query.is_quiet,
            profile=self.profile,
        )
        return self._shortlisted(batches, query.shortlist) if query.shortlist else batches

    def shortlist(self, exclude: object, candidates: object) -> "Shortlist | None":
        if exclude is None and candidates is None:
            return None
        from hiernn.data import Shortlist  # noqa: PLC0415  (few requests need it)

        return Shortlist(self.schema, exclude, candidates, self.reading.get("id"))

    def _shortlisted(
        self, batches: Iterator[KeyedBatch], shortlist: "Shortlist"
    ) -> Iterator[KeyedBatch]:
        for batch in batches:
            batch.restrict(shortlist, self.schema)
            yield batch

    def _check_cutoffs(self, query: Query, *, has_times: bool, has_labels: bool) -> None:
        column = query.changes.get("cutoff", self.reading.get("cutoff"))
        if has_times and not self.schema.cutoffs:
            raise HiernnError(
                "at is for a model that was trained with future.target or data.cutoff."
            )
        if has_times and has_labels:
            raise HiernnError("Both at and data.labels give cutoffs. Leave out one of them.")
        if column and not (has_times or has_labels):
            other_way = "; or give at" if self.schema.cutoffs else ""
            raise HiernnError(
                "This model predicts as of a time, so give data.labels, with the column "
                f"'{column}'{other_way}."
            )

    def _reader_for(self, query: Query, *, has_labels: bool) -> KeyedReader:
        """The keys are validated once, unless a query changes some. Each query brings its sources."""
        changes = {key: value for key, value in query.changes.items() if key not in _SIDE_TABLES}
        if not changes and has_labels in self._readers:
            return self._readers[has_labels]
        labels = {"labels": "labels"} if has_labels else {"labels_key": None, "cutoff": None}
        values = {**self.reading, **changes, **labels, "test": "input"}
        reader = KeyedReader(self.schema, validated(DataSettings, values, "data"))
        return reader if changes else self._readers.setdefault(has_labels, reader)


class Model(InputReader, ABC):
    """What a `Predictor` asks. It leaves all but `answer` to its torch networks, if it has any."""

    @abstractmethod
    def answer(self, batch: KeyedBatch, top_k: int | None, rows: Rows) -> dict[str, Outputs]:
        """Each target's outputs at its `rows`. They may leave out all but the `top_k` classes."""

    @abstractmethod
    def trained(self, feature: str) -> "TorchModel":
        """The networks that serve a `feature` such as "stream", or else an error."""

    def embed(self, batch: KeyedBatch, depth: int) -> np.ndarray:
        """A vector for each node at `depth`."""
        return self.trained("embed").embed(batch, depth)

    def surprise(self, batch: KeyedBatch, target: str) -> np.ndarray:
        return self.trained("surprise").surprise(batch, target)

    def reasons(
        self, batch: KeyedBatch, target: str, count: int, label: str | None, rows: np.ndarray | None
    ) -> list[list["Reason"]]:
        """At most `count` for each of a target's places, or for those in `rows`."""
        return self.trained("explain").reasons(batch, target, count, label, rows)

    def attention(self, batch: KeyedBatch) -> dict[int, np.ndarray]:
        """By depth, each node's weight in the attention pool of its level."""
        return self.trained("attention").attention(batch)

    def stream(self, sample: Mapping[str, object], state: Any, explain: int | None) -> Any:
        return self.trained("stream").stream(sample, state, explain)


def reading_keys(data: Mapping[str, object], schema: Schema) -> dict[str, object]:
    """Of a run's `data.*` keys, those that say how to read new samples."""
    values = {key: data[key] for key in ReadingSettings.model_fields if key in data}
    if data.get("train") is None:
        values |= {**DEMO_FIELDS, "id": None}
    if schema.is_plain_text:
        values = {"inputs": schema.fields[0].name, "encoding": values.get("encoding")}
    if schema.table.lookups:
        values["join"] = []
    of_training = dict.fromkeys(["target", "event", "split_by", "split_as", "labels", "events"])
    return values | of_training | {"depths": []}


def finite(outputs: Outputs, arrays: Arrays) -> Outputs:
    if not np.isfinite(outputs.values).all():
        raise HiernnError(f"The model's output is not finite for one of the samples {arrays.ids}.")
    return outputs
