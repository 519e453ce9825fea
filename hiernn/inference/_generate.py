"""Continuing a text, one token at a time."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from hiernn.data import Schema, text_field
from hiernn.errors import HiernnError, abridge
from hiernn.inference._members import check_agreement
from hiernn.inference._trained import load_network
from hiernn.nn import HierarchicalRNN, TokenStepper
from hiernn.ragged import UNKNOWN_TOKEN
from hiernn.training import Checkpoint

_log = logging.getLogger(__name__)


def token_stepper(network: HierarchicalRNN, schema: Schema) -> TokenStepper:
    if (segments := schema.segments) is None:
        return TokenStepper(network)
    return TokenStepper(network, lambda *place: bool(segments.end_at(*map(np.array, place))))


def continue_text(
    members: Sequence[Checkpoint],
    prompt: str,
    length: int,
    *,
    trust_code: bool,
    temperature: float,
    top_k: int | None,
    seed: int,
) -> Iterator[str]:
    """The prompt, and then `length` more tokens, each as it is written."""
    check_agreement(members)
    if not (schema := members[0].schema).is_plain_text:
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

    steppers = [token_stepper(load_network(one, trust_code), one.schema) for one in members]

    def read(token: int) -> Tensor:
        return torch.stack([one.read(token) for one in steppers]).log_softmax(1).logsumexp(0)

    generator = torch.Generator().manual_seed(seed)
    previous = tokens[-1]
    yield prompt.rstrip(" ") if unit == "words" else prompt
    for token in ids[:-1]:
        read(token)
    token = ids[-1]
    for _ in range(length):
        known = read(token)[1:]  # The unknown token comes first, and is never written.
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
