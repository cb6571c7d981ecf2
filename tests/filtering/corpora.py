import json
from pathlib import Path

import pyarrow
from pyarrow import parquet
from xopen import xopen

from tests.helpers import AWKWARD_TEXTS, TEXTS

ROWS = [{"id": at, "text": text, "meta": {"at": [at]}} for at, text in enumerate([*TEXTS[:82], *AWKWARD_TEXTS])]


def save(name, rows):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=20)
    else:
        with xopen(path, "w", threads=0) as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def load(name):
    if Path(name).suffix == ".parquet":
        return parquet.read_table(name).to_pylist()
    with xopen(name, "rb", threads=0) as file:
        return list(map(json.loads, file))


def shown(folder):
    """The files that a user sees there, with their bytes."""
    files = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if not name.startswith(".")}
