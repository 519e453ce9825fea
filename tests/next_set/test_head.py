"""The own history, the head and the loss of a next set, against loops and dense arrays."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hiernn.errors import HiernnError
from hiernn.nn import _set_head
from hiernn.ragged import unwrapped
from hiernn.tasks import _next_set
from hiernn.training import TrainingModule
from hiernn.training._optimizer import clip_gradients, large_tables, update_average
from tests.data.helpers import load
from tests.next_set.shops import ranking_oracle, rows_of, shoppers

HISTORIES = [[], *shoppers(14, 0), [["p1"], [], ["p1", "p2"], []], [["p3", "p4"]] * 19]
LEVEL = {"cell": "gru", "hidden_size": 4}
SIZES = {"embedding_size": 4, "inner": LEVEL, "outer": LEVEL, "backend": "torch"}


def data_of(histories, **settings):
    records = [{"x": baskets, "age": [1.5] * len(baskets)} for baskets in histories]
    keys = {"inputs": "x", "target": "x", "target_shift": 1, "target_kind": "set"}
    return load(records, **keys | {"ranks_sets": True, "batch_size": 99} | settings)


def module_of(data, **task):
    torch.manual_seed(0)
    module = TrainingModule(data.schema, model=SIZES, task={"name": "multilabel", **task})
    module.network.head.table.weight.detach().normal_(std=0.5)
    module.network.head.repeat_out.weight.detach().normal_(std=0.2)
    module.network.eval()
    return module


def pasts_of(batch):
    """Each target's baskets so far, and the next one."""
    histories = [HISTORIES[int(name)] for name in batch.ids]
    return [
        (baskets[: step + 1], [*baskets, []][step + 1])
        for baskets in histories
        for step in range(len(baskets))
    ]


def dense(scores):
    """Each cell's logit, from its own definition."""
    logits = scores.as_new(torch.arange(scores.outputs)).clone()
    logits[scores.repeats.targets, scores.repeats.classes] = scores.repeats.logits
    return logits


@pytest.mark.parametrize("memory", [4096, 7])
@pytest.mark.parametrize(
    "settings",
    [{}, {"max_vocabulary": 3}, {"inputs": ["age", "x"], "sets": "x"}, {"inputs": "age"}],
)
def test_each_repeat_describes_its_own_past(settings, memory, monkeypatch):
    monkeypatch.setattr("hiernn.ragged._item_history._MEMORY", memory)
    data = data_of(HISTORIES, **settings)
    (batch,), classes = data.train_dataloader(), data.schema.classes
    expected = {}
    for target, (past, _) in enumerate(pasts_of(batch)):
        members = [item for basket in past for item in basket]
        steps = {item: [at for at, each in enumerate(past) if item in each] for item in members}
        since = {
            item: sum(map(len, past[at[-1] :])) - past[at[-1]].index(item)
            for item, at in steps.items()
        }
        kept = {item: at for item, at in steps.items() if since[item] <= memory}
        for item, at in kept.items():
            ages = [len(past) - 1 - step for step in at]
            sizes = [
                len(at),
                ages[-1] + 1,
                ages[0] + 1,
                len(past),
                len(members) / 16,
                len(kept) / 16,
            ]
            faded = [sum(0.5 ** (age / life) for age in ages) for life in (1, 3, 9, 27)]
            most = sum(0.5 ** (age / 27) for age in range(len(past)))
            expected[target, classes.index(item), len(at), members.index(item)] = [
                *(math.log(size) / 2 for size in sizes),
                len(at) / len(past),
                len(kept) / len(members),
                *map(math.log1p, faded),
                math.log(faded[-1] / (2 * most + 2) + 1e-3),
            ]
    rows = np.arange(len(batch.target))
    assert list(zip(*batch._repeats.pairs(rows), strict=True)) == sorted(expected)
    features = batch._repeats.described(rows)[2]
    np.testing.assert_allclose(features, [expected[key] for key in sorted(expected)], atol=1e-5)


