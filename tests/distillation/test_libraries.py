"""Teachers of many makes, tiny and untrained, against the libraries that they were made for."""

import json
import string

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, pipeline

from lightning_swem import InputError, TextDataModule, train
from lightning_swem.distillation.transformer import Transformer
from tests.distillation.conftest import bert, save
from tests.helpers import TEXTS, contents, read_json, subword_tokenizer

pytestmark = pytest.mark.usefixtures("own_cache")

SAMPLE = TEXTS[:12]
PILE = TEXTS[30:70]
PAIRS = list(zip(TEXTS[30:70], TEXTS[70:110], strict=True))
LONG = " ".join(TEXTS[:70])  # over 600 tokens
SIZES = {"vocab_size": 600, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
ROBERTA = {"intermediate_size": 16, "max_position_embeddings": 514, "pad_token_id": 1}
# By type: the config, and the most tokens that it reads.
ARCHITECTURES = {
    "camembert": (ROBERTA, 512),
    "roberta": (ROBERTA, 512),
    "data2vec-text": (ROBERTA, 512),
    "mpnet": (ROBERTA, 512),
    "xlnet": ({"d_inner": 16, "d_head": 8}, 2048),
    "gpt2": ({"n_positions": 64}, 64),
    "fnet": ({"intermediate_size": 16}, 512),
}


def as_inputs(texts):
    return [(text,) for text in texts]


def tiny(model_type, folder, kind=AutoModelForSequenceClassification, **config):
    """Its tokenizer states no limit on length."""
    torch.manual_seed(0)
    kind.from_config(AutoConfig.for_model(model_type, initializer_range=0.2, **SIZES | config)).save_pretrained(folder)
    options = {
        "xlnet": {"padding_side": "left", "pad_token": "[PAD]"},
        "gpt2": {"padding_side": "left", "eos_token": "[MASK]"},
        "fnet": {"model_input_names": ["input_ids"], "pad_token": "[PAD]"},
    }.get(model_type, {"pad_token": "[UNK]", "eos_token": "[SEP]"})
    backend = subword_tokenizer("wordpiece").backend_tokenizer
    backend.no_truncation(), backend.no_padding()
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **options).save_pretrained(folder)
    return folder


def pipelines_scores(folder, inputs, **options):
    """(inputs, labels), each input alone."""
    classify = pipeline("text-classification", str(folder), device="cpu")
    answers = classify(inputs, top_k=None, truncation=True, **options)
    names = classify.model.config.id2label.values()
    scores = [{output["label"]: output["score"] for output in answer} for answer in answers]
    return np.array([[score[name] for name in names] for score in scores])


def encoder(teachers, folder, *later_modules, **options):
    first = modules.Transformer(str(teachers / "encoder"))
    model = SentenceTransformer(modules=[first, *later_modules], device="cpu", **options)
    model.save(str(folder), create_model_card=False)
    return model


def with_dense(teachers, folder):
    return encoder(teachers, folder, modules.Pooling(16, "mean"), modules.Dense(16, 8), modules.Normalize())


@pytest.mark.parametrize("pooling", ["mean", "cls", "lasttoken", "max", "weightedmean", ("mean", "max")], ids=str)
def test_an_encoders_pooling(pooling, teachers, tmp_path):
    reference = encoder(teachers, tmp_path / "model", modules.Pooling(16, pooling))
    found = Transformer(tmp_path / "model")(as_inputs(SAMPLE))
    np.testing.assert_allclose(found, reference.encode(SAMPLE), atol=1e-4)


@pytest.mark.parametrize("include_prompt", [True, False])
def test_an_encoders_default_prompt(include_prompt, teachers, tmp_path):
    pooling = modules.Pooling(16, "mean", include_prompt=include_prompt)
    reference = encoder(teachers, tmp_path / "model", pooling, prompts={"a": "so rude: "}, default_prompt_name="a")
    found = Transformer(tmp_path / "model")(as_inputs(SAMPLE))
    np.testing.assert_allclose(found, reference.encode(SAMPLE), atol=1e-4)
    assert not np.allclose(found, reference.encode(SAMPLE, prompt=""), atol=1e-3)


def test_an_encoders_dense_module_comes_from_the_hub_too(teachers, hub, tmp_path):
    reference = with_dense(teachers, tmp_path / "model")
    folder = tmp_path / "model"
    files = [path for path in folder.rglob("*") if path.is_file()]
    hub.repos["them/dense"] = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    np.testing.assert_allclose(Transformer("them/dense")(as_inputs(SAMPLE)), reference.encode(SAMPLE), atol=1e-4)


def test_a_changed_module_is_asked_again(teachers, tmp_path):
    with_dense(teachers, folder := tmp_path / "model")
    before = Transformer(folder)(as_inputs(SAMPLE))
    path = folder / "2_Dense" / "model.safetensors"
    save_file({name: -weight for name, weight in load_file(path).items()}, path)
    np.testing.assert_allclose(Transformer(folder)(as_inputs(SAMPLE)), -before, atol=1e-5)


