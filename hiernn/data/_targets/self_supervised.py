"""Targets that the inputs themselves give."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from hiernn.data._arrays import Arrays
from hiernn.data._data_settings import ReadingSettings
from hiernn.data._fields.field import Field
from hiernn.data._samples import Parts, Stored
from hiernn.data._survey import Survey
from hiernn.data._targets.target import Target, shifted
from hiernn.errors import HiernnError
from hiernn.ragged import Labels


class NextTokenTarget(Target):
    """The first input's next token, at each item. A batch has its id, or -100 if there is none."""

    has_column = False
    task = "next_token"

    kind: str = "next_token"
    name: str = "next_token"

    @classmethod
    def needs_amounts(cls, name: str, settings: ReadingSettings) -> dict[str, bool]:
        return dict.fromkeys(settings.inputs[:1], False)

    @classmethod
    def infer(cls, name: str, survey: Survey, fields: Sequence[Field], leader: Field) -> Target:
        first, levels = fields[0], leader.depth + leader.added_levels
        has_items = first.depth + first.added_levels == levels
        if name or not has_items or first.spec(levels).kind != "token":
            raise HiernnError(
                f"What comes next is predicted for the first input, with no other target. '{first.name}' "
                "must then be text or categories, with one for each item."
            )
        return cls(depth=levels)

    def fitted(self, train: Stored, fields: Sequence[Field]) -> Self:
        return self.updated(outputs=fields[0].spec(self.depth).size)

    def batch_labels(
        self, arrays: Arrays, parts: Parts, unseen: tuple[str, ...]
    ) -> Labels[np.ndarray]:
        tokens = np.asarray(next(iter(arrays.fields.values())))
        return Labels(shifted(tokens, arrays.bounds(len(arrays.offsets))))


class ContentsTarget(Target):
    """What pretraining predicts: each group's own contents. A batch has no labels for it."""

    has_column = False
    task = "pretrain"

    kind: str = "contents"
    name: str = "contents"

    @classmethod
    def infer(cls, name: str, survey: Survey, fields: Sequence[Field], leader: Field) -> Target:
        return cls(depth=1)

    def batch_labels(self, arrays: Arrays, parts: Parts, unseen: tuple[str, ...]) -> None:
        return None
