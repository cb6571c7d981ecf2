"""From strings to ragged token ids, and word vectors for them."""
