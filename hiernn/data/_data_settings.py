"""The `data.*` keys. docs/configuration.md says what each one means."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from hiernn._files import is_url
from hiernn._plugins import Plugin
from hiernn._validation import Settings, Several, as_list

IN_MEMORY = "<in memory>"  # A stored config has this in place of a source such as a DataFrame.
SPLITS = ("train", "val", "test")

_Unit = Literal["lines", "sentences", "words", "characters"]  # from large to small
Axis = Literal["batch", "outer", "middle", "inner", "features"]  # from the outside in
_LIST_STYLES = "brackets|bar|semicolon|comma|space|none"


def loosely(name: str) -> str:
    """A name without the case and spacing that differ from one export to the next."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def is_paths(source: Any) -> bool:
    """Whether a source names files, rather than holding the data itself."""
    return (
        isinstance(source, list) and bool(source) and all(isinstance(path, str) for path in source)
    )


def _as_source(value: Any) -> Any:
    if isinstance(value, bool | int | float):
        value = str(value)
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return value  # These are records, of which there may be many.
    return as_list(value) if isinstance(value, str | os.PathLike | list | tuple) else value


def _none_if_empty(source: object) -> object:
    return None if isinstance(source, list | dict) and not source else source


def _known_zone(zone: str | None) -> str | None:
    try:  # `pa.array` would import pandas, which a run's main process can do without.
        pc.assume_timezone(pa.nulls(1, pa.timestamp("s")), zone or "+00:00")
    except pa.ArrowInvalid:
        raise ValueError(
            f"data.timezone cannot be '{zone}'. It is a name such as Europe/Paris, "
            "or an offset such as +09:00."
        ) from None
    return zone


# A list of paths and globs; or a DataFrame, an Arrow table or a list of dicts.
Source = Annotated[Any, BeforeValidator(_as_source)]


def _alone_if_one(names: object) -> object:
    if not isinstance(names, list | tuple):
        return names
    return list(names) if len(names) > 1 else next(iter(names), None)


# A list of one is stored as that one, so `[label]` and `label` are the same setting.
OneOrSeveral = Annotated[str | list[str] | None, BeforeValidator(_alone_if_one)]


