"""Tokenizers and word vectors that come from elsewhere: a file, the Hub, another model, or word2vec."""
