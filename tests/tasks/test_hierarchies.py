"""Labels that are paths: their nodes' probabilities, the answers under a threshold, and the scores."""

import json
import random
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import lightning_swem
from lightning_swem import InputError, Predictor, SWEMClassifier
from lightning_swem.modeling.losses import LossTargets
from lightning_swem.training.learners import grow
from tests.contract.backends import Saved, assert_backends_agree
from tests.data.test_related_rows import WORDS
from tests.helpers import read_json, records

PATHS = ["pets", "pets > cats", "pets > dogs > big", "pets > dogs > small", "tools > saws", "tools > other", "misc"]


def nodes_of(path):
    levels = path.split(" > ")
    return [" > ".join(levels[: depth + 1]) for depth in range(len(levels))]


def rows_of(count, seed):
    """A text names its path down to a random depth, which may be none."""
    generator = random.Random(seed)
    paths = generator.choices(PATHS, k=count)
    named = [path.split(" > ")[: generator.choice([0, 1, 1, 2, 3, 3])] for path in paths]
    return pd.DataFrame({"text": [" ".join(words + generator.sample(WORDS, 4)) for words in named], "label": paths})


ROWS = rows_of(2500, 0)
NEW = rows_of(2000, 1)
QUICK = {"epochs": 2, "batch_size": 64, "refit": False, "validation_fraction": 0.3}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hierarchy")
    lightning_swem.train(ROWS, folder, hierarchy=" > ", **QUICK)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return Predictor.from_pretrained(folder)


def node_probabilities(model):
    probabilities = pd.DataFrame(model.predict_proba(NEW), columns=model.labels)
    nodes = {node for path in PATHS for node in nodes_of(path)}
    return pd.DataFrame(
        {node: probabilities[[path for path in PATHS if node in nodes_of(path)]].sum(axis=1) for node in nodes}
    )


def test_a_node_has_the_sum_of_what_lies_below_it(model):
    expected = node_probabilities(model)
    for row, (answer, path) in enumerate(zip(model.predict(NEW)[:100], model.predict_levels(NEW), strict=False)):
        assert dict(path) == pytest.approx({node: expected[node][row] for node in nodes_of(answer)}, abs=1e-5)


def test_the_answer_is_the_deepest_node_that_is_sure_enough(model):
    sure = [
        [node for node, score in row.items() if score >= 0.8] for row in node_probabilities(model).to_dict("records")
    ]
    answers = model.predict(NEW, threshold=0.8)
    assert answers == [max(nodes, key=len, default=None) for nodes in sure]
    assert {None, "tools", "pets > dogs", "pets > dogs > big"} <= set(answers)


def test_evaluate_scores_each_level_and_the_promised_precision_holds(model, folder, command, tmp_path):
    rows = NEW.replace("tools > other", "tools > unseen")
    rows.to_csv(tmp_path / "a.csv", index=False)
    (result,) = records(command("evaluate", folder, tmp_path / "a.csv", "--precision=0.95", "--json"))
    pairs = [(nodes_of(answer), nodes_of(label)) for answer, label in zip(model.predict(rows), rows.label, strict=True)]
    shared = sum(len(set(given) & set(true)) for given, true in pairs)
    assert result["hierarchical_f1"] == pytest.approx(2 * shared / sum(len(given + true) for given, true in pairs))
    by_level = [np.mean([true[level] in given for given, true in pairs if len(true) > level]) for level in range(3)]
    assert [level["accuracy"] for level in result["levels"]] == pytest.approx(by_level)

    answers = [row["label"] for row in records(command("predict", folder, tmp_path / "a.csv", "--precision=0.95"))]

    def precision(labels):
        return np.mean([answer in nodes_of(label) for answer, label in zip(answers, labels, strict=True) if answer])

    assert result["at_threshold"]["precision"] == pytest.approx(precision(rows.label))
    assert result["at_threshold"]["coverage"] == np.mean([answer is not None for answer in answers]) > 0.75
    assert precision(NEW.label) > 0.945
    assert "hierarchical_f1" in read_json(folder / "metrics.json")["intervals"]["validation"]


