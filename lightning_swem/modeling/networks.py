"""The models' layers and arithmetic: an encoder from word vectors to a text's vector, and a classifier over it.

They are plain torch modules, so that `train` need not import `transformers`, which takes seconds.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .aggregation import Autoencoder, aggregate
from .alignment import Alignment
from .channel import Channel
from .compatibility import init
from .compression import PackedTable
from .convolution import Convolution
from .heads import ClassifierHead, dropout
from .lexicon import Lexicon
from .losses import ChannelLoss, LossTargets, channel_loss
from .model_config import ModelConfig
from .ngrams import NgramChannel
from .overlap import Overlap
from .pooling import pool
from .recurrence import Recurrence
from .words import whole_words

CHANNELS: dict[str, type[Channel]] = {
    "head": ClassifierHead,
    "ngrams": NgramChannel,
    "lexicon": Lexicon,
    "overlap": Overlap,
    "alignment": Alignment,
}


def initialise(config: ModelConfig, module: nn.Module) -> None:
    """Fill the tensors that this part of a new model holds itself."""
    if isinstance(module, nn.Embedding) and config.encoder == "vlae":
        init.zeros_(module.weight)  # which marks a word that gets no pretrained vector
    elif isinstance(module, nn.Embedding):
        init.uniform_(module.weight, -0.01, 0.01)
    elif isinstance(module, nn.Linear):
        init.xavier_uniform_(module.weight)
        init.zeros_(module.bias)
    elif isinstance(module, nn.LSTM):
        for name, weight in module.named_parameters():
            init.xavier_uniform_(weight) if name.startswith("weight") else init.zeros_(weight)
    elif isinstance(module, Channel):
        module.initialise()
    elif isinstance(module, Autoencoder):
        init.zeros_(module.mean), init.ones_(module.scale), init.zeros_(module.steps)
        if module.weight is not None:
            init.normal_(module.weight, std=0.5 / module.weight.shape[1] ** 0.5)
    elif isinstance(module, Encoder) and config.encoder == "vlae":
        init.zeros_(module.codebook), init.constant_(module.word_clusters, -1)


class Encoder(nn.Module):
    """From token ids to a vector for each text."""

    # VLAE's alone
    codebook: Tensor  # (clusters, embedding_dim)
    word_clusters: Tensor  # (vocab_size,); -1 for a word without a vector

    def __init__(self, config: ModelConfig, *base_arguments: object) -> None:
        """`base_arguments` are for a subclass's other base, `PreTrainedModel`."""
        super().__init__(*base_arguments)
        self.config = config
        is_vlae, width = config.encoder == "vlae", config.embedding_dim
        frozen = is_vlae or config.embedding_mode == "frozen"
        self.embed_tokens: Any = (
            PackedTable(*config.compression["words"])
            if config.compression
            else nn.Embedding.from_pretrained(torch.empty(config.vocab_size, width), freeze=frozen)
        )
        self.projection = nn.Linear(width, width) if frozen and not is_vlae else None
        self.composition: nn.Module | None = None  # SWEM's pooling has no weights
        if is_vlae:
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
        """(..., embedding_dim) for ids of any shape, before dropout."""
        vectors = self.embed_tokens(ids)
        # `from_pretrained` forgets requires_grad=False, so it is the detach that keeps a loaded table frozen.
        return vectors if self.projection is None else functional.relu(self.projection(vectors.detach()))

    def aggregates(self, ids: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """What VLAE's autoencoder is given: see `aggregate`."""
        table, (ids, offsets) = self.embed_tokens.weight.detach(), whole_words(self.config, ids, offsets)
        return aggregate(table, ids, offsets, self.word_clusters, self.codebook, self.config.pooling)

    def encode(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """(texts, pooled_dim) from ragged ids (tokens,) and offsets (texts + 1,)."""
        if isinstance(self.composition, Autoencoder):
            return self.composition(*self.aggregates(ids, offsets))
        ids, offsets = whole_words(self.config, ids, offsets)
        if self.projection is None:
            return self.compose(self.embed_tokens.weight, ids, offsets)
        words, ids = torch.unique(ids, return_inverse=True)
        return self.compose(self.word_vectors(words), ids, offsets)

    def compose(self, table: Tensor, ids: Tensor, offsets: Tensor) -> Tensor:
        """`encode`, for ids that count the rows of `table` (rows, embedding_dim)."""
        config = self.config
        rate = config.embedding_dropout if self.training else 0
        if self.composition is not None:
            return self.composition(dropout(functional.embedding(ids, table), rate), offsets)
        if rate:
            table = dropout(functional.embedding(ids, table), rate)
            ids = torch.arange(ids.shape[0], device=ids.device)
        return pool(table, ids, offsets, config.pooling, config.window)


class Classifier(nn.Module):
    """The encoder, and the config's channels as attributes by their names. One that the model lacks is None."""

    head: ClassifierHead
    ngrams: NgramChannel
    lexicon: Lexicon
    overlap: Overlap
    alignment: Alignment

    def __init__(self, config: ModelConfig, encoder: Encoder, *base_arguments: object) -> None:
        super().__init__(*base_arguments)
        self.config = config
        self.swem = encoder
        if unknown := [name for name in config.channel_names if name not in CHANNELS]:
            raise ValueError(f"This model has the unknown channel {unknown[0]!r}; upgrade lightning-swem.")
        for name, kind in CHANNELS.items():
            setattr(self, name, kind(config) if name in config.channel_names else None)

    def channels(self, ids: Tensor, offsets: Tensor) -> list[Tensor]:
        """Each channel's logits (rows, labels), from ragged ids (tokens,) and offsets (texts + 1,)."""
        return [channel.logits(self.swem, *texts) for channel, texts in self._read(ids, offsets)]

    def _read(self, ids: Tensor, offsets: Tensor) -> list[tuple[Channel, tuple[Tensor, Tensor]]]:
        """Each channel, with the texts as it takes them."""
        words, channels = (
            whole_words(self.config, ids, offsets),
            [getattr(self, its) for its in self.config.channel_names],
        )
        return [(channel, (ids, offsets) if channel.reads_letters else words) for channel in channels]

    def loss_of(self, channels: list[Tensor], goal: LossTargets) -> Tensor:
        kinds = [getattr(self, name) for name in self.config.channel_names]
        return channel_loss(self.config, channels, [ChannelLoss(kind.margin, kind.is_hinged) for kind in kinds], goal)

    def total_logits(self, channels: list[Tensor], ids: Tensor, offsets: Tensor) -> Tensor:
        """The model's logits (rows, labels): its channels' weighted sum which, outside training, is calibrated."""
        config = self.config
        if config.channel_weights:
            channels = [weight * logits for weight, logits in zip(config.channel_factors, channels, strict=True)]
        if config.doubts and not self.training:
            trusts = [channel.trust(config, *texts) for channel, texts in self._read(ids.long(), offsets.long())]
            channels = [trust.to(logits.dtype) * logits for trust, logits in zip(trusts, channels, strict=True)]
            channels += [channels[0].new_tensor(config.tie_breaks)] if config.tie_breaks else []
        logits = sum(channels[1:], start=channels[0])
        scale = config.target_scale if self.training else config.logit_scale
        bias = config.target_offsets if self.training else config.logit_bias
        logits = logits * scale if bias is None else logits.float() * scale + logits.float().new_tensor(bias)
        if self.training or not config.logit_damping:
            return logits
        return logits / (1 + config.logit_damping * (logits.amax(1, keepdim=True) - logits.mean(1, keepdim=True)))


Model = Encoder | Classifier


def encoder_of(model: Model) -> Encoder:
    return model.swem if isinstance(model, Classifier) else model


def new_model(config: ModelConfig, has_head: bool) -> Model:
    """An initialised model. From one seed, it has the same weights as its `PreTrainedModel`."""
    initialise_part = partial(initialise, config)
    encoder = Encoder(config).apply(initialise_part)
    if not has_head:
        return encoder
    classifier = Classifier(config, encoder)
    for channel in classifier.children():
        if channel is not encoder:
            channel.apply(initialise_part)
    return classifier