class ReadingSettings(Settings):
    """The keys that decide what a source turns into, and so belong in its cache key."""

    inputs: Several[str] = []
    target: OneOrSeveral = None
    event: str | None = None
    target_shift: int = Field(default=0, ge=0, le=1)
    known: Several[str] = []
    id: str | None = None
    split_by: str | None = None
    split_as: Literal["groups", "time", "parts"] | None = None

    reader: Plugin | None = None
    columns: Several[str] = []
    delimiter: str | None = None
    quoting: bool | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_format: Several[str] = []
    timezone: Annotated[str | None, AfterValidator(_known_zone)] = None
    missing: Several[str] = []
    axes: Several[Axis] = []
    lengths: Several[str] = []

    levels: Several[str] = []
    order_by: Several[str] = []
    missing_keys: Literal["error", "skip"] = "error"
    labels: Source = None
    labels_key: str | None = None
    cutoff: str | None = None
    cutoff_inclusive: bool = False
    join: Several[str] = []
    join_key: Several[str] = []
    events: Annotated[Source, AfterValidator(_none_if_empty)] = None
    meds: bool = False

    text: Several[str] = []
    categorical: Several[str] = []
    numeric: Several[str] = []
    time: Several[str] = []
    calendar: Several[str] = []
    spelling: Annotated[Several[str], BeforeValidator(lambda names: names or [])] = ["auto"]
    embed: Several[Annotated[str, Field(pattern=r"^.+:.+$")]] = []
    sets: Several[str] = []
    sequences: Several[str] = []
    lists: Several[str] = []
    vectors: bool | None = None
    depths: Several[Annotated[str, Field(pattern=r"^.+:\d+$")]] = []
    name_value: Several[str] = []
    tokenize: Several[_Unit] = []
    group_size: PositiveInt | None = None

    @property
    def has_several_sources(self) -> bool:
        """Whether the splits are given as sources of their own, which then share the side tables."""
        return False

    @property
    def targets(self) -> list[str]:
        return as_list(self.target) if self.target else []

    def task_key(self, target: str) -> str:
        """How a setting that chooses the task of a target begins."""
        return f"task.of={target}:" if len(self.targets) > 1 else "task="

    @property
    def fixed_depths(self) -> dict[str, int]:
        return {name: int(depth) for name, depth in (entry.rsplit(":", 1) for entry in self.depths)}

    @property
    def spelled(self) -> list[str]:
        """The columns that `data.spelling` names."""
        return [] if self.spelling in (["auto"], ["false"], ["none"]) else self.spelling

    @property
    def embedders(self) -> dict[str, str]:
        """The model of each column of `data.embed`."""
        return dict(entry.partition(":")[::2] for entry in self.embed)

    @property
    def list_styles(self) -> dict[str, str]:
        """How each column of `data.lists` writes its lists, or "" if the key leaves that open."""
        entries = (
            re.fullmatch(rf"(.*?)(?::({_LIST_STYLES}))?", entry, re.DOTALL) for entry in self.lists
        )
        return {entry[1]: entry[2] or "" for entry in entries if entry}

    @model_validator(mode="before")
    @classmethod
    def _read_known_too(cls, values: object) -> object:
        """What is known of a group in advance is also known once it has happened."""
        if not isinstance(values, dict) or not values.get("known"):
            return values
        inputs = as_list(values.get("inputs"))
        read = [*inputs, *as_list(values.get("calendar"))]
        more = [name for name in as_list(values["known"]) if name not in read]
        return values | {"inputs": [*inputs, *more]}

    def _faults(self) -> Iterator[str]:
        yield from self._input_faults()
        yield from self._target_faults()
        yield from self._table_faults()

    def _input_faults(self) -> Iterator[str]:
        if len(set(self.inputs)) < len(self.inputs):
            yield "data.inputs names a field twice."
        for name in {*self.sets, *self.sequences} - {*self.inputs}:
            yield f"data.sets or data.sequences names '{name}', which is not an input."
        for name in {*self.spelled} - ({*self.inputs} - {*self.known}):
            yield f"data.spelling names '{name}', which must be in data.inputs and not in data.known."
        plain = [*self.text, *self.numeric, *self.time, *self.name_value, *self.embedders]
        typed = [*plain, *self.categorical]
        for name in (*typed, *self.sets):
            if name not in self.inputs:
                inputs = ", ".join(self.inputs)
                yield f"'{name}' is given a type, but is not among data.inputs ({inputs})."
            if typed.count(name) > 1 or (name in self.sets and name in (*plain, *self.sequences)):
                yield f"'{name}' is given two types."
        read = {*self.inputs, *self.targets}
        # With no target the samples are to be predicted for, and the key may still name training's.
        for name in self.list_styles.keys() - read if self.target else ():
            yield (
                f"data.lists names '{name}', which is neither an input nor the target. An entry is "
                f"a column, or column:STYLE with one of {_LIST_STYLES.replace('|', ', ')}."
            )
        for name in sorted(self.fixed_depths.keys() - read):
            yield f"data.depths names '{name}', which is neither an input nor the target."
        if len(self.name_value) not in (0, 2):
            yield "data.name_value takes two columns: the name's, then the value's."
        if len({name in self.known for name in self.name_value}) > 1:
            yield "The two columns of data.name_value are one input, so data.known takes both or neither."
        if self.axes and ("batch" not in self.axes or len({*self.axes}) < len(self.axes)):
            yield "data.axes names each axis once, and one of them is batch."
        steps = [get_args(_Unit).index(step) for step in self.tokenize]
        if steps and (steps != sorted({*steps}) or self.tokenize[-1] in ("lines", "sentences")):
            yield (
                "data.tokenize goes from large to small and ends in words or characters, as "
                "in sentences,words."
            )

    def _target_faults(self) -> Iterator[str]:
        if not all(self.targets):
            yield "data.target has an empty name in its list."
        if len(set(map(loosely, self.targets))) < len(self.targets):
            yield "data.target names a field twice."
        key, seen = ("known", self.known) if self.target_shift else ("inputs", self.inputs)
        hint = "" if self.target_shift else " To predict the next group's, set data.target_shift=1."
        for target in self.targets:
            if loosely(target) in map(loosely, seen):
                yield (
                    f"'{target}' is both data.target and one of data.{key}, so the model would "
                    f"be shown its answer.{hint}"
                )
        if self.event and loosely(self.event) in map(loosely, [*self.inputs, *self.targets]):
            yield f"'{self.event}' is data.event, so it can be neither an input nor data.target."
        if self.known and not self.target_shift:
            yield "data.known names inputs of the next group, so it needs data.target_shift=1."

    def _table_faults(self) -> Iterator[str]:
        if self.meds and not (self.levels and self.order_by):
            yield "data.meds needs data.levels and data.order_by. Use data=meds."
        if self.meds and self.cutoff and self.labels is None:
            yield "Set data.labels to the file or folder of a MEDS task, as in tasks/mortality."
        if self.labels is None and (self.labels_key or self.cutoff):
            yield "data.labels_key and data.cutoff are columns of data.labels, which is not set."
        if self.delimiter not in (None, "tab", r"\t") and len(self.delimiter or "") != 1:
            yield "data.delimiter is one character, or the word tab."


