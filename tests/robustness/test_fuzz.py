"""Damaged input gives an `InputError` or a result, never anything else. `make test-bounds` adds bounds checks."""

import gzip
import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_swem import InputError, Predictor, TextDataModule
from lightning_swem.data.readers.lines import split_labels
from lightning_swem.kernels.ngrams import ngram_logits
from lightning_swem.text.vectors import VectorFile
from tests.data.test_readers import CLEAN, rows_of, separated
from tests.formats.keep import HERE, KINDS, PROBES
from tests.helpers import every_word

_SPECIAL = [
    b'"',
    b",",
    b"\t",
    b"\n",
    b"\r",
    b" ",
    b"\0",
    b"\xff",
    b"\xef\xbb\xbf",
    b"9" * 30,
    b"-",
    b"nan",
    b"[",
    b"__label__",
]


def mutations(content, count, seed=0):
    generator = random.Random(seed)
    for _ in range(count):
        damaged = bytearray(content)
        for _ in range(generator.choice([1, 1, 2, 6])):
            at = generator.randrange(len(damaged) + 1)
            new = generator.choice([generator.choice(_SPECIAL), generator.randbytes(1), b""])
            damaged[at : at + generator.choice([0, 1, 1, 1, 9, 9999])] = new
        yield bytes(damaged)


@pytest.mark.skipif(not os.environ.get("NUMBA_BOUNDSCHECK"), reason="needs NUMBA_BOUNDSCHECK=1")
def test_the_kernels_really_check_their_bounds_here():
    with pytest.raises(IndexError):
        ngram_logits(np.zeros((2, 2), np.float32), np.array([2], np.int32), np.array([0, 1]))


GLOVE = b"a 1 2\nx y 3 4\ncaf\xc3\xa9 -5e-1 6\n"
VECTOR_FILES = [
    GLOVE,
    b"3 2\n" + GLOVE,
    gzip.compress(GLOVE, mtime=0),
    b"2 2\na " + bytes(8) + b"\nb " + b"\0\0\x80?" * 2,
]


@pytest.mark.parametrize("content", VECTOR_FILES, ids=["glove", "vec", "gzip", "word2vec"])
def test_vector_files(content, tmp_path):
    read = 0
    for damaged in mutations(content, 500):
        (tmp_path / "vectors").write_bytes(damaged)
        with suppress(InputError):
            file = VectorFile(tmp_path / "vectors")
            for words, vectors in file.blocks():
                assert (vectors.shape, np.isfinite(vectors).all()) == ((len(words), file.width), True)
            read += 1
    assert 0 < read < 500


DATA_FILES = {name: CLEAN[name] for name in ("a.csv", "a.tsv", "a.jsonl", "list.json", "columns.json", "split.json")}
DATA_FILES |= {name: CLEAN[name] for name in ("a.parquet", "a.arrow", "a.xlsx", "a.zip", "a.jsonl.zst")}
DATA_FILES |= {"a.txt": b"__label__a __label__b x y\n__label__b z\n", "a": separated(header=None).encode("utf-16")}


@pytest.mark.parametrize("name", DATA_FILES)
def test_data_files(name, command, model_folder, tmp_path):
    read = 0
    path = tmp_path / name
    for at, damaged in enumerate(mutations(DATA_FILES[name], 120)):
        path.write_bytes(damaged)
        try:
            if at % 2:  # which reads leniently
                command("evaluate", model_folder, path, "--json")
            else:
                corpus = TextDataModule(path, validation_fraction=0).corpus
                texts = corpus.splits["train"].texts
                assert all(isinstance(text, str) for text in texts)
                assert len(corpus.targets("train")[np.arange(len(texts))]) == len(texts)
            read += 1
        except (InputError, SystemExit) as error:
            assert getattr(error, "code", 2) == 2
    assert read > 0


cells = st.text(st.sampled_from('ab ",;|\t\r\né'), max_size=8)


@settings(max_examples=200)
@given(st.lists(st.tuples(cells, st.sampled_from("xy")), min_size=1, max_size=6), st.sampled_from(",;|"))
def test_what_the_csv_module_writes_is_read_back(tmp_path, rows, separator):
    (tmp_path / "a.csv").write_bytes(separated(rows, separator=separator, ending="\r\n").encode())
    assert rows_of(tmp_path / "a.csv") == rows


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["__label__", "__label__a", "b", " ", "\t", "\xa0", "é"]), max_size=9).map("".join))
def test_label_lines(line):
    words, (labels, text) = line.split(), split_labels(line)
    marks = [word.startswith("__label__") and word != "__label__" for word in words]
    assert [f"__label__{label}" for label in labels] == [word for word, mark in zip(words, marks, strict=True) if mark]
    assert text.split() == [word for word, mark in zip(words, marks, strict=True) if not mark]


@settings(max_examples=200)
@given(st.lists(st.binary(max_size=40).map(lambda data: data.decode("utf-8", "surrogateescape")), max_size=4))
def test_the_scanner_on_any_bytes(texts):
    tokenizer, ids = every_word(texts)
    assert ids.ids.tolist() == tokenizer.encode(texts).ids.tolist()
    assert len(ids) == len(texts)
    assert all(2 <= index < tokenizer.vocab_size for index in ids.ids)


ODD_VALUES = [None, -1, 0, 1, 10**12, 0.5, float("nan"), "", "x", [], [0], {}, {"0": 1}, True]


def damaged_files(folder, seed):
    """Each key of the two JSON files with values of every wrong kind, and then bytes at random."""
    generator = random.Random(seed)
    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in ("config.json", "tokenizer.json"))
    for key in config:
        for value in generator.sample(ODD_VALUES, 4):
            yield "config.json", json.dumps(config | {key: value}).encode()
    for value in ODD_VALUES:
        for key in tokenizer["model"]:
            yield "tokenizer.json", json.dumps(tokenizer | {"model": tokenizer["model"] | {key: value}}).encode()
        vocabulary = tokenizer["model"]["vocab"] | {"great": value}
        yield "tokenizer.json", json.dumps(tokenizer | {"model": tokenizer["model"] | {"vocab": vocabulary}}).encode()
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        yield from ((name, content) for content in mutations((folder / name).read_bytes(), 30, seed))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # a damaged weight may overflow
@pytest.mark.parametrize("kind", KINDS)
def test_model_folders(kind, tmp_path):
    original, served = HERE / "v3" / kind / "model", 0
    folder = Path(shutil.copytree(original, tmp_path / "model"))
    for name, content in damaged_files(original, seed=len(kind)):
        (folder / name).unlink()  # an earlier Predictor may still have it mapped
        (folder / name).write_bytes(content)
        with suppress(InputError):
            predictor = Predictor.from_pretrained(folder)
            assert len(predictor.encode(PROBES)) == len(PROBES)
            assert not predictor.labels or len(
                predictor.predict(PROBES, PROBES if predictor.takes_pairs else None)
            ) == len(PROBES)
            served += 1
        (folder / name).unlink()
        shutil.copy(original / name, folder)
    assert served > 0
