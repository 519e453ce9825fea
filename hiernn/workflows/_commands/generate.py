"""`hiernn generate`."""

from collections.abc import Iterator, Sequence

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from hiernn._validation import Settings, types_of, validated
from hiernn.errors import HiernnError
from hiernn.inference import continue_text, load_network, read_single
from hiernn.workflows._config.overrides import values_of
from hiernn.workflows._config.train_config import Seed
from hiernn.workflows._console import console


class GenerateConfig(Settings):
    checkpoint: str | None = None
    trust_code: bool = False
    prompt: str = ""
    length: NonNegativeInt = 200
    temperature: NonNegativeFloat = 1.0
    top_k: PositiveInt | None = None
    seed: Seed = 0


def generate(overrides: Sequence[str]) -> Iterator[str]:
    """The prompt, and then each token as it is drawn."""
    # A prompt is taken exactly as typed, quotes and all, so it bypasses Hydra's grammar.
    prompts = [override for override in overrides if override.startswith("prompt=")]
    others = [override for override in overrides if override not in prompts]
    values = values_of(others, types_of(GenerateConfig))
    config = validated(GenerateConfig, values | dict(prompt.split("=", 1) for prompt in prompts))
    if not config.checkpoint:
        raise HiernnError("Set checkpoint to a run folder or a .ckpt file.")
    checkpoint = read_single(config.checkpoint, "generate")
    with console():
        yield from continue_text(
            load_network(checkpoint, config.trust_code),
            checkpoint.schema,
            **config.model_dump(exclude={"checkpoint", "trust_code"}),
        )
