"""How one channel's weights are trained."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from lightning_swem.config.plan import Learning
from lightning_swem.data.corpus import Corpus
from lightning_swem.kernels.runtime import I32, I64
from lightning_swem.modeling.networks import Classifier
from lightning_swem.tasks import task_of
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.training.devices import send_indices

Model = Classifier


@dataclass(frozen=True)
class Rule:
    """How `RowOptimizer` updates one parameter."""

    name: str
    rate: float
    step_sizes: Tensor | None = None
    floor: float = 0.0  # what Adagrad's sums start from, in units of each weight's step size

    @classmethod
    def for_table(cls, learning: Learning, adagrad_rate: float, step_sizes: Tensor | None = None) -> "Rule":
        if learning.optimizer == "adagrad":
            return cls("row_adagrad", adagrad_rate, step_sizes)
        return cls("row_adam", learning.learning_rate)


def logit_unit(model: Model, margin: float = 1.0) -> float:
    """What a channel's loss aims a logit at: its margin or, for a number, its share of the channels' sum."""
    return margin if task_of(model.config.problem_type).has_classes else 1 / len(model.config.channel_names)


@dataclass(frozen=True)
class Learner:
    """This one runs the channel's torch definition, under Adam. A subclass has kernels, and updates tables by rows."""

    channel: str
    tables: tuple[str, ...] = ()  # the model's parameters whose gradients may be sparse
    fixed: tuple[str, ...] = ()  # its buffers, which every rank makes alike

    def begin(self, model: Model, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Callable[[], Tensor]:
        """Start any work that another thread can do. Returns what gives the logits (rows, labels)."""
        return partial(getattr(model, self.channel).logits, model.swem, ids.long(), offsets.long())

    def on_device(self, model: Model, ids: I32, offsets: I64) -> Tensor:
        """The logits where the kernels do not suit. A subclass trains its tables by rows, as `devices.py` explains."""
        texts = send_indices(model.swem.embed_tokens.weight.device, ids, offsets)
        return getattr(model, self.channel).logits(model.swem, *texts)

    def fit_features(self, model: Model, tokenizer: Tokenizer, corpus: Corpus | None) -> None:
        """Make room for what the model is to learn from this corpus or, without one, from any. It keeps its logits."""

    def rules(self, model: Model, learning: Learning, corpus: Corpus | None) -> dict[Tensor, Rule]:
        """For the parameters that plain Adam does not suit. A `corpus` is all that the model learns from."""
        return {}

    def carry_over(self, old: Model, new: Model) -> None:
        """In a model with more words or labels, each old tensor lies in the first corner of its new one. Mend that."""
