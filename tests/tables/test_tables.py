"""Each format that a table may come in, and files that are easy to misread."""

import csv
import io
import json
import pickle
import random
import struct
import zipfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import python_calamine

from npgpt import UserError
from npgpt.api.datasets import in_memory
from npgpt.corpora.source import Source
from npgpt.settings.data import Columns, Tables
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import parse
from npgpt.tables.reader import open_table, rereadable
from npgpt.tasks.layout import open_for
from npgpt.tasks.own import read_own
from npgpt.tasks.problem import Problem

INPUTS = Path(__file__).parents[1] / "inputs"
ROWS = [("a warm film, truly", "1"), ("a dull café scene", "0"), ("n/a", "0"), ("see it again soon", "1")]
COLUMNS = {"id": [1, 2, 3, 4], "text": [text for text, _ in ROWS], "label": [int(label) for _, label in ROWS]}


def library(name):
    return pytest.importorskip(name, reason=f"{name} is not installed")


def read(source, **settings):
    source = str(source) if isinstance(source, Path) else in_memory({"train": source})["train"]
    return read_own(source, source, Finetuning(**parse(Finetuning, settings)))


def rows_of(source, **settings):
    return [(*row.texts, row.label) for row in read(source, **settings).train]


def to_predict(path, **settings):
    problem = Problem(
        "reviews.csv", ["bad", "good"], columns={"text": ["text"], "choices": [], "label": "label"}
    )
    table, layout = open_for(path, problem, Columns(**parse(Columns, settings)), labelled=False)
    return [row.texts[0] for _, row in layout.read(table)]


@pytest.mark.parametrize(
    ("name", "settings", "labels", "text"),
    [
        ("single-quotes.csv", {}, "good bad", "The ladder works well and feels solid; I told the shop."),
        (
            "short-header-empty-columns.csv",
            {"label": "c1"},
            "keep return",
            "the ladder broke on the second day",
        ),
        ("short-header-empty-columns.csv", {}, "keep return", "the ladder broke on the second day"),
        ("fasttext.txt", {}, "good bad", "The ladder works well and feels solid"),
        (
            "label-space-text.label",
            {"separator": " "},
            "GOOD:tool BAD:tool",
            "The ladder works well and feels solid .",
        ),
        (
            "damaged-utf8.csv",
            {"encoding": "utf-8", "encoding_errors": "replace"},
            "good bad",
            "The ladder works well and feels solid at the café",
        ),
    ],
)
def test_ten_rows_of_each_label(name, settings, labels, text):
    rows = rows_of(INPUTS / name, **settings)
    assert Counter(label for _, label in rows) == dict.fromkeys(labels.split(), 10)
    assert rows[2][0] == text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("label-space-text.label", "--separator"),
        ("damaged-utf8.csv", "line 15,"),
        ("labels-NA.csv", "line 5: the label 'NA' is missing"),
    ],
)
def test_a_refusal_names_the_cause(name, message):
    with pytest.raises(UserError, match=message):
        read(INPUTS / name)


def test_nested_json_by_dotted_names():
    data = read(
        INPUTS / "nested-choices.jsonl",
        text="question.stem",
        choices="question.choices.text",
        label="answerKey",
    )
    assert (len(data.train), data.problem.summary) == (12, "a choice among 3 answers")
    assert (
        read(INPUTS / "nested-choices.jsonl")
        == read(INPUTS / "nested-choices.jsonl", label="answerKey")
        == data
    )
    assert data.train[0].texts == (
        "Where is the kettle kept?",
        "",
        "in the shed",
        "under the stairs",
        "on the shelf",
    )


def test_na_among_words_is_a_class(capsys):
    assert list(read([("a", "EU"), ("b", "NA")] * 2).problem.labels) == ["EU", "NA"]
    assert "'NA' is taken as a class" in capsys.readouterr().err
    assert "NA" in read(INPUTS / "labels-NA.csv", classes=True).problem.labels


