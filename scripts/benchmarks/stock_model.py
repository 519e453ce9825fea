"""The default two-level model, written with torch.nn as a careful user would write it."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import stock
from hiernn import Batch
from hiernn.nn import HierarchicalRNN, Tokens
from hiernn.nn._encoder import Measurements, Numbers


class StockModel(nn.Module):
    """Shares the weights of `ours`, and its optimiser. With no `buckets`, it packs."""

    def __init__(self, ours: HierarchicalRNN, buckets: int) -> None:
        super().__init__()
        self.encoders, self.head, self.heads = ours.encoders, ours.head, ours.heads
        self.levels, self.target_depth = ours.levels, ours.target_depth
        self.outer, self.inner = (_stock_twin(level.rnn) for level in ours.levels)
        self.dropout, self._buckets = nn.Dropout(ours.dropout.p), buckets

    def forward(self, batch: Batch) -> Tensor:
        groups, items = (offsets.diff() for offsets in batch.offsets)
        summaries = self.dropout(
            self._maxima(self.inner, torch.cat(self._fields(batch, 2), 1), items, self._buckets)
        )
        inputs = torch.cat([*self._fields(batch, 1), summaries], 1)
        # The outer level needs few buckets: it has few sequences, and their lengths vary less.
        buckets = min(self._buckets, 2)
        if self.target_depth == 0:
            return self.head(self.dropout(self._maxima(self.outer, inputs, groups, buckets)))
        steps = (
            stock.bucketed(self.outer, inputs, groups, buckets)
            if buckets
            else stock.packed(self.outer, inputs, groups)
        )
        return self.head(self.dropout(steps))

    def logits(self, batch: Batch, *, blend: bool = True) -> dict[str, Tensor]:
        return dict.fromkeys(self.heads, self(batch))

    def _fields(self, batch: Batch, depth: int) -> list[Tensor]:
        parts = []
        for spec, table in zip(
            self.encoders[depth].specs, self.encoders[depth].fields, strict=True
        ):
            values = batch.fields[spec.name]
            if isinstance(table, Tokens):
                values = self.dropout(
                    functional.embedding(table._drop(values), table.weight, sparse=table.sparse)
                )
            elif isinstance(table, Measurements):
                vectors = table.weight
                index = 3 * table._drop(values[0]).unsqueeze(1) + torch.arange(
                    3, device=values[0].device
                )
                scales = functional.pad(values[1], (1, 0), value=1)
                values = self.dropout(
                    functional.embedding_bag(index, vectors, mode="sum", per_sample_weights=scales)
                )
            elif isinstance(table, Numbers):
                vectors, terms, _ = table(values, None)
                if terms:
                    values = functional.embedding_bag(
                        terms.places, vectors, mode="sum", per_sample_weights=terms.scales
                    )
                else:
                    values = vectors
            parts.append(values)
        return parts

    def _maxima(self, rnn: nn.LSTM, values: Tensor, lengths: Tensor, buckets: int) -> Tensor:
        device, result = values.device, values.new_zeros(len(lengths), 2 * rnn.hidden_size)
        order = lengths.argsort(descending=True, stable=True)[: int((lengths > 0).sum())]
        if not buckets:
            steps = stock.packed(rnn, values, lengths)
            owners = torch.repeat_interleave(lengths).to(device).unsqueeze(1).expand_as(steps)
            return result.scatter_reduce(0, owners, steps.to(result), "amax", include_self=False)
        grids = [stock.grid_of(lengths, members) for members in order.chunk(buckets)]
        rows, halves = torch.cat([grid.flatten() for grid, _ in grids]), []
        for suffix, sources in (("", rows), ("_reverse", stock.mirror_of(lengths)[rows])):
            parts = values.index_select(0, sources.to(device)).split(
                [grid.numel() for grid, _ in grids]
            )
            pooled = []
            for part, (grid, is_real) in zip(parts, grids, strict=True):
                steps = stock.one_way(rnn, suffix)(part.unflatten(0, grid.shape))[0]
                pooled.append((steps + is_real.log().unsqueeze(2).to(device)).max(0).values)
            halves.append(torch.cat(pooled))
        return result.index_copy(0, order.to(device), torch.cat(halves, 1).to(result.dtype))


def _stock_twin(ours: object) -> nn.LSTM:
    assert isinstance(ours, nn.RNNBase)
    twin = nn.LSTM(ours.input_size, ours.hidden_size, bidirectional=True)
    for name, weight in ours.named_parameters():
        setattr(twin, name, weight)
    twin.flatten_parameters()
    return twin
