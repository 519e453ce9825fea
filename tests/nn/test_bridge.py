import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import rnn as stock
from torch.testing import assert_close

from hiernn import HiernnError, Ragged
from hiernn.nn import Bridge

each_pool = pytest.mark.parametrize("pool", ["last", "first", "mean", "max", "attention"])
each_direction = pytest.mark.parametrize("bidirectional", [False, True])


def reduce(bridge, steps):
    if not len(steps):
        return torch.zeros(4)
    if bridge.pools == ("attention",):
        return (bridge.score(steps).softmax(0) * steps).sum(0)
    last = torch.cat([steps[-1, :2], steps[0, 2:]]) if bridge.bidirectional else steps[-1]
    return {"last": last, "first": steps[0], "mean": steps.mean(0), "max": steps.amax(0)}[
        bridge.pools[0]
    ]


def assert_same_with_gradients(found, expected, sources):
    assert_close(found, expected)
    assert_close(
        *(torch.autograd.grad(result.sin().sum(), sources) for result in (found, expected))
    )


@each_pool
@each_direction
def test_dense(pool, bidirectional):
    bridge = Bridge(pool, 4, bidirectional=bidirectional)
    steps = torch.randn(2, 3, 5, 4, requires_grad=True)
    expected = torch.stack(
        [torch.stack([reduce(bridge, group) for group in sample]) for sample in steps], 1
    )
    assert_same_with_gradients(bridge(steps), expected, steps)


@pytest.mark.parametrize("pool", ["first", "last"])
def test_a_dense_slice_is_a_view(pool):
    steps = torch.randn(2, 3, 5, 4)
    assert Bridge(pool)(steps).untyped_storage().data_ptr() == steps.data_ptr()


@each_pool
@each_direction
@given(shape=st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=4), min_size=1, max_size=5))
def test_packed(pool, bidirectional, shape):
    bridge = Bridge(pool, 4, bidirectional=bidirectional)
    samples = [
        [torch.randn(length, 4, requires_grad=True) for length in sample] for sample in shape
    ]
    groups = [group for sample in samples for group in sample]
    found = bridge(
        stock.pack_sequence(groups, enforce_sorted=False), [len(sample) for sample in samples]
    )
    pooled = [torch.stack([reduce(bridge, group) for group in sample]) for sample in samples]
    expected = stock.pack_sequence(pooled, enforce_sorted=False)
    assert_close(found[1:], expected[1:])
    assert_same_with_gradients(found.data, expected.data, groups)


@each_pool
def test_ragged_with_empty_groups(pool):
    bridge = Bridge(pool, 4)
    groups = [torch.randn(length, 4, requires_grad=True) for length in (2, 0, 3, 1)]
    found = bridge(Ragged.from_lists([groups[:3], [], groups[3:]]))
    assert found.offsets[0].tolist() == [0, 3, 3, 4]
    assert_same_with_gradients(
        found.values, torch.stack([reduce(bridge, group) for group in groups]), groups[::2]
    )


def test_a_maximum_of_zero_gets_its_whole_gradient():
    values = torch.tensor([0.0, -1.0, 2.0], requires_grad=True)
    Bridge("max")(Ragged(values, ([0, 2, 3],))).sum().backward()
    assert values.grad.tolist() == [1, 0, 1]


@each_pool
def test_pooling_builds_no_padded_tensor(pool):
    lengths = torch.tensor([0, 200_000, *[1] * 200_000])  # padded, this would take 160 GB
    assert Bridge(pool, 1)(Ragged(torch.randn(400_000, 1), (lengths.cumsum(0),))).shape == (
        200_001,
        1,
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Bridge("maen"), "Did you mean 'mean'"),
        (lambda: Bridge("attention"), "size"),
        (lambda: Bridge()(torch.zeros(2, 3, 4)), r"got \(2, 3, 4\)"),
        (lambda: Bridge()(stock.pack_sequence([torch.zeros(2, 3)])), "lengths"),
        (
            lambda: Bridge()(stock.pack_sequence([torch.zeros(2, 3)]), [2]),
            "adds up to 2 groups, but there are 1",
        ),
    ],
)
def test_misuse_is_refused(call, message):
    with pytest.raises(HiernnError, match=message):
        call()
