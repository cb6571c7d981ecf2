"""The module of each encoder. Each spells out its arguments, for `help` and for LightningCLI."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor
from torchmetrics import Metric

from lightning_swem.config.defaults import CNN, LSTM, SWEM, VLAE
from lightning_swem.core.errors import InputError
from lightning_swem.inference.explanation import typical_words
from lightning_swem.modules.base import UNSAVED_ARGUMENTS
from lightning_swem.modules.module import TextModule
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.training import fused
from lightning_swem.training.state import to_numpy


class SWEMModule(TextModule):
    """A text classifier that pools word vectors, with a linear model of word and character n-grams beside them.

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
        embedding_dim: The word vectors' dimensions. By default those of `vectors`, or 64, or 32 on ample data.
        embedding_mode: "finetune" trains the word vectors; "frozen" trains a ReLU layer over each word instead.
            By default the first, but pretrained vectors are frozen if a `TextDataModule` brings a small corpus.
        embedding_dropout: Dropout on the word vectors.
        window: The window of "hier" pooling, in words.
        head_width: Hidden units in the head; 0 makes it linear. By default 64 to 1024, by the task and the data.
        head_dropout: Dropout before the head's last layer.
        ngram_order: The longest word n-gram; 0 turns them off.
        ngram_buckets: Rows of a table to hash the word n-grams into. By default they are in the sparse n-gram
            channel, or else the table grows with the vocabulary.
        char_ngrams: The shortest and longest character n-grams, or "none". By default (1, 5) if there
            are word n-grams and a `TextDataModule` brings the labels, unless its texts are many and long, or in
            a script without spaces.
        optimizer: "adagrad" trains the two tables by row-wise Adagrad and the rest by Adam, at learning rates that fall
            linearly to zero. "adam" is the paper's: Adam everywhere (on the touched rows), at a constant rate.
        learning_rate: Adam's rate.
        embedding_learning_rate: Adagrad's rate for the word table. By default 0.03, or 0.1 under multi-label.
        ngram_learning_rate: Adagrad's rate for the n-grams. By default 0.33, or in a table 0.5 (multi-label: 0.3).
        metrics: torchmetrics metrics by name, which are logged as `val_NAME` and `test_NAME`. They get what
            `predict_step` gives and the labels; a binary one gets the positive class's probability.
    """

    def __init__(
        self,
        pooling: str = SWEM.pooling,
        *,
        vectors: object = None,
        tokenizer: object = None,
        vocab_size: int | None = None,
        labels: Sequence[object] | None = None,
        num_labels: int | None = None,
        positive_label: str | int | None = None,
        task: str | None = None,
        class_weights: object = None,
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
        metrics: Mapping[str, Metric] | None = None,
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
        vectors: object = None,
        tokenizer: object = None,
        vocab_size: int | None = None,
        labels: Sequence[object] | None = None,
        num_labels: int | None = None,
        positive_label: str | int | None = None,
        task: str | None = None,
        class_weights: object = None,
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
        metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        super().__init__("cnn", locals())
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)


class LSTMModule(TextModule):
    """A text classifier with a one-layer LSTM over the word vectors.

    Its other arguments are those of `SWEMModule`, but by default the n-gram channel is off and the learning rates
    are higher.

    Args:
        pooling: "last" takes each direction's final state, and "mean" the mean of its states.
        state_dim: The hidden size, in each direction.
        bidirectional: Whether a second LSTM reads the text backwards.
    """

    def __init__(
        self,
        pooling: str = LSTM.pooling,
        *,
        state_dim: int = LSTM.state_dim,
        bidirectional: bool = LSTM.bidirectional,
        vectors: object = None,
        tokenizer: object = None,
        vocab_size: int | None = None,
        labels: Sequence[object] | None = None,
        num_labels: int | None = None,
        positive_label: str | int | None = None,
        task: str | None = None,
        class_weights: object = None,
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
        metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        super().__init__("lstm", locals())
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)


class VLAEModule(TextModule):
    """A text classifier that averages frozen word vectors within clusters, and compresses the averages.

    One `Trainer.fit` clusters the words, trains the autoencoder on labelled and unlabeled texts, and then the head. On
    data with no labels it trains the autoencoder alone, for all its epochs, and gives a document embedder.

    Its other arguments are those of `SWEMModule`, but the n-gram channel is off by default.

    Args:
        clusters: The paper's k. By default 16, or those of `codebook`.
        code_size: The paper's m: a text's vector is as wide as this many word vectors, from 1 to 4. By default 3, or
            less than `clusters`. 0 leaves out the autoencoder, so that with one cluster it is plain averaging.
        vectors: Needed. As for `SWEMModule`, or "word2vec" to train them on your own texts.
        pooling: The paper's "mean" of a text's words in a cluster, or that mean's "residual" from the centre; or the
            mean "weighted" by the root of the cluster's share of the text.
        clustering: "kmeans" (mini-batch) or "hierarchical" (Ward's, on 10,000 words at most).
        cluster_distance: "cosine" (the default) or "euclidean".
        codebook_words: How many of the commonest words are clustered. The others join their nearest centre.
        codebook: A VLAE model's folder or Hub id, whose centres to use rather than fit new ones.
        autoencoder_steps: Updates of the autoencoder, on 256 texts each, before the head is trained.
        finetune_encoder: Whether the labels also train the autoencoder's encoder, beside the head.
        head_layers: Hidden layers in the head.
    """

    def __init__(
        self,
        clusters: int | None = None,
        code_size: int | None = None,
        *,
        vectors: object = None,
        pooling: str = VLAE.pooling,
        clustering: str = VLAE.clustering,
        cluster_distance: str | None = None,
        codebook_words: int = VLAE.codebook_words,
        codebook: object = None,
        autoencoder_steps: int = VLAE.autoencoder_steps,
        finetune_encoder: bool = VLAE.finetune_encoder,
        tokenizer: object = None,
        vocab_size: int | None = None,
        labels: Sequence[object] | None = None,
        num_labels: int | None = None,
        positive_label: str | int | None = None,
        task: str | None = None,
        class_weights: object = None,
        embedding_dim: int | None = None,
        head_width: int | None = VLAE.head_width,
        head_layers: int = VLAE.head_layers,
        head_dropout: float = VLAE.head_dropout,
        ngram_order: int = VLAE.ngram_order,
        ngram_buckets: int | None = None,
        optimizer: str = VLAE.optimizer,
        learning_rate: float = VLAE.learning_rate,
        ngram_learning_rate: float | None = VLAE.ngram_learning_rate,
        metrics: Mapping[str, Metric] | None = None,
    ) -> None:
        super().__init__("vlae", locals())
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)

    def typical_words(self, count: int = 10) -> list[list[str]]:
        """Return, for each cluster, common words that lie near its centre."""
        encoder = self._ready_encoder()
        if self.tokenizer is None:
            raise InputError("The module has no tokenizer, so it does not know its words.")
        table, word_clusters, codebook = map(
            to_numpy, (encoder.embed_tokens.weight, encoder.word_clusters, encoder.codebook)
        )
        return typical_words(self.tokenizer.words, table, word_clusters, codebook, count)

    def training_step(self, batch: object, batch_idx: int) -> Tensor:
        if not self.is_embedder:
            return super().training_step(batch, batch_idx)
        _, labels = self.training_state.unpack(batch)
        if labels is not None:  # they would be ignored unnoticed
            raise InputError("The batch has labels, but the module has no head; pass num_labels or labels.")
        losses = self._reconstruction_losses(batch)
        self.model.composition.steps += 1
        return self._finish_step(losses.sum() / max(len(losses), 1), batch)

    def predict_step(self, batch: object, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Return probabilities (texts, labels) or, from an embedder, the texts' vectors (texts, feature_dim)."""
        if not self.is_embedder:
            return super().predict_step(batch, batch_idx, dataloader_idx)
        texts, _ = self.training_state.unpack(batch)
        return self.encode(**texts).float()

    def _score_batch(self, batch: object, batch_idx: int, in_parts: bool) -> tuple[ScoredRows, np.ndarray | None]:
        if not self.is_embedder:
            return super()._score_batch(batch, batch_idx, in_parts)
        losses = to_numpy(self._reconstruction_losses(batch))
        return ScoredRows(losses, losses, np.ones(len(losses)), np.arange(len(losses))), None

    def _reconstruction_losses(self, batch: object) -> Tensor:
        """Return each text's loss (texts,)."""
        encoder = self._ready_encoder()
        self._prepare_tables()
        texts, _ = self.training_state.unpack(batch)
        aggregates = fused.aggregates(encoder, *self.training_state.ragged(texts))
        return self.model.composition.reconstruction_loss(*aggregates)


MODULES: dict[str, type[TextModule]] = {"swem": SWEMModule, "vlae": VLAEModule, "cnn": CNNModule, "lstm": LSTMModule}
