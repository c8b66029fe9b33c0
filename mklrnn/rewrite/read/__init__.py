"""From the Theano graph of a step to a cell."""
