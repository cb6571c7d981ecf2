"""The LightningModule for pairs of texts."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lightning_swem.base.errors import InputError, listing
from lightning_swem.base.options import ENCODER_OPTIONS, check_options, pair_features
from lightning_swem.training.continuing import ContinuingModule
from lightning_swem.training.encoders import MODULES
from lightning_swem.training.growing import saved_arguments
from lightning_swem.training.inputs import pairs_to_ragged
from lightning_swem.training.lifecycle import UNSAVED_ARGUMENTS
from lightning_swem.training.tuned import TunedModule

# An encoder that has its weights already does not lend the first of these, and fixes the second.
_OF_THE_TASK = ("labels", "num_labels", "positive_label", "task", "class_weights")
_OF_THE_WEIGHTS = ("vocab_size", "embedding_dim", "embedding_mode", "pooling")


class PairMatchingModule(ContinuingModule):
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
        if isinstance(lender, TunedModule):
            encoder, options = lender.encoder_name, _borrowed_options(lender, options)
        super().__init__(encoder, _with_defaults(encoder, options) | {"pair_features": features})
        self.save_hyperparameters(ignore=UNSAVED_ARGUMENTS)  # as they are now: plain values, with no module among them
        if isinstance(lender, TunedModule) and lender.model is not None:
            self.model = copy.deepcopy(lender.model.base_model).train()
        self._build_from_arguments()

    @classmethod
    def _like(cls, config: dict[str, Any], options: dict[str, Any]) -> "PairMatchingModule":
        features = config["pair_features"]
        if pair_features(options.pop("features", features)) != features:
            raise InputError("The saved model has its pair features already, so they can no longer be chosen.")
        names = inspect.signature(MODULES[config["encoder"]]).parameters
        return cls(config["encoder"], features, **saved_arguments(config, names, options))

    def _ragged(  # type: ignore[override]
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        return pairs_to_ragged(input_ids, attention_mask, token_type_ids, offsets, self._encoder().config.vocab_size)

    def forward(  # type: ignore[override]
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> Tensor:
        """Logits (pairs, labels), from padded pairs as a tokenizer gives them, or flat ids and their `offsets`."""
        channels = self._channels_ragged(*self._ragged(input_ids, attention_mask, token_type_ids, offsets))
        return self.model.total_logits(channels)


def _with_defaults(encoder: Any, options: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(encoder, str):
        raise InputError(f"encoder must be {', '.join(MODULES)} or such a module, not {listing([encoder])}.")
    check_options({"encoder": encoder})
    parameters = inspect.signature(MODULES[encoder]).parameters
    if unknown := [name for name in options if name not in parameters]:
        raise InputError(f"The {encoder} encoder has no option {listing(unknown)}.")
    return {name: parameter.default for name, parameter in parameters.items()} | options


def _borrowed_options(lender: TunedModule, given: dict[str, Any]) -> dict[str, Any]:
    names = inspect.signature(MODULES[lender.encoder_name]).parameters
    options = {name: value for name, value in lender._arguments.items() if name in names}
    sources = {"tokenizer": lender.tokenizer, "vectors": lender._vectors}
    if lender._plan:
        sources["codebook"] = lender._plan.codebook
    if lender.model is None:
        return options | sources | given
    config, shape = lender.model.config, {*_OF_THE_WEIGHTS, *ENCODER_OPTIONS[lender.encoder_name]} - {"head_layers"}
    fixed = sources | {name: getattr(config, name) for name in shape if name in names and hasattr(config, name)}
    if clashes := [name for name in given if name in fixed]:
        raise InputError(f"The encoder has its weights already, so {listing(clashes)} can no longer be chosen.")
    return options | dict.fromkeys(_OF_THE_TASK) | fixed | given
