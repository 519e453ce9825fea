"""What a page shows of each kind of target. A new kind is an entry in `VIEWS`, at the end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hiernn.data import Target, WaitTarget
from hiernn.evaluation import Scored
from hiernn.report import _charts as charts
from hiernn.report._figures import Figure, Section, Table
from hiernn.report._wording import listed, number, percent, quoted
from hiernn.tasks import F1, Curve, WaitTask, Weights, are_span_tags, kaplan_meier

_MOST_PAIRS = 1_000_000  # of a case and a label. More would slow a page, and not change its curves.
_MOST_COMPONENTS = 3  # of a vector
_USUAL_LENGTH = 10  # of a list that is shown to someone
_RISK_GROUPS, _CURVE_POINTS = ("low risk", "middle risk", "high risk"), 57


class Miss(NamedTuple):
    """One wrong answer. `output` is the class or number whose reasons are wanted."""

    predicted: str
    actual: str
    output: int


class View(NamedTuple):
    """
    Attributes:
        metrics: those that mean something for the kind, in the page's order.
        sections: its charts and tables.
        errors: how badly wrong each answer is, or zero if it is right.
        miss: the wrong answer in a row, in words.
        question: how it is asked of each place.
        forecast: how it is asked of the next group.
    """

    metrics: tuple[str, ...]
    sections: Callable[[Scored], list[Section]]
    errors: Callable[[Scored], np.ndarray]
    miss: Callable[[Scored, int], Miss]
    question: str = "What is the {target} of each {place}?"
    forecast: str = "What will be the {target} of the next {place}?"


def view_for(target: Target) -> View:
    if target.kind == "class" and target.model_depth and are_span_tags(target.classes):
        return VIEWS["entities"]
    return VIEWS["two classes" if target.kind == "class" and target.outputs == 2 else target.kind]


def _each(scored: Scored, column: str) -> dict[str, np.ndarray]:
    """A column of the model's predictions, and of the rival's if it has that column."""
    tables = {"model": scored.model, "rival": scored.rival}
    columns = {who: getattr(table, column, None) for who, table in tables.items()}
    return {who: values for who, values in columns.items() if values is not None}


def _own(scored: Scored, column: str) -> np.ndarray:
    return getattr(scored.model, column)


def _curves(pairs: charts.Pairs) -> dict[str, Curve]:
    return {who: Curve.of(*pair) for who, pair in pairs.items()}


# One of several classes


def _class_sections(scored: Scored) -> list[Section]:
    predicted, actual, names = _own(scored, "chosen"), scored.truth, scored.classes
    figures: list[Figure] = [_class_table(scored), charts.confusion(predicted, actual, names)]
    if len(names) > charts.MOST_IN_MATRIX:
        figures.append(charts.confused_pairs(predicted, actual, names))
    chosen = _each(scored, "chosen")
    forecasts = {who: (own, chosen[who] == actual) for who, own in _confidence(scored).items()}
    figures += [charts.surest_first(forecasts), charts.calibration(forecasts, "its answer")]
    return [Section("Which classes it gets right, and how sure it is", "", figures)]


def _class_table(scored: Scored) -> Table:
    (totals,) = F1(are_exclusive=False).totals(scored.model, Weights.equal(len(scored)))
    return charts.class_table(scored.classes, *totals.astype(np.int64))


def _confidence(scored: Scored) -> dict[str, np.ndarray]:
    """The probability of each chosen class."""
    rows, chosen = np.arange(len(scored.truth)), _each(scored, "chosen")
    return {who: values[rows, chosen[who]] for who, values in _each(scored, "values").items()}


def _class_errors(scored: Scored) -> np.ndarray:
    return _confidence(scored)["model"] * (scored.model.chosen != scored.truth)


def _class_miss(scored: Scored, row: int) -> Miss:
    chosen = int(_own(scored, "chosen")[row])
    predicted, actual = (quoted(scored.classes[index]) for index in (chosen, scored.truth[row]))
    return Miss(f"{predicted} ({percent(_own(scored, 'values')[row, chosen])})", actual, chosen)


def _binary_sections(scored: Scored) -> list[Section]:
    """The second of the two classes is the positive one, as it is for the metrics."""
    is_positive = scored.truth == 1
    forecasts = {who: (own[:, 1], is_positive) for who, own in _each(scored, "values").items()}
    lead = (
        f"A case is positive if the answer is {quoted(scored.classes[1])}. That holds for "
        f"{is_positive.sum():,} of {len(is_positive):,}, or {percent(is_positive.mean())}."
    )
    calibration = charts.calibration(forecasts, "a positive")
    if is_positive.all() or not is_positive.any():
        return [Section("How sure it is", f"{lead} So nothing can be ranked.", [calibration])]
    curves = _curves(forecasts)
    uses = [charts.gains(curves, "positives"), charts.thresholds(curves["model"])]
    rankings = [charts.roc(curves), charts.precision_recall(curves), calibration]
    return [
        Section("Acting on the predictions", lead, uses),
        Section("How well it ranks, and how sure it is", "", rankings),
    ]


def _binary_errors(scored: Scored) -> np.ndarray:
    """Misses and false alarms take turns, since one sort would otherwise fill the list."""
    errors, turns = _class_errors(scored), np.zeros(len(scored.truth))
    order = np.argsort(-errors, kind="stable")
    is_positive = scored.truth[order] == 1
    turns[order] = np.where(is_positive, is_positive.cumsum(), (~is_positive).cumsum())
    return (errors > 0) * (len(turns) - turns + errors)


def _entity_sections(scored: Scored) -> list[Section]:
    """Most tags are usually O, so whole entities say more than tags do."""
    predicted, sequences = _own(scored, "chosen"), scored.places.sequences
    table = charts.entity_table(predicted, scored.truth, sequences, scored.classes)
    lead = "An entity is found only if its start, its end and its kind are all right."
    return [Section("Which entities it finds", lead, [table]), *_class_sections(scored)]


# A set of labels. Each pair of a case and a label is one yes or no.


def _set_sections(scored: Scored) -> list[Section]:
    known = _known_labels(scored)
    figures: list[Figure] = [_class_table(scored)]
    step, lead = 1 + known.size // _MOST_PAIRS, ""
    is_positive = known[::step].ravel()
    if is_positive.any() and not is_positive.all():
        chances = _each(scored, "values").items()
        forecasts = {who: (own[::step].ravel(), is_positive) for who, own in chances}
        curves = _curves(forecasts)
        figures += [charts.thresholds(curves["model"]), charts.precision_recall(curves)]
        figures.append(charts.calibration(forecasts, "a positive"))
        lead = "The thresholds and the curves count each pair of a case and a label as a case."
        if step > 1:
            lead += f" They use the pairs of one case in {step:,}."
    return [Section("Which labels it gets right, and how sure it is", lead, figures)]


def _known_labels(scored: Scored) -> np.ndarray:
    """The truth, without any labels that training never saw."""
    return scored.truth[:, : scored.outputs]


def _set_errors(scored: Scored) -> np.ndarray:
    known = _known_labels(scored)
    return (np.abs(scored.model.values - known) * (scored.model.chosen != known)).max(1)


def _set_miss(scored: Scored, row: int) -> Miss:
    errors = np.abs(_own(scored, "values")[row] - _known_labels(scored)[row])
    marks = (_own(scored, "chosen")[row], scored.truth[row])
    predicted, actual = (_set_in_words(np.flatnonzero(own), scored.classes) for own in marks)
    return Miss(predicted, actual, int(errors.argmax()))


def _set_in_words(members: np.ndarray, classes: Sequence[str]) -> str:
    return listed([quoted(classes[index]) for index in members], most=10) or "nothing"


# The next set, as a ranked list. Its truth is rows of classes, filled up with -1.


def _next_set_sections(scored: Scored) -> list[Section]:
    scored = scored.where(scored.truth.max(1, initial=-1) >= 0)
    if not len(scored):
        return []
    sizes, top = (scored.truth >= 0).sum(1, keepdims=True), np.s_[:, : _list_length(scored)]
    hits = {who: charts.hits_of(own, scored.truth) for who, own in _each(scored, "ranked").items()}
    recalls = {who: own.cumsum(1) / sizes for who, own in hits.items()}
    any_hit = {who: own > 0 for who, own in recalls.items()}
    lead = (
        f"The model ranks all {scored.outputs:,} values for each case. The {len(sizes):,} "
        f"sets that are not empty hold {number(sizes.mean(), 2)} on average."
    )
    figures = [
        charts.by_length("Recall", "The share of what came that is in the list.", recalls),
        charts.by_length("Lists with a hit", "The share that have something right.", any_hit),
        charts.most_suggested(_own(scored, "ranked")[top], hits["model"][top], scored.classes),
    ]
    return [Section("How good its lists are", lead, figures)]


def _list_length(scored: Scored) -> int:
    """A list that took in most of a small catalogue could hardly miss."""
    return min(_USUAL_LENGTH, max(1, scored.outputs // 4))


def _next_set_errors(scored: Scored) -> np.ndarray:
    """How many more hits the list could have had."""
    length = _list_length(scored)
    hits = charts.hits_of(_own(scored, "ranked")[:, :length], scored.truth)
    return np.minimum((scored.truth >= 0).sum(1), length) - hits.sum(1)


def _next_set_miss(scored: Scored, row: int) -> Miss:
    ranked, truth = _own(scored, "ranked")[row, : _list_length(scored)], scored.truth[row]
    predicted, actual = (_set_in_words(own[own >= 0], scored.classes) for own in (ranked, truth))
    return Miss(predicted, actual, int(ranked[0]))


# One or more numbers


def _number_sections(scored: Scored) -> list[Section]:
    truth, sections = _true_numbers(scored), []
    for output in range(min(scored.outputs, _MOST_COMPONENTS)):
        if not (is_known := ~np.isnan(truth[:, output])).any():
            continue
        actual, values = truth[is_known, output], _each(scored, "values")
        pairs = {who: (own[is_known, output], actual) for who, own in values.items()}
        figures: list[Figure] = [charts.against_actual(*pairs["model"]), charts.on_average(pairs)]
        if actual.min() >= 0 and actual.any():
            figures.append(charts.gains(_curves(pairs), "total"))
        which = f": number {output + 1} of {scored.outputs}" if scored.outputs > 1 else ""
        means = number(actual.mean()), number(pairs["model"][0].mean())
        lead = "The actual values average {}, and the predictions {}.".format(*means)
        figures.append(charts.error_sizes(pairs))
        sections.append(Section(f"How near it comes{which}", lead, figures))
    return sections


def _true_numbers(scored: Scored) -> np.ndarray:
    """They were standardised in single precision, so a zero comes back as a tiny number of any sign."""
    is_zero = np.abs(scored.truth) < 1e-6 * np.abs(scored.task.target.centers)
    return np.where(is_zero, 0, scored.truth)


def _scaled_errors(scored: Scored) -> np.ndarray:
    """In standard deviations, so that a vector's components can be compared."""
    return np.nan_to_num(np.abs(scored.model.values - scored.truth) / scored.task.target.scales)


