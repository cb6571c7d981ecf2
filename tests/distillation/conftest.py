"""Tiny real transformers. The classifier has learned the example reviews, and the encoder is its body."""

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification, BertTokenizerFast

from tests.helpers import LABELS, TEXTS, subword_tokenizer

LONGEST = 40  # tokens


def save(model, folder):
    model.eval().save_pretrained(folder)
    BertTokenizerFast(vocab=subword_tokenizer("wordpiece").get_vocab(), model_max_length=LONGEST).save_pretrained(
        folder
    )
    return folder


def bert(*names):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = BertConfig(vocab_size=600, initializer_range=0.2, **sizes)
    config.update({"id2label": dict(enumerate(names)), "label2id": {name: at for at, name in enumerate(names)}})
    return BertForSequenceClassification(config)


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    """So that the references hold to many digits on every processor."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": False}, raising=False)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def teachers(tmp_path_factory):
    root = tmp_path_factory.mktemp("teachers")
    model = bert("POSITIVE", "NEGATIVE")
    tokenizer = AutoTokenizer.from_pretrained(save(model, root / "classifier"))
    batch = tokenizer([*TEXTS, *["positive", "negative"] * 9], padding=True, truncation=True, return_tensors="pt")
    labels = torch.tensor([label == "negative" for label in [*LABELS, *["positive", "negative"] * 9]]).long()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        binary_cross_entropy_with_logits(model(**batch).logits, one_hot(labels).float()).backward()  # for either task
        optimizer.step()
    model.save_pretrained(root / "classifier")
    model.bert.save_pretrained(root / "encoder")
    tokenizer.save_pretrained(root / "encoder")
    save(bert("contradiction", "neutral", "entailment"), root / "entailment")
    return root
