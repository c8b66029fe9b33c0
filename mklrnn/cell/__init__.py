"""The description of a recurrence, its derivatives and its meaning in NumPy. Imports no Theano."""
