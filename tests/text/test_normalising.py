"""Text that looks the same has the same ids, and unknown words fall back to bytes, exactly as in `tokenizers`."""

import json
import sys
import unicodedata

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from lightning_swem.text.rules import Rules
from lightning_swem.text.tokenizer import Tokenizer
from tests.helpers import every_word
from tests.text.test_tokenizer import TRICKY, lists, reference, reference_ids, tokens

JOINING = "ei I\xad\u0307\u0323\u0302\u1100\u1161\u11a8ㅋㅠｶﾞﬁ\ufdfa\u2019…\u09c7\u09be\u32ff\U0001f16c\u1df6\u0e33"
texts = st.lists(st.text(max_size=20) | st.text(TRICKY + JOINING, max_size=20), max_size=5)


@settings(max_examples=300)
@given(corpus=texts, others=texts, keep_case=st.booleans(), drop=st.sampled_from([None, "stop-words,urls"]))
@example(corpus=["x 한 a"], others=["xy x y 한글 글한 ab a b i <0x41>"], keep_case=False, drop="stop-words")
@example(corpus=["e" + "\u0302\u0323" * 6000], others=["é" * 20_000 + "e\u0301"], keep_case=False, drop=None)
def test_the_scanner_normalises_and_spells_as_tokenizer_json_does(corpus, others, keep_case, drop):
    plain, ids = every_word(corpus, rules=Rules.from_options(keep_case, drop))
    spelling, both = plain.with_byte_fallback(), corpus + others
    assert lists(ids) == reference_ids(spelling, corpus)
    spelled = spelling.encode(both)
    assert lists(spelled) == reference_ids(spelling, both)
    assert lists(spelling.whole_words(spelled)) == reference_ids(plain, both)


@pytest.mark.slow
def test_every_character():
    points = (chr(point) for point in range(sys.maxunicode + 1))
    rows = [f"a{point}\u0301 {point}" for point in points if unicodedata.category(point) not in ("Cs", "Cn", "Co")]
    tokenizer = Tokenizer.from_words(["a"]).with_byte_fallback()
    assert lists(tokenizer.encode(rows)) == reference_ids(tokenizer, rows)


def test_each_character_alone_and_each_pair_that_composes():
    points = [point for point in map(chr, range(0x10000)) if unicodedata.category(point) not in ("Cs", "Cn", "Co")]
    parts = [unicodedata.decomposition(point).split() for point in points]
    pairs = ["".join(chr(int(code, 16)) for code in codes) for codes in parts if codes and "<" not in codes[0]]
    rows = points + pairs + [f"{'a' * 200}{pair}" for pair in pairs[::10]]
    tokenizer = Tokenizer.from_words(["a"]).with_byte_fallback()
    assert lists(tokenizer.encode(rows)) == reference_ids(tokenizer, rows)


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (unicodedata.normalize("NFD", "tuyệt 한국어"), "tuyệt 한국어"),
        ("İyi I\u0307yi i\u0307yi", "iyi iyi iyi"),
        ("inv\xadoice in\u200bvoice \ufeffinvoice\u200e", "invoice invoice invoice"),
        ("\uff29\uff2e\uff36 ﬁne \U0001d41b\U0001d428x ｶﾞ", "inv fine box ガ"),
        ("don\u2019t \u201cno\u201d wait…", 'don\'t "no" wait...'),
        ("ΟΔΟΣ", "οδος"),
        ("❤\ufe0f", "❤"),
    ],
)
def test_what_looks_the_same_is_read_the_same(written, plain):
    assert tokens(written) == tokens(plain)
    kept, ids = every_word([written, plain], rules=Rules.from_options(False, None, "none"))
    assert lists(ids) == reference_ids(kept, [written, plain])
    assert lists(ids)[0] != lists(ids)[1]


@pytest.mark.parametrize("words", ["ma má mà mã", "s\u0131k sik", "schon schön", "می\u200cرود میرود", "か が"])
def test_what_tells_words_apart_stays(words):
    assert len(set(tokens(words))) == len(words.split())


def test_a_spelling_tokenizer_survives_transformers_and_places_its_words(tmp_path):
    tokenizer, text = Tokenizer.from_words(["x", "good"]).with_byte_fallback(), "Xyz good ébène!"
    for name, content in tokenizer.to_files().items():
        (tmp_path / name).write_bytes(content)
    (theirs := AutoTokenizer.from_pretrained(tmp_path)).save_pretrained(tmp_path)
    again = Tokenizer.load(tmp_path)
    assert (again.is_compiled, again.first_byte_id) == (True, 4)
    assert lists(again.encode([text])) == [theirs(text).input_ids]
    assert list(dict.fromkeys(text[slice(*span)] for span in again.locate(text)[2])) == ["Xyz", "good", "ébène", "!"]
    assert Rules.from_definition(json.loads(reference(again).to_str())) == Rules(normalize=True)
