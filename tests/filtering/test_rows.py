"""What `filter` writes: each row as it was, with the score that `predict` gives it."""

import datetime
import decimal
import gzip
import json
import shutil
import sys
from pathlib import Path

import datasets
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from lightning_swem import Predictor, TextDataModule
from tests.filtering.corpora import ROWS, load, save, shown
from tests.helpers import ROOT, fitted, python, records
from tests.test_docs import follow

TEXTS = [row["text"] for row in ROWS]


@pytest.fixture
def predicted(command):
    """The rows with what `predict` says of them."""
    results = records(command("predict", "M", save("all.jsonl", ROWS)))
    return [row | result for row, result in zip(ROWS, results, strict=True)]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("lightning_swem.tools.filtering.lines._BLOCK_BYTES", 300)
    monkeypatch.setattr("lightning_swem.data.readers.columnar.BATCH_ROWS", 7)
    monkeypatch.setattr("lightning_swem.tools.filtering.parquet._GROUP_BYTES", 2000)
    monkeypatch.setattr("lightning_swem.tools.filtering.judge._MAX_LOGITS", 6)


@pytest.mark.parametrize("workers", [1, 5])
@pytest.mark.parametrize("suffix", ["jsonl", "json.gz", "jsonl.zst", "parquet"])
def test_shards_keep_their_names_format_and_rows(suffix, workers, filter_, predicted, small_batches):
    low = min(range(len(ROWS)), key=lambda at: predicted[at]["score"])
    parts = {f"a.{suffix}": slice(50), f"en/b.{suffix}": slice(50, None), f"no.{suffix}": slice(low, low + 1)}
    for name, part in parts.items():
        save(f"in/{name}", ROWS[part])
    Path("in/README.md").write_text("A card")
    least = sorted(row["score"] for row in predicted)[5]  # a row that has just this score is kept
    printed = filter_(f"in --min-score {least} --workers {workers}")
    assert shown("out").keys() == parts.keys()
    for name, part in parts.items():
        assert load(f"out/{name}") == [row for row in predicted[part] if row["score"] >= least]
        magic = Path("out", name).read_bytes()[:2] or b'{"'  # only a plain shard can have no bytes
        assert magic == Path("in", name).read_bytes()[:2]
    assert printed.out == "Read 91 rows in 3 shards: kept 85, dropped 6, set aside 0 as bad.\nSaved to out\n"
    assert "Shard 3 of 3" in printed.err


def test_empty_shards_stay_empty(filter_):
    names = {save(f"in/a.{suffix}", []).name for suffix in ("jsonl", "json.gz", "parquet")}
    assert "Read 0 rows in 3 shards" in filter_("in").out
    assert {name: load(f"out/{name}") for name in shown("out")} == {name: [] for name in names}


@pytest.mark.parametrize("label", ["negative", "__label__negative"])
def test_keep_gives_its_labels_probability(label, filter_, predictor):
    filter_(f"{save('a.jsonl', ROWS)} --keep {label} --min-score 0.2")
    scores = predictor.predict_proba(TEXTS)[:, predictor.labels.index("negative")]
    scored = [row | {"score": pytest.approx(item, abs=1e-6)} for row, item in zip(ROWS, scores, strict=True)]
    assert load("out/a.jsonl") == [row for row, item in zip(scored, scores, strict=True) if item >= 0.2]
    assert any(0.2 <= item < 0.5 for item in scores)


@pytest.mark.parametrize("flags", ["--keep billing --keep bug", "--keep bug,billing --keep bug"])
def test_keep_takes_several_labels(flags, filter_):
    texts, labels = ["invoice", "crash", "thanks"], ["billing", "bug", "praise"]
    fitted(TextDataModule(texts * 10, labels * 10), epochs=30).save_pretrained("tickets")
    texts.append("invoice crash")
    filter_(f"{flags} {save('a.jsonl', [{'text': text} for text in texts])} --min-score 0.5", "tickets")
    predictor = Predictor.from_pretrained("tickets")
    either = 1 - predictor.predict_proba(texts)[:, predictor.labels.index("praise")]
    expected = [{"text": texts[row], "score": pytest.approx(either[row], abs=1e-5)} for row in (0, 1, 3)]
    assert load("out/a.jsonl") == expected


