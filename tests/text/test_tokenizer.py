import json

import numpy as np
import pyarrow
import pytest
import tokenizers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lightning_swem import InputError
from lightning_swem.text.rules import Rules
from lightning_swem.text.tokenizer import Tokenizer
from lightning_swem.text.vectors import WordVectors
from lightning_swem.text.vocabulary import Vocabulary
from tests.helpers import TEXTS, every_word

DROPPABLE = ("stop-words", "user-names", "urls")
TRICKY = "aAbZ_09 \t\n\r\0\x1c\x85\xa0\u2028\u3000\u200b\u200c\u200d\ufeff\u0301\ufe0f'.[]İıẞΣςȺK我ーラのกัहि한😀𐐀"
texts = st.lists(st.text() | st.text(TRICKY, max_size=40), max_size=6)


def lists(ragged):
    return [part.tolist() for part in np.split(ragged.ids, ragged.offsets[1:-1])][: len(ragged)]


def reference(tokenizer):
    return tokenizers.Tokenizer.from_str(json.dumps(tokenizer.definition))


def reference_ids(tokenizer, texts):
    return [encoding.ids for encoding in reference(tokenizer).encode_batch(texts)]


def vectors_of(*words):
    return WordVectors(list(words), np.ones((len(words), 1), np.float32))


def tokens(text, drop=None, keep_case=False):
    tokenizer, ids = every_word([text], rules=Rules.from_options(keep_case, drop))
    return [tokenizer.words[index] for index in ids.ids]


@pytest.mark.parametrize("keep_case", [False, True])
@settings(max_examples=200)
@given(corpus=texts, others=texts)
@example(corpus=["\0 \0\0 a\0"], others=["[PAD] [UNK]", "\0"])
@example(corpus=["ΟΔΟΣ İstanbul ȺȺȺȺ"], others=["οδοσ οδος i̇stanbul ⱥⱥⱥⱥ"])
def test_scanner_gives_the_ids_of_tokenizer_json(keep_case, corpus, others):
    tokenizer, ids = every_word(corpus, rules=Rules(keep_case))
    assert tokenizer.is_compiled
    assert lists(ids) == reference_ids(tokenizer, corpus)
    assert 1 not in ids.ids
    assert lists(tokenizer.encode(corpus + others)) == reference_ids(tokenizer, corpus + others)


RUNS = st.builds(str.__mul__, st.sampled_from(TRICKY), st.sampled_from([1, 2, 7, 8, 11, 12, 31, 61, 62, 63, 130]))
long_texts = st.lists(st.lists(RUNS | st.text(st.characters(codec="ascii")), max_size=12).map("".join), max_size=4)


@settings(max_examples=200)
@given(corpus=long_texts, others=long_texts, keep_case=st.booleans(), normalize=st.booleans())
@example(
    corpus=[f"a{chr(point)}a!{chr(point)}{'.' * 32}" for point in range(128)],
    others=[],
    keep_case=False,
    normalize=True,
)
def test_a_token_may_lie_anywhere_among_the_blocks_that_are_read_at_once(corpus, others, keep_case, normalize):
    tokenizer, ids = every_word(corpus, rules=Rules(keep_case, normalize=normalize))
    assert lists(ids) == reference_ids(tokenizer, corpus)
    for variant in (tokenizer, tokenizer.with_byte_fallback()):
        assert lists(variant.encode(corpus + others)) == reference_ids(variant, corpus + others)


PIECES = ["http://", "HTTPS://", "htt", "www.", "wWw", "@", "u/", "U/", "/", "the", "The", "THE", " ", *TRICKY]
noisy_texts = st.lists(st.lists(st.sampled_from(PIECES[:13]) | st.sampled_from(PIECES)).map("".join), max_size=6)


@settings(max_examples=400)
@given(corpus=noisy_texts, others=noisy_texts, keep_case=st.booleans(), drop=st.sets(st.sampled_from(DROPPABLE)))
@example(corpus=["@a@b @é@b htt", "p://a @", "a"], others=["@a/u/b"], keep_case=False, drop=set(DROPPABLE))
def test_the_scanner_drops_what_tokenizer_json_does(corpus, others, keep_case, drop):
    rules = Rules.from_options(keep_case, drop)
    tokenizer, ids = every_word(corpus, vectors=vectors_of("the", "zoo"), rules=rules)
    assert Rules.from_definition(json.loads(reference(tokenizer).to_str())) == rules
    assert tokenizer.is_compiled
    assert lists(ids) == reference_ids(tokenizer, corpus)
    assert lists(tokenizer.encode(corpus + others)) == reference_ids(tokenizer, corpus + others)


