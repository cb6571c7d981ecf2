"""fastText's Python calls for classification, after `import lightning_swem.fasttext as fasttext`."""

from lightning_swem.fasttext import FastText
from lightning_swem.fasttext.FastText import BOW, EOS, EOW, load_model, tokenize, train_supervised, train_unsupervised

__all__ = ["BOW", "EOS", "EOW", "FastText", "load_model", "tokenize", "train_supervised", "train_unsupervised"]
