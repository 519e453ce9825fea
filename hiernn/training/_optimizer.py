"""The optimiser, gradient clipping, and the running average of the weights that evaluation uses."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import torch
from lightning.pytorch.utilities.types import LRSchedulerConfigType
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from hiernn._plugins import Plugin, built, load_plugin
from hiernn.errors import HiernnError
from hiernn.nn import Bags, ClassTable, HierarchicalRNN, RankingHead, Tokens
from hiernn.tasks import is_minimized
from hiernn.training._build import level_names
from hiernn.training._settings import OptimizerSettings

_SMALLEST_TABLE = 2_000  # Most steps use most rows of a table with fewer than this.
_MOMENTS = ("exp_avg", "exp_avg_sq")

# Neighbouring steps have nearly the same weights, and an update of a large embedding is slow.
_STEPS_BETWEEN_UPDATES = 8
# Update n gets the weight _RECENCY / (n + _RECENCY - 1). The average then covers about the last
# fifth of training whatever its length, so there is no decay rate to tune.
_RECENCY = 8
# A model of the next set or item does not average a table with more rows than this: a step would then cost
# in proportion to the catalogue. Most of such a table's rows seldom change anyway.
_MOST_AVERAGED_ROWS = 20_000

# A frequency that Lightning never reaches. It only saves such a scheduler, and the module steps it.
AFTER_VALIDATION = sys.maxsize

_Group = Mapping[str, float]  # the rates of a parameter group

_adamw = partial(adamw, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False, maximize=False, fused=True)


def build_optimizer(network: HierarchicalRNN, settings: OptimizerSettings) -> torch.optim.Optimizer:
    lr, decay, name = settings.lr, settings.weight_decay, settings.name
    shares = _rate_shares(network, settings.shares)
    groups = _by_share(network.parameters(), shares)
    if isinstance(name, Plugin):
        given = {} if decay is None else {"weight_decay": decay}
        filled = [group for group in groups if group["params"]]
        factory = partial(load_plugin(name, "optimizer.name", lr=lr), filled, **given)
        optimizer = built(factory, torch.optim.Optimizer, f"optimizer.name={name}")
    elif name == "rmsprop":  # 0.9 and 1e-7 are Keras's constants.
        optimizer = torch.optim.RMSprop(groups, lr, 0.9, 1e-7, decay or 0, foreach=True)
    else:
        optimizer = LazyAdamW(network, lr, decay or 0, shares)
    for group in optimizer.param_groups:
        group["lr"] = lr * group.get("share", 1)
    return optimizer


def _weights_by_part(network: HierarchicalRNN) -> dict[str, list[nn.Parameter]]:
    """What serves only the head is part of it: the outer pool, and a sample's own fields."""
    parts = {"inputs": [weight for one in network.encoders[1:] for weight in one.parameters()]}
    for depth, name in enumerate(level_names(len(network.levels))):
        bridge = network.bridges[depth].parameters() if depth else ()
        parts.setdefault(name, []).extend([*network.levels[depth].parameters(), *bridge])
    taken = {weight for weights in parts.values() for weight in weights}
    return parts | {"head": [weight for weight in network.parameters() if weight not in taken]}


def freeze(network: HierarchicalRNN, parts: Iterable[str]) -> None:
    by_part = _weights_by_part(network)
    for part in parts:
        for weight in by_part.get(part, ()):
            weight.requires_grad_(False)
    if not any(weight.requires_grad for weight in network.parameters()):
        raise HiernnError("optimizer.freeze names every part, so nothing is left to train.")


def _by_share(weights: Iterable[Tensor], shares: Mapping[Tensor, float]) -> list[dict[str, object]]:
    """An optimiser's groups. The first has the full rate, and is there even if it is empty."""
    groups: dict[float, list[Tensor]] = {1: []}
    for weight in weights:
        groups.setdefault(shares.get(weight, 1), []).append(weight)
    return [{"params": members, "share": share} for share, members in groups.items()]


def _rate_shares(network: HierarchicalRNN, by_part: Mapping[str, float]) -> dict[Tensor, float]:
    """Each weight that has a rate of its own, and that rate as a share of `optimizer.lr`."""
    weights = _weights_by_part(network) if by_part else {}
    return {weight: share for part, share in by_part.items() for weight in weights.get(part, ())}


def scheduler_config(
    optimizer: torch.optim.Optimizer, plugin: Plugin, monitor: str
) -> LRSchedulerConfigType:
    """A user's scheduler steps with the optimiser, or after each validation if it needs a metric."""
    factory = load_plugin(plugin, "optimizer.schedule")
    if inspect.unwrap(factory) is ReduceLROnPlateau:
        mode = "min" if is_minimized(monitor) else "max"
        factory = load_plugin(plugin, "optimizer.schedule", mode=mode)
    scheduler = built(partial(factory, optimizer), LRScheduler, f"optimizer.schedule={plugin}")
    frequency = AFTER_VALIDATION if isinstance(scheduler, ReduceLROnPlateau) else 1
    return {"scheduler": scheduler, "interval": "step", "frequency": frequency, "monitor": monitor}


