"""Model folders in the Hugging Face libraries, with the package and without."""

import json
import os

import datasets
import numpy as np
import pytest
import transformers
from safetensors.numpy import load_file
from sentence_transformers import CrossEncoder, SentenceTransformer

from lightning_swem import Predictor, TextDataModule
from tests.helpers import LABELS, TEXTS, python, quiet_trainer, randomised
from tests.kinds import SAMPLE, alone_and_paired, data, each_encoder, make

WITHOUT_THE_PACKAGE = """if True:
    import json, sys
    sys.modules.update(lightning_swem=None, lightning=None, pytorch_lightning=None, numba=None)
    if sys.argv[1] == "4":
        sys.modules.update(kernels=None)  # which only 5 brings, and which needs its Hub client
    else:
        from sentence_transformers import SentenceTransformer
    from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer, __version__, pipeline
    assert __version__.startswith(sys.argv[1])
    trust = {"trust_remote_code": True}
    for name in sys.argv[2:]:
        tokenizer = AutoTokenizer.from_pretrained(name, **trust)
        alone, pair = (tokenizer(*texts, return_tensors="pt") for texts in (["so rude"], ["so", "rude"]))
        found = {"vector": AutoModel.from_pretrained(name, **trust)(**alone).pooler_output[0].tolist()}
        if sys.argv[1] != "4":
            found["sentence"] = SentenceTransformer(name, **trust).encode("so rude").tolist()
        if "embedder" not in name:
            classifier = AutoModelForSequenceClassification.from_pretrained(name, **trust)
            found["logits"] = classifier(**pair).logits[0].tolist()
            classify = pipeline("text-classification", name, **trust)
            found["score"] = classify([{"text": "so", "text_pair": "rude"}])[0]["score"]
        print(json.dumps(found))"""


def untrained(kind, paired):
    return randomised(make(kind, paired, tokenizer=data(False).tokenizer, labels=["negative", "positive"]))


def fine_tune(source, target, paired, steps):
    """Returns the loss before and after."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(source)
    inputs = tokenizer(TEXTS[:32], TEXTS[32:64] if paired else None)
    rows = datasets.Dataset.from_dict({**inputs, "label": [model.config.label2id[label] for label in LABELS[:32]]})
    options = {"max_steps": steps, "learning_rate": 0.02, "save_strategy": "no", "use_cpu": True, "report_to": []}
    arguments = transformers.TrainingArguments(str(target), per_device_train_batch_size=32, **options)
    trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    trainer.save_model()
    return before, trainer.evaluate()["eval_loss"]


@each_encoder
@alone_and_paired
def test_the_transformers_trainer_fine_tunes_it(kind, paired, tmp_path):
    module = make(kind, paired, head_width=32, head_dropout=0)
    quiet_trainer(max_steps=1).fit(module, data(paired))
    module.save_pretrained(tmp_path / "start")
    before, after = fine_tune(tmp_path / "start", tmp_path / "tuned", paired, steps=30)
    assert after < 0.7 * before
    tables = [
        load_file(tmp_path / name / "model.safetensors")["swem.embed_tokens.weight"] for name in ("start", "tuned")
    ]
    assert np.array_equal(*tables) == (kind == "vlae"), "frozen vectors must stay, and others learn"
    guesses = Predictor.from_pretrained(tmp_path / "tuned").predict(TEXTS[:32], TEXTS[32:64] if paired else None)
    assert np.mean(np.array(guesses) == LABELS[:32]) > 0.7


@each_encoder
@alone_and_paired
def test_sentence_transformers_gives_our_vector(kind, paired, tmp_path):
    untrained(kind, paired).save_pretrained(tmp_path / "ours")
    model, expected = (
        SentenceTransformer(str(tmp_path / "ours")),
        Predictor.from_pretrained(tmp_path / "ours").encode(SAMPLE),
    )
    for batch_size in (1, 32):
        np.testing.assert_allclose(model.encode(SAMPLE, batch_size=batch_size), expected, atol=1e-4)
    assert model.get_embedding_dimension() == expected.shape[1]
    model.save(str(tmp_path / "theirs"), create_model_card=False)
    for again in (SentenceTransformer(str(tmp_path / "theirs")), Predictor.from_pretrained(tmp_path / "theirs")):
        np.testing.assert_allclose(again.encode(SAMPLE), expected, atol=1e-4)


def test_a_pair_model_is_a_cross_encoder(tmp_path):
    untrained("swem", paired=True).save_pretrained(tmp_path)
    scores = CrossEncoder(str(tmp_path)).predict(list(zip(SAMPLE, SAMPLE[::-1], strict=True)))
    np.testing.assert_allclose(
        scores, Predictor.from_pretrained(tmp_path).logits(SAMPLE, SAMPLE[::-1]), atol=1e-4, rtol=1e-4
    )


@pytest.mark.slow
@pytest.mark.parametrize("version", ["5", "4"])
def test_every_kind_loads_where_neither_we_nor_lightning_can_be_imported(version, hub, command, tmp_path):
    env = {"HF_HOME": str(tmp_path / "home")}
    if version == "4":
        env["PYTHONPATH"] = os.environ.get("TRANSFORMERS_4") or pytest.skip("`make test-slow` installs transformers 4")
    for kind, paired in (
        ("swem", False),
        ("vlae residual", False),
        ("cnn", False),
        ("lstm last", False),
        ("swem", True),
    ):
        untrained(kind, paired).push_to_hub(f"me/{kind.split()[0]}-{paired}")
    embedder = make("vlae")
    quiet_trainer().fit(embedder, TextDataModule(TEXTS))
    embedder.push_to_hub("me/embedder")
    if version == "5":  # which saves the tokenizer under a class name that 4 lacks
        fine_tune("me/swem-False", tmp_path / "tuned", paired=False, steps=1)
        command("push", tmp_path / "tuned", "me/tuned")
    command("export", "me/swem-False", "--compress", "--output", tmp_path / "compressed")
    command("push", tmp_path / "compressed", "me/compressed")

    names = [*hub.repos, str(tmp_path / "compressed")]
    lines = python(WITHOUT_THE_PACKAGE, version, *names, env=env).stdout.splitlines()
    for name, found in zip(names, map(json.loads, lines), strict=True):
        predictor = Predictor.from_pretrained(name)
        expected = dict.fromkeys(["vector", *["sentence"] * (version != "4")], predictor.encode(["so rude"])[0])
        if predictor.labels:
            row = (["so"], ["rude"]) if predictor.takes_pairs else (["so rude"],)
            expected |= {"logits": predictor.logits(*row)[0], "score": predictor.predict_proba(*row).max()}
        assert found.keys() == expected.keys()
        for key, values in found.items():
            assert values == pytest.approx(expected[key], abs=1e-4), (name, key)