def test_files_to_predict():
    reviews = to_predict(INPUTS / "reviews.csv")
    assert len(reviews) == 40
    assert to_predict(INPUTS / "pandas-default.json") == to_predict(INPUTS / "pandas-index.csv") == reviews
    assert to_predict(INPUTS / "pandas-index.csv", text="text") == reviews
    assert to_predict(INPUTS / "array-of-strings-indented.json") == ["a warm film", "a dull film"]
    assert list(map(bool, to_predict(INPUTS / "lines-with-blank.txt"))) == [True, False, True, False, True]
    with pytest.raises(UserError, match="Name the text's columns"):
        to_predict(INPUTS / "no-text-column.csv")


def test_a_csv_corpus_is_its_texts_alone():
    texts = [json.loads(line)["text"] for line in (INPUTS / "documents.jsonl").read_text().splitlines()]
    for name in ("corpus.csv", "documents.jsonl"):
        (pieces,) = Source([str(INPUTS / name)]).ended_pieces("")
        assert (pieces[::2], pieces[1::2]) == (texts, [None] * 30)


def test_tables_in_memory():
    frame, arrow = library("pandas").DataFrame(COLUMNS), library("pyarrow").table(COLUMNS)
    for table in (
        frame,
        library("polars").DataFrame(COLUMNS),
        arrow,
        COLUMNS,
        frame.to_dict(),
        arrow.to_pylist(),
    ):
        assert rows_of(table) == ROWS
    assert rows_of(library("pandas").DataFrame(ROWS)) == ROWS
    assert rows_of(frame.rename(columns={"text": "a", "label": "b"}), text="a", label="b") == ROWS
    with pytest.raises(UserError, match="row 2: the label is empty"):
        read([("a", "x"), ("b", library("pandas").NA)])
    with pytest.raises(UserError, match="not LazyFrame"):
        read(library("polars").LazyFrame(COLUMNS))


@pytest.mark.parametrize("layout", ["columns", "index", "records", "split", "table"])
@pytest.mark.parametrize("indent", [0, 1])
def test_each_of_pandas_json_layouts(tmp_path, layout, indent):
    library("pandas").DataFrame(COLUMNS).to_json(tmp_path / "a.json", orient=layout, indent=indent)
    assert rows_of(tmp_path / "a.json") == ROWS


@pytest.mark.parametrize(
    "wrong", [5, [], {}, [()], [{}], [("a", "x"), ()], {"data": [1], "columns": 2}], ids=str
)
def test_what_is_no_table_is_refused(wrong):
    with pytest.raises(UserError):
        read(wrong)


def test_a_title_does_not_hide_a_table_to_predict(tmp_path):
    (tmp_path / "a.txt").write_text("Export\ntext,label\ngood film,x\nbad film,y\n")
    assert to_predict(tmp_path / "a.txt") == ["good film", "bad film"]


@pytest.mark.parametrize("above", [[], ["export"], ["Reviews"], ["Reviews of May", "", "By the shop", ""]])
def test_titles_above_the_header_of_one_column(above, tmp_path):
    lines, book = [*above, "Text", "good film", "bad film"], library("openpyxl").Workbook()
    for line in lines:
        book.active.append([line])
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("\n".join(lines))
    assert to_predict(tmp_path / "a.xlsx") == to_predict(tmp_path / "a.csv") == ["good film", "bad film"]
    assert to_predict(tmp_path / "a.csv", header="no") == lines


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.txt", ["price", "review", "shipping"]),
        ("a", ["price", "review", "shipping"]),
        ("a.csv", ["The plot was thin.", "Review", "ok film"]),
        ("a.csv", ["good film", "bad film", "text"]),
        ("a.csv", ["good film", "label", "ok"]),
    ],
)
def test_a_list_of_texts_has_no_title(name, lines, tmp_path):
    (tmp_path / name).write_text("\n".join(lines))
    assert to_predict(tmp_path / name) == lines


