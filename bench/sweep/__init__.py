"""Workloads that nobody has tuned for, drawn from a seed. See `python -m bench.sweep --help`."""
