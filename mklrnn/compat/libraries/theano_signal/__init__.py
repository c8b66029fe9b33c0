"""Modules that `theano.tensor.signal` used to have. This folder is added to that package's path."""