@pytest.mark.parametrize(
    "spell", [lambda item: 100_000 + 47 * item, "own brand milk no. {}".format]
)
@pytest.mark.parametrize(
    "question",
    [
        {"target": "item", "target_shift": 1, "target_kind": "set"},
        {"future": {"target": "set:item", "horizon": 3}},
    ],
)
def test_a_catalogue_is_not_taken_for_amounts_or_for_text(spell, question):
    rows = [row | {"item": spell(int(row["item"][1:]))} for row in rows_of(shoppers(30, 0, 900))]
    table = {"levels": ["who", "basket"], "order_by": "day", "inputs": ["item", "day"]}
    assert load(rows, **table, **question, ranks_sets=True).schema.target.source == "item"


def test_own_favourites_and_their_scores():
    data = data_of(HISTORIES)
    (batch,), classes = data.train_dataloader(), data.schema.classes
    counts = dict(zip(classes, data.schema.class_counts, strict=True))
    popular = sorted(classes, key=lambda item: -counts[item])
    task, pasts = unwrapped(module_of(data).tasks), list(pasts_of(batch))
    task.ks = [2, 6]
    table = task.unanswered(batch, rows := task.labelled_rows(batch))
    table = replace(table, ranked=table.baseline)
    for place, (past, wanted) in enumerate(pasts[row] for row in rows):
        names = [classes[index] for index in table.baseline[place][:10]]
        times = Counter(item for basket in past for item in set(basket))
        assert names == sorted(popular, key=lambda item: -times[item])[:10]
        found = task.metrics(replace(table.where([place]), baseline=None))
        expected = ranking_oracle(names, wanted, past, 2) | ranking_oracle(names, wanted, past, 6)
        defined = {name: value for name, (value,) in found.items() if not math.isnan(value)}
        assert defined == pytest.approx(expected)


def test_a_scan_in_blocks_finds_the_best(monkeypatch):
    monkeypatch.setattr(_set_head, "BLOCK_CLASSES", 16)
    monkeypatch.setattr(_set_head, "BLOCK_TARGETS", 5)
    data = data_of(HISTORIES)
    (batch,) = data.train_dataloader()
    with torch.no_grad():
        scores = module_of(data).network(batch)
        logits, rows = dense(scores), torch.tensor([40, 3, 3, 17])
        for k in (3, 20, 1000):
            best, classes = scores.top(k)
            torch.testing.assert_close(best, logits.topk(min(k, scores.outputs)).values)
            torch.testing.assert_close(logits.gather(1, classes), best)
            torch.testing.assert_close(scores.at(classes), best)
        torch.testing.assert_close(dense(scores[rows]), logits[rows])


@pytest.mark.parametrize("task", [{}, {"class_weights": "balanced", "label_smoothing": 0.1}])
def test_the_loss_is_the_dense_one_on_average(task, monkeypatch):
    data = data_of(HISTORIES)
    (batch,), module = data.train_dataloader(), module_of(data, **task)
    marks = next(iter(data_of(HISTORIES, ranks_sets=False).train_dataloader())).target
    scores, is_labelled = module.network(batch), ~marks[:, 0].isnan()
    smoothing = task.get("label_smoothing", 0)
    expected = functional.binary_cross_entropy_with_logits(
        dense(scores)[is_labelled],
        marks[is_labelled] * (1 - smoothing) + smoothing / 2,
        pos_weight=unwrapped(module.tasks).weights,
        reduction="sum",
    )
    loss, count = unwrapped(module.tasks).loss(scores, batch, None)
    assert count == is_labelled.sum()
    weights = list(module.network.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(each, weights, retain_graph=True) for each in (loss, expected)),
        atol=1e-3,
        rtol=1e-3,
    )

    monkeypatch.setattr(_next_set, "_TRAINING_DRAWS", 12)
    estimates = []
    for phase in (torch.arange(100) + 0.5) / 100:
        monkeypatch.setattr(torch, "rand", lambda *_, phase=phase, **__: phase)
        estimates.append(unwrapped(module.tasks).loss(scores, batch, None)[0].item())
    assert np.mean(estimates) == pytest.approx(expected.item(), rel=0.005)
    assert np.std(estimates) > 0