def test_no_module_runs_code_or_a_pickle(teachers, tmp_path):
    with_dense(teachers, folder := tmp_path / "model")
    weights = folder / "2_Dense" / "model.safetensors"
    torch.save(load_file(weights), weights.with_name("pytorch_model.bin"))
    weights.rename(tmp_path / "aside")
    with pytest.raises(InputError, match=r"its 2_Dense has no model\.safetensors"):
        Transformer(folder)(as_inputs(SAMPLE))

    (tmp_path / "aside").rename(weights)
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    listed = read_json(folder / "modules.json")
    listed[-1]["type"] = "custom.Module"
    (folder / "modules.json").write_text(json.dumps(listed))
    with pytest.raises(InputError, match="it needs code of its own"):
        Transformer(folder)(as_inputs(SAMPLE))
    assert not (tmp_path / "ran").exists()


def test_an_encoder_may_lack_only_its_pooler(teachers, tmp_path):
    encoder(teachers, folder := tmp_path / "model", modules.Pooling(16))
    weights = load_file(path := folder / "model.safetensors")
    weights = {name: weight.clone() for name, weight in weights.items() if not name.startswith("pooler.")}
    save_file(weights, path)
    assert Transformer(folder)(as_inputs(SAMPLE)).shape == (12, 16)
    del weights["encoder.layer.0.output.dense.weight"]
    save_file(weights, path)
    with pytest.raises(InputError, match=r"its weights lack 'encoder\.layer\.0\.output"):
        Transformer(folder)(as_inputs(SAMPLE))


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_a_classifier_on_short_and_long_texts(model_type, tmp_path, caplog):
    config, limit = ARCHITECTURES[model_type]
    folder = tiny(model_type, tmp_path / "model", **config)
    texts = [LONG, *SAMPLE]
    expected = pipelines_scores(folder, texts, function_to_apply="none", max_length=limit)
    np.testing.assert_allclose(Transformer(folder)(as_inputs(texts)), expected, atol=1e-4)
    assert ("1 of 13 texts were truncated" in caplog.text) == (model_type != "xlnet")


@pytest.mark.parametrize("model_type", ["camembert", "xlnet"])
def test_an_encoder_on_short_and_long_texts(model_type, tmp_path):
    config, limit = ARCHITECTURES[model_type]
    folder = tiny(model_type, tmp_path / "model", AutoModel, **config)
    texts = [LONG, *SAMPLE]
    reference = SentenceTransformer(str(folder), device="cpu")
    reference.max_seq_length = limit
    expected = reference.encode(texts, batch_size=1)
    np.testing.assert_allclose(Transformer(folder)(as_inputs(texts)), expected, atol=1e-4)