def _number_miss(scored: Scored, row: int) -> Miss:
    rows = (_own(scored, "values")[row], _true_numbers(scored)[row])
    predicted, actual = (listed(list(map(number, own))) for own in rows)
    return Miss(predicted, actual, int(_scaled_errors(scored)[row].argmax()))


# A wait. Its truth is each wait and its kind, which is negative if it is censored.


def _wait_sections(scored: Scored) -> list[Section]:
    target, (waits, kinds) = _wait_target(scored), scored.truth.T
    times = np.linspace(0, target.horizon or target.bins.edges[-1], _CURVE_POINTS)
    order, curves = np.argsort(_risks(scored), kind="stable"), {}
    for name, rows in zip(_RISK_GROUPS, np.array_split(order, len(_RISK_GROUPS)), strict=True):
        if len(rows):
            usual = _own(scored, "values")[rows].mean(0, keepdims=True)
            predicted = [1 - target.bins.by(usual, time).sum() for time in times]
            curves[name] = (times, np.array(predicted)), kaplan_meier(waits[rows], kinds[rows] >= 0)
    lead = (
        f"The cases are in three equal groups, by their predicted risk within {target.spans[-1]}."
    )
    return [Section("How long the waits are", lead, [charts.survival(curves, target.unit.unit)])]


