"""Every recipe, on a few made-up rows in the Hub's own schema, fetched by the real client from this machine."""

import io
import json
import runpy

import datasets
import pytest

from lightning_swem import Predictor
from tests.helpers import ROOT, read_json, toy_pairs, write_jsonl


def find_recipe(name):
    return runpy.run_path(str(ROOT / "recipes" / f"{name}.py"))["recipe"]


def classes(names):
    return datasets.ClassLabel(names=names.split(",") if isinstance(names, str) else list(map(str, range(names))))


def parquet(schema, labelled=True):
    """A text column holds its own name, and then the row's class. A row beyond the last class has the label -1."""
    count = next((kind.num_classes for kind in schema.values() if isinstance(kind, datasets.ClassLabel)), 2)
    columns, features = {}, datasets.Features()
    for name, kind in schema.items():
        if isinstance(kind, datasets.ClassLabel):
            columns[name] = [row % count if labelled else -1 for row in range(12 * count)]
        else:
            columns[name] = [
                kind[row % count] if isinstance(kind, list) else f"{name}{kind} c{row % count}{' x' * (row // count)}"
                for row in range(12 * count)
            ]
        value = datasets.Value({int: "int64", float: "float64"}.get(type(columns[name][0]), "string"))
        value = datasets.List(datasets.Value("int64")) if name == "labels" else value
        features[name] = kind if isinstance(kind, datasets.ClassLabel) else value
    if "premise" in schema:
        columns = {name: [*values, -1 if name == "label" else "no majority"] for name, values in columns.items()}
    if "question_id" in schema:
        columns["question_id"] = [f"Q{row // 2}" for row in range(12 * count)]
    buffer = io.BytesIO()
    datasets.Dataset.from_dict(columns, features).to_parquet(buffer)
    return buffer.getvalue()


NLI = {"premise": "", "hypothesis": "", "label": classes("entailment,neutral,contradiction")}
TWO, THREE = "train test", "train validation test"
# Repository, splits (one in brackets has no labels), columns; and the first row's tokens and label. Where a column has
# a quirk, it follows the column's name.
HUB = {
    "yahoo": (
        ("community-datasets/yahoo_answers_topics", TWO),
        {"topic": classes(10), "question_title": "", "question_content": "", "best_answer": "\\n<br />x"},
        ("question_title c0 question_content c0 best_answer x c0", "Society & Culture"),
    ),
    "ag_news": (("fancyzhx/ag_news", TWO), {"text": "\\x", "label": classes(4)}, ("text x c0", "World")),
    "yelp": (("fancyzhx/yelp_polarity", TWO), {"text": '\\nx\\"', "label": classes("1,2")}, ('text x" c0', "negative")),
    "yelp_full": (("Yelp/yelp_review_full", TWO), {"label": classes(5), "text": "\\nx"}, ("text x c0", "1 star")),
    "dbpedia": (
        ("fancyzhx/dbpedia_14", TWO),
        {"label": classes(14), "title": "", "content": ""},
        ("title c0 content c0", "Company"),
    ),
    "snli": (("stanfordnlp/snli", THREE), NLI, ("premise c0 hypothesis c0", "entailment")),
    "mnli": (
        ("nyu-mll/multi_nli", "train validation_matched validation_mismatched"),
        NLI,
        ("premise c0 hypothesis c0", "entailment"),
    ),
    "wikiqa": (
        ("microsoft/wiki_qa", THREE),
        {"question_id": "", "question": "", "document_title": "", "answer": "", "label": classes(2)},
        ("question c0 answer c0", "not_answer"),
    ),
    "quora": (
        ("nyu-mll/glue:qqp", "train validation (test)"),
        {"question1": "", "question2": "", "label": classes("not_duplicate,duplicate")},
        ("question1 c0 question2 c0", "not_duplicate"),
    ),
    "msrp": (
        ("nyu-mll/glue:mrpc", THREE),
        {"sentence1": "", "sentence2": "", "label": classes("not_equivalent,equivalent")},
        ("sentence1 c0 sentence2 c0", "not_paraphrase"),
    ),
    "stsb": (
        ("sentence-transformers/stsb", THREE),
        {"sentence1": "", "sentence2": "", "score": [0.5, 1.0]},
        ("sentence1 c0 sentence2 c0", 2.5),
    ),
    "mr": (
        ("cornell-movie-review-data/rotten_tomatoes", THREE),
        {"text": "", "label": classes("neg,pos")},
        ("text c0", "negative"),
    ),
    "sst1": (
        ("SetFit/sst5", THREE),
        {"text": "", "label": [4, 0], "label_text": ["very positive", "very negative"]},
        ("text c0", "very positive"),
    ),
    "sst2": (
        ("stanfordnlp/sst2", "train validation (test)"),
        {"sentence": "", "label": classes("negative,positive")},
        ("sentence c0", "negative"),
    ),
    "subj": (
        ("SetFit/subj", TWO),
        {"text": "", "label": [1, 0], "label_text": ["objective", "subjective"]},
        ("text c0", "objective"),
    ),
    "imdb": (
        ("stanfordnlp/imdb", "train test (unsupervised)"),
        {"text": "", "label": classes("neg,pos")},
        ("text c0", "negative"),
    ),
    "twitter": (("cardiffnlp/tweet_eval:emotion", THREE), {"text": "", "label": classes(4)}, ("text c0", "anger")),
    "reddit": (
        ("google-research-datasets/go_emotions:simplified", THREE),
        {"text": "", "labels": [[27], [2]], "id": ""},
        ("text c0", "neutral"),
    ),
    "trec": (
        ("CogComp/trec@refs/convert/parquet", TWO),
        {"text": "", "coarse_label": classes("ABBR,ENTY,DESC,HUM,LOC,NUM"), "fine_label": classes(50)},
        ("text c0", "abbreviation"),
    ),
}


