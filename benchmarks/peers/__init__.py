"""The default model against fastText, TF-IDF and model2vec: `python -m benchmarks.peers`."""