def test_a_spreadsheet(tmp_path, capsys, monkeypatch):
    book, path = library("openpyxl").Workbook(), tmp_path / "a.XLSX"
    for row in [["Reviews"], [], list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]:
        book.active.append([None, *row])
    for row in [("text", "label"), *ROWS[:2]]:
        (book["More"] if "More" in book else book.create_sheet("More")).append(row)
    book.save(path)
    assert rows_of(path) == ROWS and "--sheet names another: More" in capsys.readouterr().err
    assert rows_of(path, sheet="more") == ROWS[:2]
    assert "".join(Source([str(path)]).pieces("")) == "\n".join(COLUMNS["text"])
    with pytest.raises(UserError, match="no sheet 'Less', only Sheet, More"):
        read(path, sheet="Less")
    for limit in ("MOST_CELLS", "MOST_BYTES"):
        monkeypatch.setattr(f"npgpt.tables.spreadsheets.{limit}", 5)
        with pytest.raises(UserError, match=r"(cells|unpacked), past the limit of 5"):
            read(path)


def test_a_far_cell_is_refused_before_the_sheet_is_read(tmp_path, monkeypatch):
    cell = '<table-cell office:value-type="string"/>'
    gaps = (
        '<table-row table:number-rows-repeated="1048000"/>',
        '<table-cell table:number-columns-repeated="25"/>',
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        rows = f"<table-row>{cell}</table-row>{gaps[0]}<table-row>{gaps[1]}{cell}</table-row>"
        archive.writestr("content.xml", f'<table xmlns:office="o" xmlns:table="t">{rows}</table>')
    sheets = python_calamine.CalamineWorkbook.from_path(INPUTS / "far-cell.xlsx").sheets_metadata
    book = SimpleNamespace(from_path=lambda path: nullcontext(SimpleNamespace(sheets_metadata=sheets)))
    monkeypatch.setattr(python_calamine, "CalamineWorkbook", book)  # it has no way to read a sheet
    for path, cells in [(INPUTS / "far-cell.xlsx", 26 * 1048576), (tmp_path / "a.ods", 26 * 1048002)]:
        with pytest.raises(UserError, match=f"{cells:,} cells, past the limit"):
            read(path)


def test_a_far_cell_with_only_a_style_or_in_another_sheet_does_not_count(tmp_path):
    book = library("openpyxl").Workbook()
    for row in [("text", "label"), *ROWS]:
        book.active.append(row)
    book.active["Z1048576"].number_format = "0.00"
    book.create_sheet("More")["Z1048576"] = "x"
    book.save(tmp_path / "a.xlsx")
    assert rows_of(tmp_path / "a.xlsx") == ROWS


@pytest.mark.parametrize(("value", "form"), [(1e12, "[h]:mm:ss"), (-1e300, "yyyy-mm-dd")])
def test_a_time_out_of_range_is_an_error_that_names_the_file(tmp_path, value, form):
    book = library("openpyxl").Workbook()
    book.active["A1"], book.active["A1"].number_format = value, form
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match=r"Cannot read .*a\.xlsx"):
        read(tmp_path / "a.xlsx")


def test_parquet(tmp_path, monkeypatch):
    table = library("pyarrow").table(COLUMNS | {"image": [b"\x89"] * 4})
    library("pyarrow.parquet").write_table(table, tmp_path / "a.parquet")
    assert rows_of(tmp_path / "a.parquet") == ROWS
    with pytest.raises(UserError, match="row 1: column 'image' holds bytes, not text"):
        read(tmp_path / "a.parquet", text="image")
    monkeypatch.setattr("npgpt.tables.formats.PARQUET_ROWS", 3)
    with pytest.raises(UserError, match="4 rows, past the limit of 3"):
        read(tmp_path / "a.parquet")


