"""The channels that compare a pair's words, against plain Python and NumPy, and what they let a model learn."""

import json
import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sentence_transformers import CrossEncoder

import lightning_swem
from lightning_swem import InputError, PairMatchingModule, Predictor, TextDataModule
from lightning_swem.artifact.sparse_tables import overlap_tables
from lightning_swem.artifact.weights import Weights
from lightning_swem.kernels.overlap import overlap_features
from lightning_swem.modeling.model_config import ALIGNED_WORDS
from lightning_swem.text.vectors import WordVectors
from tests.contract.backends import Saved, assert_backends_agree
from tests.helpers import quiet_trainer, randomised, read_json

LETTERS = "abcdefghijklmnopqrstuvwxyzéжя"
texts = st.lists(st.text("abé中", min_size=1, max_size=7), max_size=7).map(" ".join)


def words(generator, count):
    return ["".join(generator.choice(list(LETTERS), generator.integers(5, 9))) for _ in range(count)]


def names(rows, seed):
    """Half of the pairs are one name, once with a typo. No other row has their words."""
    generator = np.random.default_rng(seed)
    found = {"text": [], "text_pair": [], "label": []}
    for row in range(rows):
        first = words(generator, 3)
        other = words(generator, 3)
        second = [first[1], first[0], first[2][:-1] + "x"] if row % 2 else [first[1], *other[1:]]
        for column, value in zip(found.values(), (" ".join(first), " ".join(second), row % 2), strict=True):
            column.append(value)
    return found


def both_ways(rows):
    """Two rows then have each word, which puts it in the vocabulary."""
    first, second, labels = rows.values()
    return {"text": first + second, "text_pair": second + first, "label": 2 * labels}


def synonyms():
    """400 meanings with two spellings each, whose vectors lie close."""
    generator = np.random.default_rng(0)
    table = generator.normal(size=(400, 1, 24)) + generator.normal(size=(400, 2, 24)) / 5
    return WordVectors(words(generator, 800), table.reshape(800, 24).astype(np.float32))


def reworded(meanings, rows, seed):
    """No pair shares a word. Its score is how many of three meanings it shares."""
    generator = np.random.default_rng(seed)
    spellings = np.reshape(synonyms().words, (400, 2))
    chosen = [(generator.choice(meanings, 6, replace=False), row % 4) for row in range(rows)]
    return {
        "text": [" ".join(spellings[picks[:3], 0]) for picks, _ in chosen],
        "text_pair": [" ".join(spellings[picks[3 - shared : 6 - shared], 1]) for picks, shared in chosen],
        "label": [float(shared) for _, shared in chosen],
    }


