"""The alignment channel. Its time goes into matrix products, which are torch's to make."""

import torch
from torch import Tensor

from lightning_swem.config.plan import Learning
from lightning_swem.data.corpus import Corpus
from lightning_swem.kernels.runtime import I32, I64
from lightning_swem.modeling.alignment import openings
from lightning_swem.training import devices
from lightning_swem.training.learner import Learner, Model, Rule

_RATE = 2  # times the head's


class AlignmentLearner(Learner):
    def on_device(self, model: Model, ids: I32, offsets: I64) -> Tensor:
        table, laid_out = model.swem.embed_tokens, openings(torch.from_numpy(ids).long(), torch.from_numpy(offsets))
        words, *texts = (devices.send(tensor, table.weight.device) for tensor in laid_out)
        return model.alignment(table(words), *texts)

    def rules(self, model: Model, learning: Learning, corpus: Corpus | None) -> dict[Tensor, Rule]:
        return dict.fromkeys(model.alignment.parameters(), Rule("adam", _RATE * learning.learning_rate))


LEARNER = AlignmentLearner("alignment")
