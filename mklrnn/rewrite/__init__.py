"""Replaces a Scan, and the Scan that is its gradient, by cells.

optimizer    the pass itself: which scans, in which order
loop, step   the anatomy of a scan: its arguments (with `projection`), and what depends on what
reader       the step as cell nodes, by `rules`, `functions`, `integers` and `interleaved`
states       the choice of dtype and batch axis under which the step is read
outside      what is computed before or after the loop instead
replacement  the graph that stands in for the scan; `masks` lets it skip padding
pairing      the proof that another scan is its gradient
gradients    the gradient of the replacement; `views` looks through what lies around the outputs
report       what `explain` reads
"""
