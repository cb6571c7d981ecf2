"""`--vectors` with a static model or a transformer, from a folder or the Hub."""

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from sklearn.decomposition import PCA
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel

from lightning_swem import InputError, Predictor, TextDataModule
from lightning_swem.pretrained.vectors import resolve_vectors
from tests.helpers import LABELS, REVIEWS, TEXTS, contents, fitted, subword_tokenizer


@pytest.fixture(scope="module")
def tokenizer():
    return subword_tokenizer("wordpiece")


@pytest.fixture
def static(tokenizer, tmp_path):
    """A folder that sentence-transformers has saved."""
    table = np.random.default_rng(0).normal(size=(len(tokenizer), 8)).astype(np.float32)
    module = StaticEmbedding(tokenizer.backend_tokenizer, embedding_weights=table)
    SentenceTransformer(modules=[module], device="cpu").save(str(tmp_path / "static"), create_model_card=False)
    return tmp_path / "static"


@pytest.fixture
def transformer(tokenizer, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(tmp_path / "bert")
    tokenizer.save_pretrained(tmp_path / "bert")
    return tmp_path / "bert"


def test_averaging_a_static_models_table_gives_its_own_vectors(static, tmp_path):
    module = fitted(pooling="aver", vectors=static, embedding_mode="finetune", embedding_learning_rate=1e-12)
    module.save_pretrained(tmp_path / "model")
    texts, reference = [*TEXTS[:20], "Unheard-of zzqx"], SentenceTransformer(str(static), device="cpu")
    reference[0].tokenizer.no_truncation()
    np.testing.assert_allclose(
        Predictor.from_pretrained(tmp_path / "model").encode(texts), reference.encode(texts), atol=1e-5
    )


def test_model2vecs_shared_rows_and_weights(tokenizer, tmp_path):
    generator = np.random.default_rng(0)
    rows, mapping = generator.normal(size=(5, 3)).astype(np.float16), generator.integers(5, size=len(tokenizer))
    weights = generator.random(len(tokenizer))
    save_file({"embeddings": rows, "mapping": mapping, "weights": weights}, tmp_path / "model.safetensors")
    tokenizer.backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    np.testing.assert_allclose(resolve_vectors(tmp_path).table, rows[mapping] * weights[:, None], rtol=1e-5)


def test_a_transformer_is_distilled_once(transformer, tokenizer, caplog):
    ids = torch.tensor([[2, token, 3] for token in range(len(tokenizer))])
    states = AutoModel.from_pretrained(transformer)(ids).last_hidden_state.mean(1).detach().numpy()
    expected, before = PCA(8).fit_transform(states), torch.get_rng_state()
    table = resolve_vectors(transformer).table
    np.testing.assert_allclose(abs(table[:, :3]) / table.std(), abs(expected[:, :3]) / expected.std(), atol=0.01)
    assert torch.equal(before, torch.get_rng_state())
    assert np.array_equal(resolve_vectors(transformer).table, table)
    assert caplog.text.count("Distilling") == 1
    BertModel(BertConfig.from_pretrained(transformer)).save_pretrained(transformer)
    assert not np.array_equal(resolve_vectors(transformer).table, table)


@pytest.mark.parametrize("kind", ["static", "transformer"])
def test_training_from_a_hub_id(kind, tokenizer, request, hub, command, tmp_path):
    unwanted = {"pytorch_model.bin": b"large", "onnx/a.json": b"{}"}  # the client never asks for an empty file
    hub.repos[f"me/{kind}"] = contents(request.getfixturevalue(kind)) | unwanted
    command("train", REVIEWS, "--vectors", f"me/{kind}", "--epochs=3", "--batch-size=32", "--output", tmp_path / "out")
    assert "tokenizer.json" in hub.downloads
    assert not unwanted.keys() & hub.downloads
    assert f"`me/{kind}`" in (tmp_path / "out" / "README.md").read_text()
    ids = AutoTokenizer.from_pretrained(tmp_path / "out")(TEXTS[0]).input_ids
    assert ids == tokenizer(TEXTS[0], add_special_tokens=False).input_ids
    assert np.mean(np.equal(Predictor.from_pretrained(tmp_path / "out").predict(TEXTS), LABELS)) > 0.9
    hub.down = True
    assert resolve_vectors(f"me/{kind}").width == 8


def test_what_cannot_give_vectors_is_explained(static, model_folder, hub, tmp_path):
    with pytest.raises(InputError, match="come with their model's tokenizer"):
        fitted(TextDataModule(REVIEWS, keep_case=True), vectors=static)
    sources = {
        "me/typo": "neither a local path nor a model",
        "vectors/typo.bin": "no vector file at",
        model_folder: "use --from-model",
        tmp_path: "has no model.safetensors",
    }
    for source, message in sources.items():
        with pytest.raises(InputError, match=message):
            resolve_vectors(source)
    for table, message in ((np.ones((3, 2)), r"table is \(3, 2\)"), (np.full((999, 2), np.nan), "NaN")):
        save_file({"embeddings": table}, static / "model.safetensors")
        with pytest.raises(InputError, match=message):
            resolve_vectors(static)
    (static / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="cannot give word vectors"):
        resolve_vectors(static)
