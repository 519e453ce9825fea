"""The ways to run a torch.nn RNN on ragged data, each written to be as fast as it can be.

Each takes the flat (items, features) values and the lengths, and gives the flat outputs. Padding
and unpadding are one gather each, which is much faster than `pad_sequence` and slicing.
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence


def packed(rnn: nn.RNNBase, values: Tensor, lengths: Tensor) -> Tensor:
    order = lengths.argsort(descending=True, stable=True)
    rows, is_real = grid_of(lengths, order)
    index = rows[is_real].to(values.device)
    outputs = rnn(PackedSequence(values.index_select(0, index), is_real.sum(1)))[0].data
    return torch.empty_like(outputs).index_copy_(0, index, outputs)


def bucketed(rnn: nn.RNNBase, values: Tensor, lengths: Tensor, buckets: int) -> Tensor:
    """Sequences of similar length padded together. One bucket is plain padding."""
    order = lengths.argsort(descending=True, stable=True)
    grids = [grid_of(lengths, members) for members in order.chunk(buckets)]
    rows = torch.cat([rows.flatten() for rows, _ in grids])
    is_real = torch.cat([is_real.flatten() for _, is_real in grids])
    places = torch.empty(len(values), dtype=torch.int64).index_copy_(
        0, rows[is_real], is_real.nonzero()[:, 0]
    )

    def read(module: nn.RNNBase, sources: Tensor, targets: Tensor) -> Tensor:
        parts = values.index_select(0, sources.to(values.device)).split(
            [grid.numel() for grid, _ in grids]
        )
        outputs = [
            module(part.unflatten(0, grid.shape))[0].flatten(0, 1)
            for part, (grid, _) in zip(parts, grids, strict=True)
        ]
        return torch.cat(outputs).index_select(0, targets.to(values.device))

    if not rnn.bidirectional:
        return read(rnn, rows, places)
    # A backward direction would read the padding first, so it gets each sequence reversed instead.
    mirror = mirror_of(lengths)
    return torch.cat(
        [
            read(one_way(rnn, ""), rows, places),
            read(one_way(rnn, "_reverse"), mirror[rows], places[mirror]),
        ],
        1,
    )


def mirror_of(lengths: Tensor) -> Tensor:
    """The index that reverses each sequence in place."""
    ends = lengths.cumsum(0)
    return (2 * ends - lengths - 1).repeat_interleave(lengths) - torch.arange(int(ends[-1]))


def grid_of(lengths: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """(steps, members): the flat row of each step, or of row 0 as padding; and which are real."""
    steps = torch.arange(int(lengths[members[0]])).unsqueeze(1)
    is_real = steps < lengths[members]
    return ((lengths.cumsum(0) - lengths)[members] + steps) * is_real, is_real


def one_way(rnn: nn.RNNBase, suffix: str) -> nn.RNNBase:
    """One direction of `rnn` as a module that shares its weights, built once."""
    ways = rnn.__dict__.setdefault("one_way_modules", {})
    if suffix not in ways:
        ways[suffix] = getattr(nn, rnn.mode)(rnn.input_size, rnn.hidden_size)
        for name, _ in list(ways[suffix].named_parameters()):
            setattr(ways[suffix], name, getattr(rnn, name + suffix))
    return ways[suffix]
