"""The fused loss of the next item, beside torch's linear layer and cross entropy."""

from argparse import Namespace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.timing import medians, print_row
from hiernn.nn import Cells, softmax_loss

_TARGETS = 2_048


def _fused(queries: Tensor, vectors: Tensor, biases: Tensor, truth: Tensor) -> None:
    none = Cells(*np.zeros((2, 0), np.int64))
    loss = softmax_loss(queries, vectors, biases, truth, none, biases[:0])
    torch.autograd.grad(loss, [queries, vectors])


def _stock(queries: Tensor, vectors: Tensor, biases: Tensor, truth: Tensor) -> None:
    loss = functional.cross_entropy(
        functional.linear(queries, vectors, biases), truth, reduction="sum"
    )
    torch.autograd.grad(loss, [queries, vectors])


def against_torch(options: Namespace) -> None:
    print_row(["classes", "features", "fused, ms", "torch, ms", "ratio"], is_header=True)
    for classes in (5_000, 12_000, 50_000):
        for size in (64, 128):
            shapes = (_TARGETS, size), (classes, size)
            learned = [
                torch.randn(shape, device=options.device).div(3).requires_grad_()
                for shape in shapes
            ]
            given = torch.randn(classes), torch.randint(classes, (_TARGETS,))
            arguments = [*learned, *(part.to(options.device) for part in given)]
            jobs = {way.__name__: partial(way, *arguments) for way in (_fused, _stock)}
            for job in jobs.values():
                job()
            ours, theirs = medians(jobs, 5, options.device).values()
            print_row(
                [
                    f"{classes:,}",
                    size,
                    f"{1e3 * ours:.0f}",
                    f"{1e3 * theirs:.0f}",
                    f"{theirs / ours:.1f}",
                ]
            )
