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
        const answers = model.labels.length ? await model.predict(rows.slice(-30)) : [];
        const ids = rows.flatMap((row) => model.tokenize(row));
        results.push({ ids, outputs: outputs.map((row) => [...row]), answers });
    }
    return JSON.stringify(results);
}"""
BROWSER_RUNTIME = "/node_modules/onnxruntime-web/dist/ort.wasm.bundle.min.mjs"


def in_node(example, cases):
    cases = [[(folder / "swem.mjs").as_uri(), json.dumps(rows)] for folder, rows in cases]
    return json.loads(evaluate(SCORE, {"runtime": "onnxruntime-web", "cases": cases}, cwd=example))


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
    expected = predictor.predict(*(side[-30:] for side in sides))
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
def cases(trained, tmp_path_factory):
    """Models with their exports in their folders, and the rows to score."""
    folder = tmp_path_factory.mktemp("real")
    sentences = [row["text"] for row in rows_of("langid_tatoeba", "test")]
    issues = rows_of("github_issues", "test")
    quickly = {"epochs": 1, "batch_size": 32, "label": "label", "char_ngrams": "3,4", "embedding_dim": 16}
    lightning_swem.train(rows_of("langid_tatoeba", "train")[:1000], folder / "languages", **quickly, text="text")
    fields = {"text": "title,body", "features": "repo"}
    lightning_swem.train(rows_of("github_issues", "train")[::6], folder / "issues", **quickly, **fields)
    main(["export", str(folder / "issues"), "--compress", "--megabytes", "0.5"])
    cases = {
        folder / "languages": sentences + AWKWARD,
        folder / "issues-compressed": [*issues, *({"title": text, "body": text} for text in AWKWARD), *AWKWARD],
    }
    for model in cases:
        export(model, model)

    with (ROOT / "examples" / "feedback.csv").open(encoding="utf-8", newline="") as file:
        comments = [row["comment"] for row in csv.DictReader(file)]
    texts = [*sentences[::50], *(row["body"] or "" for row in issues[::150]), *AWKWARD, *comments[::4]]
    pairs = [*zip(texts, texts[::-1], strict=True), *zip(AWKWARD, AWKWARD, strict=True)]
    return cases | {trained("several labels"): texts, trained("a number"): texts, trained("pairs"): pairs}


def test_node_gives_pythons_numbers(cases, example):
    for (folder, rows), found in zip(cases.items(), in_node(example, cases.items()), strict=True):
        assert_as_in_python(found, folder, rows)


def test_chromium_gives_pythons_numbers(cases, example, visit):  # noqa: F811
    folders = list(cases)

    def send_file(route):
        number, name = route.request.url.split("/")[-2:]
        route.fulfill(path=folders[int(number)] / name)

    with served(example, folders[0]) as address:
        page = visit(address).page
        page.wait_for_selector("#status[data-state=ready]")
        page.route("**/cases/**", send_file)
        modules = [[f"/cases/{number}/swem.mjs", json.dumps(rows)] for number, rows in enumerate(cases.values())]
        results = json.loads(page.evaluate(SCORE, {"runtime": BROWSER_RUNTIME, "cases": modules}))
    for (folder, rows), found in zip(cases.items(), results, strict=True):
        assert_as_in_python(found, folder, rows)


def test_every_kind_of_model_of_every_format(example, tmp_path):
    models = sorted(path.parent for path in HERE.glob("*/*/*/config.json"))
    assert {read_json(model / "config.json")["format_version"] for model in models} >= {1, 2, 3}
    texts = [*PROBES, *AWKWARD[9::6]]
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
        "$ 1 2.5",
        "1.000,5",
        "１２%",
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
        {"title": "a", "post.body": "b", "size.bytes": 2},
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