def large_tables(network: nn.Module) -> list[nn.Embedding]:
    """The members of sets count only for the next set, since other runs must resume as they began."""
    has_catalogue = any(isinstance(module, ClassTable) for module in network.modules())
    kinds = (Tokens, Bags, ClassTable) if has_catalogue else (Tokens,)
    return [
        module
        for module in network.modules()
        if isinstance(module, kinds) and len(module.weight) >= _SMALLEST_TABLE
    ]


class LazyAdamW(torch.optim.Optimizer):
    """AdamW that updates only the rows of a large embedding table that a step has used.

    Updating every row costs more than the rest of a step, and keeps pushing a rare token for many
    steps after its one occurrence. A table's gradient may be sparse or dense, with the same result.
    """

    def __init__(
        self,
        network: nn.Module,
        lr: float,
        weight_decay: float,
        shares: Mapping[Tensor, float] = {},
    ) -> None:
        tables = {table.weight: None for table in large_tables(network)}
        others = [weight for weight in network.parameters() if weight not in tables]
        groups = [group | {"lazy": False} for group in _by_share(others, shares)]
        groups += [group | {"lazy": True} for group in _by_share(tables, shares)]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            states = [self._state(weight) for weight in weights]
            if group["lazy"]:
                for weight, state in zip(weights, states, strict=True):
                    _update_rows(group, weight, weight.grad, state)
            elif weights:
                _update(group, weights, [weight.grad for weight in weights], states)
        return loss

    def _state(self, weight: Tensor) -> dict[str, Tensor]:
        state: dict[str, Tensor] = self.state[weight]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32)
            state |= {name: torch.zeros_like(weight) for name in _MOMENTS}
        # Loading a checkpoint leaves the step count on the host.
        state["step"] = state["step"].to(weight.device)
        return state


def _update_rows(group: _Group, table: Tensor, gradient: Tensor, state: dict[str, Tensor]) -> None:
    wholes = [table, *(state[name] for name in _MOMENTS)]
    if gradient.is_sparse:
        gradient = gradient.coalesce()
        is_used = gradient.values().abs().amax(1) != 0
        rows, gradient = gradient.indices()[0][is_used], gradient.values()[is_used]
        parts = [whole.index_select(0, rows) for whole in wholes]
    else:
        # Gradients are dense on a GPU, because finding the used rows would make the host wait.
        rows, parts = None, [whole.clone() for whole in wholes]
    _update(group, parts[:1], [gradient], [state | dict(zip(_MOMENTS, parts[1:], strict=True))])
    for whole, part in zip(wholes, parts, strict=True):
        if rows is None:
            torch.where(gradient.any(1, keepdim=True), part, whole, out=whole)
        else:
            whole.index_copy_(0, rows, part)


def _update(
    group: _Group, weights: list[Tensor], gradients: list[Tensor], states: list[dict[str, Tensor]]
) -> None:
    firsts, seconds, steps = ([state[name] for state in states] for name in (*_MOMENTS, "step"))
    lr, decay = group["lr"], group["weight_decay"]
    _adamw(weights, gradients, firsts, seconds, [], steps, lr=lr, weight_decay=decay)


def clip_gradients(network: nn.Module, limit: float, algorithm: str) -> None:
    """Clip as torch does. Its own functions refuse sparse gradients."""
    gradients = []
    for weight in network.parameters():
        if weight.grad is not None and weight.grad.is_sparse:
            weight.grad = weight.grad.coalesce()
            gradients.append(weight.grad.values())
        elif weight.grad is not None:
            gradients.append(weight.grad)
    if algorithm == "value":
        for gradient in gradients:
            gradient.clamp_(-limit, limit)
    else:
        norm = nn.utils.get_total_norm(gradients, foreach=True)
        torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))


def frozen_copy(network: HierarchicalRNN) -> HierarchicalRNN:
    """The start of the average. It keeps the network's mode, since Lightning warns of eval mode."""
    priors = [module.prior for module in network.modules() if isinstance(module, RankingHead)]
    tables = [table.weight for table in large_tables(network)] if priors else []
    huge = [table for table in tables if len(table) > _MOST_AVERAGED_ROWS]
    shared = {id(tensor): tensor for tensor in (*priors, *huge)}
    average = copy.deepcopy(network, memo=dict(shared))
    for weight in average.parameters():
        if id(weight) not in shared:
            weight.requires_grad_(False)
    return average


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, steps: int) -> None:
    """Call this after every optimiser step; `steps` counts them from 1."""
    if steps <= _STEPS_BETWEEN_UPDATES:
        weight = 1.0
    elif steps % _STEPS_BETWEEN_UPDATES == 0:
        weight = _RECENCY / (steps // _STEPS_BETWEEN_UPDATES + _RECENCY - 1)
    else:
        return
    for averaged, current in zip(average.parameters(), network.parameters(), strict=True):
        if averaged is not current:
            averaged.lerp_(current, weight)
    # Buffers are copied. A user's own modules may have some that change, such as a batch norm's.
    for kept, latest in zip(average.buffers(), network.buffers(), strict=True):
        if kept is not latest:
            kept.copy_(latest)
