"""The channel of pooled words. Its tables are the encoder's."""

from collections.abc import Callable

from torch import Tensor

from lightning_swem.config.plan import Learning
from lightning_swem.data.corpus import Corpus
from lightning_swem.kernels.runtime import I32, I64
from lightning_swem.modeling.pairs import match
from lightning_swem.training import devices, fused
from lightning_swem.training.learner import Learner, Model, Rule
from lightning_swem.training.pretrained import word_readers


class HeadLearner(Learner):
    def begin(self, model: Model, ids: Tensor, offsets: Tensor, row_gradients: bool) -> Callable[[], Tensor]:
        features = model.head.pair_features
        return lambda: model.head(match(fused.encode(model.swem, ids, offsets, row_gradients), features))

    def on_device(self, model: Model, ids: I32, offsets: I64) -> Tensor:
        encoder, table = model.swem, model.swem.embed_tokens.weight
        if model.config.encoder == "vlae":  # its table is fixed
            return super().on_device(model, ids, offsets)
        rows, slots, bounds = devices.send_indices(table.device, *devices.touched(ids, len(table)), offsets)
        vectors = devices.gather(table, rows) if encoder.projection is None else encoder.word_vectors(rows)
        return model.head(match(encoder.compose(vectors, slots, bounds), model.head.pair_features))

    def rules(self, model: Model, learning: Learning, corpus: Corpus | None) -> dict[Tensor, Rule]:
        """Steps are in units of the pretrained vectors' size."""
        encoder, unit = model.swem, model.config.word_scale
        rules = {encoder.embed_tokens.weight: Rule.for_table(learning, learning.embedding_learning_rate * unit)}
        if learning.optimizer == "adagrad" and unit != 1:
            rules |= dict.fromkeys(word_readers(encoder), Rule("adam", learning.learning_rate / unit))
        return rules


LEARNER = HeadLearner("head", ("swem.embed_tokens.weight",))
