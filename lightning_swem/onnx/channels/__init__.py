"""The ONNX route's channels. Each file has `logits(texts, vectors, scorer)`, which gives (rows, labels).

`vectors` are the encoder's, and `scorer` is the compiled channel, which has checked its weights. In a pair model, all
first texts come before all second ones.
"""
