"""The kernels beside torch's threads, forks, other vector widths and a damaged cache."""

import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hiernn
from hiernn.kernels import plan
from hiernn.kernels.rows import new_matrices
from hiernn.kernels.simd import IS_X86, WIDTH
from hiernn.nn import LSTM


def run_python(*arguments, **environment):
    result = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("width", sorted({4, 8, 16} - {WIDTH}))
def test_other_vector_widths_match_torch(width):
    tests = Path(__file__).parents[1] / "nn" / "test_rnn.py"
    selection = "packed_input or many_rows or spans_threads or nan or tanh"
    run_python(
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        str(tests),
        "-k",
        selection,
        HIERNN_VECTOR_WIDTH=str(width),
    )


@pytest.mark.skipif(not IS_X86, reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("processor", "feature", "sums"), [("icelake-server", "avx512f", 24), ("haswell", "avx2", 12)]
)
def test_a_tile_keeps_its_sums_in_registers(processor, feature, sums):
    script = """
import numba
from numba.types import CPointer, NamedTuple, UniTuple, float32, int64
from hiernn.kernels.rows import Matrix
from hiernn.kernels.tile import times_panel
matrix = NamedTuple([CPointer(float32), int64], Matrix)
signature = (*[matrix] * 4, int64, UniTuple(int64, 3), CPointer(int64))
caller = numba.njit(signature, no_cpython_wrapper=True, no_cfunc_wrapper=True)(
    lambda a, b, c, d, e, f, g: times_panel(a, b, c, d, e, f, g)
)
print(caller.inspect_asm(signature))
"""
    assembly = run_python(
        "-c", script, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=f"+avx,+fma,+{feature}"
    )
    loops = [block for block in assembly.split("\n.LBB") if block.count("vfmadd") >= sums]
    assert loops
    assert not any(re.search(r"mm\d+, \S*\(%r[sb]p\)", loop) for loop in loops)


def test_scratch_rows_start_on_a_cache_line():
    allocate = numba.njit(lambda size: new_matrices(2, 3, size))
    arrays = {size: allocate(size) for size in range(1, 40)}
    assert all(array.shape[2] >= size for size, array in arrays.items())
    assert {array[1, 1].ctypes.data % 64 for array in arrays.values()} == {0}


NONE = np.empty(0, np.int64)


@given(lengths=st.lists(st.integers(0, 9), min_size=1, max_size=99), parts=st.integers(1, 9))
def test_a_schedule_reads_each_sequence_in_order_and_in_one_share(lengths, parts):
    offsets = np.cumsum([0, *lengths])
    shares, runs, sequences, rows, _ = plan(
        NONE, offsets, NONE, offsets[-1], len(lengths), 2, parts
    )
    read, owners = {}, {}
    for share, (first, end) in enumerate(pairwise(shares)):
        for (visit, rank, _), stop in zip(runs[first:end], runs[first + 1 :, 0], strict=False):
            for sequence, pair in zip(sequences[rank:], rows.T[visit:stop].tolist(), strict=False):
                read.setdefault(sequence, []).append(pair)
                assert owners.setdefault(sequence, share) == share
    assert len(shares) - 1 <= parts
    assert read == {
        index: [[row, start + end - 1 - row] for row in range(start, end)]
        for index, (start, end) in enumerate(pairwise(offsets))
        if start < end
    }


def test_equal_sequences_are_shared_equally():
    shares, runs, *_ = plan(np.full(10, 64), NONE, NONE, 640, 64, 1, 4)
    assert runs[shares, 0].tolist() == [0, 160, 320, 480, 640]


def test_the_first_call_keeps_the_thread_count_and_loads_no_framework():
    script = """
import sys, torch, hiernn.nn
torch.set_num_threads(1)
hiernn.nn.LSTM(8, 64)(torch.randn(50, 40, 8))[0].sum().backward()
print(torch.get_num_threads(), {"lightning", "hydra", "pyarrow"} & set(sys.modules))
"""
    assert run_python("-c", script) == "1 set()\n"


def test_denormals_work_again_after_a_call():
    LSTM(8, 64)(torch.randn(50, 40, 8))[0].sum().backward()
    assert (torch.full((1_000_000,), 1e-30) * 1e-10).view(torch.int32).all()


@pytest.mark.parametrize("pool", ["default", "workqueue"])
def test_concurrent_calls_agree(pool):
    script = """
from concurrent.futures import ThreadPoolExecutor
import torch, hiernn.nn
rnn, inputs = hiernn.nn.LSTM(8, 64, backend="fused"), torch.randn(50, 40, 8)
expected = rnn(inputs)[0]
with ThreadPoolExecutor(4) as pool:
    for trains in (True, False):
        results = pool.map(rnn.requires_grad_(trains), [inputs] * 20)
        assert all(torch.allclose(out, expected, atol=1e-6) for out, _ in results)
"""
    run_python("-c", script, NUMBA_THREADING_LAYER=pool)


def test_a_forked_loader_worker_can_run_a_layer():
    rnn, inputs = LSTM(8, 64).requires_grad_(False), torch.randn(50, 40, 8)
    expected = rnn(inputs)[0]

    def run_layer(sample):
        return rnn(sample)[0]

    loader = torch.utils.data.DataLoader(
        [inputs],
        batch_size=None,
        collate_fn=run_layer,
        num_workers=1,
        multiprocessing_context="fork",
        timeout=60,
    )
    torch.testing.assert_close(next(iter(loader)), expected)


def test_a_truncated_cache_is_compiled_again(tmp_path):
    script = """
import numpy as np
from hiernn.kernels import plan
print(plan(np.arange(0), np.array([0, 2]), np.arange(0), 2, 1, 2, 1).inputs.tolist())
"""
    assert run_python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)) == "[[0, 1], [1, 0]]\n"
    files = list(tmp_path.rglob("*.nb?"))
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:40])
    assert run_python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)) == "[[0, 1], [1, 0]]\n"


def test_a_read_only_install_compiles_ahead_into_the_users_cache(tmp_path):
    shutil.copytree(
        Path(hiernn.__file__).parent,
        "hiernn",
        ignore=shutil.ignore_patterns("*.nb?", "__pycache__"),
    )
    Path("hiernn/kernels/__pycache__").touch()  # Unlike permissions, this stops the superuser too.
    script = """
import logging, sys, hiernn.kernels, hiernn.nn
logging.basicConfig(level="INFO", stream=sys.stdout, format="%(message)s")
hiernn.nn.compile_ahead()
words = hiernn.FieldSpec("words", "token", size=9)
hiernn.nn.HierarchicalRNN([words], 2)(hiernn.Ragged.from_lists([[[4, 8], [1]]])).sum().backward()
kernels = [kernel._compiled for kernel in vars(hiernn.kernels).values() if hasattr(kernel, "compiler")]
print(sum(len(kernel.stats.cache_hits) for kernel in kernels), "loaded")
print(sum(len(kernel.stats.cache_misses) for kernel in kernels), "compiled here")
"""
    environment = {"XDG_CACHE_HOME": str(tmp_path / "user"), "NUMBA_CACHE_DIR": ""}
    first, second = (run_python("-c", script, **environment).splitlines() for _ in range(2))
    assert first[0].startswith("Compiling the CPU kernels")
    assert first[1:] == second == ["4 loaded", "0 compiled here"]
    assert len(list(tmp_path.glob("user/**/*.nbc"))) == 4 or sys.platform != "linux"
