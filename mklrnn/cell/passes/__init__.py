"""Functions from a cell to one that computes the same in less time."""
