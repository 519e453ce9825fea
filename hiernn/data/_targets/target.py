"""What a kind of target is."""

from collections.abc import Iterator, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pydantic
from pydantic import PositiveInt

from hiernn._validation import Settings
from hiernn.data._arrays import Arrays
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields.field import Field, Owner
from hiernn.data._parse.clock import Duration, spans_as_texts
from hiernn.data._parse.lists import ListFormat, guess_lists
from hiernn.data._parse.stats import ColumnStats
from hiernn.data._samples import TARGET, Parts, Stored
from hiernn.data._splits.strata import Strata
from hiernn.data._survey import FieldSurvey, Survey
from hiernn.errors import HiernnError, suggest
from hiernn.ragged import UNLABELLED, Labels

LabelValue = str | int | float | bool
NumberLoss = Literal["squared", "clipped", "poisson", "tweedie", "absolute"]


class Outputs(NamedTuple):
    values: np.ndarray  # (targets, outputs): probabilities, or numbers in the user's units
    path: np.ndarray | None = None  # the chosen classes, or a set's marks, if not the most probable
    classes: np.ndarray | None = None  # (targets, k): if `values` are those of only the k best
    details: np.ndarray | None = None  # (targets, n): a number's quantiles, or the next item's wait

    def of_targets(self, rows: np.ndarray) -> "Outputs":
        return Outputs._make(None if part is None else part[rows] for part in self)


class Question(NamedTuple):
    """What the keys outside `data.*` ask of a target.

    Attributes:
        quantiles: `task.quantiles`.
        horizon, lag: for a question about the future, its length, and the resolution of its times.
    """

    quantiles: Sequence[str] = ()
    horizon: Duration | None = None
    lag: float = 0


class Choices(Settings):
    """`Predictor.predict` says what these mean."""

    top: PositiveInt | None = None
    top_k: PositiveInt | None = None
    threshold: Annotated[float, pydantic.Field(ge=0, le=1)] | None = None
    groups: Literal["all", "last"] = "all"
    explain: PositiveInt | None = None
    explain_label: str | None = None
    surprise: bool = False
    attention: bool = False
    within: Annotated[list[str], pydantic.BeforeValidator(spans_as_texts)] = []

    def _faults(self) -> Iterator[str]:
        if self.explain_label is not None and not self.explain:
            yield "explain_label says what the reasons are for, so set explain too."


