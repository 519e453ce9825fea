"""A batch whose inner level is read in pieces, against the same batch read whole."""

import pytest
import torch
from torch.testing import assert_close

from hiernn import Batch, FieldSpec, HiernnError
from hiernn.nn import HierarchicalRNN, LevelSpec, _stages

FIELDS = [
    FieldSpec("word", "token", 11),
    FieldSpec("tags", "bag", 7),
    FieldSpec("test", "measurement", 5),
    FieldSpec("amount", "vector", 2),
]
ITEMS = 30


def batch_of(levels):
    sizes = torch.randint(3, (ITEMS,))
    fields = {
        "word": torch.randint(11, (ITEMS,)),
        "tags": (torch.randint(7, (int(sizes.sum()),)), torch.tensor([0, *sizes.cumsum(0)])),
        "test": (torch.randint(5, (ITEMS,)), torch.rand(ITEMS, 2)),
        "amount": torch.randn(ITEMS, 2, requires_grad=True),
    }
    offsets = [[0, 1, 3], [0, 2, 2, 7], [0, 3, 3, 4, 20, 23, 30, 30]]
    return Batch(fields, tuple(map(torch.tensor, offsets[-levels:])))


def model_of(levels, inner=None, **options):
    inner = {"num_layers": 2, "bidirectional": True, "pool": ["max", "attention"]} | (inner or {})
    specs = [LevelSpec(hidden_size=4)] * (levels - 1) + [LevelSpec(hidden_size=3, **inner)]
    return HierarchicalRNN(FIELDS, 3, specs, embedding_size=4, **options)


def use_pieces(monkeypatch, model):
    """Returns a list that is given the number of rows in each call of the inner level."""
    monkeypatch.setattr(_stages, "_MOST_BYTES", 0)
    item = _stages._item_bytes(model.encoders[-1], model.levels[-1])
    monkeypatch.setattr(_stages, "_PIECE_BYTES", 5 * item)
    calls = []
    model.levels[-1].register_forward_pre_hook(lambda _, given: calls.append(len(given[1].order)))
    return calls


def with_gradients(model, batch):
    logits = model(batch)
    sources = [batch.fields["amount"], *model.parameters()]
    return logits, torch.autograd.grad(logits.sin().sum(), sources)


@pytest.mark.parametrize(("levels", "target_depth"), [(2, 0), (2, 1), (3, 0), (3, 2)])
@pytest.mark.parametrize("inner", [{}, {"cell": "gru", "pool": "last"}, {"cell": "none"}])
def test_values_and_gradients_are_those_of_the_whole(levels, target_depth, inner, monkeypatch):
    model, batch = model_of(levels, inner, target_depth=target_depth), batch_of(levels)
    expected = with_gradients(model, batch)
    calls = use_pieces(monkeypatch, model)
    with torch.no_grad():
        assert_close(model(batch), expected[0])
    assert calls == [4, 16, 3, 7, 0]
    assert_close(with_gradients(model, batch), expected)


def test_a_piece_is_read_again_with_the_same_dropout(monkeypatch):
    model, batch = model_of(2, dropout=0.4, token_dropout=0.3, weight_drop=0.2), batch_of(2)
    use_pieces(monkeypatch, model)
    torch.manual_seed(1)
    found = with_gradients(model, batch)
    monkeypatch.setattr(_stages, "checkpoint", lambda read, *bounds, **_: read(*bounds))
    torch.manual_seed(1)
    assert_close(found, with_gradients(model, batch))


def test_items_whose_own_outputs_are_wanted_are_read_whole(monkeypatch):
    tagger, classifier, batch = model_of(2, target_depth=2), model_of(2), batch_of(2)
    tagged, embedded = use_pieces(monkeypatch, tagger), use_pieces(monkeypatch, classifier)
    assert len(tagger(batch)) == len(classifier.embed(batch, 2)) == ITEMS
    assert tagged == embedded == [ITEMS]


def test_a_field_that_is_too_long_is_still_refused(monkeypatch):
    model, batch = model_of(2), batch_of(2)
    use_pieces(monkeypatch, model)
    batch.fields["word"] = torch.randint(11, (ITEMS + 1,))
    with pytest.raises(HiernnError, match="'word' should have shape"):
        model(batch)
