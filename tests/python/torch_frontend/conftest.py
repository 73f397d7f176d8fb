import pytest
import torch


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["dense", "sparse", "fused"])
def path(request):
    """A layer's keywords for each way that its gradient can go."""
    return {} if request.param == "dense" else {request.param: True}
