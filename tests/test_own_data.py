"""Reading the user's own data."""

import csv
import gzip
import io
import json
from collections import Counter

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from npgpt import UserError
from npgpt.settings.data import Columns
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import parse
from npgpt.tasks.layout import open_for
from npgpt.tasks.own import read_own
from npgpt.tasks.problem import Problem
from npgpt.tasks.table import TASKS

ROWS = [
    ('a "fine" film, truly; café', "good"),
    ('"an unmatched quote', "bad"),
    ("n/a", "bad"),
    ("null", "good"),
    ("=1+1 is what it costs", "bad"),
    ('it ends in a quote"', "good"),
    ("what a waste of an evening", "bad"),
    ("I would see it again", "good"),
]
BROKEN_LINES = [("one line\nand then, another", "good"), ("a tab\tinside it", "bad"), *ROWS]


def table(rows, separator=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n", **options).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    """Read some content as both the training and the dev file, unless another is given."""

    def read(content, name="data.csv", dev=None, **settings):
        for file, text in {name: content, f"dev-{name}": content if dev is None else dev}.items():
            (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_own(
            str(tmp_path / name), str(tmp_path / f"dev-{name}"), Finetuning(**parse(Finetuning, settings))
        )

    return read


def flat(rows):
    return [(*row.texts, row.label) for row in rows]


CSV = table([("text", "label"), *ROWS])
FORMS = {
    "clean.csv": CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r"),
    "no-final-newline.csv": CSV.rstrip(),
    "bom.csv": CSV.encode("utf-8-sig"),
    "windows.csv": CSV.encode("cp1252"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "unicode.txt": table([("text", "label"), *ROWS], "\t").encode("utf-16"),
    "semicolons.csv": table([("text", "label"), *ROWS], ";"),
    "hinted.csv": "sep=;\n" + table([("text", "label"), *ROWS], ";"),
    "pipes.txt": table([("text", "label"), *ROWS], "|"),
    "all-quoted.csv": table([("text", "label"), *ROWS], quoting=csv.QUOTE_ALL),
    "unquoted.tsv": "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "tabs.csv": "".join(f"{label}\t{text}\n" for text, label in ROWS),
    "lone-quotes.csv": CSV.replace('"""an unmatched quote"', '"an unmatched quote'),
    "header-case.csv": table([(" Text ", "LABEL "), *ROWS]),
    "other-names.csv": table([("Kritik", "Urteil"), *ROWS]),
    "no-header.csv": table(ROWS),
    "empty-rows.csv": "\n" + CSV.replace("\n", "\n,\n\n"),
    "title.csv": "Film reviews,\n,\n" + CSV,
    "title-with-comma.csv": "Film reviews, 2024\n" + CSV,
    "title-no-header.csv": "Film reviews\n" + table(ROWS),
    "pandas.csv": table([("", "label", "text"), *((n, label, text) for n, (text, label) in enumerate(ROWS))]),
    "ids-no-header.csv": table((n, *row) for n, row in enumerate(ROWS)),
    "trailing-separator.csv": CSV.replace("\n", ",\n"),
    "trailing-in-rows.csv": CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "row-names.tsv": "text\tlabel\n"
    + "".join(f"{n}\t{text}\t{label}\n" for n, (text, label) in enumerate(ROWS)),
    "title-like-a-header.csv": "Reviews,March 2024\n" + CSV,
    "survey.csv": table([("What did you think of the film?", "How would you rate it overall?"), *ROWS]),
    "joined.csv": table([("text", "label"), *ROWS[:4], ("text", "label"), *ROWS[4:]]),
    "space-after-quote.csv": CSV.replace('café",', 'café" ,'),
    "two-lone-quotes.csv": CSV.replace('"""an unmatched quote"', '"an unmatched quote').replace(
        '"it ends in a quote"""', 'it ends in a quote"'
    ),
    "blank-column.csv": table([("notes", "comment", "label"), *((text, "", label) for text, label in ROWS)]),
    "list-with-header.json": json.dumps([("text", "label"), *ROWS]),
    "label-case.csv": CSV.replace("again,good", "again, Good"),
    "lines.jsonl": "\n\n".join(json.dumps({"id": 7, "Text": text, "label": label}) for text, label in ROWS),
    "lists.jsonl": "\n".join(map(json.dumps, ROWS)),
    "array.json": json.dumps([{"text": text, "label": label} for text, label in ROWS], indent=1),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_file_as_people_save_it(read, name):
    data = read(FORMS[name], name)
    assert flat(data.train) == flat(data.dev) == ROWS
    assert (data.problem.kind, list(data.problem.labels)) == ("classification", ["bad", "good"])


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("order", [1, -1])
def test_line_breaks_in_a_text(read, separator, order):
    assert (
        flat(read(table([row[::order] for row in [("text", "label"), *BROKEN_LINES]], separator)).train)
        == BROKEN_LINES
    )


@given(
    st.lists(st.text('ab ,;\t\n"', max_size=12).map(str.strip), min_size=2, max_size=8),
    st.sampled_from(",;\t"),
)
def test_whatever_csv_writes_is_read_back(tmp_path_factory, texts, separator):
    # A text with both the separator and a line break can look just like rows with stray quotes.
    assume(not any(separator in text and "\n" in text for text in texts))
    rows = [(text, "yn"[number % 2]) for number, text in enumerate([*texts, "not empty"])]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(table([("text", "label"), *rows], separator))
    assert flat(read_own(str(path), str(path), Finetuning()).train) == rows


def test_a_class_with_a_columns_name_is_not_a_header(read):
    rows = [
        ("is this one a header?", "question"),
        ("it is not one", "comment"),
        ("why is it not?", "question"),
    ] * 2
    assert flat(read(table(rows)).train) == rows


def test_columns_by_name_or_number_and_the_choice_is_printed(read, capsys):
    content = table(
        [
            ("First Text", "Second", "Mood", "Topic"),
            ("a b c", "d e f", "up", "x"),
            ("g h i", "j k l", "down", "y"),
        ]
    )
    data = read(content, text=["second", "1"], label=3)
    assert (data.problem.kind, flat(data.dev)[0]) == ("entailment", ("d e f", "a b c", "up"))
    assert "text in 'Second', 'First Text'; label in 'Mood'" in capsys.readouterr().err
    assert (
        read(content, text=["first_text", "second"], label="topic", similarity=True).problem.kind
        == "similarity"
    )


def test_numbers_as_classes_and_as_scores(read):
    def problem(labels, separator=",", **settings):
        data = read(
            table([("text", "rating"), *(("some short text", label) for label in labels)], separator),
            **settings,
        )
        return list(data.problem.labels), [row.label for row in data.train]

    assert problem(["10", "2", "2.0", "2"]) == (["2", "10"], ["10", "2", "2", "2"])
    assert problem(["10", "2"], regression=True) == ([], ["10.0", "2.0"])
    assert problem(["1.1", "1.10", "1.1"], classes=True)[0] == ["1.1", "1.10"]
    assert problem(["0,125", "2"], ";")[1] == ["0.125", "2.0"]
    assert problem(["1", "2.5"]) == problem(["1", "2,5"], ";") == ([], ["1.0", "2.5"])


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ("0 2", "0 1 2"),
        ("1 3", "1 2 3"),
        ("A C", "A B C"),
        ("red blue", "first second third"),
        ("First third", "first second third"),
    ],
)
def test_ways_to_name_the_right_choice(read, labels, names):
    rows = [("which colour is it?", "red", "green", "blue", label) for label in labels.split()]
    data = read(
        table([("question", "first", "second", "third", "answer"), *rows]),
        choices=["first", "second", "third"],
    )
    assert list(data.problem.labels) == names.split()
    assert list(data.problem.targets(data.dev)) == [0, 2]
    assert data.train[0].texts == ("which colour is it?", "", "red", "green", "blue")


