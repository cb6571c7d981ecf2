"""The channel of pooled words. Its tables are the encoder's."""

from collections.abc import Callable

from torch import Tensor

from lightning_swem.data.corpus import Corpus
from lightning_swem.learning import fused
from lightning_swem.learning.learner import Learner, Model, Rule
from lightning_swem.learning.pretrained import word_readers
from lightning_swem.modeling.pairs import match
from lightning_swem.planning.plan import Learning


class HeadLearner(Learner):
    def begin(self, model: Model, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Callable[[], Tensor]:
        features = model.head.pair_features
        return lambda: model.head(match(fused.encode(model.swem, ids, offsets, row_gradients), features))

    def rules(self, model: Model, learning: Learning, corpus: Corpus | None) -> dict[Tensor, Rule]:
        """Steps are in units of the pretrained vectors' size."""
        encoder, unit = model.swem, model.config.word_scale
        rules = {encoder.embed_tokens.weight: Rule.for_table(learning, learning.embedding_learning_rate * unit)}
        if learning.optimizer == "adagrad" and unit != 1:
            rules |= dict.fromkeys(word_readers(encoder), Rule("adam", learning.learning_rate / unit))
        return rules


LEARNER = HeadLearner("head", ("swem.embed_tokens.weight",))
