"""Times rowkit beside PyTorch, torch.compile, NumPy and FBGEMM. See `python -m bench --help`."""

from bench import cpuinfo

cpuinfo.share_with_fbgemm()
