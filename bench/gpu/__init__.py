"""The benchmark of the CUDA back end: `python -m bench.gpu`."""
