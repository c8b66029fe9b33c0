"""Times each Op of `mklrnn.outside` against stock Theano's, on shapes that are drawn at random."""

import os

# Before NumPy is loaded.
os.environ |= dict.fromkeys(["MKLRNN_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