def test_of_labels_that_do_not_exclude_each_other_the_most_probable_counts(filter_):
    predictor = Predictor.from_pretrained(model := ROOT / "tests" / "formats" / "v2" / "multi-label" / "model")
    first, second = predictor.labels[:2]
    filter_(f"{save('a.jsonl', ROWS)} --text text --keep {first} --keep {second}", model)
    expected = predictor.predict_proba(TEXTS)[:, :2].max(1)
    assert [row["score"] for row in load("out/a.jsonl")] == pytest.approx(expected, abs=1e-6)


def test_a_json_row_keeps_its_bytes(filter_):
    lines = [
        b'{ "text" : "caf\\u00e9 \xc3\xa9", "n": 1.10, "big": 123456789012345678901234567890, "e": 1E400 }',
        b'{"text": "more digits than int takes", "n": %s}' % (b"9" * 5000),
        b'{"text": "half an emoji \\ud83d", "x": NaN, "x": "twice"}',
        b'{"text": "a raw\ttab, and \xe2\x80\xa8 \xc2\x85 which end no line }"}',
    ]
    Path("a.jsonl").write_bytes(b"\xef\xbb\xbf" + b" \r\n\r\n".join(lines))
    assert "Read 4 rows in 1 shard: kept 4" in filter_("a.jsonl").out
    written = Path("out/a.jsonl").read_bytes().splitlines()
    assert [line.partition(b',"label":')[0] + b"}" for line in written] == lines


def test_parquet_columns_keep_their_types(filter_, predictor):
    columns = {
        "text": pyarrow.array(["great", "rude", "great"]).dictionary_encode(),
        "view": pyarrow.array(["a", None, "c"], pyarrow.string_view()),
        "when": pyarrow.array([1, 2, None], pyarrow.timestamp("ns", "Asia/Tokyo")),
        "money": pyarrow.array([decimal.Decimal("1.10"), None, None]),
        "small": pyarrow.array([1, None, 3], pyarrow.uint8()),
        "pairs": pyarrow.array([[("a", 1)], [], None], pyarrow.map_(pyarrow.string(), pyarrow.int32())),
        "nothing": pyarrow.nulls(3),
    }
    parquet.write_table(pyarrow.table(columns, metadata={"made": "here"}), "a.parquet", compression="zstd")
    old = pyarrow.table({"text": [b"great"], "when": [datetime.datetime(2020, 1, 1)]})
    parquet.write_table(old, "spark.parquet", use_deprecated_int96_timestamps=True)
    filter_("a.parquet spark.parquet --keep positive --min-score 0.5")
    before, after = parquet.read_table("a.parquet"), parquet.read_table("out/a.parquet").drop_columns("score")
    assert after.schema.equals(before.schema, check_metadata=True)
    assert after.slice(0, 1).equals(before.slice(0, 1))
    assert (after.num_rows, after["small"].to_pylist()) == (2, [1, 3])
    assert parquet.read_metadata("out/a.parquet").row_group(0).column(0).compression == "ZSTD"
    assert parquet.read_metadata("out/spark.parquet").schema.column(1).physical_type == "INT96"
    assert load("out/spark.parquet")[0].items() > old.to_pylist()[0].items()


