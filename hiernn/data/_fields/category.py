"""The fields of names: a category, a set of them, and a name with a value."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from hiernn.data._arrays import FieldArrays
from hiernn.data._data_settings import DataSettings
from hiernn.data._drift import Surprise, respellings
from hiernn.data._fields.field import Originals
from hiernn.data._fields.number import fit_scaling, scaled
from hiernn.data._fields.tokens import TokenField
from hiernn.data._nesting import Nesting, singles
from hiernn.data._parse.matching import Matcher
from hiernn.data._parse.names import Dictionary, NameFormat
from hiernn.data._parse.numbers import NumberFormat, as_written
from hiernn.data._samples import Parts, Stored
from hiernn.ragged import FieldSpec


class NameField(TokenField):
    """Its tokens are names, which another program may have respelled.

    Attributes:
        lookalikes: names of the training source that are left out of the vocabulary, and that
            would otherwise be taken for a respelling of one that is in it.
    """

    learned: ClassVar[tuple[str, ...]] = (*TokenField.learned, "lookalikes")

    format: NameFormat
    lookalikes: list[str] = []

    def fitted(self, train: Stored, settings: DataSettings) -> Self:
        field = super().fitted(train, settings)
        return field.updated(lookalikes=Matcher(field.vocabulary).lookalikes(train.dictionary))

    def continuing(self, earlier: Self, settings: DataSettings) -> Self:
        lookalikes = {*earlier.lookalikes, *earlier._unknown_among(self.lookalikes)}
        return super().continuing(earlier, settings).updated(lookalikes=sorted(lookalikes))

    def ids_of(self, dictionary: Sequence[str]) -> np.ndarray:
        """`NO_MATCH` is -1, so it becomes the unknown token."""
        places = self._matcher.places(dictionary)
        return np.array([*(place + 1 for place in places), self._id_of_missing], np.int64)

    @property
    def categories(self) -> int:
        return 1 + len(self.vocabulary)

    def surprises(self, stored: Stored) -> list[Surprise]:
        counts = stored.code_counts()
        respelled = respellings(self.name, stored, counts, self._matcher)
        return [self._unknown(stored, counts), respelled]

    @cached_property
    def _id_of_missing(self) -> int:
        return 1 + self._matcher.places([""])[0]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.vocabulary, others=self.lookalikes)


class Category(NameField):
    key, priority = "categorical", 0

    kind: str = "category"

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        names = self.format.parse(nesting.values(self.name, self.depth).values)
        return {"codes": dictionary.encode(names)}

    def claim_to_vectors(self, *, is_leader: bool) -> int:
        """The items' categories may be codes, or words that are split already."""
        return int(is_leader)

    @property
    def categories(self) -> int:
        return 0 if self.amount_count else super().categories

    @property
    def amount_count(self) -> int:
        """Two categories are summarised as 1 and 0, so that a mean is the share of the commoner."""
        return int(len(self.vocabulary) == 2)

    def amounts(self, parts: Parts) -> np.ndarray:
        return np.array([np.nan, 1, 0])[parts["codes"], None]

    def describe(self) -> str:
        return f"category ({len(self.vocabulary):,} distinct)"


class CategorySet(NameField):
    """Its `depth` is that of the sets, one above their members."""

    key, priority = "sets", -1

    kind: str = "set"
    is_set: bool = True

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        members = singles(nesting.lists(nesting.nodes(self.name, self.depth)).descend())
        codes = dictionary.encode(self.format.parse(members.values))
        return {"codes": codes, "sizes": members.lengths[-1]}

    def describe(self) -> str:
        return f"a set of categories ({len(self.vocabulary):,} distinct)"


class Measurement(NameField):
    """A name and a value, such as a heart rate of 60. Each name's values have their own scale.

    `value` is the column of numbers. `centers` and `scales` have an entry for each id of a name.
    """

    key = "name_value"
    learned: ClassVar[tuple[str, ...]] = (*NameField.learned, "centers", "scales")

    kind: str = "measurement"
    value: str
    value_format: NumberFormat
    centers: list[float] = []
    scales: list[float] = []

    @property
    def columns(self) -> tuple[str, ...]:
        return self.name, self.value

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        names = self.format.parse(nesting.values(self.name, self.depth).values)
        numbers = self.value_format.parse(nesting.values(self.value, self.depth))
        return {"codes": dictionary.encode(names), "numbers": numbers[:, None]}

    def fitted(self, train: Stored, settings: DataSettings) -> Self:
        named, some = super().fitted(train, settings), train.some()
        ids = named.ids_of(train.dictionary)[some["codes"]]
        order = np.argsort(ids, kind="stable")
        starts = np.searchsorted(ids[order], 1 + np.arange(len(named.vocabulary)))
        return named.updated(**fit_scaling(np.split(some["numbers"][order, 0], starts)))

    def continuing(self, earlier: Self, settings: DataSettings) -> Self:
        field = super().continuing(earlier, settings)
        added = self.ids_of(field.vocabulary[len(earlier.vocabulary) :])[:-1].tolist()
        return field.updated(
            centers=[*earlier.centers, *(self.centers[name] for name in added)],
            scales=[*earlier.scales, *(self.scales[name] for name in added)],
        )

    def spec(self, depth: int) -> FieldSpec:
        return FieldSpec(self.name, "measurement", 1 + len(self.vocabulary), depth)

    def arrays(self, parts: Parts) -> FieldArrays:
        names = parts["codes"]
        centers, scales = self._scaling[:, names, None]
        return names, scaled((parts["numbers"] - centers) / scales, marks_missing=True)

    @property
    def amount_count(self) -> int:
        return 1

    def describe(self) -> str:
        return f"name ({len(self.vocabulary):,} distinct) with the value '{self.value}', scaled per name"

    def readable(self, arrays: FieldArrays) -> list[str]:
        values = ("<missing>" if gap else f"{value:.2f}" for value, gap in arrays[1].tolist())
        return [
            f"{name}={value}" for name, value in zip(self._spelled(arrays[0]), values, strict=True)
        ]

    def originals(self, parts: Parts, dictionary: Sequence[str]) -> Originals:
        values = as_written(parts["numbers"][:, 0])
        return super().originals(parts, dictionary) | {self.value: values}

    def in_words(self, values: Mapping[str, str]) -> str:
        return " ".join(values.values())

    @cached_property
    def _scaling(self) -> np.ndarray:
        """An unknown name has no scale, so its value counts as missing."""
        return np.array([self.centers, [np.nan, *self.scales[1:]]])