def _wait_target(scored: Scored) -> WaitTarget:
    assert isinstance(scored.task, WaitTask)
    return scored.task.target


def _risks(scored: Scored) -> np.ndarray:
    target = _wait_target(scored)
    return target.bins.by(_own(scored, "values"), target.scored_span).sum(1)


def _wait_errors(scored: Scored) -> np.ndarray:
    """Of the cases whose fate by the span is known, and was called the less likely one."""
    (waits, kinds), span = scored.truth.T, np.float32(_wait_target(scored).scored_span)
    has_come = (kinds >= 0) & (waits <= span)
    errors = np.abs(_risks(scored) - has_come) * (has_come | (waits >= span))
    return errors * (errors > 0.5)


def _wait_miss(scored: Scored, row: int) -> Miss:
    target, (wait, kind) = _wait_target(scored), scored.truth[row]
    risk, length = _risks(scored.where(np.array([row])))[0], number(wait) + target.unit.unit
    actual = (
        f"nothing in {length}" if kind < 0 else f"{quoted(target.kinds[int(kind)])} after {length}"
    )
    return Miss(f"{percent(risk)} within {target.spans[-1]}", actual, target.leading_output)


# The next token or item


def _token_sections(scored: Scored) -> list[Section]:
    predicted, actual, tokens = _own(scored, "chosen"), scored.truth, scored.classes
    losses = _each(scored, "losses")
    found = {
        who: (ranked == actual[:, None]).cumsum(1)
        for who, ranked in _each(scored, "ranked").items()
        if who == "model" or ranked.shape[1] > 1
    }
    figures = [
        charts.costliest(predicted, actual, np.nan_to_num(losses["model"]), tokens),
        charts.confused_pairs(predicted, actual, tokens),
        charts.by_length("With several guesses", "How often the right token is listed.", found),
        charts.easiest_first(losses),
    ]
    lead = "The loss at a token is high if the model gave that token a low probability."
    return [Section("Where it goes wrong", lead, figures)]


