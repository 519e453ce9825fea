"""The fields whose values are looked up in a vocabulary: text, categories, sets and measurements."""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hiernn.data._arrays import FieldArrays
from hiernn.data._blocks import descendants
from hiernn.data._data_settings import DataSettings
from hiernn.data._drift import Drift, commonest, respellings, shown
from hiernn.data._fields.field import Field, Originals, abridged
from hiernn.data._fields.number import fit_scaling, scaled
from hiernn.data._nesting import Nesting, singles
from hiernn.data._parse.matching import Matcher
from hiernn.data._parse.names import Dictionary, NameFormat
from hiernn.data._parse.numbers import NumberFormat, as_written
from hiernn.data._parse.text import TextFormat
from hiernn.data._samples import Parts, Stored
from hiernn.ragged import UNKNOWN_TOKEN, FieldSpec, offsets_of

_log = logging.getLogger(__name__)

_USUALLY_UNKNOWN = 0.1  # Any new text has some new words, so a smaller share is no warning.


class TokenField(Field):
    """A missing value is the empty token, so that the model can tell it from an unknown one.

    Attributes:
        is_set: each place has an unordered set of tokens, and not one.
        vocabulary: most frequent first, after any that `init` gave. Id 0 is the unknown token, so
            the first of these is 1.
        pretrained_size: the features of its tokens, if they start from pretrained vectors.
    """

    learned: ClassVar[tuple[str, ...]] = ("vocabulary", "pretrained_size")

    is_set: bool = False
    vocabulary: list[str] = []
    pretrained_size: int | None = None

    def fitted(self, train: Stored, settings: DataSettings) -> Self:
        counts = zip(train.code_counts().tolist(), [*train.dictionary, ""], strict=True)
        ranked = sorted((-count, token) for count, token in counts if count)
        frequent = [token for count, token in ranked if -count >= settings.min_count]
        kept = frequent[: settings.max_vocabulary]
        if rare := len(ranked) - len(kept):
            _log.info(
                f"'{self.name}': the {rare:,} rarest of {len(ranked):,} tokens are read as unknown "
                "(data.min_count, data.max_vocabulary)"
            )
        return self.updated(vocabulary=kept)

    def continuing(self, earlier: Self, settings: DataSettings) -> Self:
        """New tokens come last, so the old ones keep their ids."""
        new = earlier._unknown_among(self.vocabulary)
        added = new[: max(0, settings.max_vocabulary - len(earlier.vocabulary))]
        if new:
            full = f", and {len(new) - len(added):,} more are read as unknown (data.max_vocabulary)"
            _log.info(
                f"'{self.name}': {len(added):,} tokens join the {len(earlier.vocabulary):,} of init"
                + (full if len(added) < len(new) else "")
            )
        return self.updated(
            vocabulary=[*earlier.vocabulary, *added], pretrained_size=earlier.pretrained_size
        )

    def _unknown_among(self, tokens: list[str]) -> list[str]:
        ids = self.ids_of(tokens)[:-1].tolist()
        return [token for token, at in zip(tokens, ids, strict=True) if at == UNKNOWN_TOKEN]

    def claim_to_vectors(self, *, is_leader: bool) -> int:
        """Pretrained vectors serve the fields with the highest claim, if it is above zero."""
        return 0

    def token_for(self, word: str) -> str:
        """The token that a word of a pretrained table stands for."""
        return word

    def ids_of(self, dictionary: Sequence[str]) -> np.ndarray:
        find = self._ids.get
        return np.array([find(token, UNKNOWN_TOKEN) for token in (*dictionary, "")], np.int64)

    def spec(self, depth: int) -> FieldSpec:
        size, features = 1 + len(self.vocabulary), self.pretrained_size
        return FieldSpec(self.title, "bag" if self.is_set else "token", size, depth, features)

    def arrays(self, parts: Parts) -> FieldArrays:
        return (parts["codes"], offsets_of(parts["sizes"])) if self.is_set else parts["codes"]

    def drifts(self, stored: Stored) -> list[Drift]:
        counts, is_unknown = stored.code_counts(), self.ids_of(stored.dictionary) == UNKNOWN_TOKEN
        tokens, found = [*stored.dictionary, ""], sum(counts[is_unknown].tolist())
        examples = [shown(tokens[code]) for code in commonest(counts, is_unknown)] if found else []
        what, fate = f"unknown values of '{self.title}'", "The model cannot tell them apart"
        return [Drift(what, fate, found, sum(counts.tolist()), examples, _USUALLY_UNKNOWN)]

    def readable(self, arrays: FieldArrays) -> list[str]:
        if isinstance(arrays, np.ndarray):
            return self._spelled(arrays)
        members = self._spelled(arrays[0])
        return ["{" + abridged(members[start:end]) + "}" for start, end in pairwise(arrays[1])]

    def originals(self, parts: Parts, dictionary: Sequence[str]) -> Originals:
        tokens: list[object] = [
            None if code < 0 else dictionary[code] for code in parts["codes"].tolist()
        ]
        if self.is_set:
            tokens = [tokens[start:end] for start, end in pairwise(offsets_of(parts["sizes"]))]
        return {self.name: tokens}

    def _spelled(self, ids: np.ndarray) -> list[str]:
        tokens = (self.vocabulary[index - 1] if index else "<unknown>" for index in ids.tolist())
        return [repr(token)[1:-1] or "<missing>" for token in tokens]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.vocabulary, 1)}


