"""A file as people save it gives the rows of a clean one, and what is guessed or left out is said."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import struct
import threading
import zipfile

import datasets
import openpyxl
import pandas
import pyarrow
import pytest
from pyarrow import feather, parquet

from lightning_swem import InputError, TextDataModule
from lightning_swem.core import limits

ROWS = [
    ("My card was charged twice, please refund", "007"),
    ('The app says "error 5"; then it quits', "NA"),
    ("Café invoice is wrong by €20", "007"),
    ("It crashes when I open\nthe settings page", "NA"),
    ("How do I | change my plan?", "question"),
    ("Where can I find __label__x invoices", "question"),
    ("2020-01-01", "007"),
    ("Login does nothing at all", "NA"),
]
ONE_LINE = [(text.replace("\n", " "), label) for text, label in ROWS]
FRAME = pandas.DataFrame(ROWS, columns=["text", "label"])
RECORDS = FRAME.to_dict("records")


def separated(rows=ROWS, header=("text", "label"), separator=",", ending="\n", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, lineterminator=ending, **options).writerows(
        [*[header] * bool(header), *rows]
    )
    return buffer.getvalue()


def written(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return written(book.save)


def zipped(files):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    return written(write)


@pytest.fixture
def read(tmp_path):
    def read(content, name="rows.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return rows_of(tmp_path / name, **options)

    return read


def rows_of(source, split="whole", **options):
    rows = TextDataModule(source, validation_fraction=0, **options).corpus.require_labelled(split)
    return list(zip(rows.texts, rows.labels, strict=True))


CSV = separated().encode()
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()
PARQUET = written(lambda buffer: parquet.write_table(pyarrow.table(FRAME), buffer, row_group_size=3))
CLEAN = {
    "a.csv": CSV,
    "a.tsv": separated(separator="\t").encode(),
    "a.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "list.json": json.dumps(RECORDS, indent=1).encode(),
    **{f"{shape}.json": FRAME.to_json(orient=shape).encode() for shape in ("records", "columns", "index", "split")},
    "a.parquet": PARQUET,
    "a.arrow": written(lambda buffer: feather.write_feather(FRAME, buffer)),
    "a.xlsx": workbook(tickets=[("text", "label"), *ROWS]),
    "a.csv.gz": gzip.compress(CSV),
    "a.csv.bz2": bz2.compress(CSV),
    "a.jsonl.xz": lzma.compress(JSON_LINES),
    "a.jsonl.zst": pyarrow.compress(JSON_LINES, "zstd", asbytes=True),
    "a.zip": zipped({"inner/a.csv": CSV, "__MACOSX/._a.csv": b"x"}),
    "a.parquet.gz": gzip.compress(PARQUET),
}


@pytest.mark.parametrize("rename", [str, str.upper, lambda name: "export"], ids=["named", "capitals", "no suffix"])
@pytest.mark.parametrize("name", CLEAN)
def test_every_format_gives_the_same_rows_without_a_word(name, rename, read, caplog):
    assert read(CLEAN[name], rename(name)) == ROWS
    assert not caplog.messages


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a"])
@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_separators_and_encodings(name, separator, encoding, read):
    assert read(separated(separator=separator, ending="\r\n").encode(encoding), name) == ROWS


BODY = separated(header=None)
SAVED_OTHERWISE = {
    "all quoted": (separated(quoting=csv.QUOTE_ALL), ""),
    "carriage returns": (separated(ending="\r", quoting=csv.QUOTE_ALL), ""),
    "no last newline": (separated().rstrip(), ""),
    "names' case and spaces": (" TEXT , Label\n" + BODY, ""),
    "trailing separators": (separated([(*row, "", "") for row in ROWS], ("text", "label", "", "")), ""),
    "pandas' index": (FRAME.to_csv(), ""),
    "Excel's declaration": ("sep=;\n" + separated(separator=";"), ""),
    "spaces after commas": ("text, label\n" + separated([(text, f" {label}") for text, label in ROWS], None), ""),
    "empty rows": ("\n" + separated([*ROWS[:2], (), ("", ""), *ROWS[2:], ("", "")]), "Line 6 of .* is empty"),
    "a title": ("Helpdesk export\n\n" + separated(), "Line 3 of .* taken for a title"),
    "a padded title": ("Export; all, teams;\n;\n" + separated(separator=";"), "taken for a title"),
    "a title of two cells": ("Exported:,2026-01-01\n" + separated(), "taken for a title"),
    "joined files": (separated(ROWS[:3]) + "\ufeff" + separated(ROWS[3:]), "Line 5 of .* repeats the header"),
    "no header": (BODY, "taken for data"),
    "no header, label first": (separated([row[::-1] for row in ROWS], None, "\t"), "text of .* column '1'"),
    "other names": ("Anliegen,Team\n" + BODY, "label of .* column 'Team'"),
    "other names under a title": ("Bericht\nAnliegen,Team\n" + BODY, "taken for the header"),
    "more columns": (
        separated(
            [(at, "eu", f"user{at}@example.org", *row) for at, row in enumerate(ROWS)],
            ("No", "Site", "From", "Body", "Queue"),
        ),
        "text of .* column 'Body'",
    ),
}


@pytest.mark.parametrize(("content", "said"), SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_a_table_saved_otherwise(content, said, read, caplog):
    assert read(content) == ROWS
    assert pandas.Series(caplog.text).str.contains(said).item() if said else not caplog.messages


def test_a_label_that_reads_like_a_columns_name_makes_no_header(read):
    rows = [("why", "question"), ("how so", "question"), ("thanks a lot", "message"), ("see you", "message")]
    assert read(separated(rows, None)) == rows


def test_a_short_text_with_a_rare_label_is_not_taken_for_a_header(read):
    with pytest.raises(InputError, match="may be a header or data"):
        read("what is my balance,balance\n" + "wake me up,alarm\n" * 9)


LEGACY = {
    "cp1252": ["It costs £20 at the café", "Voilà, it works", "Où est mon colis ?"],
    "cp1250": ["Przesyłka dotarła uszkodzona", "Proszę o zwrot pieniędzy", "Dziękuję za szybką odpowiedź", "PÓŁ"],
    "cp1251": ["Посылка пришла повреждённой", "Прошу вернуть деньги", "Спасибо за быстрый ответ", "Её"],
    "cp932": ["荷物が壊れて届きました", "返金をお願いします", "表示ソフトが動きません"],
    "gb18030": ["包裹到的时候已经坏了", "请给我退款", "谢谢你们的快速回复", "一"],
}  # The bytes of "PÓŁ", "Её" and "一" are valid UTF-8 too; those of "表" and "ソ" end in a backslash.
ASCII_ROWS = [(f"this is the row with the number {at}", "ab"[at % 2]) for at in range(8000)]


@pytest.mark.parametrize("before", [0, len(ASCII_ROWS)])
@pytest.mark.parametrize("encoding", LEGACY)
def test_a_legacy_encoding_is_found_and_named_however_late_it_shows(encoding, before, read, caplog):
    rows = [*ASCII_ROWS[:before], *((text, "a") for text in LEGACY[encoding])]
    assert read(separated(rows).encode(encoding)) == rows
    (message,) = caplog.messages
    assert f"is read as {encoding}; if that is wrong, name its encoding with --encoding" in message


@pytest.mark.parametrize("text", ["très bien", "£5", "naïve", "à la carte", "déjà vu", "crêpe", "œuf", "mañana", "½"])
@pytest.mark.parametrize("count", [1, 30])
def test_a_few_western_accents_are_windows_1252(text, count, read):
    rows = [(text, "a")] * count + [("ok", "b")]
    assert read(separated(rows).encode("cp1252")) == rows


@pytest.mark.parametrize("encoding", LEGACY)
def test_json_in_a_legacy_encoding(encoding, read):
    rows = [*ASCII_ROWS, *((text, "a") for text in LEGACY[encoding])]
    records = [json.dumps({"text": text, "label": label}, ensure_ascii=False) for text, label in rows]
    assert read(f"[{','.join(records)}]".encode(encoding), "a") == rows
    assert read("\n".join(records[-4:]).encode(encoding), "a") == rows[-4:]


def test_a_first_word_that_is_utf8_by_chance_decides_nothing(read):
    rows = [(text, "a") for text in reversed(LEGACY["gb18030"])]
    assert read(separated(rows).encode("gb18030")) == rows


@pytest.mark.parametrize("before", [0, len(ASCII_ROWS)])
@pytest.mark.parametrize("text", ["é", "\ufffd", "һ", "+AGE- \x1b$B", '<meta charset="koi8-r"> ж'])
def test_utf8_is_never_taken_for_anything_else(text, before, read, caplog):
    rows = [*ASCII_ROWS[:before], (text, "a")]
    assert (read(separated(rows)), caplog.messages) == (rows, [])


@pytest.mark.parametrize("before", [0, len(ASCII_ROWS)])
def test_a_file_that_mixes_encodings_gets_a_note_that_names_the_flag(before, read, caplog):
    rows = [(text, "a") for text in LEGACY["cp1252"]] + ASCII_ROWS[:before]
    assert read(separated(rows).encode() + "né,b\n".encode("cp1252")) == [*rows, ("n\ufffd", "b")]
    assert read(separated(rows).encode("cp1252") + "né,b\n".encode()) == [*rows, ("nÃ©", "b")]
    stray, legacy = caplog.messages
    assert stray.startswith(f"Line {before + 5:,} of")
    assert "not utf-8; --encoding" in stray
    assert "is read as cp1252; if that is wrong, name its encoding with --encoding" in legacy


def test_a_character_may_straddle_any_two_chunks_of_a_file(read, caplog):
    for padding in range(65_520, 65_528):
        rows = [("a" * padding + "😀 é", "a"), ("上", "b")]
        assert read(separated(rows)) == rows
    assert not caplog.messages


def test_late_nulls_make_no_file_binary(read):
    rows = [*ASCII_ROWS, ("\0" * 9000, "a")]
    assert read(separated(rows)) == rows


def test_the_separator_of_a_table_whose_texts_all_have_a_comma(read):
    rows = [(f"well, that makes {at} of them", "ab"[at % 2]) for at in range(9)]
    assert read(separated(rows, None, ";")) == rows
    rows = [(f"well; that makes {at} of them", "ab"[at % 2]) for at in range(9)]
    assert read(separated(rows, None, quoting=csv.QUOTE_ALL)) == rows


def test_compression_is_told_by_the_content_whatever_the_name_says(read):
    assert read(CSV, "a.csv.gz") == read(bz2.compress(CSV), "a.csv.gz") == ROWS


def test_a_broken_character_spoils_no_other(read, caplog):
    assert read("text,label\nça €".encode() + "€".encode()[:2] + b",a\n")[0][0] == "ça €\ufffd"
    assert "Line 2 of" in caplog.text


@pytest.mark.parametrize("label_first", [False, True])
def test_stray_quotes_in_tsv_merge_no_rows(label_first, read):
    rows = [('"Great" food', "a"), ('"opened', "b"), ('closed"', "a"), ('a 5" nail', "b"), ('"', "a"), ('"end', "b")]
    lines = ["\t".join(row[:: -1 if label_first else 1]) for row in [("text", "label"), *rows, ('"a ""b"""', "b")]]
    assert read("\n".join(lines), "a.tsv") == [*rows, ('a "b"', "b")]


