"""Every encoder and channel gives the definition's numbers by every backend, alone and under the pair head."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_swem.core.options import POOLINGS
from lightning_swem.modeling.modeling_swem import CHANNELS
from tests.contract.backends import BACKENDS, Saved, assert_backends_agree, assert_onnx_takes_odd_batches
from tests.helpers import (
    padded,
    randomised,
    toy_vectors,
)
from tests.kinds import ENCODERS, alone_and_paired, data, every_encoder, make

BARE = {"embedding_mode": "frozen", "head_width": 0, "ngram_order": 0}
VARIANTS = {  # of the kind that their first word names
    "swem aver": {"pooling": "aver", "ngram_order": 5},
    "swem max": {"pooling": "max", "embedding_dim": 9},
    "swem hier": {"pooling": "hier", "window": 3},
    "swem max frozen": BARE | {"pooling": "max", "ngram_order": 2},
    "swem letters": {"char_ngrams": (1, 4)},
    "swem letters frozen": BARE | {"char_ngrams": (3, 3)},
    "vlae mean": {"pooling": "mean"},
}
CASES = {name: (name, False, {}) for name in ENCODERS}
CASES |= {name: (name.split()[0], False, options) for name, options in VARIANTS.items()}
CASES |= {
    f"{name}, pairs": (kind, True, options and options | {"features": "symmetric"})
    for name, (kind, _, options) in CASES.items()
}
CASES |= {f"swem {pooling} bare": ("swem", False, BARE | {"pooling": pooling}) for pooling in POOLINGS["swem"]}
CASES |= {
    "swem aligned, pairs": ("swem", True, {"vectors": toy_vectors()}),
    "swem aligned and symmetric, pairs": ("swem", True, {"vectors": toy_vectors(), "features": "symmetric"}),
}
CASES |= {"swem, weighted channels": ("swem", False, {}), "swem, fitted weights": ("swem", False, {})}
CASES |= {"swem letters, fitted weights": ("swem", False, {"char_ngrams": (1, 4)})}


def built(case):
    kind, paired, options = CASES[case]
    module = randomised(make(kind, paired, tokenizer=data(False).tokenizer, labels=[7, 3, 5], **options))
    if "weighted channels" in case:
        module.model.config.channel_weights = [0.5, 2.0]
    if "fitted weights" in case:
        config = module.model.config
        config.update({"channel_weights": [0.5, 2.0], "char_ngram_weight": 0.3})
        config.fitted_weights = [1.5, 0.25, 0.75][: len(config.channel_names)]
    return module


@pytest.fixture(scope="module", params=CASES)
def saved(request, tmp_path_factory):
    module = built(request.param)
    folder = tmp_path_factory.mktemp("saved")
    module.save_pretrained(folder)
    return Saved(folder, module)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_backend_gives_the_definitions_numbers(saved, backend):
    assert_backends_agree(saved, [backend])


def test_onnx_takes_any_padding(saved):
    outputs = assert_onnx_takes_odd_batches(saved.folder)
    vectors = [] if saved.is_paired else ["pooler_output"]
    assert outputs == ["logits", "probabilities", *vectors]


@alone_and_paired
def test_the_cases_have_every_encoder_pooling_and_channel(paired):
    configs = [built(case).model.config for case in CASES if CASES[case][1] == paired]
    for_pairs = set() if paired else {"overlap", "alignment"}
    assert {name for config in configs for name in config.channel_names} == set(CHANNELS) - for_pairs
    assert {config.encoder for config in configs} == set(POOLINGS)
    wanted = {(encoder, pooling) for encoder, poolings in POOLINGS.items() for pooling in poolings}
    assert {(config.encoder, config.pooling) for config in configs} >= wanted


@every_encoder
@settings(max_examples=15)
@given(
    texts=st.lists(st.lists(st.integers(0, 19), max_size=9), min_size=1, max_size=5),
    pad=st.integers(0, 19),
    left=st.booleans(),
)
def test_padding_and_batch_mates_change_nothing(kind, texts, pad, left):
    module = randomised(make(kind, vocab_size=20, num_labels=3)).eval()
    alone = torch.cat([module.model(*padded([text])).logits for text in texts])
    torch.testing.assert_close(module(*padded(texts, pad, left)), alone, atol=1e-4, rtol=1e-4)
