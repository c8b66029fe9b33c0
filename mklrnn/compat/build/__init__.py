"""Repairs of how Theano compiles its C code, and keeps it."""
