"""Targets that have classes: what they share, and the kind that has one class at each place."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa

from hiernn.data._blocks import UNTYPED
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._drift import Drift, commonest, respellings, shown
from hiernn.data._fields.field import Field
from hiernn.data._limits import MOST_CLASSES
from hiernn.data._nesting import Nesting
from hiernn.data._parse.format import without_missing
from hiernn.data._parse.matching import NO_MATCH, Matcher
from hiernn.data._parse.names import Dictionary, NameFormat
from hiernn.data._parse.stats import ColumnStats
from hiernn.data._samples import Parts, Stored
from hiernn.data._splits.strata import Strata, class_strata
from hiernn.data._survey import Survey
from hiernn.data._targets.target import Choices, LabelValue, Outputs, Target, depth_of_values
from hiernn.errors import HiernnError
from hiernn.ragged import UNLABELLED

LabelType = Literal["text", "integer", "float", "truth"]


class CategoricalTarget(Target, ABC):
    """Its `classes` are spelled as the training source wrote them.

    Attributes:
        label_type: what the labels were before they became names.
        spellings: how that source wrote the names that `format` changes, such as TRUE for true.
        lookalikes: labels that only its held-out samples have, and that only look like a class.
    """

    learned: ClassVar[tuple[str, ...]] = (*Target.learned, "lookalikes")

    format: NameFormat
    label_type: LabelType = "text"
    spellings: dict[str, str] = {}
    lookalikes: list[str] = []

    @classmethod
    def needs_amounts(cls, name: str, settings: ReadingSettings) -> dict[str, bool]:
        return {name: False}

    @classmethod
    def of_outcome(cls, name: str, stats: ColumnStats | None) -> Target:
        naming = naming_of(stats) if stats else {"format": NameFormat(), "label_type": "truth"}
        return cls(name=name, **naming)

    def fitted(self, train: Stored, fields: Sequence[Field]) -> Self:
        found = zip(train.dictionary, train.code_counts().tolist(), strict=False)
        counts = dict.fromkeys(map(str, range(self.width)), 0)
        counts |= {name: count for name, count in found if count}
        if len(counts) < 2:
            had = list(counts) or "no labels"
            raise HiernnError(
                f"Training needs at least two classes, but its samples have {had} in '{self.name}'."
            )
        are_integers = all(re.fullmatch(r"-?[0-9]{1,18}", name) for name in counts)
        classes = sorted(sorted(counts), key=int) if are_integers else sorted(counts)
        class_counts = [counts[name] for name in classes]
        written = [self.spellings.get(name, name) for name in classes]
        return self.updated(
            outputs=len(classes),
            classes=written,
            class_counts=class_counts,
            lookalikes=Matcher(classes).lookalikes(train.dictionary),
        )

    def heights(self, outputs: Outputs, choices: Choices) -> tuple[str, np.ndarray]:
        if self.kind == "class" and self.outputs == 2:
            return f"probabilities that '{self.name}' is {self.classes[1]!r}", outputs.values[:, 1]
        return f"highest probabilities of '{self.name}'", outputs.values.max(1)

    def class_named(self, name: str) -> int | None:
        if name in self.classes:
            return self.classes.index(name)
        (place,) = self._matcher.places([name])
        return None if place == NO_MATCH else place

    def unseen_labels(self, dictionary: Sequence[str]) -> tuple[str, ...]:
        places = zip(dictionary, self._matcher.places(dictionary), strict=True)
        return tuple(sorted(name for name, place in places if place == NO_MATCH))

    def ids_of(self, dictionary: Sequence[str]) -> np.ndarray:
        ids = np.array([*self._matcher.places(dictionary), UNLABELLED])
        unseen = sorted(np.flatnonzero(ids == NO_MATCH).tolist(), key=dictionary.__getitem__)
        ids[unseen] = self.outputs + np.arange(len(unseen))
        return ids

    def drifts(self, stored: Stored) -> list[Drift]:
        counts, is_unseen = stored.code_counts(), self.ids_of(stored.dictionary) >= self.outputs
        unseen = Drift(
            f"targets in '{self.name}' whose label is not in training",
            "They count as errors, and are left out of the loss",
            int(counts[is_unseen].sum()),
            int(counts[:-1].sum()),
            [shown(stored.dictionary[code]) for code in commonest(counts, is_unseen)],
        )
        return [unseen, respellings(self.name, stored, counts, self._matcher)]

    @property
    def names(self) -> list[str]:
        """The classes as `format` reads them."""
        names = {written: name for name, written in self.spellings.items()}
        return [names.get(written, written) for written in self.classes]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.names, others=self.lookalikes)

    @cached_property
    def labels(self) -> list[LabelValue]:
        if self.label_type == "truth":
            return [name == "true" for name in self.classes]
        if self.label_type == "text":
            return list(self.classes)
        return [int(name) if self.label_type == "integer" else float(name) for name in self.classes]

    def results(self, outputs: Outputs, choices: Choices) -> dict[str, list[object]]:
        labels = self.labels
        if choices.top_k or outputs.classes is not None:
            places, rows = (part.tolist() for part in ranked(outputs, choices))
            # A ranking that leaves classes out may run short, and then ends in `NO_CLASS`.
            names = [[labels[place] for place in row if place >= 0] for row in places]
        else:
            names, rows = [labels] * len(outputs.values), outputs.values.tolist()
        chances = [dict(zip(*pair, strict=False)) for pair in zip(names, rows, strict=True)]
        return {"prediction": self._predictions(outputs, choices), "probabilities": list(chances)}

    def result_columns(self, outputs: Outputs, choices: Choices) -> list[tuple[str, pa.Array]]:
        values, labels = outputs.values, self._label_array
        kind = self._prediction_type(labels.type)
        columns = [("prediction", pa.array(self._predictions(outputs, choices), kind))]
        if not choices.top_k and outputs.classes is None:
            names = [f"probability_{name}" for name in self.classes]
            return columns + list(zip(names, map(pa.array, values.T), strict=True))
        best, best_chances = ranked(outputs, choices)
        for rank, places in enumerate(best.T, 1):
            chances = pa.array(best_chances[:, rank - 1], mask=places < 0)
            listed = labels.take(pa.array(places, mask=places < 0))
            columns += [(f"label_{rank}", listed), (f"probability_{rank}", chances)]
        return columns

    @cached_property
    def _label_array(self) -> pa.Array:
        return pa.array(self.labels)

    @abstractmethod
    def _predictions(self, outputs: Outputs, choices: Choices) -> list[object]: ...

    def _prediction_type(self, label: pa.DataType) -> pa.DataType:
        return label

    def _spelled(self, place: int) -> str:
        return repr(self.classes[place]) if place < self.outputs else "<unseen>"


def ranked(outputs: Outputs, choices: Choices) -> tuple[np.ndarray, np.ndarray]:
    """Each target's classes, the most probable first, and their probabilities."""
    if outputs.classes is not None:
        return outputs.classes, outputs.values
    order = np.argsort(-outputs.values, axis=1, kind="stable")[:, : choices.top_k]
    return order, np.take_along_axis(outputs.values, order, 1)


