"""An export gives Python's ids and numbers in onnxruntime-web, in Node and in Chromium."""

import csv
import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import lightning_swem
from lightning_swem import Predictor
from lightning_swem.cli.main import main
from lightning_swem.modeling.records import Template
from lightning_swem.text.strings import interleave
from tests.browser import chromium, visit  # noqa: F401
from tests.formats.keep import HERE, PROBES
from tests.helpers import LABELS, ROOT, TEXTS, read_json, run
from tests.text.test_tokenizer import lists
from tests.web.node import AWKWARD, evaluate, export, require_node, served

pytestmark = pytest.mark.slow

# The rows are JSON, since Playwright would mend half an emoji. Likewise, it takes long over many small values.
SCORE = """async ({ runtime, cases }) => {
    const ort = await import(runtime);
    ort.env.wasm.numThreads = 1;
    const results = [];
    for (const [module, json] of cases) {
        const model = await (await import(module)).load(ort);
        const rows = JSON.parse(json);
        const outputs = await (model.labels.length ? model.scores(rows) : model.encode(rows));
        const answers = model.labels.length ? await model.predict(rows.slice(-100)) : [];
        results.push({ ids: rows.flatMap((row) => model.tokenize(row)), outputs: outputs.map((row) => [...row]), answers });
    }
    return JSON.stringify(results);
}"""
BROWSER_RUNTIME = "/node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs"


def in_node(example, cases):
    cases = [[(folder / "swem.mjs").as_uri(), json.dumps(rows)] for folder, rows in cases]
    return json.loads(evaluate(SCORE, {"runtime": "onnxruntime-web", "cases": cases}, cwd=example))


@pytest.fixture(params=["node", "chromium"])
def score(request, example):
    """Gives the ids, outputs and last answers for the rows, by the export in a folder."""
    if request.param == "node":
        return lambda folder, rows: in_node(example, [(folder, rows)])[0]
    open_page = request.getfixturevalue("visit")

    def in_chromium(folder, rows):
        with served(example, folder) as address:
            page = open_page(address).page
            page.wait_for_selector("#status[data-state=ready]")
            cases = [["/model/swem.mjs", json.dumps(rows)]]
            return json.loads(page.evaluate(SCORE, {"runtime": BROWSER_RUNTIME, "cases": cases}))[0]

    return in_chromium


def assert_as_in_python(found, folder, rows):
    predictor = Predictor.from_pretrained(folder)
    sides = list(map(list, zip(*rows, strict=True))) if predictor.takes_pairs else [rows]
    texts = interleave(*sides) if predictor.takes_pairs else predictor.renderer(rows)
    assert found["ids"] == lists(predictor.artifact.tokenizer.encode(texts))
    if not predictor.labels:
        np.testing.assert_allclose(found["outputs"], predictor.encode(rows), 0, 1e-4)
        return
    outputs = predictor.logits if predictor.task == "regression" else predictor.predict_proba
    np.testing.assert_allclose(found["outputs"], outputs(*sides), 0, 1e-4)
    expected = predictor.predict(*(side[-100:] for side in sides))
    labels = [answer["label"] for answer in found["answers"]]
    assert labels == (pytest.approx(expected, abs=1e-4) if predictor.task == "regression" else expected)


def rows_of(dataset, split):
    """A real dataset's rows or, without it, the example reviews in their place."""
    path = Path(os.environ.get("LIGHTNING_SWEM_DATA", ""), dataset, f"{split}.jsonl.gz")
    if path.exists():
        return list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))
    rows = [
        {"text": text, "title": text[:20], "body": text, "repo": text[0], "label": label}
        for text, label in zip(TEXTS, LABELS, strict=True)
    ]
    return rows[::2] if split == "train" else rows[1::2]


@pytest.fixture(scope="module")
def languages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("languages")
    lightning_swem.train(rows_of("langid_tatoeba", "train")[:3000], folder, text="text", epochs=1, batch_size=64)
    return export(folder, folder)


def test_the_test_rows_of_langid_tatoeba(languages, score):
    rows = [row["text"] for row in rows_of("langid_tatoeba", "test")] + AWKWARD
    assert_as_in_python(score(languages, rows), languages, rows)


@pytest.fixture(scope="module")
def issues(tmp_path_factory):
    """A compressed model of records."""
    folder = tmp_path_factory.mktemp("issues")
    rows = rows_of("github_issues", "train")[::4]
    lightning_swem.train(rows, folder / "model", text="title,body", features="repo", label="label", epochs=1)
    main(["export", str(folder / "model"), "--compress", "--megabytes", "0.6"])
    return folder / "model-compressed", export(folder / "model-compressed", folder / "served")


def test_the_test_rows_of_github_issues(issues, score):
    model, folder = issues
    rows = (
        rows_of("github_issues", "test") + [{"title": text, "body": text, "repo": text} for text in AWKWARD] + AWKWARD
    )
    assert_as_in_python(score(folder, rows), model, rows)
    assert sum(path.stat().st_size for path in folder.iterdir()) < 1.5 * 0.6e6


