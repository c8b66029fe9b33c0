"""Repairs for the libraries over Theano, one module for each.

An edit is listed for every module that holds its text in some release; other releases pass it over.
"""
