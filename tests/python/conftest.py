import numpy as np
import pytest
import rowkit as rk
from hypothesis import settings

pytest.register_assert_rewrite("support")

settings.register_profile("rowkit", derandomize=True, database=None, deadline=None, max_examples=80)
settings.load_profile("rowkit")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def set_threads():
    before = rk.get_num_threads()
    yield rk.set_num_threads
    rk.set_num_threads(before)


@pytest.fixture
def gpu(request):
    torch = pytest.importorskip("torch")
    if not (torch.cuda.is_available() and "cuda:0" in rk.devices()):
        (pytest.fail if request.config.getoption("require_gpu") else pytest.skip)("needs a GPU")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