def test_choices_in_a_json_list(read):
    lines = [{"context": "A story.", "question": "Why?", "options": ["x", "y"], "label": n} for n in (0, 1)]
    data = read("\n".join(map(json.dumps, lines)), "data.jsonl")
    assert flat(data.dev)[1] == ("A story.", "Why?", "x", "y", "1")


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (
            CSV,
            {"text": "body"},
            r"data\.csv, line 1: there is no column 'body'\. Its columns are 1 'text', 2 'label'",
        ),
        (CSV, {"label": "3"}, "no column '3'"),
        (CSV, {"label": "text", "text": "1"}, "used twice"),
        (
            CSV,
            {"dev": CSV + "a new kind,awful\n"},
            r"dev-data\.csv, line 10: the label 'awful' is not one of 'bad', 'good'",
        ),
        (CSV, {"dev": "text,label\n"}, r"dev-data\.csv has no rows"),
        (CSV.replace("good", "bad"), {}, r"data\.csv, line 2: .*label 'bad'"),
        (CSV + "no label here,\n", {}, r"data\.csv, line 10: the label is empty"),
        (CSV + "a comma, unquoted,good\n", {}, r"data\.csv, line 10: most rows have 2 cells"),
        ("text,score\na b,1.5\nc d,2.5\ne f,high\n", {}, "line 4: the label 'high' is not a number"),
        ("text,sentiment,rating\na b c,up,1\nd e f,down,2\n", {}, "Name the label's column"),
        (
            "q,a,b,c,label\nx y z,d,e,f,1\nx y z,d,e,f,2\n",
            {"choices": list("abc")},
            "unclear where the choices are counted",
        ),
        (
            "q,a,b,label\nx y z,d,e,1\nx y z,d,e,2\nx y z,d,e,7\n",
            {"choices": list("ab")},
            "line 4: the label '7'",
        ),
        (table([("text", "label"), *(("a b c", n) for n in range(50))]), {}, "--regression"),
        ("q,a,b,label\nx y z,the,a,a\nx y z,b,an,b\n", {"choices": list("ab")}, "name the choices or repeat"),
        ('{"text": "a", "labels": [1, 2]}', {"label": "labels"}, "only one label"),
        ("text,label\nWell, fine,good\nOh, dull,bad\n", {}, "line 1: the header has 2 cells"),
        (CSV, {"similarity": True}, "two columns of text"),
        ('{"text": "a", "label": 1}\n{"text": \n', {}, "line 2: not JSON"),
        ("just some text\nand some more\n", {}, "has one column"),
        ("text,label\n", {}, r"data\.csv has no rows"),
        ("\n\n", {}, r"data\.csv is empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_mistake_is_named(read, content, settings, message):
    with pytest.raises(UserError, match=message):
        read(content, **settings)


def test_the_held_out_share_is_stratified_and_loses_nothing():
    rows = [(f"text {n}", label) for n, label in enumerate(["a"] * 300 + ["b"] * 30 + ["c"] * 2 + ["d"])]
    data = read_own(rows, None, Finetuning())
    assert Counter(row.label for row in data.dev) == {"a": 30, "b": 3, "c": 1}
    assert sorted(flat(data.train + data.dev)) == sorted(rows)
    assert data.dev == read_own(rows, None, Finetuning()).dev != read_own(rows, None, Finetuning(seed=1)).dev
    scores = read_own([("a text", n + 0.5) for n in range(100)], None, Finetuning()).dev
    assert [float(row.label) // 10 for row in scores] == list(range(10))


def test_no_more_than_5000_rows_are_held_out_however_many_the_labels():
    rows = [("a text", f"class {n % 6000}") for n in range(12_000)]
    data = read_own(rows, None, Finetuning())
    assert (len(data.train), len(data.dev), len({row.label for row in data.train})) == (7000, 5000, 6000)
    assert len(read_own(rows, None, Finetuning(), legacy=True).dev) == 6000


def test_what_is_odd_but_usable_is_kept_with_a_warning(read, capsys):
    data = read(CSV + "another one,good.\n,ｂａｄ\n")
    assert flat(data.train)[-2:] == [("another one", "good."), ("", "bad")]
    warnings = capsys.readouterr().err
    assert "check their spelling: 'good.'" in warnings and "empty text are kept: 1 in" in warnings


def test_a_pair_is_ordered_by_its_names(read):
    for first, second in (("premise", "hypothesis"), ("sentence1", "sentence2")):
        data = read(table([(second, "label", first), ("b", "x", "a"), ("d", "y", "c")]))
        assert data.train[0].texts == ("a", "b")


@pytest.mark.parametrize("odd", [("How so?", "question"), ("Review", "other")])
def test_an_example_further_down_is_never_the_header(read, odd):
    rows = [*ROWS, odd, *ROWS]
    assert flat(read(table(rows)).train) == rows


def test_a_guess_about_the_first_row_is_printed_and_can_be_overruled(read, capsys):
    rows = [("Win money now", "spam"), *ROWS]
    assert flat(read(table(rows)).train) == ROWS
    assert "'Win money now | spam' is taken as the header. If it is an example" in capsys.readouterr().err
    assert flat(read(table(rows), header="no").train) == rows


def test_decimal_commas_are_not_separators(read):
    assert flat(read("some text here;3,5\nmore text here;1,5\n").train)[0] == ("some text here", "3.5")


def to_predict(tmp_path, name, content, task="sst2"):
    (tmp_path / name).write_text(content)
    problem = Problem(task, TASKS[task].labels, TASKS[task].kind)
    found, layout = open_for(str(tmp_path / name), problem, Columns(), labelled=False)
    return [text for _, row in layout.read(found) for text in row.texts]


@pytest.mark.parametrize("name", ["texts.txt", "texts.csv"])
@pytest.mark.parametrize(
    "texts",
    [
        ["Great film", *["ok", "bad"] * 5],
        ["one", "two", "question", "four"],
        ["Well, it was bad", "Oh, it was good"],
    ],
    ids=["repeats", "a name", "commas"],
)
def test_every_bare_text_is_predicted_whole(tmp_path, name, texts):
    assert to_predict(tmp_path, name, "\n".join(texts)) == texts


def test_files_to_predict(tmp_path):
    assert to_predict(tmp_path, "a.txt", "id,text\n1,good\n2,bad\n") == ["good", "bad"]
    assert to_predict(tmp_path, "a.csv", 'text\ngood\n""\nbad\n') == ["good", "", "bad"]
    assert to_predict(tmp_path, "a.jsonl", '{"text": ""}\n{"text": "a"}') == ["", "a"]
    assert to_predict(tmp_path, "a.csv", "sentence,question\nb,a\n", "qnli") == ["a", "b"]
    with pytest.raises(UserError, match="line 3"):
        to_predict(tmp_path, "a.csv", "id,text\n1,good film\n2,bad, awful film\n3,nice film\n")
    with pytest.raises(UserError, match="a folder for each class"):
        open_for(str(tmp_path), Problem("sst2", "01"), Columns(), labelled=False)
