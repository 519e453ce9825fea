import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hiernn import HiernnError, Ragged


@pytest.mark.parametrize("depth", [1, 2, 3, 4])
@given(data=st.data())
def test_lists_round_trip(depth, data):
    nested = st.integers(-9, 9)
    for _ in range(depth + 1):
        nested = st.lists(nested, max_size=3)
    samples = data.draw(nested)
    assert Ragged.from_lists(samples).to_lists() == samples
    assert len(Ragged.from_lists(samples, levels=depth).offsets) == depth


def test_levels_says_where_vectors_begin():
    samples = [[[1.0, 2.0], [3.0, 4.0]], [], [[5.0, 6.0]]]
    assert Ragged.from_lists(samples).values.shape == (6,)
    assert Ragged.from_lists(samples, levels=1).values.shape == (3, 2)
    assert Ragged.from_lists(samples, levels=1).to_lists() == samples


def test_arrays_are_sequences_and_tensors_keep_their_gradients():
    first = torch.randn(2, 3, requires_grad=True)
    ragged = Ragged.from_lists([[first, np.zeros((1, 3), np.float32)], []])
    assert [offsets.tolist() for offsets in ragged.offsets] == [[0, 2, 2], [0, 2, 3]]
    assert torch.equal(torch.autograd.grad(ragged.values.sum(), first)[0], torch.ones(2, 3))


def test_a_dense_tensor_is_viewed():
    dense = torch.arange(24).view(2, 3, 4)
    ragged = Ragged.from_dense(dense, 2)
    assert ragged.to_lists() == dense.tolist()
    assert ragged.values.data_ptr() == dense.data_ptr()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Ragged.from_lists([1, 2]), "lists at depth 1"),
        (lambda: Ragged.from_lists([[1, [2]]]), "lists at depth 2"),
        (lambda: Ragged.from_lists([["a"]]), "must be numbers"),
        (lambda: Ragged.from_lists([[[1.0], [1.0, 2.0]]], levels=1), "one size"),
        (lambda: Ragged(torch.zeros(3), ([0, 2],)), "end at 2"),
        (lambda: Ragged(torch.zeros(3), ([0, 4, 3],)), "never fall"),
        (lambda: Ragged(torch.zeros(3), ([0, 1.5, 3],)), "integers"),
        (lambda: Ragged(torch.zeros(3), ([0, 2], [0, 3])), "level 1 has 1 sequences"),
    ],
)
def test_malformed_nesting_is_refused(call, message):
    with pytest.raises(HiernnError, match=message):
        call()


SAMPLES = [[[1, 2, 3], [4]], [], [[], [5, 6]]]


def test_indexing_is_that_of_the_lists():
    ragged = Ragged.from_lists(SAMPLES)
    assert [sample.to_lists() for sample in ragged] == SAMPLES
    assert ragged[-1][torch.tensor(1)].tolist() == [5, 6]
    assert ragged[::-1].to_lists() == SAMPLES[::-1]
    assert ragged[[2, 0, 2]].to_lists() == [SAMPLES[2], SAMPLES[0], SAMPLES[2]]
    assert ragged[ragged.lengths[0] > 0].to_lists() == SAMPLES[::2]
    assert ragged[:0].to_lists() == ragged[[]].to_lists() == []
    assert [lengths.tolist() for lengths in ragged.lengths] == [[2, 0, 2], [3, 1, 0, 2]]


def test_padding_goes_both_ways_and_keeps_gradients():
    embedding = torch.nn.Embedding(7, 2)
    ids = Ragged.from_lists(SAMPLES)
    padded = ids.to_padded(-1)
    assert padded.tolist() == [[[1, 2, 3], [4, -1, -1]], [[-1] * 3] * 2, [[-1] * 3, [5, 6, -1]]]
    for lengths in (ids.lengths, ([2, 0, 2], (padded >= 0).sum(2))):
        assert Ragged.from_padded(padded, *lengths).to_lists() == SAMPLES
    Ragged.from_padded(ids.map(embedding).to_padded(), *ids.lengths).values.sum().backward()
    assert embedding.weight.grad[:, 0].tolist() == [0, 1, 1, 1, 1, 1, 1]
    for lengths in ([2, 0], [3, 0, 2], [1.5, 0, 2]):
        with pytest.raises(HiernnError, match="lengths of level 0"):
            Ragged.from_padded(padded, lengths)
    with pytest.raises(HiernnError, match="innermost offsets"):
        ids.map(torch.unique_consecutive).map(lambda values: values[1:])
