"""VLAE's numbers, against the paper's formulas and scikit-learn."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, pairwise_distances_argmin
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from lightning_swem import InputError, PairMatchingModule, Predictor, TextDataModule, VLAEModule
from lightning_swem.text.vectors import WordVectors
from lightning_swem.training import fused
from tests.helpers import LABELS, REVIEWS, TEXTS, quiet_trainer, randomised, toy_vectors

TOPICS = {"food": (9, 0, 0), "sport": (0, 9, 0), "music": (0, 0, 9)}


def topic_vectors():
    """Twelve words around each topic's direction. The lower a word's number, the nearer it lies."""
    noise = np.random.default_rng(0).normal(size=(3, 12, 3))
    noise *= (np.arange(12) / 5 / np.linalg.norm(noise, axis=2))[..., None]
    table = (np.array(list(TOPICS.values()))[:, None] + noise).reshape(36, 3).astype(np.float32)
    return WordVectors([f"{topic}{index}" for topic in TOPICS for index in range(12)], table)


def fit(data=None, epochs=1, **options):
    torch.manual_seed(0)
    module = VLAEModule(**{"vectors": toy_vectors(), "autoencoder_steps": 8, "head_width": 16} | options)
    quiet_trainer(max_epochs=epochs).fit(module, data or TextDataModule(REVIEWS, batch_size=32))
    return module.eval()


def by_formula(table, word_clusters, codebook, texts, pooling):
    """Equation 3, word by word."""
    rows = np.zeros((len(texts), *codebook.shape))
    for text, ids in enumerate(texts):
        for cluster, centre in enumerate(codebook):
            if words := [table[index] for index in ids if word_clusters[index] == cluster]:
                rows[text, cluster] = np.mean([word - centre * (pooling == "residual") for word in words], axis=0)
                if pooling == "weighted":
                    rows[text, cluster] *= (len(words) / sum(word_clusters[index] >= 0 for index in ids)) ** 0.5
    return rows


@pytest.mark.parametrize("pooling", ["weighted", "mean", "residual"])
@given(texts=st.lists(st.lists(st.integers(0, 19), max_size=30), max_size=5), clusters=st.integers(1, 5))
def test_the_kernel_and_torch_aggregate_as_the_paper_does(pooling, texts, clusters):
    encoder = randomised(VLAEModule(clusters, pooling=pooling, vocab_size=20, embedding_dim=7)).model
    arrays = (array.numpy() for array in (encoder.embed_tokens.weight, encoder.word_clusters, encoder.codebook))
    expected = by_formula(*arrays, texts, pooling)
    ids = torch.tensor([word for text in texts for word in text], dtype=torch.long)
    offsets = torch.tensor([0, *map(len, texts)]).cumsum(0)
    for aggregates, counts in (encoder.aggregates(ids, offsets), fused.aggregates(encoder, ids, offsets)):
        np.testing.assert_allclose(aggregates, expected, atol=1e-5)
        assert counts.sum() == (encoder.word_clusters[ids] >= 0).sum()


@pytest.mark.parametrize("clustering", ["kmeans", "hierarchical"])
@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_the_codebook_finds_the_topics(clustering, distance, command, tmp_path):
    vectors = topic_vectors()
    data = TextDataModule([f"{word} unknown" for word in vectors.words], [0, 1] * 18, validation_fraction=0)
    module = fit(data, vectors=vectors, clusters=3, clustering=clustering, cluster_distance=distance)
    encoder = module.model.swem
    places = [module.tokenizer.words.index(word) for word in vectors.words]
    assert adjusted_rand_score(encoder.word_clusters[places], np.arange(36) // 12) == 1
    assert (encoder.word_clusters >= 0).sum() == 36, "words without vectors are in no cluster"
    centres = encoder.codebook[encoder.word_clusters[places[::12]]]
    np.testing.assert_allclose(centres, vectors.table.reshape(3, 12, 3).mean(1), atol=1e-5)

    module.save_pretrained(tmp_path)
    typical = module.typical_words(3)
    assert sorted(words[0].rstrip("0123456789") for words in typical) == sorted(TOPICS)
    assert all(int(word[5:] if word[0] in "sm" else word[4:]) < 8 for words in typical for word in words)
    assert Predictor.from_pretrained(tmp_path).typical_words(3) == typical
    printed = command("clusters", tmp_path, "--count", 3).out.splitlines()
    assert printed == [f"{cluster}\t{' '.join(words)}" for cluster, words in enumerate(typical)]


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_every_word_joins_its_nearest_centre_though_only_the_commonest_were_clustered(distance):
    encoder = fit(clusters=8, codebook_words=8, clustering="hierarchical", cluster_distance=distance).model.swem
    table = encoder.embed_tokens.weight[encoder.word_clusters >= 0].numpy()
    nearest = pairwise_distances_argmin(table, encoder.codebook.numpy(), metric=distance)
    assert encoder.word_clusters[encoder.word_clusters >= 0].tolist() == nearest.tolist()
    np.testing.assert_allclose(sorted(encoder.codebook.tolist()), sorted(table[:8].tolist()), atol=1e-6)


def test_pretrained_words_that_the_texts_lack_get_no_cluster_of_their_own():
    vectors = topic_vectors()
    module = fit(TextDataModule(vectors.words[:24], [0, 1] * 12), vectors=vectors, clusters=3)
    assert module.model.swem.codebook[:, 2].max() < 3, "no centre lies among the music words"
    assert (module.model.swem.word_clusters >= 0).sum() == 36


def test_the_autoencoder_comes_near_the_best_squared_loss_on_labelled_and_unlabeled_texts():
    data = TextDataModule(TEXTS[:100], LABELS[:100], unlabeled=TEXTS[100:], validation_fraction=0)
    module = fit(data, clusters=4, code_size=2, autoencoder_steps=400)
    encoder = module.model.swem
    texts = module.tokenizer.encode(TEXTS)
    aggregates = encoder.aggregates(torch.from_numpy(texts.ids).long(), torch.from_numpy(texts.offsets))
    scaler = StandardScaler().fit(aggregates[0].flatten(1))
    np.testing.assert_allclose(encoder.composition.mean, scaler.mean_, atol=1e-5)
    np.testing.assert_allclose(encoder.composition.scale, 1 / scaler.scale_, rtol=1e-4)
    best = 1 - PCA(12).fit(scaler.transform(aggregates[0].flatten(1))).explained_variance_ratio_.sum()
    assert best - 1e-4 < encoder.composition.reconstruction_loss(*aggregates).mean() < best + 0.01
    assert module.feature_dim == 12


def test_a_rare_cluster_does_not_blow_up_on_a_new_word_even_in_half_precision(tmp_path):
    words = {"good": (9, 1, 0), "bad": (9, -1, 0), "rare": (0, 1e-6, 9), "new": (0, 1, 9)}
    vectors = WordVectors(list(words), np.array(list(words.values()), np.float32))
    data = TextDataModule(["good", "bad"] * 50 + ["rare"], [1, 0] * 50 + [1], validation_fraction=0)
    fit(data, vectors=vectors, clusters=2, code_size=0).save_pretrained(tmp_path)
    inputs = AutoTokenizer.from_pretrained(tmp_path)(["new", "rare", ""], padding=True, return_tensors="pt")
    new, rare, empty = AutoModel.from_pretrained(tmp_path, dtype=torch.float16)(**inputs).pooler_output
    assert new.abs().max() < 3 * rare.abs().max() < 100
    assert not empty.any()


def test_one_cluster_without_an_autoencoder_is_plain_averaging():
    vectors = topic_vectors()
    data = TextDataModule(["food1 sport2", "music3", "food4 x"], [0, 1, 0])
    module = fit(data, vectors=vectors, clusters=1, code_size=0)
    means = [vectors.table[[1, 14]].mean(0), vectors.table[27], vectors.table[4]]
    texts = data.corpus.ids("whole")
    codes = module.encode(torch.from_numpy(texts.ids), offsets=torch.from_numpy(texts.offsets))
    np.testing.assert_allclose(codes, StandardScaler().fit_transform(means), atol=1e-4)


def test_the_codebook_survives_saving_and_the_hub_bit_for_bit(hub, tmp_path):
    module = fit()
    module.save_pretrained(tmp_path / "ours")
    AutoModelForSequenceClassification.from_pretrained(tmp_path / "ours").save_pretrained(tmp_path / "again")
    module.push_to_hub("me/vlae", token="hf_test")
    assert load_file(tmp_path / "ours" / "model.safetensors")["swem.codebook"].shape == (16, 6)
    for source in (tmp_path / "ours", tmp_path / "again", "me/vlae"):
        loaded = AutoModel.from_pretrained(source).state_dict()
        torch.testing.assert_close(loaded, module.model.swem.state_dict(), atol=0, rtol=0)
    assert fit(codebook="me/vlae").model.swem.codebook.equal(module.model.swem.codebook)


def test_a_codebook_is_reused_on_other_texts_but_not_among_other_vectors(tmp_path):
    first = fit(clusters=5, cluster_distance="euclidean")
    first.save_pretrained(tmp_path)
    data = TextDataModule(TEXTS[:99:-1], LABELS[:99:-1])
    second = fit(data, codebook=tmp_path)
    assert second.tokenizer.words != first.tokenizer.words
    assert second.model.swem.codebook.equal(first.model.swem.codebook)
    of_word = [
        {
            word: cluster
            for word, cluster in zip(module.tokenizer.words, module.model.swem.word_clusters.tolist(), strict=True)
            if cluster >= 0
        }
        for module in (first, second)
    ]
    assert of_word[0] == of_word[1]

    vectors = toy_vectors()
    for others in (toy_vectors(width=7), WordVectors(vectors.words, -vectors.table)):
        with pytest.raises(InputError, match="fitted on other word vectors"):
            fit(codebook=tmp_path, vectors=others)
    with pytest.raises(InputError, match=r"clusters is 4, but the codebook of .* has 5"):
        VLAEModule(4, codebook=tmp_path)


def test_a_trained_encoder_is_lent_to_the_pair_head_as_it_is():
    embedder = fit(TextDataModule(TEXTS), epochs=2)
    matcher = PairMatchingModule(embedder, head_layers=2)
    quiet_trainer().fit(matcher, TextDataModule({"text": TEXTS, "text_pair": TEXTS[::-1], "label": LABELS}))
    torch.testing.assert_close(matcher.model.swem.state_dict(), embedder.model.state_dict(), atol=0, rtol=0)
    assert len(matcher.model.head.deeper) == 1


def test_what_is_dropped_changes_nothing_in_any_runtime(tmp_path):
    fit(TextDataModule(REVIEWS, drop=["stop-words", "user-names", "urls"])).save_pretrained(tmp_path)
    texts = ["great food", "The @rude GREAT https://rude.example/slow food was", "the @rude"]
    inputs = AutoTokenizer.from_pretrained(tmp_path)(texts, padding=True, return_tensors="pt")
    theirs = AutoModel.from_pretrained(tmp_path)(**inputs).pooler_output.detach().numpy()
    for clean, noisy, nothing in (theirs, Predictor.from_pretrained(tmp_path).encode(texts)):
        np.testing.assert_allclose([clean, noisy], [theirs[0]] * 2, atol=1e-5)
        assert (clean.any(), nothing.any()) == (True, False)


def test_the_predictor_takes_many_clusters_a_few_texts_at_a_time(tmp_path, monkeypatch):
    module = fit(clusters=128, code_size=2)
    module.save_pretrained(tmp_path)
    monkeypatch.setattr("lightning_swem.inference.encoders._AGGREGATES_AT_ONCE", 7 * 128 * 6)
    expected = torch.cat(quiet_trainer().predict(module, TextDataModule(TEXTS)))
    np.testing.assert_allclose(Predictor.from_pretrained(tmp_path).predict_proba(TEXTS), expected, atol=1e-4)


def test_a_word_in_a_cluster_that_does_not_exist_is_refused(tmp_path):
    fit().save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    weights["swem.word_clusters"][5] = 16
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="a cluster beyond its 16"):
        Predictor.from_pretrained(tmp_path)
