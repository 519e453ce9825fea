"""What a dataset says of its cutoffs, against pandas."""

import numpy as np
import pandas as pd
import pytest

from hiernn.data import DataModule
from tests.future.events import INPUTS, TABLE, before, make_events

CUTOFFS = [27, 29, 34]


def scheduled(events, **keys):
    future = {"target": ["count", "set:page"], "horizon": "4", "val": "none", "test": CUTOFFS}
    return DataModule(train=events, inputs=INPUTS, future=future, **TABLE, **keys)


def listed(events, **keys):
    rows = [(name, time) for time in CUTOFFS for name in events.customer.unique()]
    labels = pd.DataFrame(rows, columns=["customer", "as_of"])
    labels["y"] = labels.index % 2
    keys |= {"labels": labels, "cutoff": "as_of", "target": "y", "val_fraction": 0}
    return DataModule(train=events, inputs=INPUTS, **TABLE, **keys)


@pytest.fixture(params=[(scheduled, "test"), (listed, "train")], ids=["scheduled", "listed"])
def dataset_of(request):
    module, split = request.param
    return lambda events, **keys: module(events, summaries=False, **keys).datasets[split]


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("inclusive", [True, False])
def test_a_batch_says_the_key_the_cutoff_and_the_groups_of_each_sample(
    dataset_of, causal, inclusive
):
    events = make_events(0)
    dataset = dataset_of(events, causal=causal, cutoff_inclusive=inclusive)
    batches = list(dataset.batches(batch_size=2))
    keys, cutoffs, groups, ids = (
        np.concatenate([getattr(arrays.places, name) for arrays in batches])
        for name in ("keys", "cutoffs", "lengths", "ids")
    )
    names = [name for arrays in batches for name in arrays.ids]
    assert set(cutoffs) == set(CUTOFFS)
    assert len({*zip(keys, names, strict=True)}) == len(set(keys)) == len(set(names))
    assert (np.diff(ids) > 0).all()
    assert dataset.select(batches[-1].places.units[-1:]).batch().ids[-1] == names[-1]
    for name, cutoff, count in zip(names, cutoffs, groups, strict=True):
        past = before(events[events.customer == name], cutoff, inclusive=inclusive)
        assert count == past.visit.nunique()


def test_loaded_cutoffs_hold_only_their_past_and_give_the_same_batch(dataset_of):
    events = make_events(1)
    dataset = dataset_of(events, causal=False).select(slice(1, None, 2))
    loaded, expected = dataset.load(), dataset.batch()
    cutoffs = zip(expected.ids, expected.places.cutoffs, strict=True)
    rows = [len(before(events[events.customer == name], time)) for name, time in cutoffs]
    assert loaded.counts(2).tolist() == rows
    found = dataset.holding(loaded).batch()
    np.testing.assert_equal(found._replace(places=None), expected._replace(places=None))


def test_a_sample_has_whole_keys_whatever_the_order_of_the_file(dataset_of):
    events = make_events(2)
    reordered = events.sort_values("customer", ascending=False, kind="stable")
    parts = [dataset_of(rows, causal=True).sample(9) for rows in (events, reordered)]
    first, second = (sorted(part.batch().ids) for part in parts)
    assert first == second
    everyone = dataset_of(events, causal=True).batch().ids
    assert first == sorted(name for name in everyone if name in first)
    assert 6 < len(first) <= 9
    assert parts[0].share == pytest.approx(len(first) / len(everyone))
