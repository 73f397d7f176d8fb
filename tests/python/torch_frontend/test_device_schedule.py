"""The step count and learning rate as tensors, which a GPU uses, exercised on the CPU."""

import copy

import pytest
import rowkit.torch as rt
import torch
from rowkit.torch import _optimizer


@pytest.mark.parametrize(
    ("optimizer", "options"), [(rt.optim.SparseAdam, {}), (rt.optim.Adagrad, {"lr_decay": 0.5})]
)
def test_tensors_give_the_steps_of_numbers(monkeypatch, optimizer, options):
    def train(layer):
        lr = torch.tensor(0.5)
        stepper = optimizer(layer.parameters(), lr=lr, **options)
        for ids in ([1, 1, 2], [], [0, 1]):
            stepper.zero_grad()
            layer(torch.tensor(ids, dtype=torch.int64)).square().sum().backward()
            stepper.step()
            lr.mul_(0.5)
        return stepper

    plain = rt.Embedding(3, 4, fused=True)
    scheduled = copy.deepcopy(plain)
    want = train(plain).state_dict()["state"]
    monkeypatch.setattr(_optimizer, "is_replayable", lambda _: True)
    stepper = train(scheduled)
    assert torch.equal(scheduled.weight, plain.weight)
    torch.testing.assert_close(stepper.state_dict()["state"], want, rtol=0, atol=0)
    stepper.load_state_dict(stepper.state_dict())
    assert torch.equal(stepper.state[scheduled.weight]["step"], torch.tensor(3))
