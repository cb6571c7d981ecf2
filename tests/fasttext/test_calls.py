"""Programs that were written for fastText, with its models and with ours."""

import pickle
import shutil
import sys
import tracemalloc
import zipfile
from pathlib import Path

import fasttext
import numpy as np
import pytest

import lightning_swem.fasttext as ours
from lightning_swem import InputError, Predictor
from tests.fasttext.conftest import PROBES
from tests.helpers import LABELS, TEXTS, python


@pytest.fixture(scope="module")
def trained(lines):
    return ours.train_supervised(lines("reviews"), verbose=0)


def shape_of(value):
    """Its types, all the way down."""
    if isinstance(value, dict):
        return {key: shape_of(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value), {repr(shape_of(item)) for item in value}
    return (value.dtype, value.ndim) if isinstance(value, np.ndarray) else type(value)


def program(library, model, data, saved):
    model.save_model(saved)
    model = library.load_model(saved)
    return [
        *(model.predict(TEXTS[0]), model.predict(TEXTS[0], k=-1), model.predict("a", threshold=1.1)),
        *(
            model.predict(TEXTS[:3], k=2),
            model.test(data),
            model.test(data, k=2, threshold=0.1),
            model.test_label(data),
        ),
        *(model.labels, model.words, model.get_labels(include_freq=True), model.get_words(), model.get_dimension()),
        *(model.get_sentence_vector(TEXTS[0]), model.get_word_vector("food"), model["food"], "food" in model),
        *(model.is_quantized(), model.get_word_id("food"), model.get_label_id("__label__positive")),
        *(model.get_input_vector(3), model.get_input_matrix(), model.get_subwords("food")),
        *(model.get_nearest_neighbors("food"), model.get_line("__label__positive good food")),
        *(model.get_meter(data).precision_recall_curve(), model.f.predict("food\n", 2, 0.0, "strict")),
    ]


def test_our_model_answers_in_fasttexts_types(trained, theirs, lines, tmp_path):
    arguments = (lines("reviews"), str(tmp_path / "model.bin"))
    wanted = program(fasttext, fasttext.load_model(str(theirs("words"))), *arguments)
    assert list(map(shape_of, program(ours, trained, *arguments))) == list(map(shape_of, wanted))


@pytest.mark.parametrize("kind", ["softmax", "ova", "pruned"])
def test_their_model_gives_the_same_scores(kind, theirs, lines, tmp_path, caplog):
    reference, model = fasttext.load_model(str(theirs(kind))), ours.load_model(theirs(kind))
    odd = "no label\n\n__label__new a text\n__label__t1 __label__t1 twice\nlast __label__t0 word\r\n"
    (path := tmp_path / "test.txt").write_text(Path(lines("tags" if kind == "ova" else "topics")).read_text() + odd)
    for options in ({}, {"k": 3}, {"k": -1, "threshold": 0.3}, {"threshold": 2}):
        np.testing.assert_equal(model.test(path, **options), reference.test(str(path), **options))
        np.testing.assert_equal(model.test_label(path, **options), reference.test_label(str(path), **options))
    assert f"left out: 2 of {path}" in caplog.text
    meters = model.get_meter(path, k=2), reference.get_meter(str(path), k=2)
    for label in (None, "__label__t1"):
        scores = [(meter.precision_at_recall(0.5, label), meter.recall_at_precision(0.8, label)) for meter in meters]
        np.testing.assert_allclose(*scores, atol=0.01)
    if kind == "softmax":  # under the table of the sigmoid, a score on an edge would move a point
        np.testing.assert_allclose(*(meter.score_vs_true("__label__t1") for meter in meters), atol=1e-5)
        np.testing.assert_allclose(*(meter.precision_recall_curve("__label__t1") for meter in meters))


def test_testing_a_longer_file_takes_no_more_memory(theirs, lines, tmp_path):
    model = ours.load_model(theirs("no buckets left"))  # of 300 labels
    model.test(lines("many"))  # compiling takes memory too
    peaks = []
    for copies in (3, 12):
        path = tmp_path / f"{copies}.txt"
        path.write_text(Path(lines("many")).read_text() * copies)
        tracemalloc.start()
        model.test(path, k=-1)
        model.test_label(path, k=-1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def official_word_vector(model, word):
    """`FastText::getWordVector` of fastText 0.9.3. The reference, fasttext-community, then scales it to length 1."""
    rows = [model.get_input_vector(row) for row in model.get_subwords(word)[1]]
    return np.mean(rows, axis=0) if rows else np.zeros(model.get_dimension())


def test_our_models_word_vector_is_that_of_the_word_as_a_text(trained):
    np.testing.assert_array_equal(trained.get_word_vector("food"), trained.get_sentence_vector("food"))


@pytest.mark.parametrize("kind", ["words", "softmax", "pruned"])
def test_their_model_shows_the_same_insides(kind, theirs, tmp_path):
    reference, model = fasttext.load_model(str(theirs(kind))), ours.load_model(theirs(kind))
    calls = [("get_words", True), ("get_labels", True), ("is_quantized",), ("get_dimension",)]
    calls += [("get_label_id", label) for label in (reference.labels[-1], "__label__new")]
    calls += [] if kind == "pruned" else [("get_input_matrix",), ("get_output_matrix",)]
    calls += [] if kind == "words" else [("get_subword_id", "<é")]
    for word in (reference.words[5], "zzé我", "</s>", "two words", ""):
        calls += [("get_word_id", word), ("get_subwords", word), ("__contains__", word)]
        np.testing.assert_allclose(model[word], official_word_vector(reference, word), atol=1e-6)
    for name, *arguments in calls:
        np.testing.assert_equal(getattr(model, name)(*arguments), getattr(reference, name)(*arguments), name)
    np.testing.assert_allclose(model.get_input_vector(7), reference.get_input_vector(7), atol=1e-6)
    for name, words in (("get_nearest_neighbors", reference.words[5:6]), ("get_analogies", reference.words[5:8])):
        found, wanted = ([cosine for cosine, _ in getattr(each, name)(*words)] for each in (model, reference))
        assert found == pytest.approx(wanted, abs=1e-5)
    model.save_model(tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == theirs(kind).read_bytes()


@pytest.mark.parametrize("ending", [b"\r\n", b"\r"])
def test_any_line_ending_gives_the_same_scores(ending, trained, theirs, lines, tmp_path):
    (path := tmp_path / "test.txt").write_bytes(Path(lines("reviews")).read_bytes().replace(b"\n", ending))
    for model in (trained, ours.load_model(theirs("words"))):
        assert model.test(path) == model.test(lines("reviews"))


def test_our_model_is_one_file_that_predictor_opens_too(trained, tmp_path, command):
    trained.save_model(tmp_path / "model.bin")
    path = shutil.move(tmp_path / "model.bin", tmp_path / "moved")
    command("import", path, "--output", tmp_path / "folder")
    wanted = [list(zip(*answer, strict=True)) for answer in zip(*trained.predict(TEXTS, k=2), strict=True)]
    for model in (ours.load_model(path), pickle.loads(pickle.dumps(trained)), ours.load_model(tmp_path / "folder")):
        np.testing.assert_equal(model.predict(TEXTS, k=2), trained.predict(TEXTS, k=2))
    predictor = pickle.loads(pickle.dumps(Predictor.from_pretrained(path)))
    for top, answer in zip(predictor.top_k(TEXTS, 2), wanted, strict=True):
        assert {f"__label__{label}": score for label, score in top} == pytest.approx(dict(answer), abs=1e-6)


def test_our_model_learns_and_skips_labels_in_a_text(trained, lines):
    predicted = [labels[0].removeprefix("__label__") for labels in trained.predict(TEXTS)[0]]
    accuracy = np.mean(np.array(predicted) == LABELS)
    assert trained.test(lines("reviews")) == (400, accuracy, accuracy)
    assert accuracy > 0.9
    counts = dict(zip(*trained.get_labels(include_freq=True), strict=True))
    assert counts == {f"__label__{label}": LABELS.count(label) for label in LABELS}
    np.testing.assert_equal(trained.predict(f"__label__negative {TEXTS[0]}"), trained.predict(TEXTS[0]))
    assert "food" in trained.words and not any(word.startswith(("[", "<0x")) for word in trained.words)
    assert trained.get_sentence_vector("").shape == (trained.get_dimension(),) == (trained.dim,)


@pytest.mark.slow
def test_fasttexts_settings_get_one_note_and_change_nothing(trained, lines, caplog, capsys):
    model = ours.train_supervised(lines("reviews"), 1.0, 10, epoch=1, word_ngrams=3, loss="hs")
    (note,) = [record.message for record in caplog.records if record.name == "lightning_swem"]
    assert note.endswith("so it does not need lr, dim, epoch, wordNgrams, loss.")
    assert (capsys.readouterr().out, model.lr, model.f.getArgs().epoch) == ("", 1.0, 1)
    np.testing.assert_equal(model.predict(PROBES), trained.predict(PROBES))


@pytest.mark.slow
def test_several_labels_another_prefix_and_autotuning(lines, tmp_path):
    rows = Path(lines("tags")).read_text().replace("__label__", "#").splitlines(keepends=True)
    (train := tmp_path / "train").write_text("".join(rows[:300]))
    (valid := tmp_path / "valid").write_text("".join(rows[300:]))
    tuning = {"autotuneValidationFile": valid, "autotuneDuration": 0.01, "autotuneModelSize": "900K"}
    ours.train_supervised(input=train, label="#", verbose=0, **tuning).save_model(path := tmp_path / "model.ftz")
    model = ours.load_model(path)
    assert model.is_quantized() and path.stat().st_size <= 900_000
    assert set(model.predict("Rude and slow staff. topic1", k=-1, threshold=0.5)[0]) == {"#negative", "#t1"}
    count, precision, recall = model.test(valid, k=2)
    assert count == 100 and precision == recall > 0.8


def test_quantize_shrinks_our_model(model_folder, lines, tmp_path):
    model = ours.load_model(model_folder)
    model.save_model(tmp_path / "model.bin")
    before = model.test(lines("reviews"))
    model.quantize(input=lines("reviews"), retrain=True, cutoff=1000)
    model.save_model(tmp_path / "model.ftz")
    assert (tmp_path / "model.ftz").stat().st_size < (tmp_path / "model.bin").stat().st_size
    model = ours.load_model(tmp_path / "model.ftz")
    assert model.is_quantized()
    assert model.test(lines("reviews")) == pytest.approx(before, abs=0.02)


def test_mistakes_raise_what_fasttext_raises(trained, theirs, lines, tmp_path):
    (plain := tmp_path / "plain.txt").write_text("no labels\n")
    with zipfile.ZipFile(other := tmp_path / "other.zip", "w") as archive:
        archive.writestr("data.csv", "")
    model, data = ours.load_model(theirs("words")), lines("reviews")
    for call, kind, cause in (
        (lambda: ours.load_model("models/none.bin"), ValueError, "no model file at models/none.bin"),
        (lambda: ours.load_model(other), ValueError, "lacks config.json"),
        (lambda: ours.train_supervised("none.txt"), ValueError, "no file at none.txt"),
        (lambda: ours.train_supervised(plain), ValueError, "No line of .* has a label"),
        (lambda: ours.train_supervised(data, epochs=1), TypeError, "unexpected keyword argument 'epochs'"),
        (lambda: ours.train_supervised(data, 0.1, lr=0.1), TypeError, "multiple values"),
        (lambda: ours.train_supervised(data, label="#", label_prefix="#"), TypeError, "multiple values"),
        (lambda: model.quantize(cut=1), TypeError, "unexpected keyword argument 'cut'"),
        (lambda: ours.train_supervised(data, loss="hinge"), ValueError, "loss must be"),
        (lambda: ours.train_supervised(data, autotuneModelSize="big"), ValueError, "such as 2M"),
        (lambda: ours.train_unsupervised(data), InputError, "no train_unsupervised"),
        (lambda: model.predict("a", k=0), ValueError, "k needs to be 1 or higher"),
        (lambda: model.predict(["a", None]), InputError, "index 1 is None"),
        (lambda: model.test("none.txt"), ValueError, "no file at none.txt"),
        (lambda: model.save_model(tmp_path), ValueError, "is a folder"),
        (lambda: trained.get_output_matrix(), InputError, "own, which has no output matrix"),
        (lambda: trained.get_subword_id("a"), InputError, "own, which has no rows for subwords"),
        (lambda: trained.get_words(include_freq=True), InputError, "own, which has no counts of its words"),
        (lambda: model.quantize(), InputError, "is a fastText model.*quantize needs"),
    ):
        with pytest.raises(kind, match=cause):
            call()


def test_loading_and_predicting_need_no_training_stack_and_no_fasttext(theirs, trained, tmp_path):
    trained.save_model(tmp_path / "ours.bin")
    code = """
import sys
sys.modules.update(dict.fromkeys("fasttext torch lightning transformers pyarrow scipy sklearn datasets".split()))
import lightning_swem.fasttext as fasttext
for path in sys.argv[1:]:
    print(*fasttext.load_model(path).predict("Great food, friendly staff.")[0])
"""
    assert python(code, theirs("words"), tmp_path / "ours.bin").stdout.split() == ["__label__positive"] * 2


def test_a_predictor_of_their_model_imports_neither_the_calls_nor_training_nor_the_commands(theirs):
    code = """
import sys
from lightning_swem import Predictor
Predictor.from_pretrained(sys.argv[1]).predict(["great"])
print(*(name for name in ("fasttext.FastText", "training", "cli", "data") if f"lightning_swem.{name}" in sys.modules))
"""
    assert python(code, theirs("words")).stdout.split() == []


def test_an_empty_file_has_no_scores(trained, theirs, tmp_path):
    (path := tmp_path / "empty.txt").write_text("\n")
    for model in (trained, ours.load_model(theirs("hs"))):
        np.testing.assert_equal(model.test(path), (0, np.nan, np.nan))
        assert model.get_meter(path).precision_at_recall(0.5) == 0


@pytest.mark.parametrize("whose", ["theirs", "ours"])
def test_datatroves_own_filter(whose, theirs, trained, tmp_path, monkeypatch):
    from datatrove.data import Document
    from datatrove.pipeline.filters import FastTextClassifierFilter

    # It asks for one build of fastText by name.
    monkeypatch.setattr(FastTextClassifierFilter, "_requires_dependencies", ["fasteners"])
    path = shutil.copy(theirs("words"), tmp_path)

    def kept():
        step = FastTextClassifierFilter(str(path), keep_labels=("positive", 0.6))
        documents = step.run(Document(text, str(row)) for row, text in enumerate(TEXTS))
        scores = {int(document.id): document.metadata["__label__positive"] for document in documents}
        return type(step.model).__module__, scores

    if whose == "theirs":
        module, wanted = kept()
        assert module == "fasttext.FastText"
    else:
        trained.save_model(path)
        scores = Predictor.from_pretrained(path).predict_proba(TEXTS)[:, trained.get_label_id("__label__positive")]
        wanted = {row: score for row, score in enumerate(scores.tolist()) if score >= 0.6}
    monkeypatch.setitem(sys.modules, "fasttext", ours)
    monkeypatch.setitem(sys.modules, "fasttext.FastText", ours.FastText)
    assert kept() == ("lightning_swem.fasttext.FastText", pytest.approx(wanted, abs=1e-5))
    assert 100 < len(wanted) < 300
