"""Reading the user's own data."""

import csv
import gzip
import io
import json
from collections import Counter

import pytest

from helpers import words_of
from npgpt import UserError, load_tokenizer
from npgpt.cli import build_parser
from npgpt.settings.data import Columns
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import parse
from npgpt.tasks.holdout import Start
from npgpt.tasks.layout import open_for
from npgpt.tasks.own import read_labelled, read_own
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
    "pandas-unnamed.csv": table([(0, 1), *ROWS]),
    "survey.csv": table([("What did you think of the film?", "How would you rate it overall?"), *ROWS]),
    "joined.csv": table([("text", "label"), *ROWS[:4], ("text", "label"), *ROWS[4:]]),
    "space-after-quote.csv": CSV.replace('café",', 'café" ,'),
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
            {"dev": "text,label\na new kind,awful\n"},
            r"dev-data\.csv, line 2: the label 'awful' is not one of 'bad', 'good'",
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
    scores = read_own([(f"text {n}", n + 0.5) for n in range(100)], None, Finetuning()).dev
    assert [float(row.label) // 10 for row in scores] == list(range(10))


def test_no_more_than_5000_rows_are_held_out_however_many_the_labels():
    rows = [(f"text {n}", f"class {n % 6000}") for n in range(12_000)]
    data = read_own(rows, None, Finetuning())
    assert (len(data.train), len(data.dev), len({row.label for row in data.train})) == (7000, 5000, 6000)
    assert len(read_own(rows, None, Finetuning(uncapped_dev=True)).dev) == 6000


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


def test_a_title_that_is_a_usual_name_does_not_hide_the_table(tmp_path):
    assert to_predict(tmp_path, "a.csv", "Reviews\nid,text\n1,good\n2,bad\n") == ["good", "bad"]


def test_a_name_that_the_user_gives_makes_the_first_row_the_header(read):
    rows = [("win money now", "spam"), ("see you at six", "ham")] * 3
    assert flat(read(table([("sms", "spam"), *rows]), label="spam").train) == rows


def test_two_usual_names_in_an_example_do_not_make_it_the_header(read):
    rows = [("a warm film", "comment"), ("why so dull", "question")] * 2
    rows.insert(3, ("Review", "question"))
    assert flat(read(table([("Eintrag", "Art"), *rows])).train) == rows


def questions(header, answers):
    rows = []
    for n in range(6):
        choices = [f"plum{n}", f"zinc{n}", f"heron{n}"]
        rows.append((f"which is word {n} here?", *choices, (answers or choices)[n % 3]))
    return table([header.split(), *rows] if header else rows)


ARTICLES = table(
    [("title", "text", "label"), *((f"a title about {text}", text, label) for text, label in ROWS)]
)
UNUSED = {
    "a title": (ARTICLES, ["entailment", "classification"]),
    "a title in Chinese": (
        table(
            [("标题", "text", "label"), *((f"这是一个关于电影的标题{n}", *row) for n, row in enumerate(ROWS))]
        ),
        ["entailment", "classification"],
    ),
    "short answers": (
        table(
            [
                ("question", "answer", "label"),
                *((text, f"word{n}", label) for n, (text, label) in enumerate(ROWS)),
            ]
        ),
        ["entailment", "classification"],
    ),
    "choices in one cell": (
        table(
            [
                ("question", "options", "answer"),
                *((text, f"a|b{n}", "AB"[n % 2]) for n, (text, _) in enumerate(ROWS)),
            ]
        ),
        ["entailment", "classification"],
    ),
    "a series": (questions("question opa opb opc label", "012"), ["choice", "classification"]),
    "letters and numbers": (questions("question A B C answer", "012"), ["choice", "classification"]),
    "no header": (questions("", "ABC"), ["choice", "classification"]),
    "repeated texts": (questions("question one two three answer", ""), ["choice", "classification"]),
    "a list": (
        "\n".join(
            json.dumps({"question": f"why is it {n}?", "answers": [f"a{n}", f"b{n}"], "label": n % 2})
            for n in range(4)
        ),
        ["choice", "classification"],
    ),
}


@pytest.mark.parametrize("case", UNUSED)
def test_a_guess_that_leaves_text_unused_is_refused_with_commands_that_work(tmp_path, capsys, case):
    (content, kinds), path = UNUSED[case], str(tmp_path / "my data.csv")
    (tmp_path / "my data.csv").write_text(content, "utf-8")
    with pytest.raises(UserError, match="could be part of the example") as refusal:
        read_own(path, path, Finetuning(train=[path], epochs=7))
    commands = [words_of(line)[1:] for line in str(refusal.value).splitlines() if line.startswith("  ")]
    for command, kind in zip(commands, kinds, strict=True):
        flags = vars(build_parser().parse_args(command))
        settings = Finetuning(**parse(Finetuning, {name: flags.get(name) for name in vars(Finetuning())}))
        assert (settings.epochs, read_own(settings.train, path, settings).problem.kind) == (7, kind)
    assert read_own(path, path, Finetuning(allow_unused=True)).problem.kind == "classification"
    assert "is not used" in capsys.readouterr().err


def test_dates_and_names_are_a_warning_and_constants_are_not(read, capsys):
    rows = [
        (
            f"Mon Apr {n} 22:19:45 PDT 2009",
            "from the spring survey",
            f"user{n}x",
            f"q{n}",
            f"r{n}",
            text,
            n % 2,
        )
        for n, (text, _) in enumerate(ROWS)
    ]
    data = read(table([("date", "source", "user", "qid1", "qid2", "text", "label"), *rows]))
    assert [row.texts for row in data.train] == [(text,) for text, _ in ROWS]
    assert "'date', 'user', 'qid1', 'qid2' is not used" in capsys.readouterr().err


def test_a_column_that_names_the_class_is_never_advised(read, capsys):
    data = read(table([("text", "label", "label_text"), *((*row, f"it is a {row[1]} film") for row in ROWS)]))
    assert flat(data.train) == ROWS and "'label_text' is not used" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["{})", "({})", "Option {}"])
