"""Tables whose rows are divided among the ranks of a process group."""