@pytest.fixture(scope="module")
def by_spelling(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spelling")
    lightning_swem.train(both_ways(names(300, 0)), folder, pair_features="symmetric", epochs=2, refit=False)
    return folder


@pytest.fixture(scope="module")
def by_meaning(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meaning")
    rows = reworded(range(300), 800, 0)
    options = {"task": "regression", "pair_features": "symmetric", "epochs": 2, "refit": False}
    lightning_swem.train(rows, folder, vectors=synonyms(), **options)
    return folder


@pytest.fixture(params=["by_spelling", "by_meaning"])
def either(request):
    return request.getfixturevalue(request.param)


def test_it_matches_words_that_it_has_never_seen(by_spelling):
    test = names(200, 1)
    guesses = Predictor.from_pretrained(by_spelling).predict(test["text"], test["text_pair"])
    assert np.mean(np.equal(guesses, test["label"])) > 0.97


def test_with_vectors_it_matches_meanings_that_it_has_never_seen(by_meaning):
    test = reworded(range(300, 400), 200, 1)
    guesses = Predictor.from_pretrained(by_meaning).predict(test["text"], test["text_pair"])
    assert np.corrcoef(guesses, test["label"])[0, 1] > 0.9


def test_a_trained_model_is_the_same_by_every_backend(either):
    assert_backends_agree(Saved(either))
    firsts, seconds, _ = reworded(range(400), 9, 2).values()
    scores = CrossEncoder(str(either)).predict([*zip(firsts, seconds, strict=True)])
    np.testing.assert_allclose(
        scores.reshape(9, -1), Predictor.from_pretrained(either).logits(firsts, seconds), atol=1e-4
    )


def test_swapping_the_texts_or_changing_their_batch_mates_changes_no_bit(either):
    predictor = Predictor.from_pretrained(either)
    firsts, seconds, _ = reworded(range(400), 40, 3).values()
    firsts = [" ".join([text, *firsts[: row % 7], "unheard"]) for row, text in enumerate(firsts)]
    logits = predictor.logits(firsts, seconds)
    assert np.array_equal(logits, predictor.logits(seconds, firsts))
    assert np.array_equal(logits[5:7], predictor.logits(firsts[5:7], seconds[5:7]))


@pytest.fixture(scope="module")
def small():
    data = TextDataModule({"text": ["a ab", "ab b a"], "text_pair": ["ab é", "abab é"], "label": [0, 1]})
    module = PairMatchingModule()
    quiet_trainer(max_epochs=1).fit(module, data)
    return module


def expected_measures(own, other):
    counts = Counter({"a": 2, "ab": 3, "é": 2})  # of the four training texts; b and abab are in one row, so unknown

    def trigrams(word):
        return [f" {word} "[start : start + 3] for start in range(len(word))]

    def keys(text):
        padded = [None, None, *text]
        return [(word, f"{word} "[:4], padded[at + 1 : at + 3], padded[at : at + 3]) for at, word in enumerate(text)]

    sums = np.zeros((2, 6))
    their_trigrams = {trigram for word in other for trigram in trigrams(word)}
    for word, word_keys in zip(own, keys(own), strict=True):
        found = [key in [theirs[kind] for theirs in keys(other)] for kind, key in enumerate(word_keys)]
        by_letters = (sum(trigram in their_trigrams for trigram in trigrams(word)) + found[0]) / (len(word) + 1)
        sums += np.outer([1, 1 - math.log1p(counts[word]) / math.log1p(4)], 1 - np.array([0, *found, by_letters]))
    return np.concatenate([2 * sums / sums[:, :1].clip(min=1e-3) - 1, np.log1p(sums) - 1]).ravel()


@settings(max_examples=60)
@given(first=texts, second=texts)
def test_the_overlap_is_what_sets_of_strings_give(small, first, second):
    channel = small.model.overlap
    ids = small.tokenizer.encode([first, second])
    one, other = (text.replace("中", " 中 ").split() for text in (first, second))
    expected = [expected_measures(one, other), expected_measures(other, one)]
    keys, offsets, measures = channel.features(torch.from_numpy(ids.ids).long(), torch.from_numpy(ids.offsets))
    np.testing.assert_allclose(measures, expected, atol=1e-5)
    tables = overlap_tables(channel.config, Weights({name: buffer.numpy() for name, buffer in channel.named_buffers()}))
    by_kernel = overlap_features(ids.ids, ids.offsets, tables, 2**31)
    for ours, theirs in zip(by_kernel, (keys, offsets, expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-5)


def test_words_with_the_same_trigrams_in_another_order_differ(small):
    ids = small.tokenizer.encode(["1001000", "1000100"])
    measures = small.model.overlap.features(torch.from_numpy(ids.ids).long(), torch.from_numpy(ids.offsets))[2]
    assert measures[0, 1] == 1


def test_the_alignment_is_its_formula_over_each_texts_first_words(by_meaning):
    model = randomised(PairMatchingModule.from_pretrained(by_meaning)).model.eval()
    weights = {name: tensor.double().numpy() for name, tensor in model.alignment.state_dict().items()}

    def layer(name, inputs):
        return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def unit(vectors):
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def summary(own, other):
        cosines = unit(own) @ unit(other).T
        shares = np.exp(8 * weights["sharpness"] * cosines)
        matches = shares / shares.sum(1, keepdims=True) @ other
        best = 4 * cosines.max(1, keepdims=True) - 2
        compared = layer("comparison", np.hstack([own, own - matches, own * matches, best])).clip(min=0)
        return np.append(compared.sum(0) / len(own) ** 0.5 / 2, compared.max(0))

    ids = torch.randint(2, 800, (300,))
    table = model.swem.embed_tokens.weight.detach().double().numpy()
    one, other = (layer("projection", unit(table[side[:ALIGNED_WORDS]]) * 24**0.5 / 2) for side in (ids[:5], ids[5:]))
    u = summary(one, other)
    v = summary(other, one)
    expected = layer("output", layer("hidden", np.append(u + v, abs(u - v))).clip(min=0))
    found = model.alignment.logits(model.swem, ids, torch.tensor([0, 5, 300]))
    np.testing.assert_allclose(found.detach()[0], expected, rtol=1e-3)


def test_the_overlap_reads_all_of_a_long_text(by_spelling):
    predictor = Predictor.from_pretrained(by_spelling)
    filler = "zz " * 50_000
    logits = predictor.logits([f"{filler} marlow", f"{filler} kitson"], ["marlow", "marlow"])
    assert not np.allclose(*logits, atol=0.01)


def test_an_explanation_says_what_matched(by_spelling, by_meaning, model_folder, command):
    first = "Refund my <order> today"
    second = "refunding an ORDER"
    found = Predictor.from_pretrained(by_spelling).explain(first, second)
    assert found.matched == [("order", "ORDER"), ("Refund", "refunding")]
    assert found.unmatched == (["my", "<", ">", "today"], ["an"])
    assert "only in the first: my | &lt; | &gt; | today" in found.to_html()
    assert "  alike: Refund ~ refunding\n" in command("explain", by_spelling, f"{first}\t{second}").out
    assert json.loads(command("explain", by_spelling, "a b\tb", "--json").out)["unmatched"] == [["a"], []]
    assert Predictor.from_pretrained(by_spelling).explain("", "").matched == []

    one, alike, other = synonyms().words[700:703]
    found = Predictor.from_pretrained(by_meaning).explain(f"{one} qq", f"{other} {alike} ww")
    assert (found.matched, found.unmatched) == ([(one, alike)], (["qq"], [other, "ww"]))
    assert Predictor.from_pretrained(model_folder).explain("good").matched is None


def test_its_vectors_come_with_one_warning(by_spelling, command, tmp_path):
    (tmp_path / "texts.txt").write_text("one\ntwo\n" * 5000)
    assert command("embed", by_spelling, tmp_path / "texts.txt").err.count("poor for search") == 1
    assert "poor for search" in (by_spelling / "README.md").read_text()


def test_a_compressed_model_still_matches(by_spelling, command, tmp_path):
    # The folder's Python code counts towards its size, but does not compress. So the bound is on all the rest.
    budget = 172_000 + sum(path.stat().st_size for path in by_spelling.glob("*.py"))
    command("export", by_spelling, "--compress", "--output", tmp_path, "--megabytes", budget / 1e6)
    assert read_json(tmp_path / "config.json")["vocab_size"] < read_json(by_spelling / "config.json")["vocab_size"]
    test_it_matches_words_that_it_has_never_seen(tmp_path)
    assert_backends_agree(Saved(tmp_path))


def test_new_words_and_labels_leave_its_comparison_as_it_was(by_spelling):
    module = PairMatchingModule.from_pretrained(by_spelling)
    rows = both_ways(names(15, 4))

    def logits():
        ids = module.tokenizer.encode(
            [text for row in zip(rows["text"], rows["text_pair"], strict=True) for text in row]
        )
        return module.model.overlap.logits(None, torch.from_numpy(ids.ids).long(), torch.from_numpy(ids.offsets))

    before = logits()
    quiet_trainer(max_epochs=0).fit(module, TextDataModule(rows | {"label": [0, 1, 2] * 10}, validation_fraction=0))
    assert module.model.config.vocab_size > read_json(by_spelling / "config.json")["vocab_size"]
    torch.testing.assert_close(logits()[:, :2], before)


@pytest.mark.parametrize(
    "options", [{"preset": "paper", "vectors": synonyms()}, {"ngram_order": 0}, {"encoder": "cnn"}]
)
def test_the_papers_models_compare_no_words(options, tmp_path):
    rows = reworded(range(300), 20, 0)
    predictor = lightning_swem.train(rows, tmp_path, epochs=1, validation_fraction=0, task="regression", **options)
    assert predictor.artifact.config.channel_names == ["head"]


@pytest.mark.parametrize("damage", [{"overlap_letters": 7}, {"pair_features": None}, {"alignment_dim": 5}])
def test_a_config_that_does_not_fit_the_channels_is_refused(by_meaning, damage, tmp_path):
    for path in by_meaning.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    (tmp_path / "config.json").write_text(json.dumps(read_json(by_meaning / "config.json") | damage))
    with pytest.raises(InputError, match=str(tmp_path)):
        Predictor.from_pretrained(tmp_path)


@pytest.mark.parametrize(("vectors", "epochs"), [(None, 3), (synonyms(), 5)], ids=["overlap", "alignment"])
def test_a_run_trains_for_the_epochs_that_it_announces(vectors, epochs, capsys, monkeypatch):
    monkeypatch.setattr("lightning_swem.config.resolve._STEPS", 1)  # as on many rows
    lightning_swem.train(reworded(range(300), 40, 0), vectors=vectors, validation_fraction=0, task="regression")
    printed = capsys.readouterr().out
    assert f"; {epochs} epochs in" in printed
    assert f"epoch {epochs} of {epochs}." in printed
