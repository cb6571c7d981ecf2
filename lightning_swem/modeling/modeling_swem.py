"""Wraps the models of `encoder.py` and `networks.py` as `transformers` models."""

import os
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPooling, SequenceClassifierOutput

from .configuration_swem import SWEMConfig
from .encoder import Encoder
from .losses import LossTargets
from .model_config import SENTENCE_FILES, ModelConfig
from .networks import CHANNELS, Classifier, initialise
from .pairs import unpad_pairs
from .pooling import unpad
from .records import Template  # noqa: F401, since transformers 4 copies only the files that this one names


class SWEMPreTrainedModel(PreTrainedModel):
    config: SWEMConfig
    config_class = SWEMConfig
    base_model_prefix = "swem"

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, *arguments: Any, **options: Any
    ) -> None:
        """Save as `transformers` does, with the files that sentence-transformers needs to give the same vector."""
        if is_main_process and not Path(save_directory).is_file():
            Path(save_directory).mkdir(parents=True, exist_ok=True)
            for name, content in SENTENCE_FILES.items():
                Path(save_directory, name).write_bytes(content)
        super().save_pretrained(save_directory, is_main_process, *arguments, **options)

    def _init_weights(self, module: nn.Module) -> None:
        initialise(self.config, module)


class SWEMModel(Encoder, SWEMPreTrainedModel):  # type: ignore[misc]
    """Gives each text a vector, as `pooler_output`."""

    _keys_to_ignore_on_load_unexpected = [rf"^{name}\." for name in CHANNELS]  # noqa: RUF012

    def __init__(self, config: SWEMConfig) -> None:
        super().__init__(config, config)
        self.post_init()

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, return_dict: bool | None = None, **unused: object
    ) -> BaseModelOutputWithPooling | tuple[Tensor, ...]:
        """Return `last_hidden_state` (texts, length, embedding_dim) and `pooler_output` (texts, pooled_dim)."""
        pooled = self.encode(*unpad(input_ids, attention_mask))
        fields: dict = {"last_hidden_state": self.word_vectors(input_ids.long()), "pooler_output": pooled}
        output = BaseModelOutputWithPooling(**fields)
        return output.to_tuple() if return_dict is False else output


class SWEMForSequenceClassification(Classifier, SWEMPreTrainedModel):  # type: ignore[misc]
    """Gives each text, or each pair, its `logits`."""

    accepts_loss_kwargs = False  # tells `transformers.Trainer` that the loss is a plain mean over the batch

    def __init__(self, config: SWEMConfig) -> None:
        super().__init__(config, SWEMModel(config), config)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **unused: object,
    ) -> SequenceClassifierOutput | tuple[Tensor, ...]:
        """Return `logits` (rows, labels) for padded ids (rows, length), and the `loss` if given `labels`."""
        if self.config.pair_features:
            texts = unpad_pairs(input_ids, attention_mask, token_type_ids)
        else:
            texts = unpad(input_ids, attention_mask)
        channels = self.channels(*texts)
        loss = None if labels is None else self.loss_of(channels, LossTargets(labels))
        fields: dict = {"loss": loss, "logits": self.total_logits(channels, *texts)}
        output = SequenceClassifierOutput(**fields)
        return output.to_tuple() if return_dict is False else output


def new_pretrained_model(config: ModelConfig, has_head: bool) -> SWEMModel | SWEMForSequenceClassification:
    """Make the model of `new_model` as a `PreTrainedModel`."""
    model_class = SWEMForSequenceClassification if has_head else SWEMModel
    return model_class(SWEMConfig(**config.saved_values()))