def test_bart_on_texts_that_spell_its_end_token(tmp_path):
    sizes = {"decoder_layers": 1, "decoder_attention_heads": 2, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    folder = tiny("bart", tmp_path / "model", eos_token_id=3, **sizes)
    texts = ["so [SEP] rude", *SAMPLE]
    expected = pipelines_scores(folder, texts, function_to_apply="none")
    np.testing.assert_allclose(Transformer(folder)(as_inputs(texts)), expected, atol=1e-4)


def test_a_t5_encoder(tmp_path):
    folder = tiny("t5", tmp_path / "model", transformers.AutoModelForTextEncoding, d_ff=16, d_kv=8)
    expected = SentenceTransformer(str(folder), device="cpu").encode([LONG, *SAMPLE])
    np.testing.assert_allclose(Transformer(folder)(as_inputs([LONG, *SAMPLE])), expected, atol=1e-4)
    assert train(PILE, teacher=folder, classes="food,staff", epochs=1, refit=False).labels == ["food", "staff"]


def test_a_python_tokenizer(hub, tmp_path, caplog):
    folder = tiny("roberta", tmp_path / "model", AutoModel, **ROBERTA)
    for path in folder.glob("tokenizer*"):
        path.unlink()
    (tmp_path / "vocab.txt").write_text("".join(f"{letter} 1\n{letter}@@ 1\n" for letter in string.ascii_letters))
    (tmp_path / "bpe.codes").write_text("q z 1\n")
    transformers.BertweetTokenizer(str(tmp_path / "vocab.txt"), str(tmp_path / "bpe.codes")).save_pretrained(folder)
    reference = SentenceTransformer(str(folder), device="cpu")
    texts = [LONG, *SAMPLE]
    reference.max_seq_length = 512
    assert not reference.tokenizer.is_fast

    hub.repos["them/bertweet"] = contents(folder)
    np.testing.assert_allclose(Transformer("them/bertweet")(as_inputs(texts)), reference.encode(texts), atol=1e-4)
    assert "1 of 13 texts were truncated" in caplog.text
    assert train(PILE, teacher=folder, classes="food,staff", epochs=1, refit=False).labels == ["food", "staff"]
    assert "the student starts without them" in caplog.text


def one_output(folder, name="LABEL_0", **config):
    model = bert(name)
    model.config.update(config)
    return save(model, folder)


def pseudo_labelled(teacher, labels=None, pile=PILE, **options):
    """The rows that the teacher has labelled, beside any of the user's."""
    rows = None
    if labels:
        rows = {"text": TEXTS[: len(labels)], "label": labels}
        rows |= {"text_pair": TEXTS[-len(labels) :]} if "text_pair" in pile else {}
    data = TextDataModule(rows, teacher=teacher, unlabeled=pile, validation_fraction=0, **options)
    split = data.corpus.split("train")
    return split.take(np.flatnonzero(~split.is_user_labelled()))


@pytest.mark.parametrize("labels", [None, [0.0, 0.3, 1.0]])
@pytest.mark.parametrize("problem_type", [None, "regression", "multi_label_classification"])
def test_one_output_teaches_the_pipelines_score(problem_type, labels, tmp_path):
    folder = one_output(tmp_path / "model", problem_type=problem_type)
    expected = pipelines_scores(folder, PILE)[:, 0]
    np.testing.assert_allclose(pseudo_labelled(folder, labels, task="regression").labels, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "labels", "classes"),
    [
        ("LABEL_0", ["no", "yes"], None),
        ("LABEL_0", [False, True], None),
        ("LABEL_0", [0, 1], None),
        ("LABEL_0", ["No", "Yes"], "Yes,No"),
        ("toxic", ["welcome", "Toxic"], None),
        ("LABEL_0", ["other", "answer"], "other,answer"),
    ],
)
def test_one_output_teaches_two_classes(name, labels, classes, tmp_path):
    folder = one_output(tmp_path / "model", name)
    rows = pseudo_labelled(folder, labels * 2, classes=classes)
    found = [dict(soft_labels)[labels[1]] for soft_labels in rows.soft_labels]
    np.testing.assert_allclose(found, pipelines_scores(folder, PILE)[:, 0], atol=0.006)  # they are rounded


@pytest.mark.parametrize(
    ("config", "labels", "task", "cause"),
    [
        ({}, ["ham", "spam"], None, "with that of a high score last"),
        ({}, [1, 2], None, "with that of a high score last"),
        ({}, [0, 0.5, 1], None, "pass --task regression"),
        ({}, [1, 5], "regression", "scores from 0 to 1, but the labels of the data go from 1 to 5"),
        ({"problem_type": "regression"}, ["no", "yes"], None, "The task of model is regression"),
    ],
)
def test_labels_that_one_output_cannot_stand_beside(config, labels, task, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        pseudo_labelled(one_output(tmp_path / "model", **config), labels, task=task)


def test_a_regression_of_several_numbers_is_refused(tmp_path):
    model = bert("valence", "arousal")
    model.config.problem_type = "regression"
    with pytest.raises(InputError, match="predicts 2 numbers"):
        pseudo_labelled(save(model, tmp_path / "model"))


PAIRED_PILE = {"text": [text for text, _ in PAIRS], "text_pair": [pair for _, pair in PAIRS]}


@pytest.mark.parametrize("activation", [torch.nn.Sigmoid, torch.nn.Identity, torch.nn.Tanh])
def test_a_cross_encoder_teaches_what_it_predicts(activation, tmp_path):
    options = {"activation_fn": activation(), "max_length": 24, "prompts": {"a": "so: "}, "default_prompt_name": "a"}
    reference = CrossEncoder(str(one_output(tmp_path / "start")), device="cpu", **options)
    reference.save(str(tmp_path / "model"), create_model_card=False)
    np.testing.assert_allclose(
        pseudo_labelled(tmp_path / "model", pile=PAIRED_PILE).labels, reference.predict(PAIRS), atol=1e-5
    )


def test_a_rerankers_logit_gets_a_sigmoid_beside_labels_from_0_to_1(tmp_path):
    folder = one_output(tmp_path / "model", sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
    beside_logits = pseudo_labelled(folder, [-3, 0.5, 4], PAIRED_PILE, task="regression")
    np.testing.assert_allclose(beside_logits.labels, CrossEncoder(str(folder), device="cpu").predict(PAIRS), atol=1e-5)
    beside_shares = pseudo_labelled(folder, [0, 0.5, 1], PAIRED_PILE, task="regression")
    expected = pipelines_scores(folder, [{"text": text, "text_pair": pair} for text, pair in PAIRS])
    np.testing.assert_allclose(beside_shares.labels, expected[:, 0], atol=1e-5)
