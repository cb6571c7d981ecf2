"""The LightningModule for pairs of texts."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lightning_swem.artifact.config import Config
from lightning_swem.core.errors import InputError, listing
from lightning_swem.core.options import check_options, pair_features
from lightning_swem.modules.continuing import saved_arguments
from lightning_swem.modules.encoders import MODULES
from lightning_swem.modules.module import UNSAVED_ARGUMENTS, TextModule
from lightning_swem.training.builder import encoder_options

# An encoder that has its weights already does not lend these.
_OF_THE_TASK = ("labels", "num_labels", "positive_label", "task", "class_weights")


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

    def __init__(self, encoder: Any = "swem", features: str | Sequence[str] = "ordered", **options: Any) -> None:
        lender, features = encoder, pair_features(features)
        if isinstance(lender, TextModule):
            encoder, options = lender.encoder_name, _borrowed_options(lender, options)
        lent = copy.deepcopy(lender.model.base_model).train() if getattr(lender, "model", None) is not None else None
        super().__init__(encoder, _with_defaults(encoder, options) | {"pair_features": features}, lent)
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)  # as they are now: plain values, with no module among them

    @classmethod
    def _like(cls, config: Config, options: dict[str, Any]) -> "PairMatchingModule":
        features = config.pair_features or []
        if pair_features(options.pop("features", features)) != features:
            raise InputError("The saved model has its pair features already, so they can no longer be chosen.")
        names = inspect.signature(MODULES[config.encoder]).parameters
        return cls(config.encoder, features, **saved_arguments(config, names, options))

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        """Logits (pairs, labels), from padded pairs as a tokenizer gives them, or flat ids and their `offsets`."""
        texts = {"input_ids": input_ids, "attention_mask": attention_mask, "token_type_ids": token_type_ids}
        return self._logits(texts | {"offsets": offsets})


def _with_defaults(encoder: Any, options: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(encoder, str):
        raise InputError(f"encoder must be {', '.join(MODULES)} or such a module, not {listing([encoder])}.")
    check_options({"encoder": encoder})
    parameters = inspect.signature(MODULES[encoder]).parameters
    if unknown := [name for name in options if name not in parameters]:
        raise InputError(f"The {encoder} encoder has no option {listing(unknown)}.")
    return {name: parameter.default for name, parameter in parameters.items()} | options


def _borrowed_options(lender: TextModule, given: dict[str, Any]) -> dict[str, Any]:
    names = inspect.signature(MODULES[lender.encoder_name]).parameters
    options = {name: value for name, value in lender._arguments.items() if name in names}
    sources = {name: getattr(lender.builder, name) for name in UNSAVED_ARGUMENTS if name in names}
    if lender.model is None:
        return options | sources | given
    shape = {"vocab_size": lender.model.config.vocab_size, **encoder_options(lender.model.config)}
    fixed = sources | {name: value for name, value in shape.items() if name in names}
    if clashes := [name for name in given if name in fixed]:
        raise InputError(f"The encoder has its weights already, so {listing(clashes)} can no longer be chosen.")
    return options | dict.fromkeys(_OF_THE_TASK) | fixed | given
