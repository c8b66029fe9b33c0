# coding: utf-8
# ruff: noqa: UP009
"""Writes the arrays-* files of tests/samples/old. Run it in that folder under Python 2.7, with NumPy 1.11 and
SciPy 0.17."""

import gzip

import cPickle
import numpy as np
import scipy.sparse

matrix = scipy.sparse.coo_matrix(np.array([[0, 1.5, 0], [-2, 0, 3]]))
data = {name: matrix.asformat(name) for name in "bsr coo csc csr dia dok lil".split()}
data["records"] = np.rec.array([(1, -2.5)], "i4,f8")
data["mapped"] = np.arange(3.0).view(np.memmap)
with gzip.GzipFile("arrays-0-and-2.pkl.gz", "wb", mtime=0) as file:
    for protocol in 0, 2:
        cPickle.dump(data, file, protocol)

vectors = np.array([np.float32([-1.5]), np.float32([1, 2])], object)
np.save("arrays-of-arrays.npy", vectors)
np.savez("arrays-with-options.npz", W=np.arange(-3.0, 3).reshape(2, 3).T, options={"word": "café"})
