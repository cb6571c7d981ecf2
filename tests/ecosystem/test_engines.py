"""The recipes of docs/guides/scale.md, as they stand there, each in a process of its own."""

import re
import shutil
import sys
from importlib.util import find_spec

import datasets
import numpy as np
import pyarrow
import pytest
from pyarrow import parquet

from lightning_swem import Predictor, TextDataModule
from tests.helpers import AWKWARD_TEXTS, ROOT, TEXTS, fitted, python, run, snippets

PAGE = (ROOT / "docs" / "guides" / "scale.md").read_text(encoding="utf-8")
SECTIONS = ("pyspark", "ray", "datatrove", "datasets", "onnx")
RECIPES = {name: "".join(snippets(text)) for name, text in zip(SECTIONS, PAGE.split("\n## ")[1:], strict=True)}
FILTER = re.search("`lightning-swem (filter .*?)`", PAGE)[1]
# Local mode, on the loopback interface alone.
ENVIRONMENT = {
    "PYSPARK_PYTHON": sys.executable,
    "PYSPARK_SUBMIT_ARGS": "--master local[2] --conf spark.ui.enabled=false pyspark-shell",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
SETUP = {"ray": "import ray; ray.init('local', num_cpus=2, include_dashboard=False, _node_ip_address='127.0.0.1')\n"}


@pytest.fixture
def work(model_folder, tmp_path):
    shutil.copytree(model_folder, tmp_path / "model")
    return tmp_path


def rows_in(path):
    return parquet.read_table(path).sort_by("id").to_pydict()


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["pyspark", "ray", "datatrove", "datasets"])
def test_an_engine_scores_and_filters_as_we_do(engine, work, command, monkeypatch):
    """Both jobs in one test, because an engine is slow to start."""
    if find_spec(engine) is None or (engine == "pyspark" and not shutil.which("java")):
        pytest.skip("needs the engines extra, and for Spark, Java")
    texts = [*TEXTS, *AWKWARD_TEXTS, None] * 6
    rows = pyarrow.table({"id": range(1, len(texts) + 1), "text": texts})  # datatrove would drop an id of 0
    parquet.write_table(rows, work / "texts.parquet", row_group_size=500)
    (work / "corpus").mkdir()
    for number, shard in enumerate((rows.slice(0, 1000), rows.slice(1000))):
        parquet.write_table(shard, work / "corpus" / f"{number}.parquet")
    # Without this file in its home, Ray asks the clouds' metadata servers where it is, even with its statistics off.
    (work / "ray_bootstrap_config.yaml").write_text("{}")
    (work / "job.py").write_text(SETUP.get(engine, "") + RECIPES[engine])
    run(sys.executable, "job.py", cwd=work, env=ENVIRONMENT | {"HOME": str(work)})

    if engine != "datatrove":
        scored, predictor = rows_in(work / "scored"), Predictor.from_pretrained(work / "model")
        filled = [text or "" for text in texts]
        assert (list(scored), scored["text"]) == (["id", "text", "label", "score"], texts)
        assert scored["label"] == predictor.predict(filled)
        np.testing.assert_allclose(scored["score"], predictor.predict_proba(filled).max(1), atol=1e-6)
    if engine != "datasets":
        monkeypatch.chdir(work)
        command(*FILTER.replace("kept", "ours").split())
        kept, ours = rows_in("kept"), rows_in("ours")
        scores = kept.pop("score", None) or [its["score"] for its in kept.pop("metadata")]
        np.testing.assert_allclose(scores, ours.pop("score"), atol=1e-6)
        assert kept == ours
        assert len(texts) / 3 < len(scores) < len(texts) / 1.5
    if engine in ("pyspark", "ray"):
        assert rows_in("rejected") == rows_in(sorted(map(str, (work / "ours" / "_rejected").glob("*.rows"))))


SPARK_ROUND_TRIP = """
import subprocess, sys
from pyspark.sql import SparkSession

spark = SparkSession.builder.getOrCreate()
rows = spark.sql('''
    select id, text, cast(time as timestamp) as time, cast(time as timestamp_ntz) as local, cast(time as date) as day,
        array(named_struct('at', cast(time as timestamp)), null) as nested, array(id, 2) as numbers,
        map(id, cast(time as timestamp)) as times, cast(-id / 3 as decimal(5, 2)) as small,
        cast(id / 3 as decimal(38, 10)) as large, interval 3 days as span, parse_json('{"a": 1}') as variant
    from values (1, 'great', '9999-12-31 23:59:59.999999'), (2, 'rude', '0001-01-01'), (3, 'fine', null)
        as t(id, text, time)
''').coalesce(1)

def as_json(frame):
    return frame.orderBy("id").selectExpr("to_json(struct(*))").collect()

for legacy, model, label in [("false", "model", "string"), ("true", sys.argv[1], "array<string>")]:
    spark.conf.set("spark.sql.parquet.writeLegacyFormat", legacy)
    rows.write.parquet(f"in-{legacy}")
    subprocess.run(["lightning-swem", "filter", model, f"in-{legacy}", "--output", legacy], check=True)
    before, after = spark.read.parquet(f"in-{legacy}"), spark.read.parquet(legacy)
    assert after.dtypes == [*before.dtypes, ("label", label), ("score", label.replace("string", "double"))], after
    assert as_json(after.drop("label", "score")) == as_json(rows), as_json(after)
    assert after.where("label is not null and score is not null and small < 0").count() == 3
"""


@pytest.mark.slow
def test_spark_reads_its_own_values_and_the_new_columns_after_filter(work):
    if find_spec("pyspark") is None or not shutil.which("java"):
        pytest.skip("needs the engines extra and Java")
    multi_label = ROOT / "tests" / "formats" / "v2" / "multi-label" / "model"
    python(SPARK_ROUND_TRIP, multi_label, cwd=work, env=ENVIRONMENT | {"HOME": str(work)})
    (before,), (after,) = (list((work / name).glob("*.parquet")) for name in ("in-false", "false"))
    assert list(parquet.read_metadata(after).schema)[:-2] == list(parquet.read_metadata(before).schema)


def test_the_onnx_graph_is_served_with_none_of_our_dependencies(work):
    run("sh", "-ec", *snippets(PAGE, "sh"), cwd=work)
    blocked = "import sys; sys.modules.update(dict.fromkeys(['lightning_swem', 'torch', 'numba', 'transformers']))\n"
    assert python(blocked + RECIPES["onnx"], cwd=work).stdout.strip() == RECIPES["onnx"].rpartition("# ")[2].strip()


def test_datasets_does_not_serve_an_earlier_models_results(work):
    parquet.write_table(pyarrow.table({"text": ["great"]}), work / "texts.parquet")
    rows, found = datasets.Dataset.from_parquet(str(work / "texts.parquet")), []
    for _ in range(2):
        predictor = Predictor.from_pretrained(work / "model")
        found += rows.map(lambda texts, by=predictor: {"label": by.predict(texts)}, input_columns="text", batched=True)[
            "label"
        ]
        fitted(TextDataModule(["great", "rude"], ["yes", "no"]), epochs=10).save_pretrained(work / "model")
    assert found == ["positive", "yes"]
