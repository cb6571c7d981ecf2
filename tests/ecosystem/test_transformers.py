"""The model folder's tokenizer and registration in `transformers`."""

import numpy as np
import pytest
import tokenizers
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from lightning_swem import Predictor, SWEMModule, TextDataModule
from lightning_swem.text.tokenizer import Tokenizer
from tests.contract.routes import Saved, assert_routes_agree
from tests.helpers import (
    AWKWARD_TEXTS,
    REVIEWS,
    TEXTS,
    fitted,
    python,
    randomised,
    subword_tokenizer,
)

SAMPLE = [*AWKWARD_TEXTS, *TEXTS[:9]]


@pytest.mark.parametrize("kind", ["wordpiece", "bpe", "unigram"])
def test_any_hugging_face_tokenizer_can_take_the_place_of_ours(kind, tmp_path):
    theirs = subword_tokenizer(kind)
    module = fitted(TextDataModule(REVIEWS, tokenizer=theirs), epochs=2)
    text = " ".join(TEXTS)
    expected = theirs.encode(text)
    assert module.tokenizer.encode([text]).ids.tolist() == getattr(expected, "ids", expected)
    module.save_pretrained(tmp_path)
    assert_routes_agree(Saved(tmp_path, module))
    for source in (tmp_path, tmp_path / "tokenizer.json"):
        assert SWEMModule(tokenizer=source).tokenizer.words == module.tokenizer.words


def test_the_saved_tokenizer_json_gives_our_ids_and_cuts_nothing(model_folder):
    saved, ours = tokenizers.Tokenizer.from_file(str(model_folder / "tokenizer.json")), Tokenizer.load(model_folder)
    auto = AutoTokenizer.from_pretrained(model_folder)
    assert ours.is_compiled
    for text in AWKWARD_TEXTS:
        assert ours.encode([text]).ids.tolist() == saved.encode(text).ids == auto(text, truncation=True).input_ids
    assert len(ours.encode([AWKWARD_TEXTS[-1]]).ids) == 601


def test_a_folder_saved_again_by_transformers_stays_on_the_fast_path(model_folder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    tokenizer(SAMPLE, padding=True, truncation=True, max_length=3)
    tokenizer.save_pretrained(tmp_path)
    AutoModelForSequenceClassification.from_pretrained(model_folder).save_pretrained(tmp_path)
    assert Tokenizer.load(tmp_path).is_compiled
    before, after = (Predictor.from_pretrained(folder).predict_proba(SAMPLE) for folder in (model_folder, tmp_path))
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize(
    "imports",
    [
        "import lightning_swem; from transformers import pipeline",
        pytest.param("from transformers import pipeline; import lightning_swem", marks=pytest.mark.slow),
        pytest.param("import transformers, lightning_swem; from transformers import pipeline", marks=pytest.mark.slow),
        pytest.param(
            "import lightning_swem.modeling.modeling_swem; from transformers import pipeline", marks=pytest.mark.slow
        ),
        pytest.param(
            "import lightning_swem; from transformers import PreTrainedModel, pipeline", marks=pytest.mark.slow
        ),
    ],
)
def test_either_import_order_registers_the_model(imports, model_folder):
    code = f"{imports}; import sys; print(type(pipeline('text-classification', sys.argv[1]).model).__module__)"
    assert python(code, model_folder).stdout.strip() == "lightning_swem.modeling.modeling_swem"


def test_a_tokenizer_that_the_user_saves_is_left_alone_and_served(tmp_path):
    theirs = subword_tokenizer("wordpiece")
    theirs.save_pretrained(tmp_path)
    module = randomised(SWEMModule(vocab_size=len(theirs), num_labels=2)).eval()
    for _ in range(2):
        module.save_pretrained(tmp_path)
    inputs = theirs(SAMPLE, padding=True, return_tensors="pt")
    expected = module.encode(inputs.input_ids, inputs.attention_mask).detach()
    np.testing.assert_allclose(Predictor.from_pretrained(tmp_path).encode(SAMPLE), expected, atol=1e-5)