def naming_of(stats: ColumnStats) -> dict[str, Any]:
    """The attributes of a `CategoricalTarget` that say how its labels are read, and written back."""
    naming, label_type = stats.name_format(), _label_type(stats)
    # If a source has several spellings of a name, the commonest stands for them all.
    texts = [text for text, _ in reversed(stats.text_counts.most_common())]
    written = dict(zip(naming.parse(pa.array(texts, UNTYPED)).to_pylist(), texts, strict=True))
    if label_type == "float":
        numbers = pa.array(list(stats.distinct), pa.float64())
        names = naming.parse(numbers).to_pylist()
        written = dict(zip(names, map(str, numbers.to_pylist()), strict=True))
    spellings = {
        name: text for name, text in sorted(written.items(), key=str) if name and name != text
    }
    return {"format": naming, "label_type": label_type, "spellings": spellings}


def _label_type(stats: ColumnStats) -> LabelType:
    types = stats.types
    if types == {pa.bool_()}:
        return "truth"
    if not all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in types):
        return "text"
    are_floats = stats.has_fractional_float or all(map(pa.types.is_floating, types))
    return "float" if are_floats else "integer"


_IGNORED = ("-100", "-100.0")
_MOST_TAGS = 500


class ClassTarget(CategoricalTarget):
    """One class at each place. A batch has its index, or -100 if the place is unlabelled.

    Attributes:
        skips_ignored: the label -100 means unlabelled, as it does to torch.
        pair_counts: if some classes are named as B-PER is, how often each follows each in training.
    """

    learned: ClassVar[tuple[str, ...]] = (*CategoricalTarget.learned, "pair_counts")
    label_part = "codes"
    task = "multiclass"

    kind: str = "class"
    skips_ignored: bool = False
    pair_counts: list[list[int]] = []

    @classmethod
    def infer(cls, name: str, survey: Survey, fields: Sequence[Field], leader: Field) -> Target:
        found = survey.fields[name]
        if found.stats.has_fractional_float or found.stats.holds_prices:
            raise HiernnError(
                f"The target '{found.name}' holds fractions, so it is not a set of classes. "
                f"To predict a number, set {survey.settings.task_key(name)}regression."
            )
        return cls(
            name=found.name,
            depth=depth_of_values(found, survey, leader),
            skips_ignored=not any(_is_negative(label) for label in found.stats.distinct),
            **naming_of(found.stats),
        )

    def read(self, nesting: Nesting, dictionary: Dictionary) -> Parts:
        column = nesting.values(self.name, self.depth)
        names = self.format.parse(column.values)
        if self.skips_ignored:
            names, missing = without_missing(names, _IGNORED), names.null_count
            what = f"labels of -100 in '{self.name}', read as unlabelled"
            nesting.log.note(what, names.null_count - missing)
        codes = dictionary.encode(names)
        column.refuse(
            codes >= MOST_CLASSES,
            f"is {{}}, which passes the limit of {MOST_CLASSES:,} classes. Is it an id? "
            "For a number, set task=regression",
        )
        return {"codes": codes}

    def fitted(self, train: Stored, fields: Sequence[Field]) -> Self:
        target = super().fitted(train, fields)
        has_tags = any(re.match(r"(?i)B([-_]|$)", name) for name in target.classes)
        if not (has_tags and self.model_depth and target.outputs <= _MOST_TAGS):
            return target
        counts, ids = np.zeros((target.outputs,) * 2, np.int64), target.ids_of(train.dictionary)
        for labels in map(ids.take, train.pieces("codes")):
            pairs = np.stack([labels[:-1], labels[1:]])
            np.add.at(counts, tuple(pairs[:, pairs.min(0) >= 0]), 1)
        return target.updated(pair_counts=counts.tolist())

    def base_rate(self, stored: Stored, labelled: int) -> str:
        counts = stored.code_counts()[:-1]
        code = stored.dictionary.index("true") if self.label_type == "truth" else counts.argmax()
        return f"{counts[code] / labelled:.1%} are {shown(stored.dictionary[code])}"

    def strata(self, stored: Stored) -> Strata:
        def find(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
            places = np.flatnonzero(self.is_labelled(parts))
            return places, parts["codes"][places]

        return class_strata(stored, find, shift=self.shift)

    def is_labelled(self, parts: Parts) -> np.ndarray:
        return parts["codes"] >= 0

    def array(self, parts: Parts, classes: int) -> np.ndarray:
        return parts["codes"]

    @property
    def leading_output(self) -> int | None:
        """Of two classes it is always the second, so that a sign means the same in every record."""
        return 1 if self.outputs == 2 else None

    def describe(self) -> str:
        return f"{self.outputs:,} classes"

    def readable(self, array: np.ndarray) -> list[str]:
        return ["-" if place < 0 else self._spelled(place) for place in array.tolist()]

    def _predictions(self, outputs: Outputs, choices: Choices) -> list[object]:
        values, path, threshold = outputs.values, outputs.path, choices.threshold
        if threshold is not None and self.outputs == 2:
            return [self.labels[is_second] for is_second in (values[:, 1] >= threshold).tolist()]
        chosen = (values.argmax(1) if path is None else path).tolist()
        return [
            self.labels[place] if row[place] >= (threshold or 0) else None
            for row, place in zip(values, chosen, strict=True)
        ]


def _is_negative(label: object) -> bool:
    """Whether it is a class such as -50, beside which -100 is one too. Many use -1 for "other"."""
    return bool(re.fullmatch(r"-(?!(1|100)(\.0)?$)[0-9.]+", str(label)))
