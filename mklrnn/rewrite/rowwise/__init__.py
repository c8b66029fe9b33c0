"""Fuses work along rows around a scan, such as a log-sum-exp with its gradient, as a cell with no states.

regions  finds the nodes, of whose arrays the first one or two axes count tokens
tokens   writes them for one token
fusing   puts the cell in their place
"""
