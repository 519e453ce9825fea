"""Parts to name in config, which write down what a run does with them."""

import signal
import time

import torch
from torch import nn

# What each call of a part saw, in order.
CALLS = []


def _note(part, name, **facts):
    CALLS.append({"part": name, "training": part.training, **facts})


def _share_of_zeros(values):
    return float((values == 0).float().mean())


class Encoder(nn.Embedding):
    def __init__(self, spec, size):
        super().__init__(spec.size, size)

    def forward(self, ids):
        _note(self, "encoder", tokens=len(ids))
        return super().forward(ids)


class Cell(nn.GRU):
    def forward(self, steps, *state):
        zeros = {"inputs": steps.data, "recurrent": self.weight_hh_l0}
        _note(self, "cell", **{name: _share_of_zeros(values) for name, values in zeros.items()})
        return super().forward(steps, *state)


class Head(nn.Linear):
    def __init__(self, features, outputs):
        super().__init__(features, outputs)
        # Its gradient is always zero, so only weight decay moves it.
        self.idle = nn.Parameter(torch.ones(()))

    def forward(self, features):
        _note(
            self,
            "head",
            samples=len(features),
            zeros=_share_of_zeros(features),
            deterministic=torch.are_deterministic_algorithms_enabled(),
            benchmark=torch.backends.cudnn.benchmark,
            anomaly=torch.is_anomaly_enabled(),
        )
        return super().forward(features) + 0 * self.idle


class SlowHead(Head):
    def forward(self, features):
        time.sleep(0.25 * self.training)
        return super().forward(features)


class HeadThatKillsRankOne(nn.Linear):
    def forward(self, features):
        if torch.distributed.get_rank() == 1:
            signal.raise_signal(signal.SIGKILL)
        return super().forward(features)


def most_likely(probabilities, target):
    return probabilities.max()
