"""Tokenizers, which turn strings into ragged token ids, and pretrained word vectors."""
