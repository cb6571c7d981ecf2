"""Do the job of `filter` in a Python loop over fastText, with a process per shard and none of our code.

    python fasttext_loop.py MODEL INPUT OUTPUT LABEL MIN_SCORE WORKERS [tuned]

The usual loop parses with `json` and predicts once a row, as datatrove and Dolma do. The tuned one parses with orjson
and predicts in batches. Both compress as we do, and spend no time on lowering or splitting the text.
"""

import json
import multiprocessing
import sys
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import fasttext
import orjson
from xopen import xopen

_BATCH_ROWS = 1000


def scores_of(texts: list[str]) -> list[float]:
    lines = [text.replace("\n", " ") for text in texts]
    if IS_TUNED:
        results = list(zip(*MODEL.predict(lines, k=-1), strict=True))
    else:
        results = [MODEL.predict(line, k=-1) for line in lines]
    return [float(probabilities[labels.index(LABEL)]) for labels, probabilities in results]


def filter_lines(path: Path) -> None:
    loads: Callable[[bytes], Any] = orjson.loads if IS_TUNED else json.loads
    dumps: Callable[[Any], bytes] = orjson.dumps if IS_TUNED else lambda row: json.dumps(row).encode()
    with xopen(path, "rb", threads=0) as lines, xopen(Path(OUTPUT, path.name), "wb", threads=0) as output:
        while rows := list(map(loads, islice(lines, _BATCH_ROWS))):
            scored = zip(rows, scores_of([row["text"] for row in rows]), strict=True)
            output.write(b"".join(dumps(row | {"score": score}) + b"\n" for row, score in scored if score >= MIN_SCORE))


def filter_parquet(path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    schema = file.schema_arrow.append(pyarrow.field("score", pyarrow.float64()))
    with parquet.ParquetWriter(Path(OUTPUT, path.name), schema) as writer:
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            scores = scores_of(batch["text"].to_pylist())
            scored = batch.append_column("score", pyarrow.array(scores))
            writer.write(scored.filter([score >= MIN_SCORE for score in scores]))


if __name__ == "__main__":
    model_path, corpus, OUTPUT, LABEL, min_score, workers, *options = sys.argv[1:]
    MODEL = fasttext.load_model(model_path)
    MIN_SCORE = float(min_score)
    IS_TUNED = options == ["tuned"]
    shards = sorted(Path(corpus).iterdir())
    Path(OUTPUT).mkdir()
    with multiprocessing.get_context("fork").Pool(int(workers)) as pool:
        pool.map(filter_parquet if shards[0].suffix == ".parquet" else filter_lines, shards, chunksize=1)
