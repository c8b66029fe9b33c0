"""From a cell to machine code. It knows nothing of Theano.

lower/    writes a cell's pointwise kernels, and plans its memory once the widths are known
runtime/  the time loop, the engines and the threads, in C++ that knows nothing of Python
build/    compiles them into a cache
binding/  calls them with NumPy's arrays
"""
