"""Sparse optimizers: a step changes only the rows that its gradient names."""

from rowkit._core import SGD, Adagrad, Adam, Optimizer, RowwiseAdagrad

__all__ = ["SGD", "Adagrad", "Adam", "Optimizer", "RowwiseAdagrad"]