def test_a_folder_for_each_class(tmp_path, capsys):
    for number, (text, label) in enumerate([*ROWS, ("no label", "unsup"), ("hidden", ".git")]):
        (tmp_path / "train" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "train" / label / f"{number}.txt").write_text(text + "\n", "utf-8")
    (tmp_path / "train/urls.txt").touch()
    assert sorted(rows_of(tmp_path / "train")) == sorted(ROWS)
    assert "skipped: unsup, urls.txt" in capsys.readouterr().err
    with pytest.raises(UserError, match="a folder for each class"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("content", "settings", "first"),
    [
        ("text:label\na, b:x\nc, d:y", {"separator": ":"}, "a, b"),
        ("text\tlabel\na\tx\nb\ty", {"separator": "tab"}, "a"),
        ("text,label\n'a',x\n'b',y", {}, "'a'"),
        ("text,label\n'a',x\n'b',y", {"quote": "'"}, "a"),
        ('text,label\n"a",x\n"b",y', {"quote": "none"}, '"a"'),
        ('"text" "label"\n"a b" "x"\n"c d" "y"', {"separator": " "}, "a b"),
        ('label, text\nx, "a, b"\ny, c', {}, "a, b"),
        ("a, b, c\t1\nd, e, f\t0", {}, "a, b, c"),
        ("text,label,a;b\nc;d,x,1\ne;f,y,2", {}, "c;d"),
    ],
    ids=range(9),
)
def test_the_separator_and_the_quote(tmp_path, content, settings, first):
    (tmp_path / "a.txt").write_text(content)
    assert rows_of(tmp_path / "a.txt", **settings)[0][0] == first


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", b"%PDF-1.7\n", "is a PDF document"),
        ("a.pkl", pickle.dumps(ROWS), "is a pickle"),
        ("a.csv", b"PK\x03\x04\0", "misnamed spreadsheet"),
        ("a.xml", b'<?xml version="1.0"?>\n<a/>', "is XML"),
        ("a.xlsx", b"text,label", "as a spreadsheet"),
        ("a.json", b'[\n{"text": "a"},\n{"text": }]', "not JSON: .*line 3"),
        ("a.txt", b"__label__a one\n__label__a __label__b two", "line 2: an example must have one label"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)


def test_names_that_differ_only_in_case_stay_apart_in_one_record():
    table = open_table([{"_id": "a", "id": 1, "Body": "one", "body": "two"}], Tables())
    (row,) = table.rows()
    assert table.texts(row, table.find("_id", "id", "Body", "body")) == ["a", "1", "one", "two"]


def test_a_first_row_with_an_id_and_no_text_is_no_title(tmp_path):
    (tmp_path / "a.csv").write_text("1,\n2,A cat saw us.\n3,A dog did not.\n")
    assert len(list(open_table(tmp_path / "a.csv", Tables()).rows())) == 3


PIECES = ["a", "b c", "1", "é", " ", ",", ", ", ";", "|", "\t", "\n", "\n", '"', '"', "'", "\\"]


@pytest.mark.parametrize("writer", ["csv", "pandas"])
def test_whatever_csv_or_pandas_writes_is_read_back(tmp_path, writer):
    rng = random.Random(0)
    for _ in range(150):
        separator, width = rng.choice(",;|\t"), rng.randint(1, 4)
        header = ["text", *rng.sample(["label", "id", "a, b", "c;d", 'e "f"'], width - 1)]
        rng.shuffle(header)
        cells = ("".join(rng.choices(PIECES, k=rng.randint(0, 6))) for _ in range(99))
        rows = [[next(cells) for _ in header] for _ in range(rng.randint(1, 8))]
        rows = [row for row in rows if "".join(row).strip()] or [["a"] * width]
        path = tmp_path / ("a.tsv" if separator == "\t" else "a.csv")
        form = {
            "quoting": rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
            "lineterminator": rng.choice(["\n", "\r\n"]),
        }
        if writer == "pandas":
            library("pandas").DataFrame(rows, columns=header).to_csv(path, sep=separator, index=False, **form)
        else:
            with path.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file, delimiter=separator, **form).writerows([header, *rows])
        table = open_table(path, Tables(), ["text"], bare=True)
        assert [table.header, *(row.values for row in table.rows())] == [header, *rows], path.read_bytes()


def test_a_cell_of_two_lines_that_each_look_like_a_row(capsys):
    assert to_predict(INPUTS / "two-line-cell.csv") == ["Hello,\nthe house was good", "A bad night."]
    assert "Warning" not in capsys.readouterr().err
    assert list(read(INPUTS / "two-line-price.csv").problem.labels) == ["bad", "good"]