def test_emphasis_teaches_the_ranking_and_the_plain_loss_teaches_the_shift(monkeypatch):
    monkeypatch.setattr(_next_set, "_FEW_CLASSES", 5)
    monkeypatch.setattr(_next_set, "_RECENT_TARGETS", 99)
    data = data_of(HISTORIES)
    (batch,), module = data.train_dataloader(), module_of(data)
    marks = next(iter(data_of(HISTORIES, ranks_sets=False).train_dataloader())).target
    scores, is_labelled = module.network(batch), ~marks[:, 0].isnan()
    usual = sum(data.schema.class_counts) / data.schema.labelled
    emphasis = [
        (usual / len(set(wanted))) ** 0.7 * (1 / (len(baskets) - step) + 0.05) if wanted else 0
        for baskets in (HISTORIES[int(name)] for name in batch.ids)
        for step, wanted in list(enumerate(baskets))[1:]
    ]

    def losses(logits):
        given = logits[is_labelled], marks[is_labelled]
        return functional.binary_cross_entropy_with_logits(*given, reduction="none").sum(1)

    def gradient(loss):
        return torch.autograd.grad(loss, scores.queries, retain_graph=True)[0]

    plain, shift = losses(dense(scores)).sum(), scores.head.taste_size - 1
    expected = gradient(losses(dense(scores) - scores.shifts[:, None]) @ torch.tensor(emphasis))
    expected[:, shift] = gradient(plain)[:, shift]
    loss = unwrapped(module.tasks).loss(scores, batch, None)[0]
    torch.testing.assert_close((loss, gradient(loss)), (plain, expected), atol=1e-3, rtol=1e-3)

    # A step that scores only some targets weighs them so that the loss is the same on average.
    monkeypatch.setattr(_next_set, "_RECENT_TARGETS", 2)
    monkeypatch.setattr(_next_set, "_TARGETS_A_STEP", 20)
    estimates = []
    for level in (torch.arange(100) + 0.5) / 100:
        monkeypatch.setattr(torch, "rand_like", lambda _, level=level: level)
        estimates.append(unwrapped(module.tasks).loss(scores, batch, None)[0].item())
    assert np.mean(estimates) == pytest.approx(plain.item(), rel=0.02)
    assert np.std(estimates) > 0


class Cells(TorchDispatchMode):
    """Notes the size of each dense tensor that an operator makes, or changes as a whole."""

    largest = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not (func.is_view or func is torch.ops.aten.index_copy_.default):
            made = [each for each in tree_leaves(result) if torch.is_tensor(each)]
            self.largest = max(
                [self.largest, *(each.numel() for each in made if not each.is_sparse)]
            )
        return result


@pytest.mark.parametrize("settings", [{}, {"inputs": ["age", "x"], "sets": "x"}])
def test_a_step_touches_nothing_as_large_as_the_catalogue(settings, monkeypatch):
    monkeypatch.setattr(_next_set, "_TRAINING_DRAWS", 64)
    baskets = np.arange(24_000).reshape(-1, 3, 8).tolist()
    data = data_of(baskets, ranks_sets=False, batch_size=4, **settings)
    module, batch = module_of(data), next(iter(data.train_dataloader()))
    network, optimizer = module.network.train(), module.configure_optimizers()
    for table in large_tables(network):
        table.sparse = True

    def step():
        optimizer.zero_grad()
        unwrapped(module.tasks).loss(network(batch), batch, None)[0].backward()
        clip_gradients(network, 1, "norm")
        optimizer.step()
        update_average(module.average, network, 8)

    step()  # The first one makes the optimiser's state.
    before = network.head.table.weight.detach().clone()
    with Cells() as cells:
        step()
    assert 0 < cells.largest < data.schema.outputs
    assert not torch.equal(module.average.head.table.weight, before)


def test_what_needs_every_class_is_refused_for_a_large_catalogue():
    schema = data_of(np.arange(10_002).reshape(-1, 2, 3).tolist(), ranks_sets=False).schema
    with pytest.raises(HiernnError, match="val/auroc is measured for up to 10,000"):
        TrainingModule(schema, task={"name": "multilabel", "monitor": "auroc"})
    with pytest.raises(HiernnError, match=r"model\.head\.module needs an output for each"):
        TrainingModule(
            schema, task={"name": "multilabel"}, model={"head": {"module": "torch.nn:Linear"}}
        )