def test_datasets_reads_the_result_with_its_class_names(filter_):
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["no", "yes"]))
    datasets.Dataset.from_dict({"text": ["great"], "label": [1]}, features).to_parquet("a.parquet")
    filter_("a.parquet")
    result = datasets.Dataset.from_parquet("out/a.parquet")
    assert (result.features["label"], result[0]["predicted_label"]) == (features["label"], "positive")


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_column_that_is_there_already_is_kept(suffix, filter_, predicted):
    save(f"in/a.{suffix}", ROWS[:1])
    save(f"in/b.{suffix}", [ROWS[0] | {"Label": 7, "score": None, "predicted_score": 3}])
    assert "the model's is added as 'predicted_score_2'" in filter_("in").err
    added = {"predicted_label": predicted[0]["label"], "predicted_score_2": predicted[0]["score"]}
    for name in ("a", "b"):
        assert load(f"out/{name}.{suffix}") == [load(f"in/{name}.{suffix}")[0] | added]
    filter_("in --prefix mood_")
    assert list(load(f"out/b.{suffix}")[0])[-3:] == ["predicted_score", "mood_label", "mood_score"]


def test_so_is_a_key_that_only_a_late_row_has(filter_, predicted):
    save("a.jsonl", [*ROWS * 9, ROWS[0] | {"score": "mine"}])
    assert "In 1 of the rows the name of an added key was taken" in filter_("a.jsonl").err
    late = predicted[0] | {"score": "mine", "predicted_score": predicted[0]["score"]}
    assert load("out/a.jsonl") == [*predicted * 9, late]


def test_bad_rows_are_counted_and_set_aside_as_they_were(filter_, predicted, small_batches, monkeypatch):
    monkeypatch.setattr("lightning_swem.core.limits.TEXT_CHARACTERS", 5000)
    bad = {
        b'{"text": "cut': "is not a JSON object",
        b'{"text": "' + b"long " * 3000 + b'"}': "is longer than 5,000 bytes",
        b'{"text": "caf\xe9"}': "is not UTF-8",
        bytes(1000): "is not a JSON object",
        b"[" * 4000: "is not a JSON object",
        b'{"id": 1}': "has no text",
        b'{"text": null}': "has no text",
        b'{"text": ["a"]}': "has a value of type list for its text",
    }
    good = save("good.jsonl", ROWS[: len(bad)]).read_bytes().splitlines()
    lines = [line for pair in zip(good, bad, strict=True) for line in pair]
    Path("a.jsonl.gz").write_bytes(gzip.compress(b"\n".join(lines)))
    printed = filter_("a.jsonl.gz")
    assert load("out/a.jsonl.gz") == predicted[:8]
    assert Path("out/_rejected/a.jsonl.gz.rows").read_bytes().splitlines() == list(bad)
    causes = [f"Line {2 + 2 * at} of a.jsonl.gz {cause}." for at, cause in enumerate(bad.values())]
    assert Path("out/_rejected/a.jsonl.gz.log").read_text().splitlines() == causes
    assert "16 rows in 1 shard: kept 8, dropped 0, set aside 8 as bad" in printed.out
    assert causes[0] in printed.err


ODD_ROWS = {
    "nulls": bytes(100_000),
    "returns": b"so\rrude " * 10_000,
    "a list": b'[{"text": "%s"}]' % (b"rude " * 20_000),
    "a mark of utf-16": b"\xff\xfe",
    "the magic of parquet": b"PAR1",
    "no text": b'{"page": "%s"}' % (b"rude " * 20_000),
    "deep": b'{"id": 1, "text": %s}' % (b"[" * 1000 + b"]" * 1000),
    "deeper": b'{"text": "rude", "meta": %s}' % (b"[" * 100_000 + b"]" * 100_000),
    "too long": b'{"text": "%s"}' % (b"rude " * 50_000),
}


@pytest.mark.parametrize("flags", ["", "--text id,text"])
@pytest.mark.parametrize("kind", ODD_ROWS)
def test_an_odd_first_row_spoils_no_other(kind, flags, filter_, small_batches, monkeypatch):
    monkeypatch.setattr("lightning_swem.core.limits.TEXT_CHARACTERS", 220_000)
    odd = ODD_ROWS[kind] + b"\n"
    Path("a.jsonl").write_bytes(odd + save("good.jsonl", ROWS[:3]).read_bytes())
    assert "kept 3, dropped 0, set aside 1" in filter_(f"a.jsonl {flags}").out
    assert Path("out/_rejected/a.jsonl.rows").read_bytes() == odd


