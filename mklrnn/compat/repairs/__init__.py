"""Repairs of what Theano computes, and of what it or the packages under it have removed."""