def test_an_unclosed_quote_in_csv_swallows_no_row(read, caplog):
    assert read('text,label\nx,a\n"y,b\nz,a\n"q, r",b\n') == [("x", "a"), ('"y', "b"), ("z", "a"), ("q, r", "b")]
    assert "Line 3 of" in caplog.text


@pytest.mark.parametrize("name", ["a.txt", "cooking.train", "a.csv"])
def test_fasttext_lines(name, read):
    rows = [(text.replace("__label__", ""), label) for text, label in ONE_LINE]
    assert read("".join(f"__label__{label} {text}\r\n\n" for text, label in rows), name) == rows
    assert read("".join(f"{text}\t__label__{label}\n" for text, label in rows), name) == rows
    assert read("__label__a __label__b x y\n__label__b z", name) == [("x y", ("a", "b")), ("z", ("b",))]


def test_a_workbooks_title_sheets_and_numbers(read, caplog):
    content = workbook(notes=[["Read me"]], tickets=[["Export"], [], ["Text", "Label"], ["a", 1], [42, 2]])
    assert repr(read(content, "a.xlsx")) == "[('a', 1), ('42', 2)]"
    assert all(said in caplog.text for said in ("longest is read, 'tickets'", "title", "Row 5 of", "type int"))
    assert read(workbook(a=[("text", "label"), *ROWS], b=[("text", "label"), ("x", "y")]), sheet="b") == [("x", "y")]


