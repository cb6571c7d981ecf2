"""The fast path: one kernel call from a text to its logits."""

import numpy as np
import pytest
import torch

from lightning_swem import Predictor
from lightning_swem.inference.network import Network
from tests.helpers import (
    AWKWARD_TEXTS,
    TEXTS,
    fitted,
    toy_vectors,
)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ngram_order": 0, "head_width": 5},
        {"ngram_order": 3, "embedding_dim": 37},
        {"embedding_mode": "frozen", "vectors": toy_vectors(40)},
    ],
)
def test_the_fast_path_gives_the_modules_logits(options, tmp_path, monkeypatch):
    module = fitted(**options)
    module.save_pretrained(tmp_path)
    predictor = Predictor.from_pretrained(tmp_path)
    texts = [*AWKWARD_TEXTS, *TEXTS[:9], "cut \ud83d", "ȺȺȺ"]
    new = [f"rude {chr(0x3400 + len(options))} staff", *texts]  # the first has a character that nothing has met
    # The backend that calls the kernels one by one is taken away, so only the fast path can answer.
    monkeypatch.delattr(Network, "logits")
    singly = [predictor.predict([text])[0] for text in new]
    ids = module.tokenizer.encode(new)
    expected = module(torch.from_numpy(ids.ids), offsets=torch.from_numpy(ids.offsets)).detach()
    np.testing.assert_allclose(predictor.logits(new), expected, atol=1e-4)
    assert singly == [predictor.labels[index] for index in expected.argmax(1)]
    alone = np.concatenate([predictor.predict_proba([text]) for text in new])
    np.testing.assert_array_equal(alone, predictor.predict_proba(new))
