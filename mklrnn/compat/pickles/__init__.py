"""Writing Theano's pickles, and reading those of Python 2, of older releases and of GPUs."""
