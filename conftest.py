import gc
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=12,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# At Python's default, collecting among torch's and pytest's objects takes a sixth of the time.
gc.set_threshold(100_000)

_THREADS = torch.get_num_threads()

# Triton reads this as it is imported, which collecting the tests does.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _threads(request):
    """Tiny models only lose time to threads, so just the tests of layers and of threads have them."""
    has_threads = {"nn", "kernels", "test_background.py"} & {*request.path.parts[-2:]}
    torch.set_num_threads(_THREADS if has_threads else 1)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test is seeded, and has a working folder and a data cache of its own."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
