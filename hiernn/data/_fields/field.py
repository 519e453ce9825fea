"""What a kind of field is, and what it has in common with a target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from hiernn.data._arrays import FieldArrays
from hiernn.data._data_settings import DataSettings, ReadingSettings
from hiernn.data._drift import Drift
from hiernn.data._nesting import Nesting
from hiernn.data._parse.format import Format
from hiernn.data._parse.names import Dictionary
from hiernn.data._plain import Plain
from hiernn.data._samples import Parts, Stored
from hiernn.ragged import FieldSpec

Originals: TypeAlias = dict[str, list[object]]  # For each column, the value at each place.

SHOWN = 8  # A readable list shows so many of its elements.


class Moments(NamedTuple):
    """The cutoff of each of some places, and for samples the first and last events that it sees."""

    cutoffs: np.ndarray
    first: np.ndarray = np.zeros(0)
    latest: np.ndarray = np.zeros(0)


class Owner(Plain):
    """A field or a target, which owns some of a store's columns.

    Attributes:
        kind: the name under which its class is stored.
        name: its column in the source.
        depth: how many lists its values lie in, before text is split or sequences are folded.
        format: how that column is parsed.
    """

    kind: str
    name: str
    depth: int
    format: Format | None = None

    @property
    def added_levels(self) -> int:
        return 0

    def with_keys(self, settings: ReadingSettings) -> Self:
        """With the formats that any `data.*` keys give, in place of those that training decided."""
        formats = {name: value for name, value in self if isinstance(value, Format)}
        return self.updated(**{name: own.with_keys(settings) for name, own in formats.items()})

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        """Its parts of a block. They depend on nothing that is fitted, so every split shares them."""
        return {}

    def as_of(self, parts: Parts, moments: Moments) -> Parts:
        """Its parts at a cutoff, from those that a history has for all of its cutoffs."""
        return parts

    def ids_of(self, dictionary: Sequence[str]) -> np.ndarray:
        """If it has codes: the model's id for each entry of their dictionary, and last for a null."""
        raise NotImplementedError

    def drifts(self, stored: Stored) -> list[Drift]:
        """What some samples hold that training did not prepare the model for."""
        return []

    def describe(self) -> str:
        raise NotImplementedError


class Field(Owner, ABC):
    """One input of a model. Its methods are in the order of its life, from a file to a batch.

    Attributes:
        key: the `data.*` key that lists the columns which are of this kind.
        is_derived: it is added beside its column's own field, if there is one.
        priority: of the deepest fields, the one with the highest gives the levels their lengths.
        is_time: its first value in a group says when the group begins.
        unhashed: those of its parts by which a sample is not recognised, since others give them.
    """

    key: ClassVar[str] = ""
    is_derived: ClassVar[bool] = False
    priority: ClassVar[int] = 1
    is_time: ClassVar[bool] = False
    unhashed: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def declared(cls, settings: ReadingSettings) -> list[str]:
        return getattr(settings, cls.key) if cls.key else []

    @classmethod
    def allowed(cls, settings: ReadingSettings) -> list[str]:
        """The columns of which a run may keep such a field from the model that it starts from."""
        return cls.declared(settings) if cls.is_derived else settings.inputs

    def for_single_pass(self) -> "Field":
        """What it becomes when a history is read once, and so its events cannot know the cutoff."""
        return self

    def handed_on(self) -> Self:
        """This fitted field, as a run that starts from its model must read it."""
        return self.unfitted()

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the source that it reads."""
        return (self.name,)

    @property
    def title(self) -> str:
        """Its key in a batch."""
        return self.name

    def fitted(self, train: Stored, settings: DataSettings) -> Self:
        return self

    def continuing(self, earlier: Self, settings: DataSettings) -> Self | None:
        """This fitted field, changed so that each value means what it did to an `earlier` model.

        It is None if that model could not read it.
        """
        return self.updated(**{name: getattr(earlier, name) for name in self.learned})

    @abstractmethod
    def spec(self, depth: int) -> FieldSpec:
        """How the model takes it, given the depth at which it enters."""

    def in_groups(self, parts: Parts, offsets: np.ndarray) -> Parts:
        """Its parts as `arrays` is to get them, given the offsets of the innermost groups."""
        return parts

    @abstractmethod
    def arrays(self, parts: Parts) -> FieldArrays:
        """What a batch holds, in the form that `spec` names. The codes have become ids by now."""

    @property
    def categories(self) -> int:
        """How many ids it has, if summaries should tell them apart."""
        return 0

    @property
    def amount_count(self) -> int:
        """How many numbers it gives summaries at each place."""
        return 0

    def amounts(self, parts: Parts) -> np.ndarray:
        """Those (places, `amount_count`) numbers, in their own units. A missing one is NaN."""
        return parts["numbers"]

    def gaps(self, parts: Parts) -> np.ndarray:
        """If it is a time: how long after the one before each place is."""
        raise NotImplementedError

    def waits(self, parts: Parts) -> np.ndarray | None:
        """If it knows the cutoff: how long before that each place is, or a sample's last event."""
        return None

    @abstractmethod
    def readable(self, arrays: FieldArrays) -> list[str]:
        """Each of a batch's values, as `hiernn inspect` shows it."""

    def originals(self, parts: Parts, dictionary: Sequence[str]) -> Originals:
        """The values that its parts were read from. A missing one is None."""
        return {}

    def in_words(self, values: Mapping[str, str]) -> str:
        """One place's value in a sentence, given the text of each of its columns."""
        return f"{self.name} {values[self.name]}"

    def typical(self, parts: Parts, ids: np.ndarray | None) -> Parts | None:
        """One place's parts with training's typical value, if it has one. `ids` are those of the codes."""
        return None

    def among(self, parts: Parts, owners: np.ndarray, event_times: np.ndarray | None) -> Parts:
        """Its parts once the places around them have changed. `owners` are their samples."""
        return parts


def abridged(texts: Sequence[str]) -> str:
    more = [f"... {len(texts) - SHOWN} more"] if len(texts) > SHOWN else []
    return " ".join([*texts[:SHOWN], *more])
