import gzip
import zipfile

import numpy as np
import pytest

from lightning_swem import InputError, SWEMModule, TextDataModule
from lightning_swem.pretrained.vectors import resolve_vectors
from lightning_swem.text.vectors import VectorFile
from tests.helpers import fitted, quiet_trainer

WORDS = ["the", "café", ",", "#", "42", "nan", '"']
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype(np.float32)
TABLE[0, :2] = np.frombuffer(b"\n \n?  \n?", np.float32)  # floats that hold the bytes of a newline and a space


def text_lines(end):
    return "".join(f"{word} {' '.join(map(str, row))}{end}" for word, row in zip(WORDS, TABLE, strict=True)).encode()


def binary_records(end):
    return b"".join(word.encode() + b" " + row.tobytes() + end for word, row in zip(WORDS, TABLE, strict=True))


FORMATS = {
    "glove": text_lines("\n"),
    "glove from windows": b"\xef\xbb\xbf" + text_lines("\r\n") + b"\r\n",
    "word2vec text": b"7 5\n" + text_lines("\n"),
    "fasttext": b"7 5\n" + text_lines(" \n"),
    "word2vec binary": b"7 5\n" + binary_records(b"\n"),
    "word2vec binary without newlines": b"7 5\n" + binary_records(b""),
}


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "vectors").write_bytes(content)
        return resolve_vectors(tmp_path / "vectors")

    return load


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path.read_bytes()


@pytest.mark.parametrize("packing", ["plain", "gzip", "zip"])
@pytest.mark.parametrize("name", FORMATS)
def test_formats(name, packing, load, tmp_path):
    content = FORMATS[name]
    vectors = load(
        {"plain": content, "gzip": gzip.compress(content), "zip": zipped(tmp_path / "z", v=content)}[packing]
    )
    assert vectors.words == WORDS
    np.testing.assert_array_equal(vectors.table, TABLE)


@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_a_binary_file_of_several_blocks(ending, load):
    table = np.random.default_rng(0).normal(size=(9000, 300)).astype(np.float32)  # 11 MB
    vectors = load(b"9000 300\n" + b"".join(b"w%d %b%b" % (row, table[row].tobytes(), ending) for row in range(9000)))
    assert vectors.words == [f"w{row}" for row in range(9000)]
    np.testing.assert_array_equal(vectors.table, table)


def test_a_text_file_of_several_blocks(load):
    content = b"".join(b"w%d %d 1\n\n" % (row, row) for row in range(5000))
    vectors = load(content)
    assert vectors.words == [f"w{row}" for row in range(5000)]
    assert vectors.table[:, 0].tolist() == list(range(5000))
    with pytest.raises(InputError, match="Line 10,001 of"):
        load(content + b"last 1\n")


@pytest.mark.parametrize("first", range(4))
def test_words_may_hold_spaces(first, load):
    entries = [("a", [1, 2]), ("x y", [3, 4]), ("p\u00a0q", [5, 6]), ("at 5", [7, 8])]
    entries = entries[first:] + entries[:first]
    vectors = load("".join(f"{word} {one} {two}\n" for word, (one, two) in entries).encode())
    assert list(zip(vectors.words, vectors.table.tolist(), strict=True)) == entries


@pytest.mark.parametrize("header", [b"", b"1 2\n"])
def test_bytes_that_are_not_utf8_are_replaced(header, load):
    assert load(header + b"caf\xe9 0.1 0.2\n").words == ["caf\ufffd"]