class Target(Owner):
    """What a model predicts.

    Attributes:
        task: the name under which a user asks for this kind, as in `task=regression`.
        label_part: the stored part that `is_labelled` reads.
        has_column: its labels come from a column or from the future, and not from the inputs.
        is_sampled: its classes may be so many that no array has a cell for each.
        may_be_censored: its label is what happens after its place, which may be seen only in part.
        model_depth: where it leaves the model. Its schema sets this.
        owner: the name that its columns in a store begin with.
        width: the size of its vectors in the source, or zero if its values are single.
        shift: each group predicts the target of the next, or each item that of the next item.
        outputs: how many numbers the model gives for each target.
        labelled: how many targets of the training samples have a label.
        classes, class_counts: if it has classes, their names and how often training has each.
        centers, scales: if it is numeric, the training targets' means and standard deviations.
        usual_loss: if it is numeric, the loss that suits the training targets. See `task.loss`.
    """

    learned: ClassVar[tuple[str, ...]] = (
        "outputs",
        "labelled",
        "classes",
        "class_counts",
        "centers",
        "scales",
        "usual_loss",
    )

    task: ClassVar[str]
    label_part: ClassVar[str]
    has_column: ClassVar[bool] = True
    is_sampled: ClassVar[bool] = False
    may_be_censored: ClassVar[bool] = False

    depth: int = 0
    model_depth: int = pydantic.Field(default=0, exclude=True)
    owner: str = TARGET
    width: int = 0
    shift: bool = False
    outputs: int = 0
    labelled: int = 0
    classes: list[str] = []
    class_counts: list[int] = []
    centers: list[float] = []
    scales: list[float] = []
    usual_loss: NumberLoss = "squared"

    @property
    def stored_kind(self) -> str:
        """The kind that its labels are read as."""
        return self.kind

    @property
    def is_ranked(self) -> bool:
        """Whether it forecasts classes, so that their ranking has metrics."""
        return bool(self.classes) and (self.shift or self.is_sampled)

    @classmethod
    def cells(cls, name: str, survey: Survey, *, beside_lists: bool) -> ListFormat | None:
        """How its column has lists in its cells, if it does. `beside_lists`: so does some input."""
        return guess_lists(survey.stats(name).some_texts) if beside_lists else None

    @classmethod
    def other_columns(cls, settings: ReadingSettings) -> list[str]:
        """Those that its labels are read from, beside its own."""
        return []

    @classmethod
    def needs_amounts(cls, name: str, settings: ReadingSettings) -> dict[str, bool]:
        """For each input whose own values it predicts, whether those are amounts and not codes."""
        return {}

    @classmethod
    def infer(cls, name: str, survey: Survey, fields: Sequence[Field], leader: Field) -> "Target":
        raise NotImplementedError

    @classmethod
    def of_outcome(cls, name: str, stats: ColumnStats | None) -> "Target":
        """The target of a question about the future, given the stats of any column that it reads."""
        raise NotImplementedError

    def count_unlabelled(self, stored: Stored) -> int:
        pieces = stored.pieces(self.label_part) if self.has_column else ()
        return sum(int((~self.is_labelled({self.label_part: piece})).sum()) for piece in pieces)

    def base_rate(self, stored: Stored, labelled: int) -> str:
        """In a few words, what some labels are like on the whole."""
        raise NotImplementedError

    def strata(self, stored: Stored) -> Strata:
        """The sorts of label that a split balances. Without a column, all samples are of one sort."""
        return Strata(np.arange(len(stored.samples)), np.zeros(len(stored.samples), np.int64))

    def asked(self, question: Question) -> Self:
        """With what it must know before it is fitted."""
        return self

    def fitted(self, train: Stored, fields: Sequence[Field]) -> Self:
        return self

    def scaled_as(self, earlier: Self) -> Self:
        """With whatever gives the outputs of an earlier head their meaning."""
        return self.updated(
            centers=earlier.centers, scales=earlier.scales, usual_loss=earlier.usual_loss
        )

    @property
    def head_size(self) -> int:
        """How many logits the model gives for each target."""
        return self.outputs

    @property
    def leading_output(self) -> int | None:
        """The one that reasons explain, if it is the same for every prediction."""
        return None

    @property
    def usual_outputs(self) -> Sequence[float]:
        """If it has no classes, those of a model that knows only the training labels."""
        return self.centers

    def heights(self, outputs: Outputs, choices: Choices) -> tuple[str, np.ndarray]:
        """One number for each prediction, to rank them or to watch them drift; and what those are."""
        return f"predictions of '{self.name}'", outputs.values[:, 0]

    def class_named(self, name: str) -> int | None:
        """The place of the class that a setting means by `name`, which may be spelled another way."""
        return None

    def output_named(self, label: str) -> int:
        """The place of the class, or of a vector's number, that a user wants explained."""
        names = list(map(str, self.labels or range(self.outputs)))
        place = names.index(label) if label in names else self.class_named(label)
        if place is None:
            what = "label" if self.classes else "number at the place"
            raise HiernnError(f"There is no {what} '{label}' to explain. {suggest(label, names)}")
        return place

    def label_of(self, output: int) -> LabelValue | None:
        """What a reason calls an output, if there are several to tell apart."""
        return self.labels[output] if self.classes else output if self.width > 1 else None

    def unseen_labels(self, dictionary: Sequence[str]) -> tuple[str, ...]:
        """The labels of a source that training never saw. Their ids follow those of the classes."""
        return ()

    def is_labelled(self, parts: Parts) -> np.ndarray:
        """Whether each place of a store has a label."""
        raise NotImplementedError

    def array(self, parts: Parts, classes: int) -> np.ndarray:
        """A batch's target. The codes have become ids by now."""
        raise NotImplementedError

    def batch_labels(
        self, arrays: Arrays, parts: Parts, unseen: tuple[str, ...]
    ) -> Labels[np.ndarray] | None:
        """Those of a batch that has its inputs."""
        values = self.array(parts, self.outputs + len(unseen))
        if not self.shift:
            return Labels(values, None, unseen)
        return Labels(shifted(values, arrays.offsets[0]), values, unseen)

    def has_label(self, values: np.ndarray) -> np.ndarray:
        """Whether each of a batch's targets is labelled."""
        is_known = ~np.isnan(values) if values.dtype.kind == "f" else values != UNLABELLED
        return is_known if values.ndim == 1 else np.asarray(is_known.any(1))

    def readable(self, array: np.ndarray) -> list[str]:
        """Each of a batch's targets, as `hiernn inspect` shows it."""
        raise NotImplementedError

    @property
    def labels(self) -> list[LabelValue]:
        """The classes as the user's data has them."""
        return []

    def results(self, outputs: Outputs, choices: Choices) -> dict[str, list[object]]:
        """For each target, what a predicted record says: its `prediction`, and perhaps more."""
        raise NotImplementedError

    def result_columns(self, outputs: Outputs, choices: Choices) -> list[tuple[str, pa.Array]]:
        """The same for a table, with types that do not depend on the values."""
        raise NotImplementedError


def shifted(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Each place gets the next one's value. A sample's last place is unlabelled."""
    return without_labels(np.roll(values, -1, axis=0), offsets[1:][np.diff(offsets) > 0] - 1)


def without_labels(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Marks `places` as unlabelled, in place."""
    values[places] = np.nan if values.dtype.kind == "f" else UNLABELLED
    return values


def depth_of_values(found: FieldSurvey, survey: Survey, leader: Field) -> int:
    """The depth of a target that has one value, or one vector, at each place."""
    if found.name in survey.settings.fixed_depths:
        return survey.settings.fixed_depths[found.name]
    depth = found.steady_depth
    if not found.variations:
        return depth
    if survey.settings.target_shift:
        return max(depth, 1)
    above = found.variations[depth - 1]
    if depth and 2 * above.varying < above.groups:
        raise HiernnError(
            f"{above.example} Most have a single label, so this looks like a conflict. "
            f"If labels do change there, set data.depths={found.name}:{depth}."
        )
    has_repeats = any(variation.groups for variation in found.variations[depth:])
    return depth if has_repeats else min(depth, leader.depth)
