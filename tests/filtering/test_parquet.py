"""Whatever wrote a Parquet shard, its types and values pass through `filter` as they were."""

import datetime
import decimal
import json
import struct
import uuid
from pathlib import Path

import datasets
import pandas
import polars
import pyarrow
import pytest
from pyarrow import parquet

from tests.filtering.corpora import load

TEXTS = ["great food", "rude", None, "great"]  # the second is dropped, and the third is set aside
KEEP = "--keep positive --min-score 0.5"
SPARK_KEY = "org.apache.spark.sql.parquet.row.metadata"


def leaves(path):
    return list(parquet.read_metadata(path).schema)


def assert_copied(name, **options):
    before = parquet.read_table(name, **options)
    for path, rows in {f"out/{name}": [0, 3], f"out/_rejected/{name}.rows": [2]}.items():
        after = parquet.read_table(path, **options).select(before.column_names)
        assert after.equals(pyarrow.concat_tables(before.slice(row, 1) for row in rows))
        assert leaves(path)[: len(leaves(name))] == leaves(name)


def test_int96_timestamps_keep_their_years(filter_):
    times = [datetime.datetime(9999, 12, 31), None, datetime.datetime(1500, 1, 1), datetime.datetime(1, 1, 1)]
    columns = {"text": TEXTS, "when": times, "nested": [{"all": [time]} for time in times]}
    parquet.write_table(pyarrow.table(columns), "a.parquet", use_deprecated_int96_timestamps=True)
    filter_(f"a.parquet {KEEP}")
    assert_copied("a.parquet", coerce_int96_timestamp_unit="us")
    assert parquet.read_table("out/a.parquet", coerce_int96_timestamp_unit="us")["when"].to_pylist() == times[::3]


def test_and_their_nanoseconds_too(filter_):
    """As Hive writes the end of time. No unit of Arrow's holds it, so its bytes are put in and looked for."""
    table = pyarrow.table({"text": TEXTS, "when": pyarrow.array([1, 2, 3, 4], pyarrow.timestamp("ns"))})
    parquet.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, compression="none")
    first, last = struct.pack("<qi", 1, 2_440_588), struct.pack("<qi", 86_400 * 10**9 - 1, 5_373_484)
    Path("a.parquet").write_bytes(Path("a.parquet").read_bytes().replace(first, last))
    filter_(f"a.parquet {KEEP}")
    assert last in Path("out/a.parquet").read_bytes()
    assert parquet.read_table("out/a.parquet")["when"][1].value == 4


def typed_columns():
    numbers, prices = [1, None, 3, 4], [decimal.Decimal(price) for price in ("-1.10", "0", "7", "2.25")]
    kinds = [
        *map(pyarrow.timestamp, ("s", "ms", "us", "ns")),
        *(pyarrow.timestamp("ns", "Asia/Tokyo"), pyarrow.duration("ns"), pyarrow.date32()),
        *(pyarrow.time32("s"), pyarrow.time32("ms"), pyarrow.time64("ns"), pyarrow.int8(), pyarrow.float16()),
    ]
    columns = {str(kind): pyarrow.array(numbers, kind) for kind in kinds}
    columns |= {f"price {digits}": pyarrow.array(prices, pyarrow.decimal128(digits, 2)) for digits in (5, 15, 38)}
    return columns | {
        "text": TEXTS,
        "wide": pyarrow.array(prices, pyarrow.decimal256(60, 2)),
        "date64": pyarrow.array([86_400_000] * 4, pyarrow.date64()),
        "unsigned": pyarrow.array([2**64 - 1, 0, 1, 2], pyarrow.uint64()),
        "uuid": pyarrow.array([uuid.UUID(int=number).bytes for number in range(4)], pyarrow.uuid()),
        "json": pyarrow.array(["{}", "1", None, "[]"], pyarrow.json_()),
        "a.b": [b"\xff", b"", None, b"\0"],
        "vector": pyarrow.array([[1, 2]] * 4, pyarrow.list_(pyarrow.float16(), 2)),
        "tensor": pyarrow.array([[1, 2]] * 4, pyarrow.fixed_shape_tensor(pyarrow.int8(), [2])),
        "deep": [[{"prices": [price, None], "flag": True}, None] for price in prices],
        "map": pyarrow.array(
            [[(1, [])], [], None, [(1, [2]), (1, None)]], pyarrow.map_("int8", pyarrow.list_(kinds[3]))
        ),
        "nothing": pyarrow.nulls(4),
    }


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"store_schema": False},
        {"store_decimal_as_integer": True, "write_time_adjusted_to_utc": True, "use_compliant_nested_type": False},
    ],
    ids=["default", "no arrow schema", "as other writers do"],
)
def test_every_type_stays(options, filter_):
    parquet.write_table(pyarrow.table(typed_columns()), "a.parquet", **options)
    filter_(f"a.parquet {KEEP}")
    assert_copied("a.parquet")


