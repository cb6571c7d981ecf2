"""The LightningModule for pairs of texts."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Self

from torch import Tensor

from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.options import check_options, pair_features
from lightning_swem.modules.base import UNSAVED_ARGUMENTS
from lightning_swem.modules.encoders import MODULES
from lightning_swem.modules.module import TextModule
from lightning_swem.training.builder import encoder_options

# A module that has its weights already does not lend these.
_TASK_OPTIONS = ("labels", "num_labels", "positive_label", "task", "class_weights")


class PairMatchingModule(TextModule):
    """Classifies pairs of texts: one encoder gives their vectors u and v, and the head sees features of the two.

    Args:
        encoder: "swem", "vlae", "cnn" or "lstm", or such a module. A module lends its options and, if it has them
            already, its tokenizer and a copy of its encoder's weights.
        features: Some of "u", "v", "difference" (u - v), "sum", "product" and "distance" (|u - v|). "ordered" is the
            SWEM authors' u, v, product and difference. "symmetric" is sum, product and distance, under which swapping
            the texts changes nothing.
        **options: Any argument of the encoder's module, such as `pooling`, `vectors` or `positive_label`.
    """

    is_paired = True

    def __init__(self, encoder: object = "swem", features: str | Sequence[str] = "ordered", **options: Any) -> None:
        features = pair_features(features)
        base = None
        if isinstance(encoder, TextModule):
            options = _borrowed_options(encoder, options)
            base = encoder.model and copy.deepcopy(encoder.model.base_model).train()
            encoder = encoder.training_state.builder.options.encoder
        if not isinstance(encoder, str):
            raise InputError(f"encoder must be {', '.join(MODULES)} or such a module, not {listing([encoder])}.")
        check_options({"encoder": encoder})
        defaults = _default_arguments(encoder)
        unknown = [name for name in options if name not in defaults]
        if unknown:
            raise InputError(f"The {encoder} encoder has no option {listing(unknown)}.")
        super().__init__(encoder, defaults | options | {"pair_features": features}, base)
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)  # as they are now: plain values, with no module among them

    @classmethod
    def from_options(cls, options: Mapping[str, Any], given: Mapping[str, object]) -> Self:
        names = _default_arguments(options["encoder"]).keys() | given.keys() - {"pair_features"}
        arguments = {name: value for name, value in options.items() if name in names}
        return cls(options["encoder"], options.get("pair_features", "ordered"), **arguments)

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        """Return logits (pairs, labels), from a tokenizer's padded pairs, or from flat ids and their `offsets`."""
        texts = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids}
        return self._logits(texts | {"offsets": offsets})


def _default_arguments(encoder: str) -> dict[str, object]:
    return {name: parameter.default for name, parameter in inspect.signature(MODULES[encoder]).parameters.items()}


def _borrowed_options(lender: TextModule, given: dict[str, object]) -> dict[str, object]:
    """Return the options of a module that serves as the encoder, under those that are `given`."""
    builder = lender.training_state.builder
    options = dict(lender._arguments)
    fixed = {"tokenizer": builder.tokenizer, "vectors": builder.vectors, "codebook": builder.codebook}
    if lender.model is not None:
        options |= dict.fromkeys(_TASK_OPTIONS)
        fixed |= {"vocab_size": lender.model.config.vocab_size, **encoder_options(lender.model.config)}
        clashes = [name for name in given if name in fixed]
        if clashes:
            raise InputError(f"The encoder has its weights already, so {listing(clashes)} can no longer be chosen.")
    names = _default_arguments(builder.options.encoder)
    return {name: value for name, value in (options | fixed).items() if name in names} | given