class Text(TokenField):
    """It is split into the items or, beside another leader, into a set of words."""

    key, priority = "text", 3

    kind: str = "text"
    format: TextFormat

    @property
    def added_levels(self) -> int:
        return 0 if self.is_set else len(self.format.steps)

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        tokens, lengths = self.format.parse(nesting.values(self.name, self.depth).values)
        if self.is_set:
            return {"codes": dictionary.encode(tokens), "sizes": descendants(lengths)}
        nesting.lengths += lengths
        return {"codes": dictionary.encode(tokens)}

    def claim_to_vectors(self, *, is_leader: bool) -> int:
        return 2

    def token_for(self, word: str) -> str:
        return self.format.token_for(word)

    def in_words(self, values: Mapping[str, str]) -> str:
        return super().in_words(values) if self.is_set else f'"{values[self.name]}"'

    def describe(self) -> str:
        steps = ("a bag of " if self.is_set else "") + ", ".join(self.format.steps)
        return f"text as {steps} ({len(self.vocabulary):,} distinct)"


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
        return 1 + np.array([*self._matcher.places(dictionary), self._place_of_missing], np.int64)

    @property
    def categories(self) -> int:
        return 1 + len(self.vocabulary)

    def drifts(self, stored: Stored) -> list[Drift]:
        respelled = respellings(self.name, stored, stored.code_counts(), self._matcher)
        return [*super().drifts(stored), respelled]

    @cached_property
    def _place_of_missing(self) -> int:
        return self._matcher.places([""])[0]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.vocabulary, others=self.lookalikes)


class Category(NameField):
    """`is_spelled` marks many words whose characters another field has. They need no case here."""

    key, priority = "categorical", 0

    kind: str = "category"
    is_spelled: bool = False

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        names = self.format.parse(nesting.values(self.name, self.depth).array)
        if self.is_spelled:
            names = pc.utf8_lower(names.cast(pa.string()))
        return {"codes": dictionary.encode(names)}

    def fitted(self, train: Stored, settings: DataSettings) -> Self:
        # With a vector of its own, a word that is seen once would be learned by heart.
        fewest = max(settings.min_count, 1 + self.is_spelled)
        return super().fitted(train, settings.model_copy(update={"min_count": fewest}))

    def token_for(self, word: str) -> str:
        return word.lower() if self.is_spelled else word

    def drifts(self, stored: Stored) -> list[Drift]:
        return [] if self.is_spelled else super().drifts(stored)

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

    def typical(self, parts: Parts, ids: np.ndarray | None) -> Parts | None:
        if ids is None or not any(self.vocabulary[:1]):  # The commonest may be a missing value.
            return None
        return {"codes": np.array([ids.tolist().index(1)], parts["codes"].dtype)}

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
        names = self.format.parse(nesting.values(self.name, self.depth).array)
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
