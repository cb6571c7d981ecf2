"""Defines the encoder, which looks up a text's word vectors and composes them into one vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from .aggregation import Autoencoder, aggregate
from .convolution import Convolution
from .model_config import CENTRES, ModelConfig
from .pooling import indices_of, pool
from .recurrence import Recurrence
from .words import whole_words


def uniform_dropout(values: Tensor, probability: float) -> Tensor:
    """Apply dropout by uniform draws, which on a CPU take a third of the time of torch's Bernoulli draws."""
    if not 0 < probability < 1:
        return functional.dropout(values, probability)
    factors = torch.rand_like(values, dtype=torch.float32).ge_(probability).div_(1 - probability)
    return values * factors.to(values.dtype)


class QuantisedTable(nn.Module):
    """Stands in for a table (rows, width) of a compressed model. It is decoded when first used, and does not train.

    Only some rows are kept, and the others are zero. A kept row is product-quantised: it is cut into `groups` equal
    parts, the last padded with zeros, and each part is one of its group's centres.
    """

    kept: Tensor  # (rows / 8,) uint8: a bit for each row, the lowest first
    codes: Tensor  # (kept rows, groups) uint8

    def __init__(self, rows: int, width: int, kept_rows: int, groups: int) -> None:
        super().__init__()
        self.num_embeddings = rows
        self.embedding_dim = width
        self.register_buffer("kept", torch.zeros(-(-rows // 8), dtype=torch.uint8))
        self.register_buffer("codes", torch.zeros(kept_rows, groups, dtype=torch.uint8))
        # Not a buffer, because transformers asks a model's first parameter for its device, and there may be no other.
        self.centres = nn.Parameter(torch.zeros(groups, CENTRES, -(-width // groups)), requires_grad=False)
        self._source: tuple = ()  # identifies the centres from which `_table` was decoded

    @property
    def weight(self) -> Tensor:
        source = (self.centres.device, self.centres.dtype, self.centres.data_ptr())  # which `to` changes
        if self._source != source:
            with torch.inference_mode(False), torch.no_grad():  # or it could not be used in training afterwards
                bits = self.kept[:, None] >> torch.arange(8, device=self.kept.device) & 1
                is_kept = bits.flatten()[: self.num_embeddings].bool()
                parts = self.centres[indices_of(self.centres), self.codes.long()]
                table = parts.new_zeros(self.num_embeddings, self.embedding_dim)
                table[is_kept] = parts.flatten(1)[:, : self.embedding_dim]
            self._table = table
            self._source = source
        return self._table

    def forward(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.weight)


class Encoder(nn.Module):
    """Turns token ids into a vector for each text."""

    embed_tokens: nn.Embedding | QuantisedTable
    # These two exist only if the config `uses_codebook`.
    codebook: Tensor  # (clusters, embedding_dim)
    word_clusters: Tensor  # (vocab_size,); -1 for a word without a vector

    def __init__(self, config: ModelConfig, *base_arguments: object) -> None:
        """`base_arguments` are for a subclass's other base, `PreTrainedModel`."""
        super().__init__(*base_arguments)
        self.config = config
        width = config.embedding_dim
        if config.compression:
            self.embed_tokens = QuantisedTable(*config.compression["words"])
        else:
            table = torch.empty(config.vocab_size, width)
            self.embed_tokens = nn.Embedding.from_pretrained(
                table, freeze=config.uses_codebook or config.has_projection
            )
        self.projection = nn.Linear(width, width) if config.has_projection else None
        self.composition: nn.Module | None = None  # SWEM's pooling has no weights
        if config.uses_codebook:
            self.register_buffer("codebook", torch.zeros(config.clusters, width))
            self.register_buffer("word_clusters", torch.full((config.vocab_size,), -1, dtype=torch.int32))
            self.composition = Autoencoder(config.clusters * width, config.code_size * width)
        elif config.encoder == "cnn":
            self.composition = Convolution(width, config.filter_widths or (), config.filters)
        elif config.encoder == "lstm":
            self.composition = Recurrence(width, config.state_dim, config.bidirectional, config.pooling)
        elif config.encoder != "swem":
            raise ValueError(f"This model has the unknown encoder {config.encoder!r}; upgrade lightning-swem.")

    @property
    def autoencoder_weight(self) -> Tensor | None:
        return self.composition.weight if isinstance(self.composition, Autoencoder) else None

    def word_vectors(self, ids: Tensor) -> Tensor:
        """Return (..., embedding_dim) for ids of any shape, before dropout."""
        vectors = self.embed_tokens(ids)
        # `from_pretrained` forgets requires_grad=False, so it is the detach that keeps a loaded table frozen.
        return vectors if self.projection is None else self.projection(vectors.detach()).relu()

    def aggregates(self, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs of VLAE's autoencoder: see `aggregate`."""
        table = self.embed_tokens.weight.detach()
        ids, offsets = whole_words(self.config, ids, offsets)
        return aggregate(table, ids, offsets, self.word_clusters, self.codebook, self.config.pooling)

    def encode(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """Return (texts, pooled_dim) for ragged ids (tokens,) and offsets (texts + 1,)."""
        if isinstance(self.composition, Autoencoder):
            return self.composition(*self.aggregates(ids, offsets))
        ids, offsets = whole_words(self.config, ids, offsets)
        if self.projection is None:
            return self.compose(self.embed_tokens.weight, ids, offsets)
        words, slots = torch.unique(ids, return_inverse=True)
        return self.compose(self.word_vectors(words), slots, offsets)

    def compose(self, table: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
        """Do the rest of `encode`, for ids that index the word vectors in `table` (rows, embedding_dim)."""
        config = self.config
        dropout = config.embedding_dropout if self.training else 0
        if self.composition is None and not dropout:
            return pool(table, ids, offsets, config.pooling, config.window)
        vectors = uniform_dropout(functional.embedding(ids, table), dropout)
        if self.composition is None:
            return pool(vectors, indices_of(ids), offsets, config.pooling, config.window)
        return self.composition(vectors, offsets)
