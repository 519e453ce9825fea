"""From a batch's fields to vectors."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

from torch import nn

from hiernn.errors import HiernnError, suggest
from hiernn.nn._dropout import Dropout
from hiernn.nn._forms import FORMS, FieldValues, Form, pack
from hiernn.nn._packed import Rows
from hiernn.ragged import Batch, FieldSpec, Plan

EncoderFactory = Callable[[FieldSpec, int], nn.Module]


class Encoder(nn.Module):
    """Encodes the fields at one depth, in the packed order of the level that reads them."""

    size: int

    def __init__(
        self,
        specs: Sequence[FieldSpec],
        depth: int,
        embedding_size: int,
        dropout: float,
        token_dropout: float,
        own: Mapping[str, EncoderFactory],
    ) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.specs, self.depth = tuple(specs), depth
        # This is a list because a ModuleDict refuses names such as "visits.codes".
        self.fields = nn.ModuleList()
        self.size = 0
        for spec in specs:
            form, size = _form_of(spec), spec.embedding_size or embedding_size
            field: Form | _UsersEncoder
            if spec.name in own:
                field = _UsersEncoder(own[spec.name](spec, size), size)
            else:
                field = form(spec, size, token_dropout)
            self.fields.append(field)
            self.size += field.size

    @property
    def sizes(self) -> list[int]:
        """The features of each field."""
        return [cast(Form, field).size for field in self.fields]

    def forward(self, batch: Batch, depth: int | None = None) -> list[Rows]:
        """`depth` is where the batch has these fields, if it lacks some of the levels above them."""
        depth = self.depth if depth is None else depth
        plan = batch._plans[depth - 1] if depth else None
        parts = []
        for spec, encode in zip(self.specs, self.fields, strict=True):
            rows = encode(checked_field(spec, batch, depth), plan)
            if FORMS[spec.kind].takes_dropout:
                rows = Rows(self.dropout(rows.values), rows.terms)
            parts.append(rows)
        return parts


def checked_field(spec: FieldSpec, batch: Batch, depth: int) -> FieldValues:
    if spec.name not in batch.fields:
        raise HiernnError(
            f"The batch has no field '{spec.name}'. {suggest(spec.name, batch.fields)}"
        )
    return FORMS[spec.kind].checked(spec, batch.fields[spec.name], batch.count(depth))


def _form_of(spec: FieldSpec) -> type[Form]:
    if spec.kind not in FORMS:
        raise HiernnError(f"There is no kind of field '{spec.kind}'. {suggest(spec.kind, FORMS)}")
    return FORMS[spec.kind]


class _UsersEncoder(nn.Module):
    def __init__(self, module: nn.Module, size: int) -> None:
        super().__init__()
        self.module, self.size = module, size

    def forward(self, values: FieldValues, plan: Plan | None) -> Rows:
        vectors = self.module(values)
        if vectors.shape[1:] != (self.size,):
            raise HiernnError(
                f"{type(self.module).__name__} should give a row of {self.size} features for "
                f"each value, but gave the shape {tuple(vectors.shape)}."
            )
        return Rows(pack(vectors, plan))
