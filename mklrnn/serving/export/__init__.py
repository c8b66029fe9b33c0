"""Writes a function as an ONNX model. Only `to_onnx` imports this folder, since it needs the onnx package.

model       the inputs and outputs, and the rewrites that come first
translator  walks a Theano graph, with one of rules/ for each op
cells       a cell as a Loop, from `primitives`, `pointwise` and `spellings`
builtin     finds ONNX's LSTM, GRU and RNN
graph       the ONNX graph that all of them add to
"""