def test_json_as_an_api_gives_it(read):
    assert read(json.dumps({"count": 8, "results": RECORDS}), "a.json") == ROWS
    assert read(json.dumps(FRAME.to_dict("list")), "a.json") == ROWS


def test_flags_settle_what_is_ambiguous(read):
    rows = [("привет, как дела", "да"), ("плохо очень", "нет")] * 5
    assert read(separated(rows).encode("cp866"), encoding="cp866") == rows
    with pytest.raises(InputError, match="may be a header or data; say which with --header or --no-header"):
        read("red,warm\nblue,cold\n")
    assert read("red,warm\nblue,cold\n", header=False, text=0, label=1) == [("red", "warm"), ("blue", "cold")]
    assert read("red,warm\nblue,cold\n", header=True, text="red", label="1") == [("blue", "cold")]
    assert read(separated(separator="~"), separator="~") == ROWS
    assert read(CLEAN["a.tsv"], format="tsv") == ROWS
    two = separated([(text, label, "xy"[at % 2]) for at, (text, label) in enumerate(ROWS)], ("body", "queue", "level"))
    with pytest.raises(InputError, match="could be any of 'queue', 'level'; choose with --label"):
        read(two)
    assert read(two, label="Queue") == ROWS


def test_several_columns_make_one_text(read):
    content = "subject,body,label\nHi,there,a\n,alone,b\n"
    subject, body = "\U000f0000\U000f0001"  # the fields' markers
    expected = [(f"{subject} Hi {body} there", "a"), (f"{subject}  {body} alone", "b")]
    assert read(content, text="subject,body") == expected


