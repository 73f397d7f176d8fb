"""Drop-in layers, operators and optimizers for PaddlePaddle's dynamic mode."""

from rowkit.paddle import optim
from rowkit.paddle._embedding import Embedding
from rowkit.paddle._operators import add, mul, tile

optimizer = optim

__all__ = ["Embedding", "add", "mul", "optim", "optimizer", "tile"]
