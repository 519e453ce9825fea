"""torch.compile keeps the kernels, as operators in one graph."""

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence
from torch.testing import assert_close
from torch.utils import _pytree

import hiernn.nn
from hiernn import Ragged

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def sequences(*lengths):
    return [torch.randn(length, 4) for length in lengths]


def values_and_gradients(run, rnn, *inputs):
    results = _pytree.tree_leaves(run(*inputs))
    results = [own.values if isinstance(own, Ragged) else own for own in results]
    results = [own for own in results if own is not None and own.is_floating_point()]
    loss = sum(own.sin().sum() for own in results)
    return results, torch.autograd.grad(loss, list(rnn.parameters()))


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("RNN", lambda n: (torch.randn(n, 2, 4), torch.randn(4, 2, 5))),
        ("GRU", lambda n: (pack_sequence(sequences(2, n, 3), enforce_sorted=False),)),
        ("GRU", lambda n: (pack_sequence(sequences(n, 3, 2)),)),
        ("LSTM", lambda n: (Ragged.from_lists(sequences(n, 0, *range(n))),)),
    ],
)
def test_one_graph_serves_any_lengths_and_equals_torch(name, inputs):
    ours = getattr(hiernn.nn, name)(4, 5, 2, bidirectional=True, backend="fused")
    stock = getattr(hiernn.nn, name)(4, 5, 2, bidirectional=True, backend="torch")
    stock.load_state_dict(ours.state_dict())
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True, dynamic=True)
    for length, stance in ((7, "default"), (9, "fail_on_recompile")):
        given = inputs(length)
        with torch._dynamo.config.patch(allow_rnn=True), torch.compiler.set_stance(stance):
            found = values_and_gradients(compiled, ours, *given)
        assert_close(found, values_and_gradients(stock, stock, *given), atol=1e-4, rtol=1e-4)


def test_a_hierarchy_is_one_graph():
    level = hiernn.nn.LevelSpec(hidden_size=5, pool=["max", "first"], bidirectional=True)
    model = hiernn.nn.HierarchicalRNN(4, 3, [level, level], backend="fused")
    offsets = (torch.tensor([0, 3, 3, 4]), torch.tensor([0, 4, 4, 6, 9]))
    batch = hiernn.Batch({model.fields[0].name: torch.randn(9, 4)}, offsets)
    with torch._dynamo.config.patch(allow_rnn=True):
        compiled = torch.compile(model, backend="eager", fullgraph=True)
        found = values_and_gradients(compiled, model, batch)
    assert_close(found, values_and_gradients(model, model, batch))


def test_the_kernels_stay_where_torch_will_not_trace_an_rnn():
    rnn, inputs = hiernn.nn.LSTM(4, 5, backend="fused"), torch.randn(3, 2, 4)
    compiled = torch.compile(lambda steps: rnn(2 * steps), backend="aot_eager")
    expected = values_and_gradients(rnn, rnn, 2 * inputs)
    assert_close(values_and_gradients(compiled, rnn, inputs), expected)


def test_an_rnn_that_torch_will_not_trace_is_not_compiled_in_pieces():
    rnn, inputs, graphs = hiernn.nn.GRU(4, 5), Ragged.from_lists(sequences(3, 2)), []
    compiled = torch.compile(rnn, backend=lambda graph, _: graphs.append(graph) or graph)
    assert_close(*(values_and_gradients(run, rnn, inputs) for run in (compiled, rnn)))
    assert not graphs


def test_an_exported_program_needs_no_operator_of_ours():
    for strict in (False, True):
        program = torch.export.export(hiernn.nn.GRU(4, 5), (torch.randn(3, 2, 4),), strict=strict)
        targets = {str(node.target) for node in program.graph.nodes}
        assert "aten.gru.input" in targets
        assert not any("hiernn" in target for target in targets)
