"""Defines the classifier, a calibrated and weighted sum of channels over an encoder, and makes new models.

These are plain torch modules, so that `train` need not import `transformers`, which takes seconds.
"""

from functools import partial

from torch import Tensor, long, nn

from .aggregation import Autoencoder
from .alignment import Alignment
from .channel import Channel, ClassifierHead, init
from .encoder import Encoder
from .losses import ChannelLoss, LossTargets, channel_loss
from .model_config import ModelConfig
from .ngrams import NgramChannel
from .overlap import Overlap
from .pooling import reduce_segments
from .sparse_ngrams import SparseNgramChannel
from .words import whole_words

CHANNELS: dict[str, type[Channel]] = {
    "head": ClassifierHead,
    "ngrams": NgramChannel,
    "lexicon": SparseNgramChannel,
    "overlap": Overlap,
    "alignment": Alignment,
}


class Classifier(nn.Module):
    """Holds the encoder as `swem`, and the config's channels by their names. A channel that it lacks is None."""

    head: ClassifierHead
    ngrams: NgramChannel
    lexicon: SparseNgramChannel
    overlap: Overlap
    alignment: Alignment

    def __init__(self, config: ModelConfig, encoder: Encoder, *base_arguments: object) -> None:
        super().__init__(*base_arguments)
        self.config = config
        self.swem = encoder
        for name in config.channel_names:
            if name not in CHANNELS:
                raise ValueError(f"This model has the unknown channel {name!r}; upgrade lightning-swem.")
        for name, channel_class in CHANNELS.items():
            setattr(self, name, channel_class(config) if name in config.channel_names else None)

    def _active_channels(self) -> list[Channel]:
        return [getattr(self, name) for name in self.config.channel_names]

    def channels(self, ids: Tensor, offsets: Tensor) -> list[Tensor]:
        """Return each channel's `logits`, for ragged ids (tokens,) and offsets (texts + 1,)."""
        tokens = (ids.long(), offsets.long())  # hashes overflow 32 bits
        words = whole_words(self.config, *tokens)
        return [
            channel.logits(self.swem, *(tokens if channel.reads_bytes else words))
            for channel in self._active_channels()
        ]

    def loss_of(self, channels: list[Tensor], targets: LossTargets) -> Tensor:
        """Return the training loss, from each channel's logits."""
        forms = [ChannelLoss(channel.margin, channel.is_hinged) for channel in self._active_channels()]
        return channel_loss(self.config, channels, forms, targets)

    def add_ancestors(self, logits: Tensor) -> Tensor:
        """Return (rows, labels) for a channel's logits, which may go on with those of the config's `ancestors`."""
        labels = self.config.num_labels
        if not self.config.ancestors or logits.shape[1] == labels:
            return logits
        return logits[:, :labels] + self.config.ancestor_weight * self.ancestor_means(logits)

    def ancestor_means(self, logits: Tensor) -> Tensor:
        """Return the mean of each label's ancestors' logits (rows, labels)."""
        columns = self.config.num_labels + logits.new_tensor(self.config.ancestors, dtype=long)  # (labels, levels)
        return logits[:, columns].mean(2)

    def total_logits(self, channels: list[Tensor], ids: Tensor, offsets: Tensor) -> Tensor:
        """Return the model's logits (rows, labels): its channels' weighted sum, calibrated outside training."""
        config = self.config
        channels = list(map(self.add_ancestors, channels))
        if config.shortlist and not self.training:
            channels = [self.lexicon.shortlisted(channels[0])]
        if config.fitted_weights or config.channel_weights:
            channels = [weight * logits for weight, logits in zip(config.channel_factors, channels, strict=True)]
        if config.doubts and not self.training:
            factors = self.shrinkage(ids, offsets)
            channels = [factor.to(logits.dtype) * logits for factor, logits in zip(factors, channels, strict=True)]
            if config.tie_breaks:
                channels.append(channels[0].new_tensor(config.tie_breaks))
        logits = sum(channels[1:], start=channels[0])
        scale = config.target_scale if self.training else config.logit_scale
        bias = config.target_offsets if self.training else config.logit_bias
        logits = logits * scale if bias is None else logits.float() * scale + logits.float().new_tensor(bias)
        if self.training or not config.logit_damping:
            return logits
        lead = logits.amax(1, keepdim=True) - logits.mean(1, keepdim=True)
        return logits / (1 + config.logit_damping * lead)

    def shrinkage(self, ids: Tensor, offsets: Tensor) -> list[Tensor]:
        """Return each channel's OOV shrinkage (rows, 1), which falls to zero where it covers less than half a row."""
        ids = ids.long()
        offsets = offsets.long()
        words, word_offsets = whole_words(self.config, ids, offsets)
        is_known = words != (self.config.unknown_id or 0)
        row_offsets = word_offsets[:: self.config.texts_per_row]
        by_word = (channel.coverage(ids, offsets, is_known).float()[:, None] for channel in self._active_channels())
        return [(2 * reduce_segments(coverage, row_offsets, "mean")).clamp(max=1).square() for coverage in by_word]


Model = Encoder | Classifier


def encoder_of(model: Model) -> Encoder:
    return model.swem if isinstance(model, Classifier) else model


def initialise(config: ModelConfig, module: nn.Module) -> None:
    """Fill the tensors that this part of a new model holds itself."""
    if isinstance(module, nn.Embedding) and config.uses_codebook:
        init.zeros_(module.weight)  # which marks a word that gets no pretrained vector
    elif isinstance(module, nn.Embedding):
        init.uniform_(module.weight, -0.01, 0.01)
    elif isinstance(module, nn.Linear | nn.LSTM):
        for name, tensor in module.named_parameters():
            fill = init.xavier_uniform_ if name.startswith("weight") else init.zeros_
            fill(tensor)
    elif isinstance(module, Channel):
        module.initialise()
    elif isinstance(module, Autoencoder):
        init.zeros_(module.mean)
        init.ones_(module.scale)
        init.zeros_(module.steps)
        if module.weight is not None:
            init.normal_(module.weight, std=0.5 / module.weight.shape[1] ** 0.5)
    elif isinstance(module, Encoder) and config.uses_codebook:
        init.zeros_(module.codebook)
        init.constant_(module.word_clusters, -1)


def new_model(config: ModelConfig, has_head: bool) -> Model:
    """Make and initialise a model. From one seed, it has the same weights as its `PreTrainedModel`."""
    initialise_part = partial(initialise, config)
    encoder = Encoder(config).apply(initialise_part)
    if not has_head:
        return encoder
    classifier = Classifier(config, encoder)
    for channel in classifier.children():
        if channel is not encoder:
            channel.apply(initialise_part)
    return classifier