def test_a_cell_of_more_lines_than_are_sampled(tmp_path):
    long = "one;two\n" * 3000 + "three"
    (tmp_path / "a.csv").write_text(f'text,id\n"{long}",1\nshort,2\n')
    assert to_predict(tmp_path / "a.csv") == [long, "short"]


def test_two_stray_quotes_that_make_valid_csv_are_a_warning(tmp_path, capsys):
    (tmp_path / "a.tsv").write_text('text\tid\n"one\t1\ntwo"\t2\n')
    assert to_predict(tmp_path / "a.tsv") == ["one\t1\ntwo"]
    assert "line 2: a quoted cell runs over lines that look like rows" in capsys.readouterr().err
    assert to_predict(tmp_path / "a.tsv", quote="none") == ['"one', 'two"']


def test_an_unnamed_column_that_is_first_filled_far_down(tmp_path):
    (tmp_path / "a.csv").write_text("text,label,\n" + "a b,x,\n" * 1000 + "c d,y,late\n")
    assert list(open_table(tmp_path / "a.csv", Tables()).rows())[-1].cells == ["c d", "y", "late"]


@pytest.mark.parametrize(
    ("limit", "name", "content"),
    [
        ("delimited.LONGEST_CELL", "a.csv", 'text,label\n"' + "one,two\n" * 9 + '",x\n'),
        ("delimited.LONGEST_CELL", "a.csv", '1,one\n2,"' + "one, two\n" * 9 + '"\n'),
        ("items.LONGEST_RECORD", "a.jsonl", '{"text": "a"}\n{"text": "' + "long" * 9 + '"}'),
        ("records.MOST_FIELDS", "a.jsonl", '{"text": "a"}\n' + json.dumps({"ids": [0] * 40})),
    ],
    ids=range(4),
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, limit, name, content):
    monkeypatch.setattr(f"npgpt.tables.{limit}", 30)
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=r"line 2.* past the limit of 30"):
        to_predict(tmp_path / name)


@pytest.mark.parametrize("settings", [{}, {"label": "answer"}, {"text": "question", "label": "answer"}])
def test_choices_under_letters(settings):
    data = read(INPUTS / "lettered-choices.csv", **settings)
    assert (len(data.train), data.problem.summary) == (24, "a choice among 4 answers")
    assert data.train[0] == (("Which of these is a fruit?", "", "plum", "alder", "mace", "brie"), "A", "")


def test_lettered_choices_in_another_order_or_with_a_mistyped_label():
    rows = list(csv.DictReader((INPUTS / "lettered-choices.csv").read_text().splitlines()))
    assert rows_of([dict(reversed(row.items())) for row in rows]) == rows_of(rows)
    rows[5]["Answer"] = "B."
    with pytest.raises(UserError, match=r"row 6: the label 'B\.'"):
        read(rows)


def test_splits_in_one_file(capsys):
    path = INPUTS / "splits-in-one.json"
    data = read(path)
    assert (len(data.train), len(data.dev), len(read(path, sheet="test").train)) == (14, 4, 2)
    assert "Warning: only the part 'train' is read, and not val, test" in capsys.readouterr().err
    with pytest.raises(UserError, match=r"parts train, val, test\. Name one with --sheet"):
        to_predict(path)


def test_splits_and_wrapped_rows_in_memory():
    records = [{"text": text, "label": label} for text, label in ROWS]
    for data in (
        {"train": ROWS, "test": ROWS[::-1]},
        {"test": {}, "train": COLUMNS},
        {"v": 2, "rows": records},
    ):
        assert rows_of(data) == ROWS
    assert rows_of(COLUMNS | {"train": [True] * 4, "valid": [False] * 4}) == ROWS


