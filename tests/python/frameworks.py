"""Moves NumPy arrays to and from the other array types."""

import numpy as np
import torch
from support import BF16


class Producer:
    """An array of no known framework, which offers nothing but the DLPack protocol."""

    def __init__(self, array):
        self.array = array
        self.shape = array.shape

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class LegacyProducer(Producer):
    """From before DLPack 1.0, which added `max_version`."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def to_torch(array):
    if array.dtype == BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def from_torch(tensor):
    assert type(tensor) is torch.Tensor
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BF16)
    return tensor.numpy()