def test_a_sorted_files_label_is_guessed_though_its_first_rows_have_one_value(read):
    rows = [(f"some words {at}", "ab"[at >= 1500]) for at in range(1600)]
    assert read(separated(rows, ("x", "z"))) == rows


def test_rows_without_a_label_are_counted_and_labels_that_look_alike_stay_apart(read, caplog):
    assert read("text,label\nx,Spam\n" + "y,\n" * 5 + "z,spam \n") == [("x", "Spam"), ("z", "spam ")]
    assert all(said in caplog.text for said in ("Line 3 of", "Each of 5 rows", "'Spam', 'spam ' of"))


def test_a_folder_gives_its_splits_in_any_formats(tmp_path):
    (tmp_path / "train.py").write_text("")
    for name, content in {"Train.csv": CSV, "dev-00000-of-00001.parquet": PARQUET, "a.test": CLEAN["a.tsv"]}.items():
        (tmp_path / name).write_bytes(content)
    assert [rows_of(tmp_path, split) for split in ("train", "validation", "test")] == [ROWS] * 3


@pytest.mark.parametrize("split", ["", "train"])
def test_a_folder_for_each_class(split, tmp_path):
    for at, (text, label) in enumerate(ROWS):
        (folder := tmp_path / split / label).mkdir(parents=True, exist_ok=True)
        (folder / f"{at}.txt").write_bytes(text.encode(["utf-8", "utf-16", "cp1252"][at % 3]))
        (folder / ".DS_Store").write_bytes(b"\0")
    assert sorted(rows_of(tmp_path)) == sorted(ROWS)
    (folder / "more.csv").write_bytes(CSV)
    with pytest.raises(InputError, match=r"more\.csv is a table"):
        rows_of(tmp_path)


def test_a_datasets_class_names_survive_its_files(tmp_path):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.List(datasets.ClassLabel(names=["u", "b"]))
    )
    dataset = datasets.Dataset.from_dict({"text": ["x", "y"], "label": [[1, 0], []]}, features)
    dataset.to_parquet(tmp_path / "a.parquet")
    datasets.DatasetDict(train=dataset).save_to_disk(tmp_path / "saved")
    for source in (dataset, tmp_path / "a.parquet", tmp_path / "saved"):
        assert (rows_of(source), TextDataModule(source).classes) == ([("x", ("b", "u")), ("y", ())], ["u", "b"])


