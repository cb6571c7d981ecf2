"""SWEM as `transformers` models: an encoder that pools word vectors, and a classifier over it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import BaseModelOutputWithPooling, SequenceClassifierOutput

from .configuration_swem import SWEMConfig
from .heads import ClassifierHead, channel_loss, total_logits
from .ngrams import NgramChannel
from .pooling import pool, unpad


class SWEMPreTrainedModel(PreTrainedModel):
    config: SWEMConfig
    config_class = SWEMConfig
    base_model_prefix = "swem"

    def _init_weights(self, module: nn.Module) -> None:
        # Unlike torch's own, these functions leave alone the weights that `from_pretrained` has loaded.
        if isinstance(module, nn.Embedding):
            init.uniform_(module.weight, -0.01, 0.01)
        elif isinstance(module, nn.Linear):
            init.xavier_uniform_(module.weight)
            init.zeros_(module.bias)
        elif isinstance(module, NgramChannel):
            init.zeros_(module.weight)


class SWEMModel(SWEMPreTrainedModel):
    """Gives each text a vector, as `pooler_output`."""

    _keys_to_ignore_on_load_unexpected = [r"^head\.", r"^ngrams\."]  # noqa: RUF012

    def __init__(self, config: SWEMConfig) -> None:
        super().__init__(config)
        frozen, width = config.embedding_mode == "frozen", config.embedding_dim
        self.embed_tokens = nn.Embedding.from_pretrained(torch.empty(config.vocab_size, width), freeze=frozen)
        self.projection = nn.Linear(width, width) if frozen else None
        self.post_init()

    def word_vectors(self, ids: Tensor) -> Tensor:
        """(..., embedding_dim) for ids of any shape, before dropout."""
        vectors = self.embed_tokens(ids)
        # `from_pretrained` forgets requires_grad=False, so it is the detach that keeps a loaded table frozen.
        return vectors if self.projection is None else functional.relu(self.projection(vectors.detach()))

    def encode(self, ids: Tensor, offsets: Tensor) -> Tensor:
        """(texts, pooled_dim) from ragged ids (tokens,) and offsets (texts + 1,)."""
        config, table = self.config, self.embed_tokens.weight
        if self.projection is not None:
            words, ids = torch.unique(ids, return_inverse=True)
            table = self.word_vectors(words)
        if self.training and config.embedding_dropout:
            table = functional.dropout(functional.embedding(ids, table), config.embedding_dropout)
            ids = torch.arange(ids.shape[0], device=ids.device)
        return pool(table, ids, offsets, config.pooling, config.window)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, return_dict: bool | None = None, **unused: Any
    ) -> BaseModelOutputWithPooling | tuple[Tensor, ...]:
        """`last_hidden_state` (texts, length, embedding_dim) and `pooler_output` (texts, pooled_dim)."""
        pooled = self.encode(*unpad(input_ids, attention_mask))
        fields: dict[str, Any] = {"last_hidden_state": self.word_vectors(input_ids.long()), "pooler_output": pooled}
        output = BaseModelOutputWithPooling(**fields)
        return output.to_tuple() if return_dict is False else output


class SWEMForSequenceClassification(SWEMPreTrainedModel):
    """A head over the text's vector and, unless `ngram_order` is 0, an n-gram channel beside it."""

    accepts_loss_kwargs = False  # tells `transformers.Trainer` that the loss is a plain mean over the batch

    def __init__(self, config: SWEMConfig) -> None:
        super().__init__(config)
        self.swem = SWEMModel(config)
        labels = len(config.id2label or ())
        self.head = ClassifierHead(config.pooled_dim, config.head_width, labels, config.head_dropout)
        self.ngrams = NgramChannel(config.ngram_order, config.ngram_buckets, labels) if config.ngram_order else None
        self.post_init()

    def channels(self, ids: Tensor, offsets: Tensor) -> list[Tensor]:
        """Each channel's logits (texts, labels), from ragged ids (tokens,) and offsets (texts + 1,)."""
        pooled = self.head(self.swem.encode(ids, offsets))
        return [pooled] if self.ngrams is None else [pooled, self.ngrams(ids, offsets)]

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **unused: Any,
    ) -> SequenceClassifierOutput | tuple[Tensor, ...]:
        """`logits` (texts, labels) from padded ids (texts, length), and the `loss` if given class indices (texts,)."""
        channels = self.channels(*unpad(input_ids, attention_mask))
        loss = None if labels is None else channel_loss(channels, labels)
        fields: dict[str, Any] = {"loss": loss, "logits": total_logits(channels)}
        output = SequenceClassifierOutput(**fields)
        return output.to_tuple() if return_dict is False else output
