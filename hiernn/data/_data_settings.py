"""The `data.*` keys. docs/configuration.md says what each one means."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, Self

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

from hiernn._validation import Settings, Several, as_list

IN_MEMORY = "<in memory>"  # A stored config has this in place of a source such as a DataFrame.

_LARGE_TO_SMALL = ("lines", "sentences", "words", "characters")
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
    try:
        pc.assume_timezone(pa.array([0], pa.timestamp("s")), zone or "+00:00")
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
    target_shift: int = Field(default=0, ge=0, le=1)
    known: Several[str] = []
    id: str | None = None
    split_by: str | None = None
    split_as: Literal["groups", "time", "parts"] | None = None

    reader: str | None = None
    columns: Several[str] = []
    delimiter: str | None = None
    quoting: bool | None = None
    encoding: str | None = None
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    timezone: Annotated[str | None, AfterValidator(_known_zone)] = None
    missing: Several[str] = []

    levels: Several[str] = []
    order_by: Several[str] = []
    missing_keys: Literal["error", "skip"] = "error"
    labels: Source = None
    labels_key: str | None = None
    cutoff: str | None = None
    cutoff_inclusive: bool = False
    join: Several[str] = []
    events: Annotated[Source, AfterValidator(_none_if_empty)] = None
    meds: bool = False

    text: Several[str] = []
    categorical: Several[str] = []
    numeric: Several[str] = []
    time: Several[str] = []
    calendar: Several[str] = []
    sets: Several[str] = []
    sequences: Several[str] = []
    lists: Several[str] = []
    vectors: bool | None = None
    depths: Several[Annotated[str, Field(pattern=r"^.+:\d+$")]] = []
    name_value: Several[str] = []
    tokenize: Several[Literal["lines", "sentences", "words", "characters"]] = []
    group_size: PositiveInt | None = None

    @property
    def has_several_sources(self) -> bool:
        """Whether the splits are given as sources of their own, which then share the side tables."""
        return False

    @property
    def targets(self) -> list[str]:
        return as_list(self.target or None)

    def task_key(self, target: str) -> str:
        """How a setting that chooses the task of a target begins."""
        return f"task.of={target}:" if len(self.targets) > 1 else "task="

    @property
    def fixed_depths(self) -> dict[str, int]:
        return {name: int(depth) for name, depth in (entry.rsplit(":", 1) for entry in self.depths)}

    @property
    def list_styles(self) -> dict[str, str]:
        """How each column of `data.lists` writes its lists, or "" if the key leaves that open."""
        entries = (
            re.fullmatch(rf"(.*?)(?::({_LIST_STYLES}))?", entry, re.DOTALL) for entry in self.lists
        )
        return {entry[1]: entry[2] or "" for entry in entries if entry}

    @model_validator(mode="after")
    def _check_lists(self) -> Self:
        for name in (*self.sets, *self.sequences):
            if name not in self.inputs:
                raise ValueError(
                    f"data.sets or data.sequences names '{name}', which is not an input."
                )
        others = (*self.sequences, *self.text, *self.numeric, *self.time, *self.name_value)
        for name in set(self.sets) & set(others):
            raise ValueError(f"'{name}' is given two types.")
        # With no target the samples are to be predicted for, and the key may still name training's.
        for name in set(self.list_styles) - {*self.inputs, *self.targets} if self.target else ():
            raise ValueError(
                f"data.lists names '{name}', which is neither an input nor the target. An entry is "
                f"a column, or column:STYLE with one of {_LIST_STYLES.replace('|', ', ')}."
            )
        return self

    @model_validator(mode="after")
    def _check_targets(self) -> Self:
        if not all(self.targets):
            raise ValueError("data.target has an empty name in its list.")
        if len(set(map(loosely, self.targets))) < len(self.targets):
            raise ValueError("data.target names a field twice.")
        for target in self.targets:
            if not self.target_shift and loosely(target) in map(loosely, self.inputs):
                raise ValueError(
                    f"'{target}' is both data.target and one of data.inputs, so the model would "
                    "be shown its answer. To predict the next group's, set data.target_shift=1."
                )
        return self

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if len(set(self.inputs)) < len(self.inputs):
            raise ValueError("data.inputs names a field twice.")
        typed = [*self.text, *self.categorical, *self.numeric, *self.time, *self.name_value]
        for name in typed:
            if name not in self.inputs:
                raise ValueError(
                    f"'{name}' is given a type, but is not among data.inputs ({', '.join(self.inputs)})."
                )
            if typed.count(name) > 1:
                raise ValueError(f"'{name}' is given two types.")
        if unread := set(self.fixed_depths) - {*self.inputs, *self.targets}:
            raise ValueError(
                f"data.depths names '{min(unread)}', which is neither an input nor the target."
            )
        if len(self.name_value) not in (0, 2):
            raise ValueError("data.name_value takes two columns: the name's, then the value's.")
        steps = [_LARGE_TO_SMALL.index(step) for step in self.tokenize]
        if steps and (
            steps != sorted(set(steps)) or self.tokenize[-1] not in ("words", "characters")
        ):
            raise ValueError(
                "data.tokenize goes from large to small and ends in words or characters, as "
                "in sentences,words."
            )
        return self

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

    @model_validator(mode="after")
    def _check_known(self) -> Self:
        if self.known and not self.target_shift:
            raise ValueError(
                "data.known names inputs of the next group, so it needs data.target_shift=1."
            )
        for target in self.targets:
            if loosely(target) in map(loosely, self.known):
                raise ValueError(
                    f"'{target}' is both data.target and one of data.known, so the model would "
                    "be shown its answer."
                )
        if len({name in self.known for name in self.name_value}) > 1:
            raise ValueError(
                "The two columns of data.name_value are one input, so data.known takes both or neither."
            )
        return self

    @model_validator(mode="after")
    def _check_tables(self) -> Self:
        if self.meds and not (self.levels and self.order_by):
            raise ValueError("data.meds needs data.levels and data.order_by. Use data=meds.")
        if self.meds and self.cutoff and self.labels is None:
            raise ValueError(
                "Set data.labels to the file or folder of a MEDS task, as in tasks/mortality."
            )
        if self.labels is None and (self.labels_key or self.cutoff):
            raise ValueError(
                "data.labels_key and data.cutoff are columns of data.labels, which is not set."
            )
        if self.delimiter not in (None, "tab", r"\t") and len(self.delimiter or "") != 1:
            raise ValueError("data.delimiter is one character, or the word tab.")
        return self


class DataSettings(ReadingSettings):
    train: Source = None
    val: Source = None
    test: Source = None
    root: str | None = None

    val_fraction: float = Field(default=0.1, ge=0, lt=1)
    folds: int | None = Field(default=None, ge=2)
    fold: NonNegativeInt = 0

    min_count: PositiveInt = 1  # Token dropout trains the unknown token, so rare ones can stay.
    max_vocabulary: PositiveInt = 100_000

    sequence_length: PositiveInt | None = None
    stride: PositiveInt | None = None
    segment: Several[str] = []

    batch_size: PositiveInt | None = None
    max_items: PositiveInt | None = None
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
    def cache_folder(self) -> Path:
        default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "hiernn")
        return Path(self.cache_dir or default).expanduser()

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        if self.split_as and not self.split_by:
            raise ValueError("data.split_as says what data.split_by holds, which is not set.")
        if self.fold >= (self.folds or 1):
            raise ValueError(
                f"data.fold counts from 0 and must be below data.folds, which is {self.folds or 'not set'}."
            )
        if self.folds and self.test is not None:
            raise ValueError(
                "With data.folds each fold is the test set in turn, so leave out data.test."
            )
        return self
