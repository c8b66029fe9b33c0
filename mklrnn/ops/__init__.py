"""Theano Ops that run a cell."""
