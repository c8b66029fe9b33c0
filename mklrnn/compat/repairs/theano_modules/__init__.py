"""Modules that Theano used to have. `removed.py` loads each under its old names."""
