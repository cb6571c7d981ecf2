"""Running a teacher: its numbers, its cache and what it refuses."""

import json
import os
import shutil
import stat
from functools import wraps

import numpy as np
import pytest
import torch
from transformers import BertModel, pipeline

from lightning_swem import InputError
from lightning_swem.data.splits import Split
from lightning_swem.distillation import transformer
from lightning_swem.distillation.teachers import choose_teacher
from lightning_swem.distillation.transformer import Transformer
from lightning_swem.tasks import CLASSIFICATION, MULTI_LABEL
from tests.helpers import TEXTS, contents

INPUTS = [(text,) for text in TEXTS[:60]]


pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def batches(monkeypatch):
    """The attention mask of each batch that a teacher has run."""
    seen = []
    forward = BertModel.forward

    @wraps(forward)
    def recorded(self, *arguments, **named):
        seen.append(named["attention_mask"])
        return forward(self, *arguments, **named)

    monkeypatch.setattr(BertModel, "forward", recorded)
    return seen


def test_bfloat16_gives_the_pipelines_logits_in_bfloat16(teachers, monkeypatch, tmp_path):
    in_float32 = Transformer(teachers / "classifier")(INPUTS)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(tmp_path / "other"))
    model = Transformer(teachers / "classifier")
    found = np.concatenate([model([texts]) for texts in INPUTS])  # as the pipeline does: padding would round otherwise
    classify = pipeline("text-classification", str(teachers / "classifier"), device="cpu", dtype=torch.bfloat16)
    answers = classify(TEXTS[:60], top_k=None, function_to_apply="none", truncation=True)
    expected = [
        [{output["label"]: output["score"] for output in row}[name] for name in ("POSITIVE", "NEGATIVE")]
        for row in answers
    ]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert 0 < np.median(np.abs(found - in_float32)) < 0.1  # a text near the boundary may move far more


@pytest.mark.parametrize("task", [CLASSIFICATION, MULTI_LABEL], ids=lambda task: task.name)
def test_an_entailment_model_gives_the_zero_shot_pipelines_probabilities(task, teachers):
    texts = Split("texts", TEXTS[:4], None)
    classes = ["food", "slow_service", "price"]
    model = Transformer(teachers / "entailment")
    teacher = choose_teacher(model, texts, task, classes, has_named_classes=True, has_training_rows=False)
    classify = pipeline("zero-shot-classification", str(teachers / "entailment"), device="cpu")
    names = ["food", "slow service", "price"]
    answers = classify(TEXTS[:4], names, multi_label=task is MULTI_LABEL)
    expected = [[answer["scores"][answer["labels"].index(name)] for name in names] for answer in answers]
    np.testing.assert_allclose(task.probabilities(teacher.predict_logits(texts)), expected, atol=1e-5)


def test_batches_are_of_like_length(teachers, batches):
    Transformer(teachers / "encoder")([(f"{text} {copy}",) for copy in range(5) for text in TEXTS])
    assert max(mask.numel() for mask in batches) <= 1024
    assert sum(mask.sum() for mask in batches) > 0.95 * sum(mask.numel() for mask in batches)


def test_a_killed_run_resumes(teachers, batches, monkeypatch):
    monkeypatch.setattr(transformer, "_CHUNK_ROWS", 20)
    forward = BertModel.forward

    @wraps(forward)
    def dying(self, *arguments, **named):
        if len(batches) == 2:
            raise KeyboardInterrupt
        return forward(self, *arguments, **named)

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(BertModel, "forward", dying)
        Transformer(teachers / "encoder")(INPUTS)
    first = Transformer(teachers / "encoder")(INPUTS)
    assert list(map(len, batches)) == [20, 20, 20]
    monkeypatch.setattr(BertModel, "from_pretrained", lambda *_, **__: pytest.fail("it loaded the weights"))
    later = Transformer(teachers / "encoder")
    np.testing.assert_array_equal(later(INPUTS[::-1]), first[::-1])
    assert len(batches) == 3
    assert later.seconds > 0


@pytest.mark.skipif(os.name == "nt", reason="uses POSIX permissions")
def test_only_their_owner_can_read_the_cache(teachers, tmp_path):
    (folder := tmp_path / "cache" / "teachers").mkdir(parents=True)
    folder.chmod(0o755)  # as an earlier release left it
    Transformer(teachers / "encoder")(INPUTS)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_changed_teacher_is_asked_again(teachers, tmp_path):
    folder = shutil.copytree(teachers / "classifier", tmp_path / "teacher")
    before = Transformer(folder)(INPUTS)
    for name in ("config.json", "model.safetensors"):
        shutil.copy(teachers / "entailment" / name, folder)
    assert (before.shape[1], Transformer(folder)(INPUTS).shape[1]) == (2, 3)


@pytest.mark.parametrize("fault", ["damaged", "no folder"])
def test_a_cache_that_cannot_be_used_costs_only_time(fault, teachers, batches, tmp_path):
    expected = Transformer(teachers / "encoder")(INPUTS)
    (file,) = (tmp_path / "cache" / "teachers").iterdir()
    file.write_bytes(b"rubbish" * 999)
    if fault == "no folder":
        shutil.rmtree(tmp_path / "cache")
        (tmp_path / "cache").touch()
    model = Transformer(teachers / "encoder")
    count = len(batches)
    np.testing.assert_array_equal(model(INPUTS), expected)
    np.testing.assert_array_equal(model(INPUTS), expected)
    assert len(batches) == 2 * count


def test_a_long_text_is_truncated_with_one_note(teachers, caplog):
    model = Transformer(teachers / "encoder")
    vectors = model([("great " * 99,), ("great " * 10**6 + "rude",), ("half an emoji \ud83d",), ("",)])
    model([("great " * 99,)])
    np.testing.assert_allclose(vectors[0], vectors[1], atol=1e-6)
    assert caplog.messages == ["encoder has a limit on length, so 2 of 4 texts were truncated."]


def test_none_of_its_code_is_run(teachers, tmp_path):
    folder = shutil.copytree(teachers / "encoder", tmp_path / "teacher")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    assert Transformer(folder)(INPUTS).shape == (60, 16)
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "custom"}))
    with pytest.raises(InputError, match="teacher cannot teach: it needs code of its own"):
        Transformer(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "no model.safetensors"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "cannot teach"),
        (lambda folder: (folder / "config.json").write_text("{"), "cannot teach"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "no tokenizer"),
        (lambda folder: shutil.copy(folder.parent / "encoder" / "model.safetensors", folder), "lack 'classifier"),
        (shutil.rmtree, "There is no teacher at"),
    ],
)
def test_a_folder_that_cannot_teach(spoil, cause, teachers, tmp_path):
    spoil(folder := shutil.copytree(teachers, tmp_path / "copy") / "classifier")
    with pytest.raises(InputError, match=cause):
        Transformer(folder)(INPUTS)


def test_from_the_hub(teachers, hub):
    hub.repos["them/tiny"] = contents(teachers / "classifier")
    state = torch.get_rng_state()
    model = Transformer("them/tiny")
    np.testing.assert_array_equal(model(INPUTS), Transformer(teachers / "classifier")(INPUTS))
    assert (model.name, torch.equal(state, torch.get_rng_state())) == ("them/tiny", True)
