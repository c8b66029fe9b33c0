"""The one table of costs in Python. The unit is a multiply-add of a product, as in runtime/costs.h."""

MOVE = 8  # to read or write a number that is not in the nearest caches
CHEAP = 2  # of arithmetic on a number in a register, or of reading or writing one that is at hand
COSTLY = 24  # of an exponential, or of a function like it
CALL = 100_000  # of a call of a Python function
