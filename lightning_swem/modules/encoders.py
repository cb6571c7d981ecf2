"""The modules of SWEM, the CNN and the LSTM. Each spells out its arguments, for `help` and for LightningCLI."""

from collections.abc import Sequence
from typing import Any

from lightning_swem.config.defaults import CNN, LSTM, SWEM
from lightning_swem.modules.module import UNSAVED_ARGUMENTS, TextModule
from lightning_swem.modules.vlae import VLAEModule


class SWEMModule(TextModule):
    """A text classifier that pools word vectors, with a linear model of runs of words and letters beside them.

    It takes its vocabulary and labels from a `TextDataModule` when `fit` starts, or else from its arguments.

    Args:
        pooling: "aver", "max", "concat" (both) or "hier" (the maximum over the means of `window` neighbouring words).
        vectors: A GloVe, word2vec or fastText vector file, an alias such as "glove-840b", or "word2vec" to train
            them on your own texts. A model's Hub id or folder brings its tokenizer too. By default none.
        tokenizer: A Hugging Face tokenizer, its path or Hub id, or a `TextDataModule`'s.
        vocab_size: The number of ids, for data that you tokenize yourself.
        labels: The classes, in the order of the logits.
        num_labels: The number of classes, if they have no names.
        positive_label: The class to report F1 for, and to rank the rows of a group by.
        task: "classification", "multi-label" or "regression". By default the data's, or else the first.
        class_weights: How much each class counts in the loss: "none", "balanced", a dict by label, or a list in their
            order. By default none, but if one class has over 90% of the rows, the others count for more.
        embedding_dim: Numbers in a word vector. By default those of `vectors`, or 64, or 32 on ample data.
        embedding_mode: "finetune" trains the word vectors; "frozen" trains a ReLU layer over each word instead.
            By default the first, but pretrained vectors are frozen if a `TextDataModule` brings a small corpus.
        embedding_dropout: Dropout on the word vectors.
        window: Words in a run, under "hier".
        head_width: Hidden units in the head; 0 makes it linear. By default 64 to 1024, by the task and the data.
        head_dropout: Dropout before the head's last layer.
        ngram_order: The longest run of tokens that gets weights of its own; 0 turns those off.
        ngram_buckets: Rows of a table to hash those runs into. By default they join the runs of letters, or else it
            grows with the vocabulary.
        char_ngrams: The shortest and longest runs of letters that get weights, or "none". By default (1, 5) if there
            are runs of tokens and a `TextDataModule` brings the labels, unless its texts are many and long, or in
            a script without spaces.
        optimizer: "adagrad" trains the two tables by row-wise Adagrad and the rest by Adam, at rates that fall linearly
            to zero. "adam" is the paper's: Adam everywhere (on the touched rows), at a constant `learning_rate`.
        learning_rate: Adam's rate.
        embedding_learning_rate: Adagrad's rate for the word table. By default 0.03, or 0.1 under multi-label.
        ngram_learning_rate: Adagrad's rate for the runs. By default 0.33 or, in a table, 0.5, or 0.3 under multi-label.
    """

    def __init__(
        self,
        pooling: str = SWEM.pooling,
        *,
        vectors: Any = None,
        tokenizer: Any = None,
        vocab_size: int | None = None,
        labels: Sequence[Any] | None = None,
        num_labels: int | None = None,
        positive_label: str | int | None = None,
        task: str | None = None,
        class_weights: Any = None,
        embedding_dim: int | None = None,
        embedding_mode: str | None = None,
        embedding_dropout: float = SWEM.embedding_dropout,
        window: int = SWEM.window,
        head_width: int | None = None,
        head_dropout: float = SWEM.head_dropout,
        ngram_order: int = SWEM.ngram_order,
        ngram_buckets: int | None = None,
        char_ngrams: Sequence[int] | str | None = None,
        optimizer: str = SWEM.optimizer,
        learning_rate: float = SWEM.learning_rate,
        embedding_learning_rate: float | None = None,
        ngram_learning_rate: float | None = None,
    ) -> None:
        super().__init__("swem", locals())
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)


class CNNModule(TextModule):
    """A text classifier with one layer of filters over the word vectors, and each filter's maximum over the text.

    Its other arguments are those of `SWEMModule`, but the n-gram channel is off by default.

    Args:
        filter_widths: The numbers of words that filters span.
        filters: Filters of each width.
    """

    def __init__(
        self,
        filter_widths: Sequence[int] = CNN.filter_widths,
        *,
        filters: int = CNN.filters,
        vectors: Any = None,
        tokenizer: Any = None,
        vocab_size: int | None = None,
        labels: Sequence[Any] | None = None,
        num_labels: int | None = None,
        positive_label: str | int | None = None,
        task: str | None = None,
        class_weights: Any = None,
        embedding_dim: int | None = None,
        embedding_mode: str | None = CNN.embedding_mode,
        embedding_dropout: float = CNN.embedding_dropout,
        head_width: int | None = CNN.head_width,
        head_dropout: float = CNN.head_dropout,
        ngram_order: int = CNN.ngram_order,
        ngram_buckets: int | None = None,
        optimizer: str = CNN.optimizer,
        learning_rate: float = CNN.learning_rate,
        embedding_learning_rate: float | None = CNN.embedding_learning_rate,
        ngram_learning_rate: float | None = CNN.ngram_learning_rate,
    ) -> None:
        super().__init__("cnn", locals())
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)


class LSTMModule(TextModule):
    """A text classifier with a one-layer LSTM over the word vectors.

    Its other arguments are those of `SWEMModule`, but by default the n-gram channel is off and the rates are higher.

    Args:
        pooling: "last" takes each direction's final state, and "mean" the mean of its states.
        state_dim: Numbers in the state, in each direction.
        bidirectional: Whether a second LSTM reads the text backwards.
    """

    def __init__(
        self,
        pooling: str = LSTM.pooling,
        *,
        state_dim: int = LSTM.state_dim,
        bidirectional: bool = LSTM.bidirectional,
        vectors: Any = None,
        tokenizer: Any = None,
        vocab_size: int | None = None,
        labels: Sequence[Any] | None = None,
        num_labels: int | None = None,
        positive_label: str | int | None = None,
        task: str | None = None,
        class_weights: Any = None,
        embedding_dim: int | None = None,
        embedding_mode: str | None = LSTM.embedding_mode,
        embedding_dropout: float = LSTM.embedding_dropout,
        head_width: int | None = LSTM.head_width,
        head_dropout: float = LSTM.head_dropout,
        ngram_order: int = LSTM.ngram_order,
        ngram_buckets: int | None = None,
        optimizer: str = LSTM.optimizer,
        learning_rate: float = LSTM.learning_rate,
        embedding_learning_rate: float | None = LSTM.embedding_learning_rate,
        ngram_learning_rate: float | None = LSTM.ngram_learning_rate,
    ) -> None:
        super().__init__("lstm", locals())
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)


MODULES: dict[str, Any] = {"swem": SWEMModule, "vlae": VLAEModule, "cnn": CNNModule, "lstm": LSTMModule}
