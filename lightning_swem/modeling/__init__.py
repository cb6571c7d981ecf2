"""Defines the models in plain torch. The kernels and the ONNX graph are other backends that give the same numbers.

This code travels with every saved model, so it imports only torch, transformers and `from .sibling import name`.
"""
