"""A softmax over the vocabulary, whose loss is in nats per token."""

import math
from collections.abc import Mapping

from torchmetrics import Metric

from hiernn.training._metrics import Ratio
from hiernn.training._tasks.multiclass import Multiclass

_LARGEST_EXPONENT = 700  # that a float can take


class NextToken(Multiclass):
    monitorable = ("loss", "accuracy")  # type: ignore[assignment]

    def metrics(self, classes: int) -> dict[str, Metric]:
        return {"accuracy": Ratio()}

    def derived(self, scores: Mapping[str, float]) -> dict[str, float]:
        loss = scores.get("loss", math.nan)
        return {
            "bits_per_token": loss / math.log(2),
            "perplexity": math.exp(loss) if loss < _LARGEST_EXPONENT else math.nan,
        }
