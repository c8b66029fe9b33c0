"""From a cell to machine code. Knows neither Theano nor Python.h.

simplify -> stages -> codegen gives a cell's pointwise kernels; plan places its values in memory once the
widths are known; runtime/ holds the time loop, the engines and the threads.
"""
