"""The hierarchical RNN: encoder, inner RNN, bridge, outer RNN, head."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, cast

from torch import Tensor, nn

from hiernn.errors import HiernnError, suggest
from hiernn.nn._backends import Backend
from hiernn.nn._bridge import Bridge
from hiernn.nn._crf import CRF
from hiernn.nn._encoder import Encoder, EncoderFactory
from hiernn.nn._heads import Head, NextItemHead
from hiernn.nn._level import Level, LevelSpec, Noise
from hiernn.nn._packed import State, Wanted, along_sequences
from hiernn.nn._rnn import Dropout
from hiernn.nn._stacks import Convolution, SelfAttention, build_level
from hiernn.nn._stages import BatchStages, Field, NextItemStages, SharedPastStages, Stages, Value
from hiernn.ragged import SOLE_FIELD, SOLE_TARGET, Batch, FieldSpec, Ragged, unwrapped

_Module = TypeVar("_Module", bound=nn.Module)


def forward_pass(
    network: "HierarchicalRNN", stages: Stages[Field, Value], *, blend: bool = True
) -> dict[str, Value]:
    """Each target's logits. Training, streams and the ONNX export differ only in their `stages`."""
    if blend and not network.needs_rnn:
        each = {name: head.summary_nets for name, head in network.heads.items()}
        return {name: stages.blend(nets, None) for name, nets in each.items() if nets}
    steps, summary = _read_levels(network, stages)
    of_samples = list(map(stages.vectors, stages.encode(network.encoders[0])))

    # Go down to the targets. Each sees its own level's output and those of all its ancestors.
    logits = {}
    for name, head in network.heads.items():
        context = of_samples if head.depth else [*of_samples, *summary]
        for depth in range(head.depth):
            context = stages.descend(depth, context, steps[depth])
        logits[name] = stages.score(head.output, context, head.depth)
        if blend and head.summary_nets:
            logits[name] = stages.blend(head.summary_nets, logits[name])
    return logits


def _read_levels(
    network: "HierarchicalRNN", stages: Stages[Field, Value]
) -> tuple[dict[int, Value], list[Value]]:
    """Go up from the items: inner RNN, bridge, outer RNN.

    Returns each level's output at each step; and if labels are per sample, each sample's summary.
    """
    steps: dict[int, Value] = {}
    encoders, levels, bridges = list(network.encoders), list(network.levels), list(network.bridges)
    bridged = stages.condense(encoders[-1], levels[-1], bridges[-1])
    for depth in reversed(range(len(levels) - len(bridged))):
        fields = stages.encode(encoders[depth + 1])
        steps[depth] = stages.read(depth, levels[depth], fields, bridged)
        bridged = []
        if network._is_pooled(depth):
            bridged.append(stages.bridge(depth, bridges[depth], steps[depth]))
    return steps, bridged


