import csv
import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import lightning
import numpy as np
import pytest
import tokenizers
import torch
from transformers import PreTrainedTokenizerFast

from lightning_swem import SWEMModule, TextDataModule
from lightning_swem.tasks.metrics import ScoredRows
from lightning_swem.text.vectors import WordVectors
from lightning_swem.text.vocabulary import Vocabulary

ROOT = Path(__file__).parents[1]
REVIEWS = ROOT / "examples" / "reviews.csv"
with REVIEWS.open(encoding="utf-8", newline="") as file:
    TEXTS, LABELS = map(list, zip(*list(csv.reader(file))[1:], strict=True))

BRIEFLY = ["--epochs=1", "--batch-size=100"]  # for a run whose accuracy does not matter; the default takes 600 steps
POOLINGS = ["aver", "max", "concat", "hier"]
AWKWARD_TEXTS = ["", " ", "zzqx", "great", "[PAD] [UNK] rude", "late\nparcel", "我要退款 ❤️", "ok " * 600 + "rude"]


def quiet_trainer(**options):
    defaults = {
        "accelerator": "cpu",
        "max_epochs": 1,
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return lightning.Trainer(**defaults | options)


def fitted(data=None, epochs=1, **options):
    torch.manual_seed(0)
    module = SWEMModule(**options)
    quiet_trainer(max_epochs=epochs).fit(module, data or TextDataModule(REVIEWS, batch_size=32))
    return module.eval()


def padded(texts, pad=0, left=False):
    """(input_ids, attention_mask) for lists of ids."""
    length = max(map(len, texts), default=0)
    ids, mask = torch.full((len(texts), length), pad), torch.zeros((len(texts), length), dtype=torch.long)
    for row, text in enumerate(texts):
        place = slice(length - len(text), length) if left else slice(len(text))
        ids[row, place], mask[row, place] = torch.tensor(text, dtype=torch.long), 1
    return ids, mask


def randomised(module, seed=0):
    """With weights far enough from their start that every part shows in the output."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(torch.randn(parameter.shape, generator=generator) / 2)
        for name, buffer in module.named_buffers():  # VLAE's
            if buffer.is_floating_point():
                buffer.copy_(torch.randn(buffer.shape, generator=generator) / 2)
            elif name.endswith("word_clusters"):
                buffer.random_(-1, len(module.model.base_model.codebook), generator=generator)
    return module


def assert_same_weights(one, other, **tolerance):
    weights = (dict(module.named_parameters()) | dict(module.named_buffers()) for module in (one, other))
    torch.testing.assert_close(*weights, **tolerance)


def scored_rows(logits, targets):
    """Rows that are unrelated, and weigh the same."""
    return ScoredRows(logits, targets, np.ones(len(logits)), np.arange(len(logits)))


def assert_includes(figures, expected):
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def toy_vectors(width=6, texts=TEXTS):
    """Random ones for nine in ten of the texts' words. The first number tells which label a review's word leans to."""
    leanings, counts = Counter(), Counter()
    for text, label in zip(texts, LABELS, strict=False):
        found = dict.fromkeys(re.findall(r"\w+", text.lower()), 1 if label == "positive" else -1)
        leanings.update(found)
        counts.update(found.keys())
    words = [word for index, word in enumerate(leanings) if index % 10 != 9]
    table = np.random.default_rng(0).normal(size=(len(words), width)).astype(np.float32)
    table[:, 0] = [3 * leanings[word] / (counts[word] + 1) for word in words]
    return WordVectors(words, table)


def write_vectors(path, vectors):
    rows = zip(vectors.words, vectors.table.tolist(), strict=True)
    path.write_text("".join(f"{word} {' '.join(map(str, row))}\n" for word, row in rows), encoding="utf-8")
    return path


def run(*command, check=True, env=None, **options):
    """Run a command as a user of this environment would."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        list(map(str, command)),
        env={**os.environ, "PATH": path, **(env or {})},
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        **{"input": "", **options},
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def python(code, *arguments, **options):
    return run(sys.executable, "-c", code, *arguments, **options)


def subword_tokenizer(kind):
    if kind == "unigram":  # no special tokens but the unknown one, and given as a bare `tokenizers` object
        trained = tokenizers.SentencePieceUnigramTokenizer()
        trained.train_from_iterator(TEXTS, 400, show_progress=False, special_tokens=["<unk>"], unk_token="<unk>")
        return tokenizers.Tokenizer.from_str(trained.to_str())
    trained = tokenizers.BertWordPieceTokenizer() if kind == "wordpiece" else tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator(TEXTS, 600, show_progress=False)
    backend = tokenizers.Tokenizer.from_str(trained.to_str())
    if kind == "bpe":  # like GPT-2's, it has no pad token
        return PreTrainedTokenizerFast(tokenizer_object=backend)
    backend.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    backend.enable_truncation(8)
    backend.enable_padding()
    return PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]", model_max_length=8)


def toy_pairs(rows=240, seed=0):
    """Columns of questions with four candidates each. One is an "answer" if it names the question's topic."""
    generator, topics = random.Random(seed), ["tea", "rain", "chess", "boats"]
    columns = {"text": [], "text_pair": [], "label": [], "question": []}
    for row in range(rows):
        asked, named = topics[row // 4 % 4], generator.choice(topics)
        filler = " ".join(generator.choices(["the", "very", "old", "so"], k=generator.randrange(4)))
        values = (f"what of {asked}", f"{filler} {named}", "answer" if asked == named else "other", f"q{row // 4}")
        for column, value in zip(columns.values(), values, strict=True):
            column.append(value)
    return columns


def write_jsonl(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def snippets(markdown, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```$", markdown, re.DOTALL | re.MULTILINE)


def printed_by(code):
    """Run an example, and give the values that it prints."""
    printed = []
    exec(code, {"print": printed.append})
    return printed


def records(printed):
    return list(map(json.loads, printed.out.splitlines()))


def read_json(path):
    return json.loads(path.read_bytes())


def every_word(corpus, **options):
    """A learned tokenizer that has all the texts' words, since their rows are stock phrases; and their ids."""
    tokenizer, ids = Vocabulary(**options).learn(corpus * 5)
    return tokenizer, ids.take(np.arange(len(corpus)))