@pytest.mark.parametrize("kind", ["one label", "several labels", "a number", "pairs"])
def test_each_task(kind, trained, score):
    with (ROOT / "examples" / "feedback.csv").open(encoding="utf-8", newline="") as file:
        rows = [row["comment"] for row in csv.DictReader(file)][::3]
    others = [row["text"] for row in rows_of("langid_tatoeba", "test")[::20]]
    others += [row["body"] or "" for row in rows_of("github_issues", "test")[::50]]
    rows = others + AWKWARD + rows
    if kind == "pairs":
        rows = [*zip(rows, rows[::-1], strict=True), *zip(AWKWARD, AWKWARD, strict=True)]
    assert_as_in_python(score(trained(kind), rows), trained(kind), rows)


def test_every_kind_of_model_of_every_format(example, tmp_path):
    models = sorted(path.parent for path in HERE.glob("*/*/*/config.json"))
    assert {read_json(model / "config.json")["format_version"] for model in models} >= {1, 2, 3}
    texts = [*PROBES, *AWKWARD[::5]]
    cases = []
    for number, model in enumerate(models):
        is_paired = read_json(model / "config.json").get("pair_features")
        rows = list(zip(texts, texts[::-1], strict=True)) if is_paired else texts
        cases.append((export(model, tmp_path / str(number)), rows))
    for model, (_, rows), found in zip(models, cases, in_node(example, cases), strict=True):
        assert_as_in_python(found, model, rows)


def test_records_are_read_by_pythons_rules(example, trained, tmp_path):
    """The model's template is edited, since a trained one would not have all these cases."""
    values = [
        None,
        "",
        " N/A ",
        "NaN",
        "+nan",
        "-Infinity",
        True,
        False,
        0,
        3,
        3.0,
        "3.00",
        "-0.0",
        2.5,
        1e-5,
        1e-7,
        1e22,
    ]
    values += [
        "1,000",
        "1,5",
        "1,000.5",
        "1_000",
        "1__0",
        "1e3",
        ".5",
        "5.",
        "0x10",
        "٣",
        "٣.0",
        "1 000",
        "\x1cΟΔΟΣ\x85",
    ]
    values += ["\ufeff3", 2**63 + 1, ["a", "it's", 1, None], {"a": ["\n\xa0\\"]}, "\U000f0000", "constructor"]
    spellings = [
        "true",
        "3",
        "-0",
        "2.5",
        "1e-05",
        "1e-07",
        "1e+22",
        "οδος",
        "٣",
        str(2**63 + 1),
        str(values[-4]).lower(),
    ]
    features = [{"name": "kind", "values": spellings}, {"name": "size.bytes", "edges": [0.0, 1.5, 3.0, 999.0, 1000.25]}]
    template = Template({"texts": ["title", "post.body"], "features": features})
    # JavaScript cannot tell 3.0 from 3, which shows only in a text field.
    records = [
        {
            "title": "a" if repr(value) == "3.0" else value,
            "post": {"body": "b"},
            "kind": value,
            "size": {"bytes": value},
        }
        for value in values
    ]
    records += [
        {"title": "a"},
        {"post.body": "b", "size.bytes": 2},
        {"title": None, "post": None},
        {"title": "a", "post": 1},
    ]
    records += [{}, {"kind": "3"}, {"title": "a", "subject": "b"}, {"post": {}}]

    folder = shutil.copytree(trained("records"), tmp_path / "model")
    config = read_json(folder / "onnx_config.json") | {"template": {"texts": template.texts, "features": features}}
    (folder / "onnx_config.json").write_text(json.dumps(config))
    tokenize = """async ([module, lines]) => {
        const { load, parseJson } = await import(module);
        const model = await load(await import("onnxruntime-web"));
        return lines.map((line) => {
            try {
                return model.tokenize(parseJson(line))[0];
            } catch (error) {
                return error.message;
            }
        });
    }"""
    found = evaluate(tokenize, [(folder / "swem.mjs").as_uri(), list(map(json.dumps, records))], cwd=example)
    tokenizer = Predictor.from_pretrained(folder).artifact.tokenizer
    assert tokenizer.first_byte_id is not None  # so every character shows
    for record, ids in zip(records[:-4], found, strict=False):
        assert ids == tokenizer.encode([template.render_record(record)]).ids.tolist(), record
    for record, message in zip(records[-4:], found[-4:], strict=True):
        with pytest.raises(ValueError, match="The record has no") as error:
            template.render_record(record)
        assert message == str(error.value).replace("'", '"').replace("None", "null")


def test_hugging_faces_javascript_refuses_an_exports_tokenizer(trained, tmp_path):
    """transformers.js makes this same class. It would give other ids than Python, for subwords too."""
    require_node()
    run("npm", "install", "--prefer-offline", "--no-audit", "--prefix", tmp_path, "@huggingface/tokenizers@0.2.0")
    subwords = export(HERE / "v3" / "swem-wordpiece" / "model", tmp_path / "subwords")
    make = """async (definitions) => {
        const { Tokenizer } = await import("@huggingface/tokenizers");
        return definitions.map((definition) => {
            try {
                return Boolean(new Tokenizer(definition, {}));
            } catch (error) {
                return error.message;
            }
        });
    }"""
    definitions = [read_json(folder / "tokenizer.json") for folder in (trained("one label"), subwords)]
    assert evaluate(make, definitions, cwd=tmp_path) == ['Tokenizer must contain a "decoder" property'] * 2
