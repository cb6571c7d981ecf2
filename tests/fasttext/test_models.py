"""fastText's models give fastText's answers. These tests also run under Numba's bounds checks."""

import gzip
import json
import random
import struct
import tracemalloc
from contextlib import suppress

import fasttext
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lightning_swem.fasttext as ours
from benchmarks.imported import by_label, on_edges
from lightning_swem import InputError, Predictor
from tests.fasttext.conftest import KINDS, PROBES

FIELDS = (
    "magic",
    "version",
    "dim",
    "ws",
    "epoch",
    "minCount",
    "neg",
    "wordNgrams",
    "loss",
    "model",
    "bucket",
    "minn",
    "maxn",
)


def both(path):
    return fasttext.load_model(str(path)), ours.load_model(path)


def edited(path, to, **fields):
    content = bytearray(path.read_bytes())
    for name, value in fields.items():
        struct.pack_into("<i", content, 4 * FIELDS.index(name), value)
    to.write_bytes(content)
    return to


def assert_same_answers(path, texts):
    (reference, model), predictor = both(path), Predictor.from_pretrained(path)
    if predictor.artifact.config.loss in ("ova", "ns"):
        texts = [text for text, row in zip(texts, on_edges(reference, texts), strict=True) if not row.any()]
    wanted, best = by_label(reference.predict(texts, k=-1), reference.labels), reference.predict(texts)[0]
    np.testing.assert_allclose(by_label(model.predict(texts, k=-1), model.labels), wanted, atol=2e-5)
    np.testing.assert_allclose(probabilities := predictor.predict_proba(texts), wanted.clip(max=1), atol=3e-5)
    assert 0 <= probabilities.min() <= probabilities.max() <= 1
    assert model.predict(texts)[0] == best
    assert [[f"__label__{label}"] for ((label, _),) in predictor.top_k(texts, 1)] == best
    if predictor.task == "classification":
        assert [[f"__label__{label}"] for label in predictor.predict(texts)] == best
        assert [predictor.predict([text])[0] for text in texts[:20]] == predictor.predict(texts[:20])
    np.testing.assert_allclose(predictor.encode(texts), list(map(reference.get_sentence_vector, texts)), atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_fasttexts_answers(kind, theirs):
    assert_same_answers(theirs(kind), PROBES)


@pytest.mark.slow
def test_the_language_identifier_on_every_test_row(lid, real_data):
    with gzip.open(real_data / "langid_tatoeba" / "test.jsonl.gz") as file:
        assert_same_answers(lid, [json.loads(line)["text"] for line in file])


@pytest.mark.parametrize("kind", ["quantised", "pruned"])
def test_a_model_too_large_to_dequantise_sum_or_read_whole(kind, theirs, monkeypatch):
    monkeypatch.setattr("lightning_swem.fasttext.engine._MAX_DEQUANTISED_BYTES", 0)
    monkeypatch.setattr("lightning_swem.fasttext.engine._MAX_WORD_SUM_BYTES", 400)
    monkeypatch.setattr("lightning_swem.artifact.model._SHARED_BYTES", 0)
    assert_same_answers(theirs(kind), PROBES)


def test_version_11_has_no_character_ngrams(theirs, tmp_path):
    assert_same_answers(edited(theirs("softmax"), tmp_path / "old.bin", version=11), PROBES)


@pytest.mark.parametrize("kind", ["softmax", "hs", "ova", "ns"])
@pytest.mark.parametrize(("k", "threshold"), [(1, 0.0), (3, 0.0), (-1, 0.1), (99, 0.0), (2, 0.6), (1, 1.1)])
def test_k_and_threshold_give_the_same_labels_in_the_same_order_and_types(kind, k, threshold, theirs):
    reference, model = both(theirs(kind))
    for texts in (*PROBES[:8], PROBES[:8], []):
        wanted, found = reference.predict(texts, k, threshold), model.predict(texts, k, threshold)
        assert found[0] == wanted[0]
        assert list(map(type, found)) == list(map(type, wanted))
        for one, other in zip(found[1], wanted[1], strict=True):
            np.testing.assert_allclose(one, other, atol=1e-5, strict=True)


@pytest.mark.parametrize("kind", ["softmax", "pruned"])
def test_any_text_has_fasttexts_vector(kind, theirs):
    reference, model = both(theirs(kind))
    pieces = st.sampled_from([" ", "\t", "\0", "</s>", "<", ">", "__label__", "__label__t0", "great", "ééé", "我"])

    @settings(max_examples=150)
    @given(st.lists(pieces | st.text("ab/s_\x01\x7f\x80é\x85я\u2028我🙂\r", max_size=9)).map("".join))
    def check(text):
        np.testing.assert_allclose(model.get_sentence_vector(text), reference.get_sentence_vector(text), atol=1e-5)
        assert (model.get_line(text), ours.tokenize(text)) == (reference.get_line(text), fasttext.tokenize(text))

    check()


def test_a_newline_is_a_space_and_half_an_emoji_is_no_error(theirs):
    model = ours.load_model(theirs("softmax"))
    np.testing.assert_array_equal(model.predict("great\nfood\n", k=2)[1], model.predict("great food", k=2)[1])
    np.testing.assert_array_equal(model.predict("a \ud83d")[1], model.predict("a \ufffd")[1])


def test_words_and_labels_need_not_be_utf8(lines, tmp_path):
    (path := tmp_path / "latin.txt").write_bytes(
        "__label__café crème brûlée\n__label__thé vert léger\n".encode("latin-1") * 30
    )
    fasttext.train_supervised(str(path), dim=4, lr=1, thread=1, verbose=0).save_model(str(tmp_path / "latin.bin"))
    reference, model = both(tmp_path / "latin.bin")
    assert model.test(path) == reference.test(str(path)) == (60, 1, 1)
    assert model.get_words(on_unicode_error="replace") == reference.get_words(on_unicode_error="replace")
    assert sorted(Predictor.from_pretrained(tmp_path / "latin.bin").labels) == [r"caf\xe9", r"th\xe9"]


def test_a_lone_label_with_another_prefix(tmp_path):
    (path := tmp_path / "one.txt").write_text("#only some words\n" * 5)
    trained = fasttext.train_supervised(str(path), dim=4, label="#", loss="hs", thread=1, verbose=0)
    trained.save_model(str(tmp_path / "one.bin"))
    assert ours.load_model(tmp_path / "one.bin").predict("some", k=-1) == trained.predict("some", k=-1)
    assert Predictor.from_pretrained(tmp_path / "one.bin").top_k(["some"], 2) == [[("#only", 1)]]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"magic": 7}, "is no model folder, nor a file that fastText or save_model wrote"),
        ({"version": 13}, "version 13 of fastText's format"),
        ({"model": 2}, r"unsupervised word vectors \(skipgram\)"),
        ({"loss": 9}, "its header is damaged"),
        ({"bucket": 0}, "its header is damaged"),
        ({"bucket": 2**31 - 1}, "its input matrix is damaged"),
        ({"dim": 2**31 - 1}, "its input matrix is damaged"),
        ({"maxn": 2**30}, "over the limit of 100"),
    ],
)
def test_a_wrong_header_is_named(fields, cause, theirs, tmp_path):
    with pytest.raises(InputError, match=f"wrong.bin.*{cause}"):
        ours.load_model(edited(theirs("softmax"), tmp_path / "wrong.bin", **fields))


