"""Times rowkit beside PyTorch eager, torch.compile and NumPy. See `python -m bench --help`."""
