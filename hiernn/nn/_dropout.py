"""Dropout with a mask that is cheaper to draw on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiernn.nn._backends import interceptor

_STEPS = 2**16  # The rate is rounded to a multiple of 1 / _STEPS.


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    """`functional.dropout`, and like it decided by torch's seed. Each 64-bit draw serves four elements."""
    if not training:
        return values
    dropped = round(rate * _STEPS)
    if not values.is_cpu or interceptor() or dropped in (0, _STEPS):
        return functional.dropout(values, rate, training)
    generator = np.random.SFC64(int(torch.randint(2**62, (), device="cpu")))
    draws = generator.random_raw(values.numel() // 4 + 1).view(np.uint16)[: values.numel()]
    scales = np.multiply(draws >= dropped, _STEPS / (_STEPS - dropped), dtype=np.float32)
    return values * torch.from_numpy(scales).view(values.shape).to(values.dtype)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training)
