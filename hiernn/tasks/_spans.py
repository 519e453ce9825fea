"""Scores of whole entities, for tags such as B-PER, I-PER and O."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from hiernn.tasks._metrics import Summed
from hiernn.tasks._predictions import Predictions, Weights

# The letters are those of BIO, IOBES, BILOU and BMES.
_TAG = re.compile(r"(?P<place>[BIMELSU])(?:[-_](?P<kind>.+))?|O", re.IGNORECASE)
_OPENING, _CLOSING = "BSU", "ELSU"
_OUTSIDE = -1
_FAULTY = 0.01  # A corpus may break a rule of its scheme so often.


def are_span_tags(classes: Sequence[str]) -> bool:
    """Bare letters are as likely to be grades or sizes, so they count only if B and I are both there."""
    tags = [tag for name in classes if (tag := _TAG.fullmatch(name))]
    inside = [tag for tag in tags if tag["place"]]
    places = {tag["place"].upper() for tag in inside}
    if len(tags) < len(classes) or not inside:
        return False
    if all(tag["kind"] for tag in inside):
        return len(inside) < len(tags) or "B" in places
    return places >= {"B", "I"}


def legal_steps(classes: Sequence[str], pair_counts: np.ndarray) -> np.ndarray:
    """`CRF.is_legal`, given how often each tag follows each in training.

    A rule that training often breaks is no part of its scheme: in IOB1, an entity opens with an I.
    """
    kinds, opens, closes = _table((*classes, "O"))
    goes_on = (closes[:, None] == 0) & (opens == 0) & (kinds[:, None] == kinds)
    is_legal = np.ones_like(goes_on)
    # A tag within an entity needs one before it and, if there are closing tags, one after it.
    has_closers = (closes > opens).any()
    for needs_it in (opens == 0, (closes[:, None] == 0) & has_closers):
        is_broken, counts = needs_it & ~goes_on, np.pad(pair_counts, (0, 1)) * needs_it
        if counts[is_broken].sum() <= _FAULTY * counts.sum() and counts.any():
            is_legal &= ~is_broken
    return is_legal


class Spans(Summed):
    column, names = "chosen", ("span_f1", "span_precision", "span_recall")

    def totals(self, table: Predictions, weights: Weights) -> np.ndarray:
        chosen, sequences = np.asarray(table.chosen), table.places.sequences
        return weights.sums(span_marks(chosen, table.truth, sequences, table.classes).T)

    def figures(self, totals: np.ndarray) -> Sequence[np.ndarray]:
        found, predicted, wanted = totals.T
        return 2 * found / (predicted + wanted), found / predicted, found / wanted


def span_marks(
    chosen: np.ndarray, truth: np.ndarray, sequences: np.ndarray, classes: Sequence[str]
) -> np.ndarray:
    """(3, targets): whether an entity that is found, predicted or wanted opens at each target.

    An entity is found if its first place, its last place and its kind are all right. As in the CoNLL
    shared tasks, a tag that cannot go on from the one before it opens an entity. No entity runs
    from one sequence into the next.
    """
    table = _table(tuple(classes))
    ours, theirs = (_entities(table[:, labels], sequences) for labels in (chosen, truth))
    is_predicted, is_wanted = ours[0] != _OUTSIDE, theirs[0] != _OUTSIDE
    return np.stack([(ours == theirs).all(0) & is_wanted, is_predicted, is_wanted])


@lru_cache(maxsize=4)
def _table(names: tuple[str, ...]) -> np.ndarray:
    """(3, names): each label's kind, whether it opens an entity, and whether it closes one.

    A name that is no tag is an entity of one place, of a kind that is never predicted.
    """
    kinds: dict[str | None, int] = {}
    rows = []
    for tag in map(_TAG.fullmatch, names):
        if tag is None:
            rows.append((len(names), True, True))
        elif tag["place"] is None:
            rows.append((_OUTSIDE, True, True))
        else:
            kind, place = kinds.setdefault(tag["kind"], len(kinds)), tag["place"].upper()
            rows.append((kind, place in _OPENING, place in _CLOSING))
    return np.array(rows).T


def _entities(tags: np.ndarray, sequences: np.ndarray) -> np.ndarray:
    """(2, targets): the kind and the last place of the entity that opens at each place, if any."""
    kinds, opens, closes = tags
    is_first = opens > 0
    is_first[:1] = True
    is_first[1:] |= (closes[:-1] > 0) | (np.diff(kinds) != 0) | (np.diff(sequences) != 0)
    entities = np.full((2, len(kinds)), _OUTSIDE)
    entities[:, is_first] = kinds[is_first], np.flatnonzero(np.roll(is_first, -1))
    return entities
