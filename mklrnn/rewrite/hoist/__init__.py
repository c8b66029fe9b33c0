"""Functions from a step to one that leaves more to the graph before the loop."""