def test_nor_the_guess_of_the_text(filter_):
    deep = b'{"body": %s}\n' % (b"[" * 1000 + b"]" * 1000)
    rows = [{"id": row["id"], "body": row["text"]} for row in ROWS[:3]]
    Path("a.jsonl").write_bytes(deep + save("good.jsonl", rows).read_bytes())
    assert "kept 3, dropped 0, set aside 1" in filter_("a.jsonl").out


@pytest.mark.parametrize("first", [b'{"a": 1}', bytes(1000), b"PAR1 is a gene"], ids=["object", "nulls", "magic"])
def test_nor_among_plain_lines(first, filter_):
    Path("a.txt").write_bytes(content := first + b"\ngreat\nrude\n")
    filter_("a.txt")
    assert Path("out/a.txt").read_bytes() == content


@pytest.mark.parametrize("before", [0, 1, 30])
def test_the_limit_on_a_line_holds_to_the_byte(before, filter_, small_batches, monkeypatch):
    monkeypatch.setattr("lightning_swem.core.limits.TEXT_CHARACTERS", 3000)
    kept = "great\n" * before + "…" * 1000 + "\n"
    Path("a.txt").write_text(kept + "…" * 1000 + "!\n" + kept, encoding="utf-8")
    assert f"Line {before + 2} of a.txt is longer than 3,000 bytes" in filter_("a.txt").err
    assert Path("out/a.txt").read_text(encoding="utf-8") == kept * 2


@pytest.mark.skipif(sys.platform != "linux", reason="the workers must be forked")
@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_row_that_cannot_be_scored_is_set_aside(suffix, filter_, predicted, monkeypatch):
    def logits(self, texts, pairs, real=Predictor.logits):
        if "huge" in texts:
            raise MemoryError
        return real(self, texts, pairs)

    monkeypatch.setattr(Predictor, "logits", logits)
    path = save(f"a.{suffix}", [*ROWS[:30], ROWS[0] | {"text": "huge"}, *ROWS[30:]])
    assert f"of {path} cannot be scored: MemoryError." in filter_(str(path)).err
    assert load(f"out/{path}") == predicted


def test_bad_parquet_rows_too(filter_, predicted, small_batches):
    save("a.parquet", [*ROWS[:30], missing := ROWS[0] | {"text": None}])
    filter_("a.parquet")
    assert parquet.read_table("out").to_pylist() == predicted[:30]
    assert parquet.read_table("out/_rejected/a.parquet.rows").to_pylist() == [missing]
    assert Path("out/_rejected/a.parquet.log").read_text() == "Index 30 of a.parquet has no text.\n"


def test_no_line_is_lost_whatever_it_holds(filter_, small_batches):
    row = st.dictionaries(st.sampled_from(["text", "score", "x"]), st.text('a é\n}"') | st.none() | st.floats())
    line = st.binary().filter(lambda item: b"\n" not in item and item.decode(errors="replace").strip("\ufeff").strip())

    @settings(max_examples=8)
    @given(st.lists(line | row.map(lambda item: json.dumps(item).encode()), min_size=10))
    def check(lines):
        shutil.rmtree("out", ignore_errors=True)
        Path("a.jsonl").write_bytes(b"\n".join(lines := [b'{"text": ""}', *lines]))
        filter_("a.jsonl --prefix _ --workers 2")
        files = shown("out")
        kept = [item.rpartition(b',"_label"')[0] + b"}" for item in files["a.jsonl"].split(b"\n")[:-1]]
        assert sorted(kept + files.get("_rejected/a.jsonl.rows", b"").split(b"\n")[:-1]) == sorted(lines)

    check()