def test_level_columns_and_other_spacing_give_the_same_model(model, tmp_path):
    levels = ROWS.label.str.split(" > ", expand=True).set_axis(["top", "middle", "low"], axis=1)
    levels.assign(text=ROWS.text).to_csv(tmp_path / "a.csv", index=False)
    untidy = [label.replace(" > ", ">") if row % 2 else f" {label} >" for row, label in enumerate(ROWS.label)]
    models = [
        lightning_swem.train(tmp_path / "a.csv", label="top,middle,low", **QUICK),
        lightning_swem.train(ROWS.assign(label=untidy), hierarchy=" > ", **QUICK),
    ]
    for other in models:
        assert other.predict_levels(NEW[:50], threshold=0.7) == model.predict_levels(NEW[:50], threshold=0.7)
    assert SWEMClassifier(hierarchy=" > ", **QUICK).fit(ROWS.text, untidy).predict(NEW.text).tolist() == model.predict(
        NEW
    )


@pytest.mark.parametrize(
    ("columns", "flags", "cause"),
    [
        (
            {"a": ["up", "up", "down", "down"], "b": ["p", "q", "p", "q"]},
            {"label": "a,b"},
            "do not nest: most rows' 'b'",
        ),
        ({"a": ["p", "q", "r", "s"], "b": ["up", "up", "down", "down"]}, {"label": "a,b"}, "widest level first"),
        (
            {"a": ["up", "", "down", "down"], "b": ["p", "q", "r", "s"]},
            {"label": "a,b"},
            "Index 1 of the data has '' where a 'a'",
        ),
        ({"label": [["a/b", "c"], ["c"], ["d"], ["c"]]}, {"hierarchy": "/", "task": "multi-label"}, "one label a row"),
    ],
)
def test_what_is_no_hierarchy_is_refused(columns, flags, cause):
    with pytest.raises(InputError, match=cause):
        lightning_swem.train({"text": WORDS[:4], **columns}, **flags)


def test_a_top_nodes_probability_is_calibrated_too_in_every_backend(tmp_path):
    """A text's words tell its top node, and only sometimes its leaf."""
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnop", k=6)) for _ in range(4000)]

    def row():
        branch, leaf = generator.randrange(8), generator.randrange(30)
        own = [words[branch * 30 + (leaf if generator.random() < 0.4 else generator.randrange(30))] for _ in range(2)]
        return {"text": " ".join(own + generator.sample(words[240:], 4)), "label": f"b{branch}/{leaf}"}

    rows = [row() for _ in range(8000)]
    model = lightning_swem.train(rows[:4000], tmp_path, hierarchy="/", validation_fraction=0.4, epochs=2, refit=False)
    paths = model.predict_levels(rows[4000:])
    for level in (0, 1):
        hits = [
            f"{row['label']}/".startswith(f"{path[level][0]}/") for row, path in zip(rows[4000:], paths, strict=True)
        ]
        assert np.mean([path[level][1] for path in paths]) == pytest.approx(np.mean(hits), abs=0.05)
    assert_backends_agree(Saved(tmp_path))


def test_a_tree_that_says_nothing_does_not_make_its_top_nodes_too_sure():
    """A text has a word of its label and one of a random label, whose top nodes are unrelated."""
    generator = random.Random(0)

    def row():
        label, other = generator.randrange(24), generator.randrange(24)
        words = generator.sample([WORDS[label], WORDS[other], *generator.sample(WORDS[24:], 4)], 6)
        return {"text": " ".join(words), "label": f"{label % 3}/{label}"}

    rows = pd.DataFrame(row() for _ in range(7000))
    model = lightning_swem.train(rows[:4000], hierarchy="/", **QUICK)
    nodes, scores = zip(*(path[0] for path in model.predict_levels(rows[4000:])), strict=True)
    assert np.mean(scores) == pytest.approx(np.mean(list(nodes) == rows.label[4000:].str[0]), abs=0.04)
    assert model.artifact.config.ancestor_weight < 0.4


