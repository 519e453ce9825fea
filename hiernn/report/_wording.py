"""Numbers, names and metrics, as a reader would write them."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

_MOST_LETTERS = 120
_MOST_DECIMALS = 6
_MINUS = "\N{MINUS SIGN}"
NO_VALUE = "\N{EN DASH}"

SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}

Scale = Literal["share", "score", "amount"]

# Each metric's name and meaning. `{}` stands for the K of a name such as `recall@K`.
_SHARES = {
    "accuracy": ("Accuracy", "the share of answers that are exactly right"),
    "recall@": ("Recall at {}", "the share of what came next that was in the top {}"),
    "repeat_recall@": ("Recall of repeats at {}", "the same, of what the history already had"),
    "new_recall@": ("Recall of new values at {}", "the same, of what was new to the history"),
    "span_precision": ("Entity precision", "the share of predicted entities that are exact"),
    "span_recall": ("Entity recall", "the share of actual entities that are found exactly"),
    "coverage": ("Coverage", "the share of actual values that lie within the quantiles"),
    "ece": ("Calibration error", "how far the probabilities are from the actual rates"),
}
_SCORES = {
    "auroc": ("AUROC", "how often a positive case ranks above a negative one; 0.5 is guessing"),
    "auprc": ("Average precision", "the share of flags that are right, over all thresholds"),
    "brier": ("Brier score", "the squared error of the probabilities; lower is better"),
    "f1_micro": ("Pooled F1", "a balance of labels found and false ones; 1 is best"),
    "f1_macro": ("Macro F1", "a balance of hits and false alarms in the average class; 1 is best"),
    "f1_weighted": ("Weighted F1", "a balance of hits and false alarms; 1 is best"),
    "span_f1": ("Entity F1", "a balance of entities found and false ones; 1 is best"),
    "c_index": (
        "C-index",
        "how often the shorter of two waits has the higher risk; 0.5 is guessing",
    ),
    "mrr@": ("MRR at {}", "the mean of 1 over the rank of the first hit in the top {}"),
    "ndcg@": ("NDCG at {}", "a score of the top {} that rewards early hits; 1 is best"),
    "r2": ("R\N{SUPERSCRIPT TWO}", "the share of the variation explained; the mean would get 0"),
}
_AMOUNTS = {
    "loss": ("Loss", "the error that training works to reduce; lower is better"),
    "mae": ("Mean error (MAE)", "how far off a prediction is on average; lower is better"),
    "rmse": ("RMSE", "an average error in which large misses count most; lower is better"),
    "pinball": ("Pinball loss", "how far off the quantiles are; lower is better"),
    "log_likelihood": ("Log-likelihood", "how likely the model found what came; higher is better"),
    "baseline_mae": ("Mean error of no change", "that of always repeating the latest value"),
    "perplexity": ("Perplexity", "how many tokens it wavers between; lower is better"),
    "bits_per_token": ("Bits per token", "the size to which it compresses text; lower is better"),
    "items_per_second": ("Items a second", "the speed of training"),
}


def number(value: float | None, digits: int = 3) -> str:
    """At least `digits` significant digits, and an exponent only for the very large or small.

    >>> number(0.73333), number(12345.6), number(0.000012), number(None) == NO_VALUE
    ('0.733', '12,346', '1.2e-05', True)
    """
    if value is None or not math.isfinite(value):
        return NO_VALUE
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value + 0:.{digits}g}"
    return fixed(value, decimals_for(value, digits))


def decimals_for(value: float, digits: int) -> int:
    """How many decimals show so many significant digits of a value."""
    return max(0, digits - 1 - math.floor(math.log10(abs(value) or 1)))


def fixed(value: float | None, decimals: int = 3) -> str:
    if value is None or not math.isfinite(value):
        return NO_VALUE
    return f"{value:z,.{decimals}f}".replace("-", _MINUS)


def signed(change: float, decimals: int) -> str:
    """
    >>> signed(0.26, 1), signed(0.04, 1)
    ('+0.3', '0.0')
    """
    if decimals > _MOST_DECIMALS:
        return f"{change:+.1e}"
    return ("+" if round(change, decimals) > 0 else "") + fixed(change, decimals)


def percent(share: float | None, decimals: int = 1) -> str:
    if share is None or not math.isfinite(share):
        return NO_VALUE
    return fixed(100 * share, decimals) + "%"


def counted(count: int, noun: str) -> str:
    """
    >>> counted(1, "cutoff"), counted(1200, "cutoff")
    ('1 cutoff', '1,200 cutoffs')
    """
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Sequence[str], most: int = 6) -> str:
    """
    >>> listed("abc"), listed("abcd", most=2)
    ('a, b and c', 'a, b and 2 more')
    """
    shown = list(names) if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def visible(text: str) -> str:
    """A user's value on one line: with control characters spelled out, and cut short if very long.

    >>> visible("a\\nb"), visible(" "), visible("")
    ('a\\\\nb', '(space)', '(empty)')
    """
    spelled = "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)
    if len(spelled) > _MOST_LETTERS:
        return spelled[:_MOST_LETTERS] + "\N{HORIZONTAL ELLIPSIS}"
    return spelled if spelled.strip() else "(space)" if spelled else "(empty)"


def quoted(text: str) -> str:
    return f"\N{LEFT DOUBLE QUOTATION MARK}{visible(text)}\N{RIGHT DOUBLE QUOTATION MARK}"


def sentence(text: str) -> str:
    """With a capital letter, and with a full stop unless it has a mark at its end."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


class Term(NamedTuple):
    """A share is written as a percentage, a score with three decimals, and an amount as it needs."""

    name: str
    meaning: str
    scale: Scale

    @property
    def is_share(self) -> bool:
        return self.scale == "share"

    @property
    def in_sentence(self) -> str:
        """Its name, without a capital unless that is part of a symbol such as AUROC."""
        return self.name[0].lower() + self.name[1:] if self.name[1:2].islower() else self.name

    def spell(self, value: float | None) -> str:
        if self.scale == "amount":
            return number(value, digits=4)
        return percent(value) if self.is_share else fixed(value)

    def spell_range(self, low: float | None, high: float | None) -> str:
        return "" if low is None or high is None else f"{self.spell(low)} to {self.spell(high)}"

    def spell_change(self, change: float, largest: float, digits: int = 2) -> str:
        """With decimals for so many digits of the `largest` of its kind. A share's is in points."""
        factor = 100 if self.is_share else 1
        return signed(factor * change, decimals_for(factor * largest, digits))


def term_for(metric: str) -> Term:
    """
    >>> term_for("val/recall@10").name
    'Recall at 10'
    """
    name, at, k = metric.rpartition("/")[2].partition("@")
    family = name + at
    name, meaning = (_SHARES | _SCORES | _AMOUNTS).get(family, (metric, ""))
    scale: Scale = "share" if family in _SHARES else "score" if family in _SCORES else "amount"
    return Term(name.replace("{}", k), meaning.replace("{}", k), scale)
