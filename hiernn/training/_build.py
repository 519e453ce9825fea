"""The network that a schema and the model's settings describe."""

from hiernn.data._schema.fitted import Schema
from hiernn.nn import HierarchicalRNN, LevelSpec
from hiernn.training._settings import ModelSettings


def level_names(levels: int) -> list[str]:
    """Which settings serve each level, outermost first. A flat sequence has only the outer one."""
    return ["outer", *["middle"] * (levels - 2), *["inner"] * (levels > 1)]


def level_specs(settings: ModelSettings, schema: Schema) -> list[LevelSpec]:
    specs = []
    for name in level_names(schema.levels):
        level, is_outer = getattr(settings, name), name == "outer"
        may_look_ahead = (
            level.cell != "none" and not (settings.causal and is_outer) and not schema.predicts_next
        )
        design = level.model_dump() | {
            "pool": tuple((settings.head if is_outer else settings.bridge).pool)
        }
        if level.bidirectional is None:
            design["bidirectional"] = may_look_ahead
        specs.append(LevelSpec(**design))
    return specs


def build_network(schema: Schema, settings: ModelSettings) -> HierarchicalRNN:
    return HierarchicalRNN(
        schema.field_specs,
        schema.outputs,
        level_specs(settings, schema),
        target_depth=schema.target_depth,
        predicts_next=schema.predicts_next,
        embedding_size=settings.embedding_size,
        dropout=settings.dropout,
        token_dropout=settings.token_dropout,
        backend=settings.backend,
    )


def describe_network(network: HierarchicalRNN, settings: ModelSettings, schema: Schema) -> str:
    levels = [
        f"{name} {'bidirectional ' * spec.bidirectional}{spec.cell} {spec.num_layers}x{spec.hidden_size}"
        for name, spec in zip(
            level_names(schema.levels), level_specs(settings, schema), strict=True
        )
    ]
    weights = sum(weight.numel() for weight in network.parameters())
    return f"model: {', '.join(reversed(levels))}; {weights:,} weights; causal={str(settings.causal).lower()}"