def test_a_pipe_and_one_file_of_an_archive(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[PARQUET], daemon=True).start()
    assert rows_of(pipe) == ROWS
    (tmp_path / "a.zip").write_bytes(zipped({"a.csv": CSV, "b.csv": b""}))
    assert rows_of(tmp_path / "a.zip" / "a.csv") == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"text,label\n", "has no rows"),
        ("a.csv", b"id,label\n1,a\n", "no column 'text'; choose one of 'id', 'label' with --text"),
        ("a.csv", b"text,id\nx,1\ny,2\n", "no column 'label'"),
        ("a.csv", b"subject,body,label\nsome words,more words,a\n", "could be any of 'subject', 'body'"),
        ("a.csv", b"text,text,label\nx,y,a\n", "several columns"),
        ("a.csv", b'text,label\n"x\ny",a\nx,y,b\n', "Line 4 of .* has 3 fields"),
        ("a.csv.gz", gzip.compress(CSV)[:30], "cannot be decompressed"),
        ("a.csv.bz2", bz2.compress(CSV)[:-9], "cannot be decompressed"),
        ("a.jsonl.zst", CLEAN["a.jsonl.zst"][:-9], "cannot be decompressed"),
        ("a.jsonl", b'{"text": "x", "label": 1}\n{"text": \n', "Line 2 of .* is not a JSON object"),
        ("a.jsonl", b'{"text": "x", "label": [[0, 4, "ORG"]]}\n', "where a label should be"),
        ("a.json", b'[{"text": "x", "label": 1},\n', "not valid JSON"),
        ("a.parquet", PARQUET[:-9], "cannot be read"),
        ("a.xls", b"\xd0\xcf\x11\xe0" + bytes(600), "cannot be read as a workbook"),
        ("a.zip", zipped({"a.csv": CSV, "b.csv": CSV}), "name one of them"),
        ("a.png", bytes(range(256)) * 9, "not in a format that we read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_explained(name, content, message, read):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_the_limits(read, monkeypatch):
    with pytest.raises(InputError, match="longer than the limit of 33,554,432 characters"):
        read(gzip.compress(b"text,label\n" + b"a" * (limits.TEXT_CHARACTERS + 1), 1), "a.csv.gz")
    with pytest.raises(InputError, match=r"over 250,000 values, .* ids"):  # before the fault at its end is met
        read("text,label\n" + "".join(f"x,id{at}\n" for at in range(260_000)) + "a,b,c\n")
    with pytest.raises(InputError, match=r"200 values in 200 rows; it may hold ids"):
        _ = TextDataModule(["x"] * 200, range(200)).classes
    monkeypatch.setattr(limits, "_DECOMPRESSED_BYTES", 1 << 20)
    for pack in (gzip.compress, bz2.compress, lambda content: zipped({"a.csv": content})):
        with pytest.raises(InputError, match="decompresses to over"):
            read(pack(b"text,label\na,b,c\n" + b"x,a\n" * 1_000_000))  # before its first row is parsed


def test_zstandard_may_start_with_a_skippable_frame(read):
    frames = [pyarrow.compress(part, "zstd", asbytes=True) for part in (JSON_LINES[:100], JSON_LINES[100:])]
    as_pzstd_writes = b"".join(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame for frame in frames)
    assert read(as_pzstd_writes, "a.jsonl.zst") == ROWS
    assert read(struct.pack("<II", 0x184D2A5F, 0) + CLEAN["a.jsonl.zst"], "export") == ROWS


@pytest.mark.parametrize("size", [0, 1, 5, 40, -1])
@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.bz2", "a.jsonl.xz", "a.jsonl.zst", "a.zip"])
def test_a_cut_file_is_named_as_cut(name, size, refusal, model_folder, tmp_path):
    (cut := tmp_path / name).write_bytes(CLEAN[name][:size])
    (whole := tmp_path / "b.csv").write_bytes(CSV)
    assert f"{name} cannot be decompressed, because it is cut short" in refusal("predict", model_folder, cut)
    for source in (cut, [whole, cut]):
        with pytest.raises(InputError, match=f"{name} cannot be decompressed, because it is cut short"):
            rows_of(source)


def test_a_parquet_file_without_bytes_is_no_empty_shard(refusal, model_folder, tmp_path):
    (tmp_path / "0.parquet").write_bytes(PARQUET)
    (tmp_path / "1.parquet").touch()
    assert "1.parquet cannot be decompressed, because it is cut short" in refusal("predict", model_folder, tmp_path)