def test_texts_grouped_by_their_label():
    path = INPUTS / "texts-grouped-by-label.json"
    data = read(path, label="intents.tag", text="intents.patterns")
    assert Counter(row.label for row in data.train) == {"hours": 4, "parking": 3, "tickets": 5}
    assert data.dev == data.train and data.train[4].texts == ("where can i park",)
    groups = {intent["tag"]: intent["patterns"] for intent in json.loads(path.read_text())["intents"]}
    assert read(groups).train == data.train
    pairs = [{"pair": ["a", "b"], "label": 0}, {"pair": ["c", "d"], "label": 1}]
    assert rows_of(pairs, text="pair") == [("a", "b", "0"), ("c", "d", "1")]


def test_a_list_of_labels_is_refused():
    with pytest.raises(UserError, match=r"only one label.*OneVsRestClassifier"):
        read(
            [{"text": "a", "labels": ["x"]}, {"text": "b", "labels": ["y"]}] * 500 + [{"labels": ["x", "y"]}]
        )


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_corpus_with_two_columns_of_text(tmp_path, name):
    rows, path = [("Where is it kept?", "It is in the shed."), ("Why is it there?", "")] * 2, tmp_path / name
    if name == "a.csv":
        path.write_text("question,answer\n" + "".join(f"{a},{b}\n" for a, b in rows))
    else:
        path.write_text("".join(json.dumps({"question": a, "answer": b}) + "\n" for a, b in rows))
    with pytest.raises(UserError, match=r"(?s)--text question answer\n.*--text question --answer answer"):
        list(Source([str(path)]).pieces(""))
    (pieces,) = Source([str(path)], field=["question", "answer"]).ended_pieces("")
    assert pieces[::2] == ["Where is it kept?\nIt is in the shed.", "Why is it there?"] * 2


