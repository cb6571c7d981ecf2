"""Exports a saved model as an ONNX graph over padded token ids.

The graph is written from the weights, because torch's definition works on ragged batches, whose shapes depend on their
data, and would export as slow loops or not at all.
"""
