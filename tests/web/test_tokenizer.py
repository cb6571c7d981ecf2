"""The export's module gives the ids of `tokenizers`. It needs Node, but no package."""

import json
import random
from itertools import product

import pytest
import tokenizers
from tokenizers import AddedToken, normalizers, pre_tokenizers, processors

from lightning_swem.text.rules import Rules
from lightning_swem.text.strings import to_utf8
from lightning_swem.text.tokenizer import Tokenizer
from tests.helpers import TEXTS, every_word, subword_tokenizer
from tests.text.test_normalising import JOINING
from tests.text.test_subwords import FAMILIES, PARTS, trained
from tests.text.test_tokenizer import DROPPABLE, PIECES
from tests.web.node import AWKWARD, MODULE, evaluate

ENCODE = """async ({ module, tokenizers, texts }) => {
    const { Tokenizer } = await import(module);
    return tokenizers.map(([definition, options]) => {
        try {
            const tokenizer = new Tokenizer(definition, options);
            return texts.map((text) => tokenizer.encode(text));
        } catch (error) {
            return error.message;
        }
    });
}"""
LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BEHAVIOURS = ("removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous")


def in_node(cases, texts):
    files = [[json.loads(content) for content in tokenizer.to_files().values()] for tokenizer in cases]
    return evaluate(ENCODE, {"module": MODULE.as_uri(), "tokenizers": files, "texts": texts})


def assert_same_ids(cases, texts):
    for (name, tokenizer), found in zip(cases.items(), in_node(cases.values(), texts), strict=True):
        assert isinstance(found, list), name
        reference = tokenizers.Tokenizer.from_str(json.dumps(tokenizer.definition))
        reference.encode_special_tokens = tokenizer.split_special_tokens
        expected = reference.encode_batch_fast([to_utf8(text).decode() for text in texts])
        wrong = [ascii(text) for text, ids, row in zip(texts, found, expected, strict=True) if ids != row.ids]
        assert not wrong[:5], name


def jumbled(parts, count=400):
    generator = random.Random(0)
    return ["".join(generator.choices(parts, k=generator.randrange(12))) for _ in range(count)]


def test_our_tokenizer_under_each_of_its_rules():
    texts = [*AWKWARD, *jumbled([*PIECES, *PIECES[:13] * 3, *JOINING])]
    cases = {}
    for keep_case, drop, normalize in product([False, True], [None, DROPPABLE], [None, "none"]):
        rules = Rules.from_options(keep_case, drop, normalize)
        cases[rules, "words"] = words = every_word(texts[::3], rules=rules)[0]
        cases[rules, "bytes"] = words.with_byte_fallback()
    assert_same_ids(cases, texts)


def test_subword_tokenizers():
    backends = {name: trained(*family) for name, family in FAMILIES.items()}
    backends |= {name: subword_tokenizer(name) for name in ("wordpiece", "bpe", "unigram")}
    whole = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    splitters = {
        "llama 3": pre_tokenizers.Sequence([pre_tokenizers.Split(tokenizers.Regex(LLAMA_3), "isolated"), whole]),
        "mistral": pre_tokenizers.Metaspace(prepend_scheme="first", split=False),
        "digits": pre_tokenizers.Sequence([pre_tokenizers.Whitespace(), pre_tokenizers.Digits(individual_digits=True)]),
        **{behaviour: pre_tokenizers.Punctuation(behaviour) for behaviour in BEHAVIOURS},
        **{f"inverted {behaviour}": pre_tokenizers.Split("e", behaviour, invert=True) for behaviour in BEHAVIOURS},
    }
    for name, splitter in splitters.items():
        backends[name] = backend = trained("bpe", normalizers.Lowercase(), splitter)
        backend.add_tokens([AddedToken("he", single_word=True)])
        backend.post_processor = processors.Sequence([processors.RobertaProcessing(("</s>", 2), ("<s>", 1))])
    cases = {name: Tokenizer.from_hugging_face(backend) for name, backend in backends.items()}
    cases["plain specials"] = Tokenizer(cases["bert"].definition, "<unk>", split_special_tokens=True)
    cases["fields"] = cases["gpt2"].with_tokens(["\U000f0000", "\U000f0001"])
    assert_same_ids(
        cases, [*AWKWARD, *TEXTS[:40], " ".join(TEXTS[:40]), *jumbled([*PARTS, *PARTS[:6] * 5, "he", "'S"])]
    )


@pytest.mark.slow
def test_every_character():
    """JavaScript's Unicode tables are newer than those of `tokenizers`. Every byte of a text shows in these ids."""
    points = [*range(0xD800), *range(0xF900, 0x20100), *range(0x2A600, 0x33500, 13), *range(0xE0000, 0xE0200)]
    points = [point for point in points if not (0x3500 < point < 0x9F00 or 0xAD00 < point < 0xD700)]  # Han and Hangul
    rows = [f"a{chr(point)}\u0334e{chr(point)}\u0301" for point in points]
    texts = [" ".join(rows[start : start + 16]) for start in range(0, len(rows), 16)]
    ours = Tokenizer.from_words(["a"]).with_byte_fallback()
    steps = {
        "bert": {
            "normalizer": json.loads(normalizers.BertNormalizer().__getstate__()),
            "pre_tokenizer": {"type": "BertPreTokenizer"},
        },
        "others": {"normalizer": {"type": "StripAccents"}, "pre_tokenizer": {"type": "Whitespace"}},
    }
    cases = {name: Tokenizer(ours.definition | stages, "[PAD]", True) for name, stages in steps.items()}
    assert_same_ids({"ours": ours, **cases}, texts)


def test_what_it_cannot_run_is_refused():
    ours = Tokenizer.from_words(["a"])
    possessive = {"type": "Split", "pattern": {"Regex": r"\p{L}++"}, "behavior": "Isolated", "invert": False}
    steps = [{"type": "UnicodeScripts"}, possessive, possessive | {"pattern": {"Regex": r"\w+"}}]
    cases = [Tokenizer(ours.definition | {"pre_tokenizer": step}, "[PAD]", True) for step in steps]
    for message, cause in zip(in_node(cases, ["a"]), ["UnicodeScripts", r"\p{L}++", r"\w+"], strict=True):
        assert f"{cause}, which does not run in JavaScript" in message