class DataSettings(ReadingSettings):
    train: Source = None
    val: Source = None
    test: Source = None
    root: str | None = None

    val_fraction: float = Field(default=0.1, ge=0, lt=1)
    hold_out: Literal["last"] | None = None
    folds: int | None = Field(default=None, ge=2)
    fold: NonNegativeInt = 0
    allow_leakage: bool = False

    min_count: PositiveInt = 1  # Token dropout trains the unknown token, so rare ones can stay.
    max_vocabulary: PositiveInt = 100_000

    sequence_length: PositiveInt | None = None
    stride: PositiveInt | None = None
    segment: Several[str] = []

    batch_size: PositiveInt | None = None
    max_items: PositiveInt | None = None
    min_items: NonNegativeInt = 2_000
    window: NonNegativeInt | None = None
    truncate: PositiveInt | None = None
    chunks: PositiveInt | None = None
    chunk_megabytes: PositiveInt = 512

    pin_memory: bool | Literal["auto"] = "auto"
    num_workers: NonNegativeInt = 0  # Collation is vectorised, so workers seldom help.
    cache_dir: Annotated[str | None, BeforeValidator(lambda path: path and str(path))] = None

    @property
    def has_several_sources(self) -> bool:
        return self.val is not None or self.test is not None

    @property
    def holds_out_val(self) -> bool:
        """Whether some of the training source is to validate."""
        return self.val is None and self.val_fraction > 0

    @property
    def cache_folder(self) -> Path:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hiernn")
        return Path(self.cache_dir or default).expanduser()

    @model_validator(mode="before")
    @classmethod
    def _allow_one_source_twice(cls, values: object) -> object:
        """To name one source for two splits is to ask for scores on the same samples."""
        if not isinstance(values, dict):
            return values
        given = [values[name] for name in SPLITS if values.get(name) is not None]
        names = [paths if is_paths(paths := _as_source(one)) else id(one) for one in given]
        is_repeated = any(names.count(name) > 1 for name in names)
        return values | {"allow_leakage": True} if is_repeated else values

    def _faults(self) -> Iterator[str]:
        yield from super()._faults()
        if is_url(self.cache_dir or ""):
            yield f"data.cache_dir must be a local folder, not the URL {self.cache_dir}."
        if self.split_as and not self.split_by:
            yield "data.split_as says what data.split_by holds, which is not set."
        if self.fold >= (self.folds or 1):
            yield (
                f"data.fold counts from 0 and must be below data.folds, which is {self.folds or 'not set'}."
            )
        if self.hold_out and (self.folds or self.split_by):
            yield "data.hold_out decides the split, so leave out data.folds and data.split_by."
        if self.folds and self.test is not None:
            yield "With data.folds each fold is the test set in turn, so leave out data.test."
