"""From a batch's fields to vectors.

Each form that a field's values can take has a module, which is given them in natural order with the
plan of the level that will read them. A new form is a class here, a name in `FieldSpec.kind` and
`FORMS`, and a line in the ONNX export's table.

"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from hiernn.errors import HiernnError, suggest
from hiernn.nn._backends import Backend
from hiernn.nn._bridge import Bridge
from hiernn.nn._level import LevelSpec, Noise, RecurrentLevel
from hiernn.nn._packed import Rows, Terms
from hiernn.nn._rnn import Dropout
from hiernn.ragged import UNKNOWN_TOKEN, Batch, FieldSpec, Plan, on_host, plan_levels

FieldValues = Tensor | tuple[Tensor, Tensor]

# Small, so that a token seen once or twice says little until it has been learned.
_EMBEDDING_STD = 0.1
_STEP_STD = 0.02
_FEW_TOKENS = 64  # Below this, finding the distinct tokens costs more than it saves.
_CHARACTER_SIZE = 32

EncoderFactory = Callable[[FieldSpec, int], nn.Module]


class Form(nn.Module, ABC):
    size: int  # the features of an encoded value
    takes_dropout = True

    @abstractmethod
    def __init__(self, spec: FieldSpec, embedding_size: int, token_dropout: float) -> None:
        super().__init__()

    @staticmethod
    @abstractmethod
    def checked(spec: FieldSpec, values: FieldValues, count: int) -> FieldValues:
        """`values` as the module takes them, once it is certain that there are `count` of them."""

    @staticmethod
    def between(values: FieldValues, start: int, stop: int) -> FieldValues:
        """A run of checked values."""
        if isinstance(values, Tensor):
            return values[start:stop]
        return values[0][start:stop], values[1][start:stop]


class Vectors(Form):
    # No dropout on numbers: dropping one erases it, unlike one feature of an embedding.
    takes_dropout = False

    def __init__(self, spec: FieldSpec, embedding_size: int, token_dropout: float) -> None:
        super().__init__(spec, embedding_size, token_dropout)
        self.size = spec.size

    @staticmethod
    def checked(spec: FieldSpec, values: FieldValues, count: int) -> Tensor:
        vectors = _single(spec, values)
        if spec.size == 1 and vectors.dim() == 1:
            vectors = vectors.unsqueeze(1)
        _check_shape(spec, vectors.shape, (count, spec.size))
        # A tensor made from empty lists does not have the right shape.
        return vectors if count else vectors.reshape(0, spec.size)

    def forward(self, vectors: Tensor, plan: Plan | None) -> Rows:
        order = plan and plan.packing
        # Where cutoffs share a history, packing repeats some groups, and so is no permutation.
        if isinstance(order, Tensor) and len(order) == len(vectors):
            return Rows(vectors, order=order)
        return Rows(_pack(vectors, plan))


class Numbers(Form):
    """Each knot has a vector, and a number between two knots gets a mix of theirs.

    With knots at quantiles, a skewed amount is told apart as finely where it is small as where it
    is large. What is learned is the step from each knot's vector to the next, so neighbours stay alike.
    """

    takes_dropout = False
    checked = staticmethod(Vectors.checked)
    # All numbers are embedded at once, so those with fewer knots are filled up.
    knots: Tensor  # (knots, numbers)
    widths: Tensor  # from each knot to the next
    bounds: Tensor  # (numbers, knots - 2), without the first and the last
    rows: Tensor  # (knots + 1, numbers): the places in `steps`. The last are for missing values.

    def __init__(self, spec: FieldSpec, embedding_size: int, token_dropout: float) -> None:
        super().__init__(spec, embedding_size, token_dropout)
        are_rising = all(len(own) > 1 and [*own] == sorted({*own}) for own in spec.knots)
        if not are_rising or spec.size not in (len(spec.knots), 2 * len(spec.knots)):
            raise HiernnError(f"Each number of '{spec.name}' needs two or more rising knots.")
        self.size, counts = embedding_size, [len(own) + 1 for own in spec.knots]
        each = [torch.tensor(own, dtype=torch.get_default_dtype()) for own in spec.knots]
        places = torch.arange(sum(counts)).split(counts)
        missing = torch.stack([own[-1] for own in places])
        grids = {
            "knots": pad_sequence(each),
            # These are kept apart because, in half precision, two knots may round to the same number.
            "widths": pad_sequence([knots.diff() for knots in each]),
            "bounds": pad_sequence([knots[1:-1] for knots in each], True, torch.inf),
            "rows": torch.vstack([pad_sequence([own[:-1] for own in places]), missing]),
        }
        for name, grid in grids.items():
            self.register_buffer(name, grid, persistent=False)
        tables = []
        for column, knots in enumerate(each):
            # The rows are the first knot's vector, the steps, and the vector of a missing value.
            tables.append(torch.randn(len(knots) + 1, embedding_size) * _STEP_STD)
            # One feature starts as the number itself, so learning begins as fast as with that alone.
            tables[-1][:-1, column % embedding_size] = knots.diff(prepend=torch.zeros(1))
        self.steps = nn.Parameter(torch.cat(tables))

    def forward(self, vectors: Tensor, plan: Plan | None) -> Rows:
        packed, steps, (most, count) = _pack(vectors, plan), self.steps[self.rows], self.knots.shape
        table = torch.cat([steps[:-1].cumsum(0), steps[-1:]])
        numbers = packed[:, :count]
        below = torch.searchsorted(self.bounds.to(numbers.dtype), numbers.T.contiguous()).T
        along = (numbers - self.knots.gather(0, below)) / self.widths.gather(0, below)
        along, pairs = along.to(steps.dtype), torch.stack([below, below + 1], 2)
        if packed.shape[1] > count:
            pairs = pairs.masked_fill(packed[:, count:, None] > 0, most)
        if count > 1:  # The table lists all numbers at one knot, and then at the next.
            pairs = pairs * count + torch.arange(count, device=pairs.device)[:, None]
        scales = torch.stack([1 - along, along], 2)
        rows = Rows(table.flatten(0, 1), Terms(pairs.flatten(1), scales.flatten(1)))
        stays_a_lookup = _shares_lookups(vectors) and not vectors.requires_grad
        return rows if stays_a_lookup else Rows(rows.expanded())


class _Table(Form, nn.Embedding):
    _VECTORS_PER_TOKEN = 1

    def __init__(self, spec: FieldSpec, embedding_size: int, token_dropout: float) -> None:
        shape = (spec.size * self._VECTORS_PER_TOKEN, embedding_size)
        nn.Embedding.__init__(self, *shape, _weight=torch.empty(shape).normal_(std=_EMBEDDING_STD))
        self.size, self.token_dropout = embedding_size, token_dropout

    def _drop(self, ids: Tensor) -> Tensor:
        """Hiding some tokens also trains the vector that unseen tokens will get."""
        if not self.training or not self.token_dropout:
            return ids
        is_hidden = torch.rand(ids.shape, device=ids.device) < self.token_dropout
        return ids.masked_fill(is_hidden, UNKNOWN_TOKEN)


class Tokens(_Table):
    """On a CPU, each distinct token of a batch is looked up, dropped out and projected once."""

    @staticmethod
    def checked(spec: FieldSpec, values: FieldValues, count: int) -> Tensor:
        ids = _single(spec, values)
        _check_shape(spec, ids.shape, (count,))
        # A tensor made from empty lists holds floats.
        return ids if count else ids.long()

    def forward(self, ids: Tensor, plan: Plan | None) -> Rows:  # type: ignore[override]
        ids = self._drop(_pack(ids, plan))
        if not _shares_lookups(ids) or (len(ids) < _FEW_TOKENS and not self.training):
            return Rows(functional.embedding(ids, self.weight))
        distinct, index = ids.unsqueeze(1).unique(sorted=False, return_inverse=True)
        vectors = functional.embedding(distinct, self.weight, sparse=self.sparse)
        return Rows(vectors, Terms(index, vectors.new_ones(index.shape)))


class Bags(_Table):
    """A set of tokens is the mean of their vectors."""

    @staticmethod
    def checked(spec: FieldSpec, values: FieldValues, count: int) -> tuple[Tensor, Tensor]:
        ids, offsets = _pair(spec, values)
        _check_shape(spec, (len(offsets) - 1,), (count,))
        return ids, offsets

    @staticmethod
    def between(values: FieldValues, start: int, stop: int) -> tuple[Tensor, Tensor]:
        ids, offsets = values
        return ids[offsets[start] : offsets[stop]], offsets[start : stop + 1] - offsets[start]

    def forward(self, bags: tuple[Tensor, Tensor], plan: Plan | None) -> Rows:  # type: ignore[override]
        ids, offsets = bags
        ids = self._drop(ids)
        means = functional.embedding_bag(
            ids, self.weight, offsets, sparse=self.sparse, include_last_offset=True
        )
        return Rows(_pack(means, plan))


class Spellings(Form):
    """A bidirectional GRU reads each token's characters, and its maxima are the token's vector."""

    checked = staticmethod(Bags.checked)
    between = staticmethod(Bags.between)

    def __init__(self, spec: FieldSpec, embedding_size: int, token_dropout: float) -> None:
        super().__init__(spec, embedding_size, token_dropout)
        design = LevelSpec(cell="gru", hidden_size=embedding_size, bidirectional=True)
        # A word that token dropout has hidden is known by its characters, so few of those are hidden.
        self.characters = Tokens(spec, _CHARACTER_SIZE, token_dropout / 10)
        nn.init.normal_(self.characters.weight)  # Each is seen often, so it need not start small.
        self.level = RecurrentLevel(_CHARACTER_SIZE, design, Noise(0, 0, 0), "auto")
        self.bridge, self.size = Bridge("max"), design.output_size

    def forward(self, spellings: tuple[Tensor, Tensor], plan: Plan | None) -> Rows:
        ids, offsets = spellings
        own = plan_levels([on_host(offsets)])[0].sent_to(ids.device)
        steps = self.level(self.characters(ids, own), own, (), self.bridge._wanted(steps=False))
        return Rows(_pack(self.bridge._move(steps, own), plan))


class Measurements(_Table):
    """Each name has a vector, one for its value to scale, and one that stands for a missing value."""

    _VECTORS_PER_TOKEN = 3

    @staticmethod
    def checked(spec: FieldSpec, values: FieldValues, count: int) -> tuple[Tensor, Tensor]:
        names, readings = _pair(spec, values)
        _check_shape(spec, names.shape, (count,))
        return names, readings

    def forward(self, measurements: tuple[Tensor, Tensor], plan: Plan | None) -> Rows:  # type: ignore[override]
        names, readings = (_pack(part, plan) for part in measurements)
        index = 3 * self._drop(names).unsqueeze(1) + torch.arange(3, device=names.device)
        scales = functional.pad(readings.to(self.weight.dtype), (1, 0), value=1)
        if not _shares_lookups(index) or scales.requires_grad:
            return Rows(Rows(self.weight, Terms(index, scales)).expanded())
        distinct, index = index.unique(sorted=False, return_inverse=True)
        return Rows(functional.embedding(distinct, self.weight), Terms(index, scales))


FORMS: dict[str, type[Form]] = {
    "token": Tokens,
    "vector": Vectors,
    "number": Numbers,
    "bag": Bags,
    "spelling": Spellings,
    "measurement": Measurements,
}


def _pack(values: Tensor, plan: Plan | None) -> Tensor:
    """No level reads the fields of a sample, so they have no plan and keep their order."""
    return values if plan is None else plan.pack(values)


def _shares_lookups(ids: Tensor) -> bool:
    # Finding the distinct ids would make a GPU wait for the host.
    return ids.is_cpu and not torch.compiler.is_compiling()


def _single(spec: FieldSpec, values: FieldValues) -> Tensor:
    if isinstance(values, tuple | list):
        raise HiernnError(f"Field '{spec.name}' is a {spec.kind}, so it should be one tensor.")
    return values


def _pair(spec: FieldSpec, values: FieldValues) -> tuple[Tensor, Tensor]:
    if isinstance(values, Tensor) or len(values) != 2:
        raise HiernnError(
            f"Field '{spec.name}' is a {spec.kind}, so it should be a pair of tensors."
        )
    return values


def _check_shape(spec: FieldSpec, found: tuple[int, ...], expected: tuple[int, ...]) -> None:
    are_both_empty = found[:1] == expected[:1] == (0,)
    if found != expected and not are_both_empty:
        raise HiernnError(
            f"Field '{spec.name}' should have shape {expected}, but has {tuple(found)}."
        )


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
        backend: Backend = "auto",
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
            if isinstance(field, Spellings) and backend != "triton":
                field.level.rnn.backend = backend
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
        return Rows(_pack(vectors, plan))