def _item_sections(scored: Scored) -> list[Section]:
    truth, top = scored.truth[:, None], np.s_[:, : _list_length(scored)]
    hits = {who: own == truth for who, own in _each(scored, "ranked").items()}
    found = {who: own.cumsum(1) for who, own in hits.items()}
    figures = [
        charts.by_length("Recall", "How often the item that came is in the list.", found),
        charts.most_suggested(_own(scored, "ranked")[top], hits["model"][top], scored.classes),
    ]
    lead = f"The model ranks all {scored.outputs:,} values for each case."
    return [Section("How good its lists are", lead, figures)]


def _token_errors(scored: Scored) -> np.ndarray:
    return np.nan_to_num(_own(scored, "losses")) * (scored.model.chosen != scored.truth)


def _token_miss(scored: Scored, row: int) -> Miss:
    chosen, token = int(_own(scored, "chosen")[row]), scored.classes[scored.truth[row]]
    odds = number(np.exp(float(_own(scored, "losses")[row])), digits=2)
    actual = f"{quoted(token)}, to which it gave a chance of 1 in {odds}"
    return Miss(quoted(scored.classes[chosen]), actual, chosen)


_SET_QUESTIONS = (
    "Which values of {target} does each {place} have?",
    "Which values of {target} will the next {place} have?",
)
_CLASS = View(
    ("accuracy", "recall@", "f1_macro", "auroc", "ece", "loss"),
    _class_sections,
    _class_errors,
    _class_miss,
)

# The keys are the kinds of target, and two cases of "class" that `view_for` tells apart.
VIEWS = {
    "class": _CLASS,
    "two classes": _CLASS._replace(
        metrics=("auroc", "auprc", "accuracy", "brier", "ece", "loss"),
        sections=_binary_sections,
        errors=_binary_errors,
    ),
    "entities": _CLASS._replace(
        metrics=("span_f1", "span_precision", "span_recall", "accuracy", "loss"),
        sections=_entity_sections,
        question="Which entities does {target} mark, and where?",
    ),
    "set": View(
        ("recall@", "f1_micro", "f1_macro", "auprc", "auroc", "accuracy", "loss"),
        _set_sections,
        _set_errors,
        _set_miss,
        *_SET_QUESTIONS,
    ),
    "next_set": View(
        ("recall@", "ndcg@", "repeat_recall@", "new_recall@"),
        _next_set_sections,
        _next_set_errors,
        _next_set_miss,
        *_SET_QUESTIONS,
    ),
    "number": View(
        ("mae", "baseline_mae", "rmse", "r2", "pinball", "coverage"),
        _number_sections,
        lambda scored: _scaled_errors(scored).max(1),
        _number_miss,
    ),
    "wait": View(
        ("c_index", "brier", "log_likelihood", "loss"),
        _wait_sections,
        _wait_errors,
        _wait_miss,
        "For each {place}, how long until {target}?",
    ),
    "next_token": View(
        ("perplexity", "bits_per_token", "accuracy", "loss"),
        _token_sections,
        _token_errors,
        _token_miss,
        "What comes next in {text}?",
    ),
    "next_item": View(
        (
            "recall@",
            "mrr@",
            "ndcg@",
            "accuracy",
            "repeat_recall@",
            "new_recall@",
            "log_likelihood",
            "loss",
        ),
        _item_sections,
        _token_errors,
        _token_miss,
        *["Which {target} comes next?"] * 2,
    ),
    # Pretraining gives no predictions, so its page uses only the metrics and the question.
    "contents": _CLASS._replace(
        metrics=("loss",), question="What does each {place} hold, given those around it?"
    ),
}