@pytest.mark.parametrize(
    ("text", "drop", "expected"),
    [
        ("The theme isn't what I'd call good", "stop-words", "theme isn ' t ' call good"),
        ("see HTTPS://a.b/c?d=1 or www.a.b, awww. @me", "urls", "see or awww . @ me"),
        ("@José_1: ask u/spez, /u/x or me@home you/me @", "user-names", ": ask , or me @ home you / me @"),
    ],
)
def test_what_is_dropped(text, drop, expected):
    assert tokens(text, drop) == expected.split()
    assert [word.lower() for word in tokens(text, drop, keep_case=True)] == expected.split()


@pytest.mark.slow
def test_scanner_agrees_on_every_code_point():
    characters = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    for start in range(0, len(characters), 1 << 16):
        corpus = [f"{one}a{one}{one}!{one} {one}\u0301" for one in characters[start : start + (1 << 16)]]
        tokenizer, ids = every_word(corpus)
        assert lists(ids) == reference_ids(tokenizer, corpus)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Don't pay $3.50!", ["don", "'", "t", "pay", "$", "3", ".", "50", "!"]),
        ("我要退款ok", ["我", "要", "退", "款", "ok"]),
        ("ラーメンです", ["ラ", "ー", "メ", "ン", "で", "す"]),
        ("ฉันรัก", ["ฉั", "น", "รั", "ก"]),
        ("हिन्दी भाषा", ["हिन्दी", "भाषा"]),
        ("좋은 식당", ["좋은", "식당"]),
        ("late\nparcel\n", ["late", "parcel"]),
        ("[PAD]", ["[", "pad", "]"]),
        ("cut \ud83d", ["cut", "\ufffd"]),
    ],
)
def test_tokens(text, expected):
    assert tokens(text) == expected


def test_long_words_whose_hashes_collide_stay_apart():
    # Thue-Morse words of this length have the same polynomial hash modulo 2**64, whatever its base.
    one = "".join("ab"[index.bit_count() % 2] for index in range(2048))
    other = one.translate(str.maketrans("ab", "ba"))
    assert tokens(f"{one} {other} {one}") == [one, other, one]


def test_a_vocabulary_outgrows_its_first_table_within_one_text():
    words = [f"word{index}" for index in range(70_000)]
    assert tokens(" ".join(words)) == words


def test_common_words_come_first_and_pretrained_words_last():
    tokenizer, _ = Vocabulary(vectors_of("Zoo", "a", "e-mail", "", "d")).learn(["b a a d", "c a b"])
    assert tokenizer.words == ["[PAD]", "[UNK]", "a", "b", "d", "zoo"]


def test_threads_and_containers_change_nothing():
    corpus = TEXTS * 20
    tokenizer, ids = every_word(corpus)
    for container in (corpus, iter(corpus), np.array(corpus), pyarrow.array(corpus)):
        assert lists(tokenizer.encode(container, threads=3)) == lists(ids)


@pytest.mark.parametrize(
    ("given", "message"),
    [(["fine", None], "index 1 is None"), ([b"x"], "index 0"), ("one text", "in a list"), ({"text": []}, "column")],
)
def test_what_is_not_a_list_of_texts_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        Tokenizer.from_words(["a"]).encode(given)


def test_other_rules_are_not_given_to_the_scanner():
    other = Tokenizer.from_words(["a", "á"])
    other.definition = {
        **other.definition,
        "normalizer": {"type": "Replace", "pattern": {"String": "a"}, "content": "á"},
    }
    assert lists(other.encode(["a"])) == [[3]]


def test_with_its_case_kept_a_word_that_training_lacks_still_finds_its_vector():
    tokenizer, _ = every_word(["Who who WHO"], vectors=vectors_of("paris"), rules=Rules(keep_case=True))
    assert tokenizer.words[2:] == ["WHO", "Who", "who", "paris", "Paris"]


def test_ids_can_be_memory_mapped(tmp_path):
    _, ids = Vocabulary().learn(TEXTS)
    np.save(tmp_path / "ids.npy", ids.ids)
    np.save(tmp_path / "offsets.npy", ids.offsets)
    mapped = type(ids)(*(np.load(tmp_path / name, mmap_mode="r") for name in ("ids.npy", "offsets.npy")))
    assert lists(mapped.take(np.array([7, 399, 7]))) == [lists(ids)[row] for row in (7, 399, 7)]
