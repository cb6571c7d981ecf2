"""The fast path gives the ids of `tokenizers`, for each family of subword tokenizers."""

from functools import cache
from unittest.mock import Mock

import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, models, normalizers, pre_tokenizers, processors, trainers

from lightning_swem.text import subwords
from lightning_swem.text.tokenizer import Tokenizer
from tests.helpers import TEXTS
from tests.text.test_tokenizer import TRICKY, lists, reference, reference_ids

SPACES = normalizers.Replace(tokenizers.Regex(" {2,}"), " ")
FAMILIES = {  # the model, the normalizers and the pre-tokenizer
    "bert": ("wordpiece", normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()),
    "cased bert": ("wordpiece", normalizers.BertNormalizer(lowercase=False), pre_tokenizers.BertPreTokenizer()),
    "gpt2": ("bpe", None, pre_tokenizers.ByteLevel(add_prefix_space=False)),
    "prefixed gpt2": ("bpe", normalizers.NFC(), pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "xlm": (
        "unigram",
        normalizers.NFKC(),
        pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]),
    ),
    "albert": (
        "unigram",
        normalizers.Sequence([normalizers.NFKD(), normalizers.StripAccents(), normalizers.Strip(), SPACES]),
        pre_tokenizers.Metaspace(prepend_scheme="first"),
    ),
    "llama": ("bpe", normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]), None),
}
PARTS = [" ", " ", " ", "the", "great", "<mask>", "<s>", "<unk>", "<UNK>", "e-mail", "'s", "▁", "¨", "ｅ", *TRICKY]
texts = st.lists(st.lists(st.sampled_from(PARTS[:6]) | st.sampled_from(PARTS)).map("".join) | st.text(), max_size=6)


def trained(kind, normalizer, pre_tokenizer):
    model, trainer, options = {
        "wordpiece": (models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer, {}),
        "bpe": (models.BPE(unk_token="<unk>", fuse_unk=True), trainers.BpeTrainer, {}),
        "unigram": (models.Unigram(), trainers.UnigramTrainer, {"unk_token": "<unk>"}),
    }[kind]
    backend = tokenizers.Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer or pre_tokenizers.Metaspace()
    trainer = trainer(vocab_size=500, special_tokens=["<unk>", "<s>", "</s>"], show_progress=False, **options)
    backend.train_from_iterator([*TEXTS, TRICKY[::2], *PARTS[:4] * 3], trainer)
    backend.pre_tokenizer = pre_tokenizer
    backend.add_special_tokens([AddedToken("<mask>", lstrip=True, rstrip=True)])
    backend.add_tokens(["e-mail"])
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    return backend


def fast_path(tokenizer, backend=None):
    return subwords.subword_scanner(backend or reference(tokenizer), tokenizer.definition, tokenizer.unknown_id)


@cache
def of_family(family):
    return Tokenizer.from_hugging_face(trained(*FAMILIES[family]))


@pytest.mark.parametrize("family", FAMILIES)
@settings(max_examples=150)
@given(texts=texts)
@example(texts=["", " ", " a", "a ", "a <mask> b", "a <unk> b", "a \u0301 b ¨ c \u200b", "ｅ-mail e-mail"])
def test_the_ids_are_those_of_tokenizers(family, texts):
    tokenizer = of_family(family)
    assert lists(tokenizer.encode(texts)) == reference_ids(tokenizer, texts)


@pytest.mark.parametrize("family", FAMILIES)
def test_tokenizers_sees_a_word_once(family):
    tokenizer = of_family(family)
    backend = reference(tokenizer)
    spy = Mock(wraps=backend, normalizer=backend.normalizer, pre_tokenizer=backend.pre_tokenizer)
    scanner = fast_path(tokenizer, spy)
    expected = reference_ids(tokenizer, TEXTS)
    assert lists(scanner(TEXTS)) == expected
    spy.reset_mock()
    assert lists(scanner(TEXTS[::-1])) == expected[::-1]
    assert not spy.mock_calls


def test_threads_and_a_full_cache_change_nothing(monkeypatch):
    monkeypatch.setattr(subwords, "_MAX_PIECES", 1500)
    tokenizer = Tokenizer.from_hugging_face(trained(*FAMILIES["gpt2"]))
    corpus = [f"{text} no{row}" for row, text in enumerate(TEXTS * 20)]
    assert lists(tokenizer.encode(corpus, threads=3)) == reference_ids(tokenizer, corpus)
    assert not tokenizer._subwords._idle_caches  # each has outgrown the limit, and was dropped


@pytest.mark.parametrize(
    ("normalizer", "pre_tokenizer"),
    [
        (normalizers.Replace("not good", "bad"), pre_tokenizers.Whitespace()),
        (None, pre_tokenizers.Split(tokenizers.Regex(r"\w+ \w+"), "isolated")),
        (None, pre_tokenizers.Metaspace(split=False)),  # whose merges span words
    ],
)
def test_a_tokenizer_that_looks_past_a_word_takes_the_slow_path(normalizer, pre_tokenizer):
    tokenizer = Tokenizer.from_hugging_face(trained("bpe", normalizer, pre_tokenizer))
    corpus = ["it is not good at all", *TEXTS[:20]]
    assert fast_path(tokenizer) is None
    assert lists(tokenizer.encode(corpus)) == reference_ids(tokenizer, corpus)
