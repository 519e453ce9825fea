import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn.utils import rnn as stock
from torch.testing import assert_close

from hiernn.nn import pack_sequence, unpack_sequence


@pytest.mark.parametrize("enforce_sorted", [False, True])
@given(
    lengths=st.lists(st.integers(1, 5), min_size=1, max_size=40),
    item=st.sampled_from([(), (3,), (2, 2)]),
)
@example(lengths=[1, 2, 3] * 30, item=())
def test_packing_and_unpacking_match_torch(enforce_sorted, lengths, item):
    lengths = sorted(lengths, reverse=True) if enforce_sorted else lengths
    sequences = [torch.randn(length, *item, requires_grad=True) for length in lengths]

    def run(pack, unpack):
        packed = pack(sequences, enforce_sorted=enforce_sorted)
        unpacked = unpack(packed)
        loss = sum((index + 1) * part.cumsum(0).sin().sum() for index, part in enumerate(unpacked))
        return packed, unpacked, torch.autograd.grad(loss, sequences)

    assert_close(
        run(pack_sequence, unpack_sequence), run(stock.pack_sequence, stock.unpack_sequence)
    )


def test_memory_follows_the_real_items():
    sequences = [torch.ones(2_000_000), *torch.ones(20_000, 1)]  # padded, this would take 160 GB
    assert [len(part) for part in unpack_sequence(pack_sequence(sequences))] == [2_000_000] + [
        1
    ] * 20_000


@pytest.mark.parametrize(
    ("lengths", "message"), [([], "at least one"), ([2, 0], "empty"), ([1, 2], "enforce_sorted")]
)
def test_what_torch_refuses_is_refused(lengths, message):
    with pytest.raises(RuntimeError, match=message):
        pack_sequence([torch.zeros(length) for length in lengths])