@pytest.mark.parametrize("name", ["price 5", "price 38", "unsigned"])
def test_statistics_hide_no_row_from_a_query(name, filter_):
    table = pyarrow.table(typed_columns()).select(["text", name])
    parquet.write_table(table, "a.parquet")
    filter_(f"a.parquet {KEEP}")
    for row in (0, 3):
        assert parquet.read_table("out/a.parquet", filters=[(name, "=", table[name][row])]).num_rows == 1
    assert parquet.read_metadata("out/a.parquet").row_group(0).column(2).statistics.min >= 0.5


def test_a_decimal_within_the_text_is_read_as_a_number(filter_, monkeypatch):
    monkeypatch.setattr("lightning_swem.core.limits.TEXT_CHARACTERS", len("great\n1.10"))
    prices = pyarrow.array([decimal.Decimal("1.10"), decimal.Decimal("11.10")], pyarrow.decimal128(30, 2))
    parquet.write_table(pyarrow.table({"text": ["great"] * 2, "price": prices}), "a.parquet")
    filter_("a.parquet --text text,price")
    assert [row["price"] for row in load("out/a.parquet")] == [decimal.Decimal("1.10")]


@pytest.mark.parametrize("kind", ["string", "large_string", "string_view", "dictionary"])
def test_a_text_that_is_not_utf8_is_set_aside(kind, filter_):
    texts = pyarrow.array([b"great", b"caf\xe9"]).view(pyarrow.string())
    texts = texts.dictionary_encode() if kind == "dictionary" else texts.cast(kind)
    parquet.write_table(pyarrow.table({"text": texts}), "a.parquet")
    assert "Index 1 of a.parquet is not UTF-8" in filter_("a.parquet").err
    assert [row["text"] for row in load("out/a.parquet")] == ["great"]


@pytest.mark.parametrize("store_schema", [True, False])
def test_sparks_copy_of_the_schema_gains_the_new_columns(store_schema, filter_):
    field = {"name": "text", "type": "string", "nullable": True, "metadata": {"comment": "kept"}}
    metadata = {SPARK_KEY: json.dumps({"type": "struct", "fields": [field]}), "parquet.avro.schema": "{}"}
    table = pyarrow.table({"text": TEXTS}, metadata=metadata)
    with parquet.ParquetWriter("a.parquet", table.schema, store_schema=store_schema) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata | {"late": "too"})
    filter_("a.parquet")
    for found in (parquet.read_metadata("out/a.parquet").metadata, parquet.read_schema("out/a.parquet").metadata):
        first, *added = json.loads(found[SPARK_KEY.encode()])["fields"]
        assert first == field
        assert [(column["name"], column["type"]) for column in added] == [("label", "string"), ("score", "double")]
        assert b"parquet.avro.schema" not in found
    assert parquet.read_metadata("out/a.parquet").metadata[b"late"] == b"too"
    assert parquet.read_metadata("out/_rejected/a.parquet.rows").metadata == parquet.read_metadata("a.parquet").metadata


def test_pandas_gets_its_frame_back(filter_):
    sizes = pandas.Categorical(["large", "small", None, "small"], ["small", "medium", "large"], ordered=True)
    columns = {"text": TEXTS, "size": sizes, "count": pandas.array([2**62 + 1, 0, 0, None], "Int64")}
    columns["month"] = pandas.period_range("2020-01", periods=4, freq="M")
    frame = pandas.DataFrame(columns, pandas.Index(list("abcd"), name="key"))
    frame.to_parquet("a.parquet")
    filter_(f"a.parquet {KEEP}")
    result = pandas.read_parquet("out/a.parquet")
    assert result.pop("score").dtype == float
    pandas.testing.assert_frame_equal(result, frame.iloc[::3])
    assert parquet.read_schema("out/a.parquet").pandas_metadata["columns"][-1]["name"] == "score"


def test_even_one_whose_columns_are_numbered(filter_):
    pandas.DataFrame(["great"]).to_parquet("a.parquet")
    filter_("a.parquet")
    assert list(pandas.read_parquet("out/a.parquet")) == ["0", "label", "score"]


def test_so_does_polars(filter_):
    sizes = polars.Series(["large", "small", None, "small"], dtype=polars.Enum(["small", "medium", "large"]))
    frame = polars.DataFrame({"text": TEXTS, "size": sizes, "price": [decimal.Decimal("-1.10")] * 4})
    frame.write_parquet("a.parquet")
    filter_(f"a.parquet {KEEP}")
    result = polars.read_parquet("out/a.parquet")
    assert result.schema == frame.schema | {"score": polars.Float64}
    assert result.drop("score").equals(frame[::3])


@pytest.mark.parametrize("model", ["swem", "multi-label"])
def test_the_features_of_datasets_gain_the_new_columns(model, filter_):
    datasets.Dataset.from_dict({"text": ["great"]}).to_parquet("a.parquet")
    filter_("a.parquet", Path(__file__).parents[1] / "formats" / "v2" / model / "model")
    schema = parquet.read_schema("out/a.parquet")
    features = datasets.Features.from_dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    assert features == datasets.Features.from_arrow_schema(schema.remove_metadata())