@pytest.fixture
def publish(hub, monkeypatch, tmp_path):
    monkeypatch.delenv("LIGHTNING_SWEM_DATA", raising=False)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")

    def publish(name):
        (place, splits), schema, _ = HUB[name]
        repo, _, config = place.partition(":")
        files = {f"{split.strip('()')}.parquet": parquet(schema, split[0] != "(") for split in splits.split()}
        listed = [{"split": path.removesuffix(".parquet"), "path": path} for path in files]
        configs = [{"config_name": config or "default", "data_files": listed}]
        configs += [{"config_name": "cola", "data_files": "cola.csv"}] if config else []
        if "@" in repo:
            hub.repos[repo.partition("@")[0]] = {"trec.py": b"# A loading script, which `datasets` refuses."}
        hub.repos[repo] = {"README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n".encode(), **files}
        return find_recipe(name)

    return publish


def test_every_recipe_is_covered():
    assert {path.stem for path in (ROOT / "recipes").glob("*.py")} == set(HUB)


@pytest.mark.parametrize("name", HUB)
def test_a_recipe_reads_its_hub_dataset_and_trains_any_encoder(name, publish, tmp_path):
    recipe, (words, label) = publish(name), HUB[name][2]
    train = recipe.open()[0]["train"]
    _, row = next(train.select([column for column in ("text", "text_pair", "label") if column in train.columns]))
    assert (" ".join(row[:-1]).split(), row[-1]) == (words.split(), label)

    encoder = recipe.paper.get("encoder") or ("swem", "cnn", "lstm", "vlae")[list(HUB).index(name) % 4]
    flags = ["--preset=paper", "--embedding-dim=4", "--epochs=1", f"--encoder={encoder}"]
    flags += (
        ["--vectors=word2vec", "--clusters=2", "--autoencoder-steps=2"] if encoder == "vlae" else ["--vectors=none"]
    )
    recipe.main(["--output", str(tmp_path / "out"), *flags])
    metrics, predictor = read_json(tmp_path / "out" / "metrics.json"), Predictor.from_pretrained(tmp_path / "out")
    assert read_json(tmp_path / "out" / "config.json")["encoder"] == encoder
    assert predictor.takes_pairs == (name in ("snli", "mnli", "wikiqa", "quora", "msrp", "stsb"))
    assert len(predictor.labels) == {
        "yahoo": 10,
        "ag_news": 4,
        "yelp_full": 5,
        "dbpedia": 14,
        "snli": 3,
        "mnli": 3,
        "trec": 6,
        "twitter": 4,
        "stsb": 1,
    }.get(name, 2)
    assert ("f1" in metrics["test"]) == (name in ("wikiqa", "quora", "msrp"))
    assert ("spearman" in metrics["test"]) == (name == "stsb")
    assert ("map" in metrics["test"]) == (name == "wikiqa")
    assert ("test_mismatched" in metrics) == (name == "mnli")
    assert len(metrics.get("folds", [])) == (10 if name in ("mr", "subj") else 0)


def test_development_rows_that_stand_in_for_the_test_choose_nothing(tmp_path, capsys):
    write_jsonl(tmp_path / "train.jsonl", toy_pairs(100) | {"text": list(map(str, range(100)))})
    write_jsonl(tmp_path / "validation.jsonl", toy_pairs(33))
    find_recipe("mnli").main(["--data", str(tmp_path), "--output", str(tmp_path / "out"), "--epochs=1"])
    trained, _, validation, _, test, _, _ = capsys.readouterr().out.splitlines()[-7:]
    assert (trained[:19], validation[-12:], test[-11:]) == ("Trained on 100 rows", "on 100 rows.", "on 33 rows.")


def test_a_recipe_refuses_a_repeated_flag(capsys):
    with pytest.raises(SystemExit):
        find_recipe("yelp").main(["--data", "one", "--data", "other"])
    assert "--data is given twice, as 'one' and as 'other'" in capsys.readouterr().err


def test_reddit_keeps_the_rows_that_have_one_label(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", {"text": list("abcd"), "label": [["joy"], ["joy", "love"], [], "fear"]})
    rows = find_recipe("reddit").open(str(tmp_path))[0]["train"].select(["text", "label"])
    assert list(rows) == [(1, ["a", "joy"]), (4, ["d", "fear"])]


def test_a_hub_dataset_whose_columns_have_changed_is_named(hub, publish, tmp_path, capsys):
    recipe = publish("dbpedia")
    hub.repos["fancyzhx/dbpedia_14"] = {"README.md": b"Changed", "train.csv": b"heading,label\na,0\n"}
    with pytest.raises(SystemExit, match="2"):
        recipe.main(["--output", str(tmp_path / "out")])
    assert "has no column 'title', which the recipe expects" in capsys.readouterr().err
