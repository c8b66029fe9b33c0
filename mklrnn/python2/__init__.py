"""Runs a Python 2 program's own modules, for `run --py2`.

A module is translated as it is loaded (`loader`): its syntax by 2to3 (`syntax`), and then whatever depends on
the types of values, into calls of helpers (`semantics`). It runs with Python 2's built-ins (`namespace`).
Nothing here imports NumPy or Theano before the program does.
"""