def test_plain_lines_stay_as_they_are_and_their_scores_lie_beside_them(filter_, predicted):
    Path("a.txt").write_bytes("\r\n".join([*TEXTS[:20], ""]).encode() + b"caf\xe9\r\n")
    least = sorted(row["score"] for row in predicted[:20])[2]
    assert "21 rows in 1 shard: kept 18, dropped 2, set aside 1" in filter_(f"a.txt --min-score {least}").out
    kept = [row for row in predicted[:20] if row["score"] >= least]
    assert Path("out/a.txt").read_bytes() == "".join(f"{row['text']}\r\n" for row in kept).encode()
    assert load("out/_scores/a.txt.scores") == [{"label": row["label"], "score": row["score"]} for row in kept]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_the_text_is_guessed_or_named(suffix, filter_, predictor):
    save(f"a.{suffix}", [{"url": f"a.org/{at}", "content": text, "n": at} for at, text in enumerate(TEXTS[:40])])
    assert "taken from its column 'content'" in filter_(f"a.{suffix}").err
    assert [row["label"] for row in load(f"out/a.{suffix}")] == predictor.predict(TEXTS[:40])
    filter_(f"a.{suffix} --text url,content")
    expected = predictor.predict_proba([f"a.org/{at}\n{text}" for at, text in enumerate(TEXTS[:40])]).max(1)
    assert [row["score"] for row in load(f"out/a.{suffix}")] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_the_text_may_be_a_nested_field(suffix, filter_, predictor):
    rows = [{"page": {"main": {"body": text}, "size": 1}} for text in TEXTS[:40]]
    path = save(f"a.{suffix}", [*rows, {"page": None}])
    assert "set aside 1" in filter_(f"{path} --text page.main.body").out
    assert [row["label"] for row in load(f"out/{path}")] == predictor.predict(TEXTS[:40])


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize("kind", ["multi-label", "regression", "pair"])
def test_every_task(kind, suffix, filter_, command):
    model = ROOT / "tests" / "formats" / "v2" / kind / "model"
    rows = [{"text": text, "text_pair": pair} for text, pair in zip(TEXTS, reversed(TEXTS), strict=True)]
    results = records(command("predict", model, path := save(f"a.{suffix}", rows), "--text=text"))
    if kind == "regression":
        results = [{"score": result["label"]} for result in results]
    best = [max(item["score"], default=0) if kind == "multi-label" else item["score"] for item in results]
    least = sorted(best)[60]
    filter_(f"{path} --text=text --min-score={least}", model)
    expected = [row | result for row, result, score in zip(rows, results, best, strict=True) if score >= least]
    assert load(f"out/{path}") == expected
    assert 0 < len(expected) < len(rows)


def test_lines_need_no_large_library(predictor):
    for name in ("a.jsonl", "b.jsonl.gz", "c.jsonl.zst"):
        save(f"in/{name}", ROWS)
    Path("in/d.txt").write_text("great\n")
    absent = ["torch", "pyarrow", "scipy", "datasets", "pandas", "sklearn", "transformers", "lightning"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); from lightning_swem.cli.main import main; main()"
    assert "271 rows in 4 shards: kept 271" in python(code, "filter", "M", "in", "--output", "out").stdout


@pytest.mark.slow
def test_the_guide(tmp_path):
    shutil.copytree(ROOT / "examples", "examples")
    follow("docs/guides/filtering.md")
    assert {row["score"] >= 0.9 for path in Path("praise").glob("part-*") for row in load(path)} == {True}


def test_a_new_process_filters_parquet_as_one_that_has_pandas_does(filter_):
    save("a.parquet", [{"text": text} for text in TEXTS[:30]])
    python(
        "import sys; from lightning_swem.cli.main import main; main(sys.argv[1:])",
        "filter",
        "M",
        "a.parquet",
        "--output",
        "new",
    )
    filter_("a.parquet")
    assert load("new/a.parquet") == load("out/a.parquet") != []
