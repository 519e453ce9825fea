"""A linear layer, a softmax and its cross entropy in one, for very many classes.

The logits exist only a block of targets at a time, which stays in the cache. A loss is
the end of the graph, so each block's gradients are found at once, and no logit is computed twice.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiernn.ragged import send

_BLOCK_CELLS = {"cpu": 2**21, "cuda": 2**27}
_FEWEST_ROWS = 144  # With fewer, a product would spend its time on reading the classes' vectors.


class Cells(NamedTuple):
    """Some distinct cells of the logits, on the host. Their targets are in rising order."""

    targets: np.ndarray
    classes: np.ndarray


def block_rows(classes: int, device: torch.device) -> int:
    return max(_FEWEST_ROWS, _BLOCK_CELLS.get(device.type, _BLOCK_CELLS["cpu"]) // classes)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """torch's own, but through oneDNN if it needs no gradient. MKL has half the speed on AMD's chips."""
    are_plain = all(one.is_cpu and one.dtype == torch.float32 for one in (inputs, weight))
    if are_plain and torch.backends.mkldnn.is_available() and not torch.is_grad_enabled():
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return functional.linear(inputs, weight, bias)


def softmax_loss(
    queries: Tensor, vectors: Tensor, biases: Tensor, truth: Tensor, cells: Cells, added: Tensor
) -> Tensor:
    """The summed cross entropy of `queries @ vectors.T + biases`, with `added` at some `cells`.

    The `biases` are constants.
    """
    dtype = torch.promote_types(queries.dtype, torch.float32)
    with torch.autocast(queries.device.type, enabled=False):
        learned = (part.to(dtype) for part in (queries, vectors, added))
        return _SoftmaxLoss.apply(*learned, biases.to(dtype), truth, cells)


class _SoftmaxLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        queries: Tensor,
        vectors: Tensor,
        added: Tensor,
        biases: Tensor,
        truth: Tensor,
        cells: Cells,
    ) -> Tensor:
        size, device = block_rows(len(vectors), queries.device), queries.device
        flat = send(torch.from_numpy(cells.targets % size * len(vectors) + cells.classes), device)
        by_feature = vectors.T.contiguous()
        d_queries, d_by_feature = torch.empty_like(queries), torch.zeros_like(by_feature)
        d_added, total = torch.empty_like(added), queries.new_zeros(())
        for start in range(0, len(queries), size):
            rows = slice(start, start + size)
            own = slice(*np.searchsorted(cells.targets, [start, start + size]))
            block, wanted = linear(queries[rows], vectors, biases), truth[rows, None]
            block.view(-1).index_add_(0, flat[own], added[own])
            # The likeliest class gives the normaliser, since its probability cannot underflow.
            total += (block.amax(1) - block.gather(1, wanted)[:, 0]).sum()
            torch.softmax(block, 1, out=block)
            total -= block.amax(1).log().sum()
            block.scatter_add_(1, wanted, block.new_full(wanted.shape, -1))
            d_queries[rows] = linear(block, by_feature)
            d_by_feature += linear(queries[rows].T.contiguous(), block.T)
            d_added[own] = block.view(-1)[flat[own]]
        ctx.save_for_backward(d_queries, d_by_feature.T.contiguous(), d_added)
        return total

    @staticmethod
    def backward(ctx: Any, d_total: Tensor) -> tuple[Tensor | None, ...]:
        return *(part * d_total for part in ctx.saved_tensors), None, None, None
