"""What the default model makes of the corpus's size, and of pretrained vectors."""

import numpy as np
import pytest
import torch

from lightning_swem import Predictor, SWEMClassifier, SWEMModule, TextDataModule
from lightning_swem.config import resolve
from lightning_swem.text.vectors import WordVectors
from tests.helpers import (
    LABELS,
    TEXTS,
    fitted,
    quiet_trainer,
    read_json,
    toy_vectors,
)


@pytest.mark.parametrize("mode", ["finetune", "frozen"])
def test_the_scale_of_pretrained_vectors_changes_no_prediction(mode, tmp_path):
    vectors, logits = toy_vectors(32), []
    known = [" ".join(word for word in text.lower().split() if word in vectors.words) for text in TEXTS]
    for scale in (1, 50):
        scaled = WordVectors(vectors.words, scale * vectors.table)
        module = fitted(TextDataModule(known, LABELS), vectors=scaled, embedding_mode=mode)
        module.save_pretrained(tmp_path)
        logits.append(Predictor.from_pretrained(tmp_path).logits(known))
    np.testing.assert_allclose(*logits, atol=0.05, rtol=0.002)
    texts = module.tokenizer.encode(known)
    expected = module(torch.from_numpy(texts.ids), offsets=torch.from_numpy(texts.offsets))
    np.testing.assert_allclose(logits[1], expected.detach(), atol=1e-3)


def test_an_ample_corpus_gets_a_smaller_model_and_two_passes(monkeypatch, tmp_path):
    monkeypatch.setattr(resolve, "_LARGE_CHARACTERS", 1000)
    SWEMClassifier().fit(TEXTS, LABELS).save_pretrained(tmp_path)
    config, card = read_json(tmp_path / "config.json"), (tmp_path / "README.md").read_text()
    assert (config["embedding_dim"], config["head_width"]) == (32, 64)
    assert "360 rows" in card
    assert "of 2." in card


@pytest.mark.parametrize(
    ("options", "large", "mode"),
    [
        ({}, 10**7, "frozen"),
        ({}, 1000, "finetune"),
        ({"embedding_mode": "finetune"}, 10**7, "finetune"),
        ({"ngram_order": 0}, 10**7, "finetune"),
        ({"vectors": None}, 10**7, "finetune"),
        ({"vectors": "word2vec", "embedding_dim": 8}, 10**7, "finetune"),
    ],
)
def test_a_small_corpus_leaves_pretrained_vectors_frozen(options, large, mode, monkeypatch):
    monkeypatch.setattr(resolve, "_LARGE_CHARACTERS", large)
    vectors = toy_vectors()
    module = fitted(**{"vectors": vectors} | options)
    row = module.model.swem.embed_tokens.weight[module.tokenizer.words.index("food")]
    assert module.model.config.embedding_mode == mode
    assert (row.tolist() == vectors.table[vectors.words.index("food")].tolist()) == (mode == "frozen")


def test_a_model_with_frozen_vectors_goes_on_to_learn_new_words(tmp_path):
    fitted(vectors=toy_vectors()).save_pretrained(tmp_path)
    module = SWEMModule.from_pretrained(tmp_path)
    data = TextDataModule(["zork", "blip"] * 20, ["negative", "positive"] * 20, validation_fraction=0, batch_size=2)
    quiet_trainer(max_epochs=3).fit(module, data)
    module.save_pretrained(tmp_path)
    assert Predictor.from_pretrained(tmp_path).predict(["zork", "blip"]) == ["negative", "positive"]
