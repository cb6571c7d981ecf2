"""The models' definition, in plain torch. The kernels and `Predictor` are faster routes to the same numbers.

These files are copied into every model folder, so they import only torch, transformers and `from .sibling import x`.
"""