def test_a_list_of_texts_is_one_document_and_other_prose_is_a_warning(capsys):
    chat = {"messages": [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."}]}
    assert Source(None, field="messages.content", texts=[chat]).texts == ["Hello.\nHi."]
    assert Source(None, texts=[{"text": "A body.", "title": "A title of some words"}]).texts == ["A body."]
    assert "Warning: in the corpus, the text in 'title' is not used" in capsys.readouterr().err


@pytest.mark.parametrize("separator", ["\t", ",", ", "])
@pytest.mark.parametrize("gap", ["\n", "\n\n"])
def test_two_stray_quotes_swallow_no_rows(tmp_path, capsys, separator, gap):
    rows, path = [(f"text number {n}", "xy"[n % 2]) for n in range(20)], tmp_path / "a.txt"
    rows[5], rows[12] = ('"it opens', "y"), ('it is 12"', "x")
    path.write_text(gap.join(map(separator.join, [("text", "label"), *rows])))
    if separator == "\t":
        assert rows_of(path) == rows and "Quotes are taken as plain text" in capsys.readouterr().err
    else:
        with pytest.raises(UserError, match="look like rows"):
            read(path)
    assert rows_of(path, quote="none") == rows and len(rows_of(path, quote='"')) == 13


@pytest.mark.parametrize(
    "lines",
    [["we paid 1,200 for it", "only 2,000 came"], ["好,很好", "不好,太慢"], ["good;really", "bad;sorry"]],
)
@pytest.mark.parametrize("name", ["stdin", "a.txt"])
def test_lines_of_text_are_not_split(tmp_path, name, lines):
    (tmp_path / name).write_text("\n".join(lines), "utf-8")
    assert to_predict(tmp_path / name) == lines


@pytest.mark.parametrize(("name", "header"), [("stdin", ""), ("a.txt", "text\n")])
def test_one_quoted_column_under_another_name(tmp_path, capsys, name, header):
    (tmp_path / name).write_text(header + '"line one\nline two"\n"hello, there"\n')
    assert to_predict(tmp_path / name) == ["line one\nline two", "hello, there"]
    assert "give --quote none" in capsys.readouterr().err


def test_a_text_that_starts_like_json(tmp_path):
    lines = ['["urgent"] it is late', "it is wrong"]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    assert to_predict(tmp_path / "a.txt") == lines


def test_a_corpus_with_short_answers_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("question,answer\nWhere is it kept?,the shed\nWhy is it there?,rain\n")
    with pytest.raises(UserError, match="--text question answer"):
        list(Source([str(tmp_path / "a.csv")]).pieces(""))


def test_records_beside_notes_under_ids_or_in_several_frames():
    records = [{"text": text, "label": label} for text, label in ROWS]
    for data in (
        {"meta": {"v": 1}, "data": records},
        {"description": "films", "data": records},
        {"labels": ["0", "1"], "examples": records},
        {f"r{n}": record for n, record in enumerate(records)},
        [library("pandas").DataFrame(part) for part in (records[:1], records[1:])],
    ):
        assert rows_of(data) == ROWS


def test_sheets_named_for_their_splits(tmp_path):
    book = library("openpyxl").Workbook()
    for name, rows in {"Dev": ROWS[:2], "Train": ROWS}.items():
        sheet = book.create_sheet(name)
        for row in [("text", "label"), *rows]:
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    data = read(tmp_path / "a.xlsx")
    assert (len(data.train), len(data.dev)) == (4, 2)


def test_a_quoted_header_over_row_names(tmp_path):
    (tmp_path / "a.csv").write_text('"text","label"\n"1","a b c","x"\n"2","d e f","y"\n')
    assert read(tmp_path / "a.csv").problem.columns == {"text": ["text"], "choices": [], "label": "label"}


def test_a_first_line_that_is_taken_as_a_header_is_a_warning(tmp_path, capsys):
    (tmp_path / "a.txt").write_text("Review\nit is late\nit is wrong\n")
    assert to_predict(tmp_path / "a.txt") == ["it is late", "it is wrong"]
    assert "'Review' is taken as the header" in capsys.readouterr().err


def test_a_far_cell_of_an_old_excel_file_is_refused_before_it_is_opened(tmp_path):
    dimensions = struct.pack("<HHIIHHH", 0x0200, 14, 0, 65_536, 0, 256, 0)
    (tmp_path / "a.xls").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(508) + dimensions)
    with pytest.raises(UserError, match="16,777,216 cells, past the limit"):
        read(tmp_path / "a.xls")


@pytest.mark.parametrize(
    "content", [b"", b"id,text\n1,a\n2,b,c\n3,d", b'{"text": "a"}\n{', b"%PDF-1.7", b"caf\xc3\xa9 \xa35"]
)
def test_a_message_calls_a_pipe_stdin(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    with pytest.raises(UserError, match=r"^stdin"), rereadable("-") as source:
        to_predict(source)


def test_quoted_texts_with_a_space_after_each_comma_are_a_table(tmp_path):
    (tmp_path / "a.csv").write_text('"A dull, slow film", bad\n"A warm, funny film", good\n')
    assert to_predict(tmp_path / "a.csv") == ["A dull, slow film", "A warm, funny film"]


@pytest.mark.parametrize("empty", [[], {}, None])
def test_an_empty_field_has_a_column_unless_other_records_fill_its_list(empty):
    records = [{"text": "a", "tags": empty}, {"text": "b", "tags": empty}]
    assert [row.values for row in open_table(records, Tables()).rows()] == [["a", empty], ["b", empty]]
    records[1]["tags"] = ["x", "y"]
    assert open_table(records, Tables()).header == ["text", "tags.1", "tags.2"]


def test_scores_whose_comma_could_mark_thousands_are_refused_for_that():
    with pytest.raises(UserError, match="could mark decimals or thousands"):
        read([(f"text {n}", f"{n + 1},250") for n in range(30)])


@pytest.mark.parametrize("name", ["stdin", "a.txt"])
def test_an_even_grid_with_no_usual_names_is_a_table_or_a_warning(tmp_path, capsys, name):
    path, notes = tmp_path / name, ["love my lamp", "hate my old fan"]
    path.write_text(f"id,note\n1,{notes[0]}\n2,{notes[1]}\n")
    assert to_predict(path) == notes
    path.write_text(f"who,note\nann,{notes[0]}\nbo,{notes[1]}\n")
    assert to_predict(path, header="yes") == notes
    assert "taken as one text" not in capsys.readouterr().err
    assert len(to_predict(path)) == 3 and "taken as one text" in capsys.readouterr().err


def test_prose_that_first_comes_far_down_is_not_left_out(capsys):
    rows = [{"text": f"text {n}", "label": n % 2} for n in range(1100)]
    rows[-1]["details"] = "checked by Ann again"
    assert len(read(rows).train) == 1100 and "'details' is not used" in capsys.readouterr().err
    for n, row in enumerate(rows[1050:]):
        row["details"] = f"it broke on day {n} of the trip"
    with pytest.raises(UserError, match="'details' could be part of the example"):
        read(rows)


@pytest.mark.parametrize("quote", ["", '"'])
def test_files_that_were_joined_with_their_byte_order_marks(tmp_path, quote):
    one = f"{quote}text{quote},label\ngood film,x\nbad film,y\n".encode("utf-8-sig")
    (tmp_path / "a.csv").write_bytes(one * 2)
    assert rows_of(tmp_path / "a.csv") == [("good film", "x"), ("bad film", "y")] * 2


@pytest.mark.parametrize("layout", ["columns", "index", "split"])
def test_a_json_file_keeps_its_rows_ids(tmp_path, layout):
    frame = library("pandas").DataFrame(ROWS[:2], columns=["text", "label"], index=["T-1", "T-5"])
    frame.to_json(tmp_path / "a.json", orient=layout)
    table = open_table(tmp_path / "a.json", Tables())
    assert [row.cells for row in table.rows()] == [[*ROWS[0], "T-1"], [*ROWS[1], "T-5"]]
    assert rows_of(tmp_path / "a.json") == ROWS[:2]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("other", ["reply", "content"])
def test_a_corpus_warns_of_prose_that_its_first_record_lacks(tmp_path, capsys, name, other):
    records = [
        {"text": "It is late.", other: "ok"},
        {"text": "It broke.", other: "We will send you another."},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    library("pandas").DataFrame(records).to_parquet(tmp_path / "a.parquet")
    assert list(Source([str(tmp_path / name)]).pieces("")) == ["It is late.\nIt broke."]
    assert f"the text in {other!r} is not used" in capsys.readouterr().err


def test_column_numbers_do_not_carry_over_to_a_table_of_another_width(tmp_path):
    (tmp_path / "a.csv").write_text("".join(f"a film of {n} parts,{'xy'[n % 2]}\n" for n in range(6)))
    (tmp_path / "b.csv").write_text("".join(f"u{n},{'xy'[n % 2]},a book of {n} parts\n" for n in range(6)))
    paths = str(tmp_path / "a.csv"), str(tmp_path / "b.csv")
    assert read_own(*paths, Finetuning()).dev[1] == (("a book of 1 parts",), "y", "")
    assert read_own(*paths, Finetuning(text=["1"])).dev[1] == (("u1",), "y", "")


def test_a_later_table_is_not_refused_for_what_was_named():
    rows = [{"q": f"which is {n}?", "A": "a", "B": "b", "C": "c", "answer": "AB"[n % 2]} for n in range(8)]
    assert len(read(rows, text="q", choices=["A", "B"], label="answer").dev) == 8
    records = [{"text": text, "label": label} for text, label in ROWS]
    corrected = [{"label": label, "text": text, "input label": "0"} for text, label in ROWS]
    assert read_own(records, corrected, Finetuning(label="label")).dev[0].label == "1"
    with pytest.raises(UserError, match="looks like a model's answer"):
        read_own(records, corrected, Finetuning())


def test_choices_beside_a_named_text_are_a_warning(capsys):
    rows = [{"q": f"which is {n}?", "opa": f"a{n}", "opb": f"b{n}", "cop": n % 2} for n in range(8)]
    read(rows, text="q", label="cop")
    assert "the labels may pick among 'opa', 'opb'" in capsys.readouterr().err


def test_frames_and_paths_cannot_be_mixed():
    with pytest.raises(UserError, match="mixes DataFrames"):
        read([library("pandas").DataFrame(COLUMNS), "more.csv"])