def test_weights_that_are_not_numbers_are_an_error_on_every_route(theirs, tmp_path):
    for kind in ("softmax", "hs", "ova"):
        reference = fasttext.load_model(str(theirs(kind)))
        reference.set_matrices(reference.get_input_matrix() * np.nan, reference.get_output_matrix())
        reference.save_model(str(path := tmp_path / "nan.bin"))
        model, predictor = ours.load_model(path), Predictor.from_pretrained(path)
        for call in (model.predict, predictor.predict, predictor.predict_proba, lambda texts: model.predict(texts[0])):  # noqa: B023
            with pytest.raises(InputError, match=r"nan\.bin is damaged"):
                call(["great", "food"])


@pytest.mark.parametrize("kind", ["hs", "pruned", "no buckets left"])
def test_a_cut_or_lengthened_file_is_refused(kind, theirs, tmp_path):
    content, path = theirs(kind).read_bytes(), tmp_path / "cut.bin"
    for size in [*range(120), *random.Random(0).sample(range(len(content)), 100), len(content) - 1, len(content) + 1]:
        path.write_bytes((content + b"\0")[:size])
        with pytest.raises(InputError, match=r"cut\.bin"):
            Predictor.from_pretrained(path)


@pytest.mark.parametrize("kind", ["hs", "pruned", "no buckets left", "ours"])
def test_a_damaged_file_is_refused_or_scores_within_little_memory(kind, theirs, model_folder, tmp_path):
    path, generator = tmp_path / "fuzzed.bin", random.Random(kind)
    ours.load_model(model_folder if kind == "ours" else theirs(kind)).save_model(path)
    content, model = path.read_bytes(), ours.load_model(path)
    model.predict(PROBES[-1]), model.predict(PROBES)  # compiling takes memory too
    # Sizes are small numbers among floats and letters, so they show by their zeros.
    sizes = [at for at in range(len(content) - 8) if content[at] and not any(content[at + 2 : at + 4])]
    extremes = [struct.pack("<q", value) for value in (0, 1, -1, -2, 255, 2**31 - 1, 2**31, 2**40, 2**63 - 1)]
    refused = 0
    for _ in range(tries := 30 if kind == "ours" else 200):
        damaged = bytearray(content)
        for _ in range(generator.randint(1, 2)):
            at = generator.choice(generator.choice([range(100), sizes, sizes[-30:], range(len(content))]))
            patch = generator.choice([*extremes, generator.randbytes(8)])[: generator.choice([1, 4, 8])]
            damaged[at : at + len(patch)] = patch
        path.write_bytes(damaged)
        tracemalloc.start()
        refused += 1
        with suppress(InputError):
            model = ours.load_model(path)
            model.predict(PROBES[-15:-1], k=-1), model.predict("great food"), model.words
            refused -= 1
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2_000_000 + 20 * len(content)
    assert 0.1 < refused / tries <= 1 - 0.1 * (kind != "ours")
