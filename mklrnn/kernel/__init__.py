"""From a cell to machine code. It knows nothing of Theano.

call.py      runs a cell on NumPy's arrays, by way of all that follows
binder.py    checks a call's arguments, and keeps a plan for each set of sizes
variants.py  chooses how the cell is compiled for those sizes
lower/       writes a cell's pointwise kernels, and plans its memory once the widths are known
runtime/     the time loop, the engines and the threads, in C++ that knows nothing of Python
build/       compiles them into a cache
binding/     the Python extension that calls them
"""
