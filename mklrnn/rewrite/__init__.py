"""Replaces a Scan, and the Scan that is its gradient, by cells. The data goes through the folders in turn:

scan/     undoes what theano.scan added, which leaves a `Step`; proves that another scan is its gradient
hoist/    takes out of the step what is settled before the loop
read/     gives the step fixed shapes and Theano's stable forms, and translates it into a cell
replace/  builds the graph that stands in for the scan and for its gradient

`optimizer` is the pass itself, and `report` what `explain` reads.
"""
