"""The fused loss and an item's history, against naive forms."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from hiernn.nn import Cells, ClassVectors, _softmax_loss, softmax_loss
from hiernn.ragged import FADED_COUNT, IN_LATEST_GROUP, CarriedHistory, ItemRepeats, offsets_of
from hiernn.tasks._next_item import ways_of


@pytest.mark.parametrize(("targets", "scale"), [(0, 1), (1, 1), (300, 1), (300, 40)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_fused_loss_equals_torchs(monkeypatch, targets, scale, dtype):
    monkeypatch.setitem(_softmax_loss._BLOCK_CELLS, "cpu", 1)
    cells = Cells(*np.nonzero(np.random.default_rng(0).random((targets, 40)) < 0.2))
    shapes = (targets, 7), (40, 7), (len(cells.targets),)
    learned = [torch.randn(shape, dtype=dtype).requires_grad_() for shape in shapes]
    (queries, vectors, added), biases = learned, torch.randn(40, dtype=dtype)
    truth = torch.randint(40, (targets,))

    logits = functional.linear(scale * queries, vectors, biases)
    logits = logits.index_put(tuple(map(torch.from_numpy, cells)), added, accumulate=True)
    expected = functional.cross_entropy(logits, truth, reduction="sum")
    found = softmax_loss(scale * queries, vectors, biases, truth, cells, added)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(3 * one, learned) for one in (found, expected)),
        rtol=1e-3,
        atol=1e-3 * scale,
    )


def test_an_items_repeats_are_those_of_a_loop():
    draw = np.random.default_rng(0)
    samples = [
        [draw.integers(-1, 7, draw.integers(5)).tolist() for _ in range(groups)]
        for groups in (6, 0, 4)
    ]
    groups = [group for sample in samples for group in sample]
    classes = np.array([item for group in groups for item in group])
    bounds, offsets = (offsets_of([len(node) for node in level]) for level in (groups, samples))
    repeats = ItemRepeats(classes, bounds, offsets, 6, CarriedHistory())
    targets, had, features = repeats.described(np.arange(len(classes)))

    expected, row = {}, 0
    for sample in samples:
        past = []
        for step, group in enumerate(sample):
            for item in group:
                past.append((step, item))
                back = [kind if 0 <= kind < 6 else 6 for _, kind in reversed(past)] + [6] * 8
                recent = [6 if kind in back[:lag] else kind for lag, kind in enumerate(back[:8])]
                assert repeats.recent()[row].tolist() == recent
                steps = {kind: [then for then, other in past if other == kind] for kind in range(6)}
                met = [own[-2] for own in steps.values() if len(own) > 1 and own[-1] == step]
                for kind in {kind for _, kind in past if 0 <= kind < 6}:
                    ages = [step - then for then, other in past if other == kind]
                    faded = sum(0.5 ** (age / 27) for age in ages)
                    expected[row, kind] = [np.log(len(ages)) / 4, np.log1p(faded), min(ages) == 0]
                    expected[row, kind].append(np.log1p(met.count(steps[kind][-1])))
                row += 1
    assert list(zip(targets, had, strict=True)) == sorted(expected)
    found = features[:, [0, FADED_COUNT, IN_LATEST_GROUP, 4]]
    np.testing.assert_allclose(found, [expected[key] for key in sorted(expected)], atol=1e-6)


def test_a_way_counts_the_groups_that_end():
    # [[[a, b], [c]], [[], [d]]], and then [[[e, f]]]
    offsets = [np.array(level) for level in ([0, 2, 3], [0, 2, 4, 5], [0, 2, 3, 3, 4, 6])]
    assert ways_of(offsets).tolist() == [0, 1, 2, 2, 0, 2]
    assert ways_of([np.array([0, 2, 3])]).tolist() == [0, 0, 0]


def test_training_knows_some_classes_by_their_attributes_alone():
    own, brands = torch.nn.Embedding(500, 4), torch.nn.Embedding(3, 4)
    classes, bounds = np.arange(500), np.arange(501)
    vectors = ClassVectors([own, brands], [(classes, bounds), (classes % 3, bounds)], None)
    by_brand = brands.weight[classes % 3]
    is_as_new = (vectors(classes) == by_brand).all(1)
    assert 0.2 < is_as_new.float().mean() < 0.4
    torch.testing.assert_close(vectors.eval()(classes), own.weight + by_brand)
