"""The parts of a network that `optimizer.freeze` and `optimizer.rates` name."""

from collections.abc import Iterable, Mapping

from torch import Tensor, nn

from hiernn.errors import HiernnError
from hiernn.nn import HierarchicalRNN
from hiernn.training._build import level_names


def weights_by_part(network: HierarchicalRNN) -> dict[str, list[nn.Parameter]]:
    """What serves only the head is part of it: the outer pool, and a sample's own fields."""
    parts = {"inputs": [weight for one in network.encoders[1:] for weight in one.parameters()]}
    for depth, name in enumerate(level_names(len(network.levels))):
        bridge = network.bridges[depth].parameters() if depth else ()
        parts.setdefault(name, []).extend([*network.levels[depth].parameters(), *bridge])
    taken = {weight for weights in parts.values() for weight in weights}
    return parts | {"head": [weight for weight in network.parameters() if weight not in taken]}


def freeze(network: HierarchicalRNN, parts: Iterable[str]) -> None:
    by_part = weights_by_part(network)
    for part in parts:
        for weight in by_part.get(part, ()):
            weight.requires_grad_(False)
    if not any(weight.requires_grad for weight in network.parameters()):
        raise HiernnError("optimizer.freeze names every part, so nothing is left to train.")


def by_share(weights: Iterable[Tensor], shares: Mapping[Tensor, float]) -> list[dict[str, object]]:
    """An optimiser's groups. The first has the full rate, and is there even if it is empty."""
    groups: dict[float, list[Tensor]] = {1: []}
    for weight in weights:
        groups.setdefault(shares.get(weight, 1), []).append(weight)
    return [{"params": members, "share": share} for share, members in groups.items()]


def rate_shares(network: HierarchicalRNN, by_part: Mapping[str, float]) -> dict[Tensor, float]:
    """Each weight that has a rate of its own, and that rate as a share of `optimizer.lr`."""
    weights = weights_by_part(network) if by_part else {}
    return {weight: share for part, share in by_part.items() for weight in weights.get(part, ())}
