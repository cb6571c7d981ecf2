"""The LightningModule of VLAE."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lightning_swem.config.defaults import VLAE
from lightning_swem.core.errors import InputError
from lightning_swem.inference.clusters import typical_words
from lightning_swem.modules.module import UNSAVED_ARGUMENTS, TextModule
from lightning_swem.training import fused
from lightning_swem.training.builder import classifier_of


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
        finetune_encoder: Whether the labels go on to train the autoencoder's encoder, beside the head.
        head_layers: Hidden layers in the head.
    """

    def __init__(
        self,
        clusters: int | None = None,
        code_size: int | None = None,
        *,
        vectors: Any = None,
        pooling: str = VLAE.pooling,
        clustering: str = VLAE.clustering,
        cluster_distance: str | None = None,
        codebook_words: int = VLAE.codebook_words,
        codebook: Any = None,
        autoencoder_steps: int = VLAE.autoencoder_steps,
        finetune_encoder: bool = VLAE.finetune_encoder,
        tokenizer: Any = None,
        vocab_size: int | None = None,
        labels: Sequence[Any] | None = None,
        num_labels: int | None = None,
        positive_label: str | int | None = None,
        task: str | None = None,
        class_weights: Any = None,
        embedding_dim: int | None = None,
        head_width: int | None = VLAE.head_width,
        head_layers: int = VLAE.head_layers,
        head_dropout: float = VLAE.head_dropout,
        ngram_order: int = VLAE.ngram_order,
        ngram_buckets: int | None = None,
        optimizer: str = VLAE.optimizer,
        learning_rate: float = VLAE.learning_rate,
        ngram_learning_rate: float | None = VLAE.ngram_learning_rate,
    ) -> None:
        super().__init__("vlae", locals())
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)

    def typical_words(self, count: int = 10) -> list[list[str]]:
        """For each cluster, common words that lie near its centre."""
        encoder = self._fitted_encoder()
        if self.tokenizer is None:
            raise InputError("The module has no tokenizer, so it does not know its words.")
        arrays = (encoder.embed_tokens.weight.detach().float(), encoder.word_clusters, encoder.codebook.float())
        table, word_clusters, codebook = (array.cpu().numpy() for array in arrays)
        return typical_words(self.tokenizer.words, table, word_clusters, codebook, count)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        if not self.is_embedder:
            return super().training_step(batch, batch_idx)
        if self._unpack(batch)[1] is not None:
            classifier_of(self.model)  # labels would be ignored unnoticed; this names what is missing
        losses = self._reconstruction_losses(batch)
        self.model.composition.steps += 1
        return self._checked_loss(losses.sum() / max(len(losses), 1), batch, len(losses))

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """Probabilities (texts, labels) or, from an embedder, the texts' vectors (texts, feature_dim)."""
        if self.is_embedder:
            return self.encode(**self._unpack(batch)[0]).float()
        return super().predict_step(batch, batch_idx, dataloader_idx)

    def _reconstruction_losses(self, batch: Any) -> Tensor:
        encoder = self._fitted_encoder()
        self._ready_tables()
        aggregates = fused.aggregates(encoder, *self._ragged(self._unpack(batch)[0]))
        return encoder.composition.reconstruction_loss(*aggregates)

    def _score(self, batch: Any, dataloader: int) -> None:
        if self.is_embedder:
            self._this_pass().add_losses(dataloader, self._reconstruction_losses(batch))
        else:
            super()._score(batch, dataloader)