def test_a_choices_letter_may_be_dressed(read, form):
    data = read(questions("question A B C answer", [form.format(letter) for letter in "ABC"]))
    assert (data.problem.kind, data.problem.targets(data.train).tolist()) == ("choice", [0, 1, 2] * 2)


def test_later_files_are_checked_as_the_first_is(tmp_path, capsys):
    paths = [str(tmp_path / name) for name in ("a.csv", "b.csv")]
    (tmp_path / "a.csv").write_text(CSV, "utf-8")
    (tmp_path / "b.csv").write_text(ARTICLES.replace("good", "1").replace("bad", "0"), "utf-8")
    with pytest.raises(UserError, match=r"b\.csv, 'title' could be part of the example"):
        read_own(paths, None, Finetuning())
    read_own(paths, None, Finetuning(text=["text"]))
    assert "b.csv shares no label with" in capsys.readouterr().err


def test_our_own_output_given_back(read):
    content = "label,text,input label\n+,a b,'-ve\n-ve,c d,+\n"
    problem = read("text,label\na b,+\nc d,-ve\n").problem
    with pytest.raises(UserError, match="Name the true one with --label"):
        read(content)
    rows = list(csv.DictReader(io.StringIO(content)))
    with pytest.raises(UserError, match="Name the true one with --label"):
        read_labelled(rows, problem, Columns())
    assert [row.label for row in read_labelled(rows, problem, Columns(label="input label"))] == ["-ve", "+"]


def test_predictions_are_not_taken_over_true_labels_of_another_name(read):
    header = "label,p(bad),p(good),text,verdict\n"
    content = header + "good,0.1,0.9,a b,Bad\nbad,1,0,c d,Good\n"
    with pytest.raises(UserError, match="'verdict' may hold the true labels"):
        read(content)
    rows = [{"label": "good", "probabilities": {"bad": 0, "good": 1}, "text": "a b", "verdict": "bad"}]
    with pytest.raises(UserError, match="'verdict' may hold"):
        read_labelled(rows, read("text,label\na b,bad\nc d,good\n").problem, Columns(text=["text"]))
    assert read(header + "good,0.1,0.9,a b,web\nbad,1,0,c d,app\n").problem.columns["label"] == "label"
    with pytest.raises(UserError, match="'stars' may hold"):
        read("label,p(1),p(2),text,stars\n1,1,0,a b,2.0\n2,0,1,c d,1.0\n")
    with pytest.raises(UserError, match="'score' may hold"):
        read("label,text,score\n1.37,a b,2\n2.9,c d,3\n")
    assert read("label,text,score\n1,a b,2\n0,c d,3\n").problem.columns["label"] == "label"


@pytest.mark.parametrize(
    "both", ["billing;login", "login, billing", "billing|login", "billing;urgent", "['billing', 'login']"]
)
def test_several_labels_for_one_example_are_refused(read, both):
    content = table([("text", "label"), ("a b", "billing"), ("c d", "login"), ("e f", both)])
    with pytest.raises(UserError, match=r"line 4: .*an example has one label.*OneVsRestClassifier"):
        read(content)
    assert len(read(content, classes=True).problem.labels) == 3


def test_a_comma_in_a_label_does_not_make_it_two(read):
    labels = ["No", "Yes", "Yes, always", "Home|Garden", "Home|Kitchen"]
    labels += ["Seattle, Washington", "Washington, DC", "Buffalo, New York", "New York, New York"]
    assert len(read(table([("text", "label"), *(("a b c", each) for each in labels)])).problem.labels) == 9