def test_the_exact_word_wins_and_then_the_first(load):
    vectors = load(b"Apple 0\napple 1\napple 2\nPARIS 3\nParis 4\n")
    assert vectors.find(["apple", "paris", "Paris", "pear"]).tolist() == [1, 3, 4, -1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "starts with no vectors"),
        (b"<html>Not found</html>\n", "starts with no vectors"),
        (b"a 1 2\nb 3 4\nc 5\n", "Line 3 of .* 2 numbers"),
        (b"a 1 2\rb 3 4\r", "carriage returns"),
        (b"a 1 2\nb 3 4\nc\n", "Line 3 of"),
        (b"3 2\na 1 2\nb 3 x\nc 5 6\n", "Line 3 of"),
        (b"2 3\na 1 2\nb 3 4\n", "Line 2 of .* 3 numbers"),
        (b"a 1 2\nb nan 4\n", "NaN or infinity in the vector of 'b'"),
        (b"a 1 2\nb 1e99 4\n", "NaN or infinity"),
        (b"3 2\na 1 2\nb 3 4\n", "holds 2 words, but its first line promises 3"),
        (FORMATS["word2vec binary"][:-9], "cut short"),
        (b"9 99999999\n\0\0", "the limit is 16,384"),
        (gzip.compress(FORMATS["glove"], mtime=0)[:-20], "cannot be decompressed"),
        (b"PK\x03\x04 not a zip", "cannot be decompressed"),
    ],
)
def test_a_broken_file_is_explained_every_time(content, message, load, tmp_path):
    with pytest.raises(InputError, match=message):
        load(content)
    with pytest.raises(InputError, match=message):
        resolve_vectors(tmp_path / "vectors")


def test_an_archive_of_several_files(tmp_path):
    zipped(tmp_path / "all.zip", small=b"a 1\n", large=b"a 1 2\n")
    assert resolve_vectors(tmp_path / "all.zip" / "large").width == 2
    assert resolve_vectors(tmp_path / "all.zip" / "small").width == 1
    with pytest.raises(InputError, match="holds 'small', 'large'; name one"):
        resolve_vectors(tmp_path / "all.zip")


def test_a_text_file_is_parsed_once(load, tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(tmp_path / "cache"))
    load(b"a 1 2\n")
    with monkeypatch.context() as patch:
        patch.setattr(VectorFile, "blocks", None)
        assert resolve_vectors(tmp_path / "vectors").table.tolist() == [[1, 2]]
    next((tmp_path / "cache").rglob("*.bin")).write_bytes(b"cut")
    assert resolve_vectors(tmp_path / "vectors").table.tolist() == [[1, 2]]
    assert load(b"a 3 40\n").table.tolist() == [[3, 40]]


def test_a_cache_that_cannot_be_written_is_done_without(load, tmp_path, monkeypatch):
    monkeypatch.setenv("LIGHTNING_SWEM_CACHE", str(tmp_path / "vectors"))  # a file
    assert load(b"a 1 2\n").table.tolist() == [[1, 2]]


@pytest.mark.parametrize("mode", ["finetune", "frozen"])
def test_a_module_starts_from_the_vectors(mode, tmp_path):
    (tmp_path / "vectors").write_text("Good 1 2\nbad 3 4\nunseen 5 6\n")
    data = TextDataModule(["good good food", "bad food"], ["yes", "no"])
    module = SWEMModule(vectors=tmp_path / "vectors", embedding_mode=mode, embedding_learning_rate=0.003)
    quiet_trainer(max_epochs=2).fit(module, data)
    rows = dict(zip(module.tokenizer.words, module.model.swem.embed_tokens.weight.tolist(), strict=True))
    assert rows["unseen"] == [5, 6]
    assert rows["good"] == pytest.approx([1, 2], abs=0.2)
    assert (rows["good"] == [1, 2]) == (mode == "frozen")
    assert all(0 < abs(value) <= 0.01 for value in rows["food" if mode == "frozen" else "[UNK]"])
    assert module.run_report().training.vector_coverage == pytest.approx({"tokens": 3 / 5})


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("great 1 2\n", {"embedding_dim": 3}, "embedding_dim is 3, but the word vectors have 2"),
        ("großartig 1 2\n", {}, "none of the training words"),
        ("great 1 2\n", {"vocab_size": 9}, "need a tokenizer"),
    ],
)
def test_vectors_that_do_not_fit_are_explained(content, options, message, tmp_path):
    (tmp_path / "vectors").write_text(content, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        fitted(vectors=tmp_path / "vectors", **options)


def test_the_limit_of_a_vectors_width(tmp_path):
    def module(width):
        (path := tmp_path / f"{width}.txt").write_text(f"é{' 1' * width}\nж{' 2' * width}\n", encoding="utf-8")
        return SWEMModule(vectors=path, tokenizer=TextDataModule(["é ж", "ж é"], [0, 1]).tokenizer)

    assert module(16_384).model.config.embedding_dim == 16_384
    with pytest.raises(InputError, match="16,384"):
        module(16_385)
