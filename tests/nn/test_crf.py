"""The CRF against the enumeration of every path."""

from itertools import pairwise, product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from hiernn import Batch, HiernnError, Ragged
from hiernn.nn import CRF, HierarchicalRNN

CLASSES = 3
chains = st.lists(st.lists(st.sampled_from([-100, 0, 1, 2]), max_size=4), max_size=3)


def brute_force(crf, logits, labels):
    paths = torch.tensor(list(product(range(CLASSES), repeat=len(labels))))
    scores = logits.T.gather(0, paths).sum(1) + crf.start[paths[:, 0]] + crf.end[paths[:, -1]]
    scores = scores + crf.transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    agrees = ((paths == labels) | (labels == -100)).all(1)
    marginals = (scores.softmax(0)[:, None, None] * torch.eye(CLASSES)[paths]).sum(0)
    return scores.logsumexp(0) - scores[agrees].logsumexp(0), marginals, paths[scores.argmax()]


@settings(max_examples=40)
@given(samples=st.lists(chains, min_size=1, max_size=3))
def test_loss_gradients_marginals_and_viterbi_equal_brute_force(samples):
    crf, ragged = CRF(CLASSES, target_depth=2), Ragged.from_lists([[[0]], *samples])
    for weight in crf.parameters():
        torch.nn.init.normal_(weight)
    batch, target = Batch({}, ragged.offsets), ragged.values
    logits = torch.randn(len(target), CLASSES, requires_grad=True)
    spans = [slice(*span) for span in pairwise(ragged.offsets[1].tolist()) if span[0] < span[1]]
    losses, marginals, paths = zip(
        *(brute_force(crf, logits[span], target[span]) for span in spans), strict=True
    )

    loss, sources = crf.loss(logits, batch, target), [logits, *crf.parameters()]
    assert_close(loss, sum(losses))
    assert_close(
        *(
            torch.autograd.grad(total, sources, materialize_grads=True)
            for total in (loss, sum(losses))
        )
    )
    assert_close(crf.marginals(logits, batch), torch.cat(marginals))
    assert_close(crf.viterbi(logits, batch), torch.cat(paths))


def test_a_long_chain_keeps_its_precision_and_an_empty_batch_has_gradients():
    crf, logits = CRF(CLASSES, 1), 50 + 5 * torch.randn(3_000, CLASSES)
    assert_close(crf.marginals(logits, Batch({}, (torch.tensor([0, 3_000]),))), logits.softmax(1))
    crf.loss(logits[:0], Batch({}, (torch.tensor([0, 0]),)), torch.zeros(0).long()).backward()
    assert not any(weight.grad.any() for weight in crf.parameters())


def test_a_crf_needs_a_sequence_of_labels():
    with pytest.raises(HiernnError, match="label per group or item"):
        HierarchicalRNN(2, 3, crf=True)
