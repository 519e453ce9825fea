"""One sample's logits as its groups arrive, from a state that keeps none of the groups."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from hiernn.nn._bridge import Bridge
from hiernn.nn._model import HierarchicalRNN, forward_pass
from hiernn.nn._packed import Wanted
from hiernn.nn._pools import POOLS, pool_named
from hiernn.nn._stages import BatchStages
from hiernn.ragged import Batch

# The outer RNN's state under `_RNN`, and what each of the head's pools carries under its name.
Carried = dict[str, list[Tensor]]
_RNN = "rnn"
OWN_HISTORY = "own_history"  # A stream of the next set keeps its totals for each class under this.
TALLY = "summaries"  # And a stream with summaries keeps their running statistics under this.
_DTYPES = {_RNN: torch.float32, OWN_HISTORY: torch.float64, TALLY: torch.float64}


class _Logits(dict[str, Tensor]):
    def __missing__(self, key: str) -> Tensor:
        (only,) = self.values()
        return only


def advance(
    network: HierarchicalRNN, batch: Batch, carried: Carried
) -> tuple[dict[str, Tensor], Carried]:
    """Each target's logits of the new groups in `batch`, or of the sample so far; and what to carry on."""
    stages = _RunningStages(network, batch, carried)
    logits = _Logits(forward_pass(network, stages))
    return logits, {_RNN: list(stages.outputs[0].state)} | stages.pooled


def restore_carried(saved: Mapping[str, Sequence[object]]) -> Carried:
    """What `advance` carried, from the nested lists that its tensors were saved as."""
    carried = {}
    for name, parts in saved.items():
        dtype = _DTYPES.get(name) or pool_named(name).carried_dtype
        carried[name] = [torch.tensor(part, dtype=dtype) for part in parts]
    return carried


class _RunningStages(BatchStages):
    """The outer level and its pools go on from where the last batch left them."""

    def __init__(self, network: HierarchicalRNN, batch: Batch, carried: Carried) -> None:
        # A running pool reads the outer level's steps, and nothing else that it could produce.
        wanted, state = [Wanted(), *network._wanted[1:]], carried.get(_RNN, ())
        super().__init__(batch, network.dropout, wanted, state)
        self.pooled = {name: parts for name, parts in carried.items() if name not in _DTYPES}

    def bridge(self, depth: int, bridge: Bridge, steps: Tensor) -> Tensor:
        if depth == 0 and len(steps):
            self.pooled = {
                name: POOLS[name].extend(bridge, steps, self.pooled.get(name, []))
                for name in bridge.pools
            }
        if depth or not self.pooled:
            return super().bridge(depth, bridge, steps)
        return torch.cat([self.pooled[name][0] for name in bridge.pools]).to(steps.dtype)[None]
