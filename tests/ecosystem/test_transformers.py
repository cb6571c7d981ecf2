"""The model folder's tokenizer and registration in `transformers`."""

import os

import numpy as np
import pytest
import tokenizers
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from lightning_swem import Predictor, SWEMModule, TextDataModule
from lightning_swem.text.tokenizer import Tokenizer
from tests.contract.backends import Saved, assert_backends_agree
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
    module = fitted(TextDataModule(REVIEWS, tokenizer=theirs, batch_size=32))
    text = " ".join(TEXTS)
    expected = theirs.encode(text)
    assert module.tokenizer.encode([text]).ids.tolist() == getattr(expected, "ids", expected)
    module.save_pretrained(tmp_path)
    assert_backends_agree(Saved(tmp_path, module))
    for source in (tmp_path, tmp_path / "tokenizer.json"):
        assert SWEMModule(tokenizer=source).tokenizer.words == module.tokenizer.words


def test_the_saved_tokenizer_json_gives_our_ids_and_cuts_nothing(model_folder):
    saved, ours = tokenizers.Tokenizer.from_file(str(model_folder / "tokenizer.json")), Tokenizer.load(model_folder)
    auto = AutoTokenizer.from_pretrained(model_folder)
    assert ours.is_compiled
    for text in AWKWARD_TEXTS:
        assert ours.encode([text]).ids.tolist() == saved.encode(text).ids == auto(text, truncation=True).input_ids
    assert len(ours.encode([AWKWARD_TEXTS[-1]]).ids) == 600 * len(ours.encode(["ok"]).ids) + 1


def test_a_folder_saved_again_by_transformers_stays_on_the_fast_path(model_folder, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    tokenizer(SAMPLE, padding=True, truncation=True, max_length=3)
    tokenizer.save_pretrained(tmp_path)
    AutoModelForSequenceClassification.from_pretrained(model_folder).save_pretrained(tmp_path)
    assert Tokenizer.load(tmp_path).is_compiled
    before, after = (Predictor.from_pretrained(folder).predict_proba(SAMPLE) for folder in (model_folder, tmp_path))
    np.testing.assert_array_equal(after, before)


IMPORT_ORDERS = [
    "import lightning_swem; from transformers import pipeline",
    "from transformers import pipeline; import lightning_swem",
    "import transformers, lightning_swem; from transformers import pipeline",
    "import lightning_swem.modeling.modeling_swem; from transformers import pipeline",
    "import lightning_swem; from transformers import PreTrainedModel, pipeline",
]
# Each order gets a fork of a process that has the other libraries already.
EACH_IN_A_FORK = """if True:
    import os, sys
    import sklearn.metrics, torch._dynamo
    assert not {"transformers", "lightning_swem"} & set(sys.modules)
    for imports in sys.argv[2:]:
        if not os.fork():
            exec(imports)
            print(type(pipeline("text-classification", sys.argv[1]).model).__module__, flush=True)
            os._exit(0)
        assert os.wait()[1] == 0"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="needs fork")
def test_any_import_order_registers_the_model(model_folder):
    found = python(EACH_IN_A_FORK, model_folder, *IMPORT_ORDERS).stdout.split()
    assert found == ["lightning_swem.modeling.modeling_swem"] * len(IMPORT_ORDERS)


def test_a_tokenizer_that_the_user_saves_is_left_alone_and_served(tmp_path):
    theirs = subword_tokenizer("wordpiece")
    theirs.save_pretrained(tmp_path)
    module = randomised(SWEMModule(vocab_size=len(theirs), num_labels=2)).eval()
    for _ in range(2):
        module.save_pretrained(tmp_path)
    inputs = theirs(SAMPLE, padding=True, return_tensors="pt")
    expected = module.encode(inputs.input_ids, inputs.attention_mask).detach()
    np.testing.assert_allclose(Predictor.from_pretrained(tmp_path).encode(SAMPLE), expected, atol=1e-5)
