"""Summaries for a training split: their time scales, their columns, and the scaling of each."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Literal

import numpy as np

from hiernn.data._dataset import Dataset
from hiernn.data._samples import cut_into_pieces, field_owner
from hiernn.data._schema import Schema
from hiernn.data._summaries.choice import SCALES, best_anchor, candidates, choose, may_have_anchor
from hiernn.data._summaries.layout import GROUPS, Column, Summaries, summarised
from hiernn.data._targets.target import Target
from hiernn.errors import HiernnError

SummariesChoice = Literal["auto"] | bool

_MOST_OUTPUTS = 1_000  # With more, a second head would double the time of a step.
_NODES_SAMPLED = 2_000_000  # items and cutoffs
_NODES_AT_ONCE = 50_000
_ROWS_SAMPLED = 30_000
_SCALE_RATIO = 3.0  # of each half-life to the one before
# Knots lie at even steps of a standard normal, so the tails have as many as the middle.
_LEVELS = [NormalDist().cdf(score) for score in np.arange(-3.5, 3.75, 0.25)]
_CLOSEST = 1e-4  # Knots that differ by a smaller share than this differ only by rounding.


def are_wanted(choice: SummariesChoice, schema: Schema) -> bool:
    """By default they are for events: data that has times, measurements or cutoffs, or a long table."""
    obstacle = ""
    served = [target.outputs for target in schema.targets.values() if target is not schema.ranked]
    if schema.predicts_next:
        obstacle = "the next token or item: a group's statistics would hold those to be predicted"
    elif schema.is_pretraining:
        obstacle = "task=pretrain, which trains only the RNNs"
    elif not served:
        obstacle = "a next set, whose head reads each class's own statistics instead"
    if obstacle and choice is True:
        raise HiernnError(f"model.summaries=true cannot serve {obstacle}.")
    if obstacle or choice != "auto" or min(served) > _MOST_OUTPUTS:
        return choice is True
    fields = summarised(schema).values()
    has_events = any(field.is_time or (field.categories and field.amount_count) for field in fields)
    is_table = schema.table.levels and not any(field.added_levels for field in fields)
    # as CoNLL's rows are
    are_sentences = schema.tokens and schema.levels > len(schema.table.levels)
    return bool(has_events or schema.cutoffs or (is_table and not are_sentences))


def fit_summaries(train: Dataset) -> Summaries | None:
    """The schema of `train` has its fields fitted. The result is None if no statistic varies."""
    schema = train.schema
    ages = Column(source=0, statistic="since_first")
    draft = Summaries(
        is_per_group=schema.deepest_target > 0,
        clock=_clock(schema),
        half_lives=(1.0,),
        sources=(GROUPS,),
        columns=(ages,),
    )
    spans, _ = _sampled_rows(train, draft)
    longest = float(np.percentile(spans[spans > 0], 90)) if (spans > 0).any() else 1.0
    half_lives = tuple(longest / _SCALE_RATIO**power for power in reversed(range(SCALES)))

    sources, columns = choose(schema, _shares(train))
    skewed = [target for target in schema.targets.values() if may_have_anchor(target, schema)]
    rates = candidates(columns) if skewed else []
    draft = draft.updated(half_lives=half_lives, sources=tuple(sources), columns=(*columns, *rates))
    rows, labels = _sampled_rows(train, draft, skewed)
    anchors = {
        name: anchor
        for name, values in labels.items()
        if (anchor := best_anchor(rates, rows[:, len(columns) :], values))
    }
    kept = (*_scaled(columns, rows[:, : len(columns)]), *anchors.values())
    return draft.updated(columns=kept, anchored=tuple(anchors)) if kept else None


def _scaled(columns: list[Column], rows: np.ndarray) -> tuple[Column, ...]:
    """Those that vary, and do not repeat an earlier one."""
    distinct: dict[bytes, Column] = {}
    for column, values in zip(columns, rows.T.copy(), strict=True):
        knots, scores = _normal_scores(values)
        if len(knots) > 1:
            scaled = np.interp(values, knots, scores).round(3).tobytes()
            distinct.setdefault(scaled, column.updated(knots=knots, scores=scores))
    return tuple(distinct.values())


def _clock(schema: Schema) -> int | None:
    """Of the times that change within a sample, the one that orders its rows, or else the first."""
    fields = summarised(schema)
    times = [place for place, field in fields.items() if field.is_time and not field.is_derived]
    ordering = (place for place in times if fields[place].name in schema.table.times)
    return next(ordering, times[0] if times else None)


def _shares(train: Dataset) -> dict[int, np.ndarray]:
    schema, shares = train.schema, {}
    for place, field in summarised(schema).items():
        if categories := field.categories:
            stored = train.stored(field_owner(place))
            counts = np.bincount(field.ids_of(stored.dictionary), stored.code_counts(), categories)
            shares[place] = counts / max(counts.sum(), 1)
    return shares


def _sampled_rows(
    train: Dataset, summaries: Summaries, targets: Sequence[Target] = ()
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The unscaled statistics at evenly spread places of evenly spread samples.

    With them come some numeric `targets` at the same places, in the user's units.
    """
    train = train.with_schema(train.schema.updated(summaries=summaries))
    samples, copies = train.samples, 1 if train.is_single_pass else train.sizes(0)
    nodes = samples.counts(samples.levels) * copies + train.sizes(0)
    chosen = slice(None, None, 1 + nodes.sum() // _NODES_SAMPLED)
    train = train.select(chosen)
    step = 1 + train.sizes(int(summaries.is_per_group)).sum() // _ROWS_SAMPLED
    found, skipped = [], 0
    labels: dict[str, list[np.ndarray]] = {target.name: [] for target in targets}
    for piece in cut_into_pieces(nodes[chosen].cumsum(), _NODES_AT_ONCE):
        arrays = train.select(piece).batch()
        statistics = train.schema.summary_reader.statistics(arrays)
        found.append(statistics[skipped::step].copy())
        for target in targets:
            own = arrays.targets[target.name].values[skipped::step, 0]
            labels[target.name].append(own * target.scales + target.centers)
        skipped = (skipped - len(statistics)) % step
    return np.concatenate(found), {name: np.concatenate(own) for name, own in labels.items()}


def _normal_scores(values: np.ndarray) -> tuple[list[float], list[float]]:
    """Some quantiles, and for each the score of a standard normal that has the same middle rank."""
    known = np.sort(values[np.isfinite(values)]).astype(np.float64)
    if not len(known):
        return [], []
    knots = known[(np.array(_LEVELS) * len(known)).astype(np.int64)]
    # A faded count comes as close to zero as floats can, so closeness is also measured by the spread.
    usual = np.abs(knots[(knots != 0) & (knots < known[-1])])
    slack = _CLOSEST * (np.abs(knots) + (np.median(usual) if len(usual) else 0))
    is_kept = np.append(True, np.diff(knots) > slack[1:])
    knots, slack = knots[is_kept], slack[is_kept]
    ranks = np.searchsorted(known, knots - slack) + np.searchsorted(known, knots + slack, "right")
    scores = [round(NormalDist().inv_cdf(rank / (2 * len(known))), 3) for rank in ranks.tolist()]
    return knots.tolist(), scores