def test_lists_of_ids_are_not_scores_with_a_decimal_comma(read):
    def content(labels):
        return table([("text", "label"), *(("a b c", each) for each in labels.split())], "\t")

    with pytest.raises(UserError, match="'2,27' names several classes"):
        read(content("2 27 2,27 4 4,15"))
    assert not read(content("2 27 2,27"), regression=True).problem.labels
    assert not read(content("1 1,5 2 4,5 4 5")).problem.labels
    assert not read(content("1 1,2 2 2,1")).problem.labels


def test_copies_of_an_example_stay_on_one_side():
    forms = ['Café "{}" is - fine', "cafe\u0301  “{}” is – FINE ", "ＣＡＦÉ '{}' is-fine"]
    rows = [(form.format(n), "ab"[n % 4 == 0]) for form in forms for n in range(200)]
    data = read_own([*rows, *[("ok", "a")] * 900], None, Finetuning())
    numbers = Counter("".join(filter(str.isdigit, row.texts[0])) for row in data.dev)
    assert set(numbers.values()) == {3} and len(data.train + data.dev) == 1500
    assert Counter(row.label for row in data.dev) == {"a": 45, "b": 15}
    assert len(read_own(rows, None, Finetuning(split_copies=True)).dev) == 60
    with pytest.raises(UserError, match="too few different rows"):
        read_own([("good", 1), ("bad", 0)] * 20, None, Finetuning())


def test_a_dev_set_of_few_examples_in_many_copies_is_a_warning(capsys):
    read_own([(f"text {n}", n % 2) for n in range(60)] * 5, None, Finetuning())
    assert "Warning: the 30 dev rows are copies of only 6 examples" in capsys.readouterr().err


def test_a_swapped_pair_is_a_copy_where_order_does_not_matter():
    rows = [(*pair, n % 2) for n in range(50) for pair in [(f"a {n}", f"b {n}"), (f"b {n}", f"a {n}")]]
    dev = read_own(rows, None, Finetuning(similarity=True)).dev
    assert {row.texts[::-1] for row in dev} == {row.texts for row in dev}


def test_the_split_is_that_of_earlier_releases():
    """An unfinished run holds a hash of its rows."""
    rows = [(f"text {n}", "abc"[n % 3]) for n in range(40)]
    assert [row.texts[0] for row in read_own(rows, None, Finetuning()).dev] == [
        "text 9",
        "text 17",
        "text 37",
    ]
    dev = read_own(rows * 2, None, Finetuning(split_copies=True)).dev
    assert [int(row.texts[0].split()[1]) for row in dev] == [0, 8, 27, 6, 8, 11, 22, 25, 31]


def test_dev_examples_that_are_trained_on_are_counted(read, capsys):
    read(CSV, dev="text,label\nI would  see it AGAIN,good\nsomething new,bad\n")
    assert "Warning: 1 of the 2 dev examples are in the training set too" in capsys.readouterr().err


def test_rows_with_an_unseen_label_are_kept_and_equal_no_prediction(read, capsys):
    problem = read(CSV).problem
    rows = read_labelled([("a", "Good"), ("b", "awful"), ("c", "awful")], problem, Columns())
    assert [row.label for row in rows] == ["good", "awful", "awful"]
    assert problem.targets(rows).tolist() == [1, 2, 2]
    assert "2 rows count as wrong, since the model has no such label: 'awful'" in capsys.readouterr().err


def test_several_files_train_together(tmp_path):
    old, new = tmp_path / "old.csv", tmp_path / "new.jsonl"
    old.write_text(CSV, "utf-8")
    new.write_text('{"label": "Good", "text": "a b"}\n{"label": "odd", "text": "c d"}')
    data = read_own([str(old), str(new)], str(old), Finetuning())
    assert flat(data.train) == [*ROWS, ("a b", "good"), ("c d", "odd")]
    new.write_text('{"label": "good", "text": "a b"}\n{"label": "", "text": "c d"}')
    with pytest.raises(UserError, match=r"new\.jsonl, line 2: the label is empty"):
        read_own([str(old), str(new)], None, Finetuning())


@pytest.mark.parametrize("form", ["{number:b} and then the same words again {copy}", "{unknown}{number:b}"])
def test_examples_with_the_same_tokens_stay_on_one_side(pretrained, form):
    spell = str.maketrans({"0": " the", "1": " cat"})
    rows = [
        (form.format(number=32 + n, copy=copy, unknown="一二三"[copy]).translate(spell), n % 2)
        for n in range(32)
        for copy in range(3)
    ]
    start = Start(tokenizer=load_tokenizer(pretrained), context=12)
    data = read_own(rows, None, Finetuning(), find_start=lambda: start)
    train, dev = (
        {tuple(start.tokenizer.encode(row.texts[0])[:10]) for row in part} for part in (data.train, data.dev)
    )
    assert dev and not train & dev
