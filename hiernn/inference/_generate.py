"""Continuing a text, one token at a time."""

import logging
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from hiernn.data import Schema, text_field
from hiernn.errors import HiernnError, abridge
from hiernn.nn import HierarchicalRNN, TokenStepper
from hiernn.ragged import UNKNOWN_TOKEN

_log = logging.getLogger(__name__)


def token_stepper(network: HierarchicalRNN, schema: Schema) -> TokenStepper:
    if (segments := schema.segments) is None:
        return TokenStepper(network)
    return TokenStepper(network, lambda *place: bool(segments.end_at(*map(np.array, place))))


def continue_text(
    network: HierarchicalRNN,
    schema: Schema,
    prompt: str,
    length: int,
    *,
    temperature: float,
    top_k: int | None,
    seed: int,
) -> Iterator[str]:
    """The prompt, and then `length` more tokens, each as it is written."""
    if not schema.is_plain_text:
        raise HiernnError(
            "Only a model trained with task=next_token on plain text takes a prompt. To continue "
            "samples, give input."
        )
    field = text_field(schema)
    (unit,), vocabulary = field.format.steps, field.vocabulary
    tokens = field.format.split_plain(prompt) or ["\n" if "\n" in vocabulary else vocabulary[0]]
    ids = field.ids_of(tokens)[:-1].tolist()
    pairs = zip(tokens, ids, strict=True)
    if unknown := [repr(token) for token, index in pairs if index == UNKNOWN_TOKEN]:
        _log.warning(
            f"The model has never seen {abridge(dict.fromkeys(unknown))}, and reads each as unknown."
        )

    stepper = token_stepper(network, schema)
    generator = torch.Generator().manual_seed(seed)
    previous = tokens[-1]
    yield prompt.rstrip(" ") if unit == "words" else prompt
    for token in ids[:-1]:
        stepper.read(token)
    token = ids[-1]
    for _ in range(length):
        known = stepper.read(token)[1:]  # The unknown token comes first, and is never written.
        token = 1 + drawn_token(known, temperature, top_k, generator)
        yield field.format.spelled(vocabulary[token - 1], previous)
        previous = vocabulary[token - 1]


def drawn_token(
    logits: Tensor, temperature: float, top_k: int | None, generator: torch.Generator
) -> int:
    if temperature == 0:
        return int(logits.argmax())
    kept, tokens = logits.double().topk(min(top_k or len(logits), len(logits)))
    chances = ((kept - kept[0]) / temperature).softmax(0)
    return int(tokens[torch.multinomial(chances, 1, generator=generator)])
