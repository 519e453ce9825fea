"""The next-token task: a softmax over the vocabulary, whose loss is in nats per token."""

import math

from hiernn.training._scores import Scores

_LARGEST_EXPONENT = 700  # that a float can take


class NextTokenScores(Scores):
    def compute(self) -> dict[str, float]:
        scores = super().compute()
        if "loss" in scores:
            scores["bits_per_token"] = scores["loss"] / math.log(2)
            scores["perplexity"] = (
                math.exp(scores["loss"]) if scores["loss"] < _LARGEST_EXPONENT else math.nan
            )
        return scores