class HierarchicalRNN(nn.Module):
    """Scores each sample, group or item of nested sequences.

    Args:
        fields: the inputs. A number is short for one field of that many floats per item.
        outputs: the number of classes.
        levels: the design of each level, outermost first.
        target_depth: 0 for a label per sample, 1 per group, and so on down to `len(levels)`, per item.
        predicts_next: each item sees only itself and earlier items, so its target can be the
            next one. No level may then be bidirectional, and `target_depth` is that of the items.
        embedding_size: the features of a token.
        dropout: applied to embeddings, between levels and layers, and before the head.
        token_dropout: the share of tokens that training replaces with the unknown token.
        locked_dropout: applied to each RNN's inputs, with one mask for all of a sequence's steps.
        weight_drop: applied to the recurrent matrices, with one mask for a batch.
        crf: add a `CRF`, as `crf`, over the labels of each sequence of groups or items.
        encoders: by field name, what to build in place of its embedding. It is given the field's
            spec and a size, and its module maps the field's flat values to (n, size).
        head: what to build in place of `nn.Linear`, from the same two sizes.
        backend: see `LSTM`.

    >>> documents = Ragged.from_lists([[[4, 8, 15], [16]], [[23, 42]], []])
    >>> words = FieldSpec("words", "token", size=50)
    >>> model = HierarchicalRNN([words], outputs=3, levels=[LevelSpec(), LevelSpec(pool="max")])
    >>> model(documents).shape
    torch.Size([3, 3])
    """

    encoders: list[Encoder]  # one for each depth, from the samples' to the items'
    levels: list[Level]
    bridges: list[Bridge]
    heads: dict[str, Head]  # by target

    def __init__(
        self,
        fields: Sequence[FieldSpec] | int,
        outputs: int,
        levels: Sequence[LevelSpec] = (LevelSpec(), LevelSpec()),
        *,
        target_depth: int = 0,
        predicts_next: bool = False,
        embedding_size: int = 128,
        dropout: float = 0.0,
        token_dropout: float = 0.0,
        locked_dropout: float = 0.0,
        weight_drop: float = 0.0,
        crf: bool = False,
        encoders: Mapping[str, EncoderFactory] | None = None,
        head: Callable[[int, int], nn.Module] | None = None,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        if isinstance(fields, int):
            fields = [FieldSpec(SOLE_FIELD, "vector", fields)]
        if predicts_next and any(spec.bidirectional for spec in levels):
            raise HiernnError("A bidirectional level would see the item that it is to predict.")
        if any(spec.cell == "set" for spec in (levels if predicts_next else levels[:1])):
            raise HiernnError(
                "The cell 'set' counts later steps too, so it serves neither the outer level nor a "
                "model of the next item. Use 'none'."
            )
        if crf and (predicts_next or not target_depth):
            raise HiernnError(
                "A CRF scores a sequence of labels, so it needs a label per group or item."
            )
        names = [field.name for field in fields]
        if strays := sorted(set(encoders or ()) - set(names)):
            raise HiernnError(
                f"There is no field '{strays[0]}' to encode. {suggest(strays[0], names)}"
            )
        self.fields = tuple(fields)
        target_depth = len(levels) if predicts_next else target_depth
        self.dropout = Dropout(dropout)
        self.encoders = _module_list(
            Encoder(specs, depth, embedding_size, dropout, token_dropout, encoders or {}, backend)
            for depth, specs in enumerate(_by_depth(fields, len(levels), target_depth))
        )

        self.levels, self.bridges = _module_list([]), _module_list([])
        bridged, noise = 0, Noise(dropout, locked_dropout, weight_drop)
        for depth, spec in reversed(list(enumerate(levels))):
            input_size = self.encoders[depth + 1].size + bridged
            self.levels.insert(0, build_level(input_size, spec, noise, backend))
            # A level that is never pooled gets "last", which adds no unused parameters.
            pool = spec.pool if depth or not target_depth else "last"
            self.bridges.insert(0, Bridge(pool, spec.output_size, bidirectional=spec.bidirectional))
            bridged = spec.output_size * len(self.bridges[0].pools)

        seen = [spec.output_size for spec in levels[:target_depth]] or [bridged]
        context_size, head = self.encoders[0].size + sum(seen[:-1]), head or nn.Linear
        if predicts_next and context_size:
            output: nn.Module = NextItemHead(seen[-1], context_size, outputs, dropout, head)
        else:
            output = head(context_size + seen[-1], outputs)
        own = Head(target_depth, output, CRF(outputs, target_depth) if crf else None)
        self.set_heads({SOLE_TARGET: own})

    def set_heads(self, heads: Mapping[str, Head]) -> None:
        """Each must come from a model with the same fields and levels, and labels no shallower."""
        self.heads = dict(heads)
        # A target's name may hold a dot, which a module's may not.
        for place, head in enumerate(heads.values()):
            self.add_module(f"head_{place}", head)
        self.target_depth = max(head.depth for head in heads.values())
        # What is taken from each level's outputs, so that its RNN need store no more.
        self._wanted = [
            bridge._wanted(steps=depth < self.target_depth) if self._is_pooled(depth) else Wanted()
            for depth, bridge in enumerate(self.bridges)
        ]

    @property
    def head(self) -> Any:
        """The module that gives the logits. With several targets, this and `crf` are dicts."""
        return unwrapped({name: head.output for name, head in self.heads.items()})

    @property
    def crf(self) -> Any:
        return unwrapped({name: head.crf for name, head in self.heads.items()})

    @property
    def needs_rnn(self) -> bool:
        """It does not if every target's blend is all summaries. Its answers then cost far less."""
        each = (head.summary_nets for head in self.heads.values())
        return not all(nets and nets.is_alone for nets in each)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "head":
            # torch would register the module beside the real head, and never use it.
            (head,) = self.heads.values()
            head.output = value
        else:
            super().__setattr__(name, value)

    def forward(self, inputs: Batch | Ragged | Tensor) -> Any:
        """The (targets, outputs) logits, in the order of the batch's flat target.

        A model of one field also takes its values alone: a `Ragged`, or a dense tensor such as
        (batch, outer, inner, features). A model of several targets gives a dict by target.
        """
        return unwrapped(self.logits(inputs))

    def logits(self, inputs: Batch | Ragged | Tensor, *, blend: bool = True) -> dict[str, Tensor]:
        """By target, even if there is only one. Without `blend`, the summaries have no say."""
        return forward_pass(self, self._stages(self._as_batch(inputs)), blend=blend)

    def probabilities(self, inputs: Batch | Ragged | Tensor) -> Any:
        """The softmax of the logits; with a CRF, its marginals."""
        batch = self._as_batch(inputs)
        each = self.logits(batch).items()
        return unwrapped({name: self.heads[name].probabilities(own, batch) for name, own in each})

    def embed(self, inputs: Batch | Ragged | Tensor, depth: int = 0) -> Tensor:
        """A vector for each sample, or at a greater `depth` for each group or item.

        A group's or an item's is its own level's output there. A sample's is the outer level's
        summary: as the head gets it, or the mean of its steps if labels are not per sample.
        """
        if not 0 <= depth <= len(self.levels):
            raise HiernnError(
                f"The model has {len(self.levels)} levels, so it has no depth {depth}."
            )
        batch, level = self._as_batch(inputs), max(depth - 1, 0)
        if batch._pasts and depth == 1:
            raise HiernnError("This batch's samples share groups, so a group has no one vector.")
        steps, summary = _read_levels(self, self._stages(batch, keeps_steps=level))
        plan = batch._plans[level]
        if depth:
            return plan.unpack(steps[level])
        return summary[0] if summary else plan.mean(steps[level])

    def attention(self, inputs: Batch | Ragged | Tensor) -> dict[int, Tensor]:
        """By depth, each group's or item's weight in the attention pool of its level, if it has one."""
        bridges = {at: one for at, one in enumerate(self.bridges) if "attention" in one.pools}
        if not bridges:
            return {}
        if (batch := self._as_batch(inputs))._pasts:
            raise HiernnError("This batch's samples share groups, so a group has no one weight.")
        steps, _ = _read_levels(self, self._stages(batch, keeps_steps=len(self.levels) - 1))
        scores = ((at, batch._plans[at], one.score(steps[at])) for at, one in bridges.items())
        return {at + 1: plan.unpack(plan.softmax(own))[:, 0] for at, plan, own in scores}

    def step(self, inputs: Batch | Ragged | Tensor, state: State = ()) -> tuple[Any, State]:
        """The logits for samples that continue from the outer level's `state`, and its new state."""
        if len(state) and any(head.summary_nets for head in self.heads.values()):
            raise HiernnError(
                "This model reads summaries, and the outer level's state does not hold them. To "
                "continue a sample, use hiernn.load(...).stream()."
            )
        batch = self._as_batch(inputs)
        plan = batch._plans[0]
        has_windows = any(
            isinstance(one, Convolution | SelfAttention) for one in self.levels[0].modules()
        )
        if has_windows and (
            self.bridges[0].bidirectional or len(batch.offsets[0].diff().unique()) > 1
        ):
            raise HiernnError(
                "An outer transformer or cnn is continued only if it is causal, and by the same "
                "number of groups in each sample."
            )
        stages = self._stages(batch, along_sequences(plan.sort, state))
        logits = unwrapped(forward_pass(self, stages))
        if not stages.outputs:  # The logits needed no RNN, but the state does.
            _read_levels(self, stages)
        return logits, along_sequences(plan.unsort, stages.outputs[0].state)

    def _stages(
        self, batch: Batch, outer_state: State = (), keeps_steps: int | None = None
    ) -> BatchStages:
        is_next_item = any(isinstance(head.output, NextItemHead) for head in self.heads.values())
        kind: type[BatchStages] = NextItemStages if is_next_item else BatchStages
        wanted = list(self._wanted)
        if keeps_steps is not None:
            wanted[keeps_steps] = wanted[keeps_steps]._replace(steps=True)
        if batch._pasts:
            if self.bridges[0].bidirectional or self.target_depth or outer_state:
                raise HiernnError(
                    "This batch's samples share their histories, which needs a causal model with a "
                    "label per sample, read from the start. Set model.causal=true, or build the "
                    "DataModule with causal=False."
                )
            kind, wanted[0] = SharedPastStages, Wanted()
        inner = len(self.levels) - 1
        only_pools_items = inner > 0 and self.target_depth <= inner and keeps_steps != inner
        return kind(batch, self.dropout, wanted, outer_state, only_pools_items=only_pools_items)

    def _is_pooled(self, depth: int) -> bool:
        """Every level is pooled, except the outer one when all labels are per group or item."""
        return depth > 0 or any(head.depth == 0 for head in self.heads.values())

    def _as_batch(self, inputs: Batch | Ragged | Tensor) -> Batch:
        if isinstance(inputs, Tensor):
            inputs = Ragged.from_dense(inputs, len(self.levels))
        if len(inputs.offsets) != len(self.levels):
            raise HiernnError(
                f"The model has {len(self.levels)} levels, but the data has {len(inputs.offsets)}."
            )
        if isinstance(inputs, Batch):
            if len(self.fields) == 1 and list(inputs.fields) == [SOLE_FIELD]:
                return replace(inputs, fields={self.fields[0].name: inputs.fields[SOLE_FIELD]})
            return inputs
        if len(self.fields) > 1:
            raise HiernnError(f"The model reads {len(self.fields)} fields, so give it a Batch.")
        return Batch({self.fields[0].name: inputs.values}, inputs.offsets).to(inputs.values.device)


def _module_list(modules: Iterable[_Module]) -> list[_Module]:
    """An `nn.ModuleList`, typed as a list because torch's type forgets that of its members."""
    return cast(list[_Module], nn.ModuleList(modules))


def _by_depth(fields: Sequence[FieldSpec], levels: int, target_depth: int) -> list[list[FieldSpec]]:
    depths = [levels if field.depth is None else field.depth for field in fields]
    if (
        not levels
        or levels not in depths
        or not all(0 <= depth <= levels for depth in (*depths, target_depth))
    ):
        raise HiernnError(
            "A model needs at least one level, a field at the depth of its items, and nothing deeper. "
            f"This one has {levels} levels, fields at depths {depths} and its target at depth {target_depth}."
        )
    return [
        [field for field, at in zip(fields, depths, strict=True) if at == depth]
        for depth in range(levels + 1)
    ]
