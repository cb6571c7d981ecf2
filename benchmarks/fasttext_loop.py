"""The job of `filter` as a Python loop over fastText, a shard to a process. It imports nothing of ours.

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
    results = (
        zip(*MODEL.predict(lines, k=-1), strict=True) if IS_TUNED else (MODEL.predict(line, k=-1) for line in lines)
    )
    return [float(probabilities[labels.index(LABEL)]) for labels, probabilities in results]


def filter_lines(path: Path) -> None:
    loads: Callable[[bytes], Any] = orjson.loads if IS_TUNED else json.loads
    dumps: Callable[[Any], bytes] = orjson.dumps if IS_TUNED else lambda row: json.dumps(row).encode()
    with xopen(path, "rb", threads=0) as lines, xopen(Path(OUTPUT, path.name), "wb", threads=0) as output:
        while rows := list(map(loads, islice(lines, _BATCH_ROWS))):
            scored = zip(rows, scores_of([row["text"] for row in rows]), strict=True)
            output.write(b"".join(dumps(row | {"score": score}) + b"\n" for row, score in scored if score >= LEAST))


def filter_parquet(path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    file = parquet.ParquetFile(path)
    schema = file.schema_arrow.append(pyarrow.field("score", pyarrow.float64()))
    with parquet.ParquetWriter(Path(OUTPUT, path.name), schema) as writer:
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            scores = scores_of(batch["text"].to_pylist())
            writer.write(
                batch.append_column("score", pyarrow.array(scores)).filter([score >= LEAST for score in scores])
            )


if __name__ == "__main__":
    MODEL, OUTPUT, LABEL, LEAST = fasttext.load_model(sys.argv[1]), sys.argv[3], sys.argv[4], float(sys.argv[5])
    IS_TUNED, shards = sys.argv[7:] == ["tuned"], sorted(Path(sys.argv[2]).iterdir())
    Path(OUTPUT).mkdir()
    with multiprocessing.get_context("fork").Pool(int(sys.argv[6])) as pool:
        pool.map(filter_parquet if shards[0].suffix == ".parquet" else filter_lines, shards, chunksize=1)