def test_a_label_learns_from_its_siblings_rows():
    """One word tells the leaf under any top node, and two tell the top node, but are too rare to meet every leaf."""
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnop", k=6)) for _ in range(1300)]

    def row():
        top, leaf = generator.randrange(4), generator.randrange(30)
        own = generator.sample(words[300 * top : 300 * top + 300], 2)
        return {"text": " ".join([*own, words[1200 + leaf]]), "label": f"{top}/{leaf}"}

    rows = pd.DataFrame(row() for _ in range(3000))
    flat, tree = (lightning_swem.train(rows[:2000], hierarchy=separator, **QUICK) for separator in (None, "/"))
    flat_accuracy, accuracy = (np.mean(model.predict(rows[2000:]) == rows.label[2000:]) for model in (flat, tree))
    assert accuracy > flat_accuracy + 0.2


def test_uneven_paths_give_the_same_numbers_in_every_backend_and_compressed(model, folder, command, tmp_path):
    assert_backends_agree(Saved(folder))
    command("export", folder, "--compress", "--output", tmp_path / "small")
    small = Predictor.from_pretrained(tmp_path / "small")
    assert np.abs(small.predict_proba(NEW) - model.predict_proba(NEW)).max() < 0.05


@pytest.mark.parametrize("is_soft", [False, True])
def test_a_top_node_has_a_hinge_loss_of_its_own(folder, is_soft):
    model = AutoModelForSequenceClassification.from_pretrained(folder, trust_remote_code=True)
    tops = [name.split(" > ")[0] for name in model.config.id2label.values()]
    members = torch.tensor([[top == node for node in dict.fromkeys(tops)] for top in tops]).float()
    labels = torch.arange(len(PATHS))
    generator = torch.Generator().manual_seed(0)
    head, own, upper = (3 * torch.randn(len(PATHS), width, generator=generator) for width in (7, 7, 3))
    shares = head.softmax(1).flip(0) if is_soft else torch.eye(len(PATHS))

    def hinge(logits, true):
        return (true * (4 - logits).relu() ** 2 + (1 - true) * (4 + logits).relu() ** 2).sum(1).mean() / 32

    expected = cross_entropy(head, shares) + hinge(own, shares) + hinge(upper - 4, shares @ members)
    loss = model.loss_of([head, torch.cat([own, upper], 1)], LossTargets(shares if is_soft else labels))
    assert loss.item() == pytest.approx(expected.item())


def test_a_warm_start_adds_labels_and_nodes_and_keeps_the_old_ones(folder, tmp_path):
    added = {"animals > birds > wild > small": "sparrow", "tools > drills": "drill"}
    rows = [{"text": f"{word} {other}", "label": path} for path, word in added.items() for other in WORDS[:40]]
    rows += rows_of(100, 2).to_dict("records")
    grown = lightning_swem.train(rows, tmp_path, from_model=folder, epochs=5)
    assert grown.predict(list(added.values())) == list(added)
    assert_backends_agree(Saved(tmp_path))

    old = AutoModelForSequenceClassification.from_pretrained(folder)
    ids = AutoTokenizer.from_pretrained(folder)(NEW.text[:50].tolist(), padding=True, return_tensors="pt")
    old.config.logit_damping = None  # which depends on all labels' logits
    untrained = grow(old, 0, grown.labels).eval()
    torch.testing.assert_close(untrained(**ids).logits[:, : len(PATHS)], old(**ids).logits)


@pytest.mark.parametrize("ancestors", [[[0]], [[-1]] * 7, [[10**12]] * 7, [[0, 1]] * 6 + [[2]]])
def test_ancestors_that_do_not_fit_are_refused(folder, tmp_path, ancestors):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.json").write_text(json.dumps(read_json(folder / "config.json") | {"ancestors": ancestors}))
    with pytest.raises(InputError, match=r"ancestors|inhomogeneous"):
        Predictor.from_pretrained(tmp_path)
