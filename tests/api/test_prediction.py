"""Fine-tuning on each kind of problem, and then `predict`, `evaluate` and `experiments results`."""

import csv
import io
import json
import shutil
import signal
import subprocess
import sys
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import npgpt
from helpers import FP32, ROOT, flags, interrupt, prose
from npgpt.api.prediction import predict
from npgpt.cli import main
from npgpt.runs.prediction_files import inert
from npgpt.runs.storage import replacing
from npgpt.settings.inference import Predicting
from npgpt.tasks.table import PAPER_TASKS

WORDS = ["cat", "dog", "queen", "café"]
PAIRS = list(product(WORDS, WORDS))
PROBLEMS = {
    "classification": ([(f"the {a} saw a {b}", a) for a, b in PAIRS], {}),
    "entailment": ([(a, b, a == "cat") for a, b in PAIRS], {}),
    "similarity": ([(a, b, "cat" in (a, b)) for a, b in PAIRS], {"similarity": True}),
    "regression": ([(a, b, 100.5 + 10 * (a, b).count("cat")) for a, b in PAIRS], {"similarity": True}),
    "choice": (
        [("the", a, b, int(WORDS.index(b) < WORDS.index(a))) for a, b in PAIRS if a != b],
        {"choices": [2, 3]},
    ),
}
LABELS = ["=SUM(A1)", "$x^$ 猫"]  # a spreadsheet's formula, and what matplotlib would take for bad maths


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", PROBLEMS)
def test_each_kind_of_task_is_learned_from_lists(pretrained, kind):
    rows, settings = PROBLEMS[kind]
    recipe = FP32 | {"epochs": 15, "batch_size": 8, "lr": 3e-3, "lm_weight": 0, "dropout": 0}
    model = npgpt.finetune(train=rows * 8, dev=rows, model=pretrained, **recipe, **settings)
    answers = [prediction["label"] for prediction in npgpt.load(model).predict(row[:-1] for row in rows)]
    if kind == "regression":
        assert model.result["dev"]["pearson"] > 0.99
        np.testing.assert_allclose(answers, [row[-1] for row in rows], atol=4)
    else:
        assert model.result["dev"]["accuracy"] == 1 > model.result["baseline"]["accuracy"]
        assert answers == [str(row[-1]) for row in rows]
    assert (model.folder / ("scatter.png" if kind == "regression" else "confusion.png")).exists()
    assert model.predict(rows) == model.predict(row[:-1] for row in rows)  # what trains also predicts
    with pytest.raises(npgpt.UserError, match="cannot take"):
        model.predict([("a",) * 5])


@pytest.mark.usefixtures("rendered_plots")
def test_a_label_or_a_name_is_not_plotted_as_maths(pretrained):
    rows = [(line, LABELS["cat" in line]) for line in prose(40).splitlines()]
    folder = npgpt.finetune(train=rows, model=pretrained, epochs=1, out="$y^$").folder
    assert all((folder / name).stat().st_size > 5000 for name in ("curves.png", "confusion.png"))


def test_a_run_from_a_list_resumes_with_the_list(pretrained):
    settings = {"train": PROBLEMS["classification"][0] * 8, "model": pretrained, "save_every": 2}
    interrupt(npgpt.finetune, settings, "run", 5)
    with pytest.raises(npgpt.UserError, match="same list"):
        npgpt.finetune(out="run", resume=True)
    assert npgpt.finetune(out="run", resume=True, **settings).result["train_examples"] == 96


def write_csv(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


@pytest.fixture(scope="module")
def tuned(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    write_csv(
        folder / "pets.csv",
        [("Note", "Pet"), *((line, LABELS["cat" in line]) for line in prose(150).splitlines())],
    )
    return npgpt.finetune(
        train=folder / "pets.csv",
        model=pretrained,
        out=folder / "run",
        epochs=12,
        batch_size=8,
        lr=3e-3,
        lm_weight=0.1,
        **FP32,
    ).folder


def command(capsys, name, *words, **settings):
    capsys.readouterr()
    assert main([name, *words, *flags(settings), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


TEXTS = ["The old cat saw us, twice.", "A grey dog heard us, twice.", "That naïve cat followed us, twice."]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines.txt", "\n".join(TEXTS)),
        ("one.csv", "note\n" + "\n".join(TEXTS)),
        ("quoted.csv", "\n".join(f'"{text}"' for text in TEXTS)),
        (
            "wide.tsv",
            "id\tother words here\tNOTE\n"
            + "".join(f"{n}\ta dog is here\t{text}\n" for n, text in enumerate(TEXTS)),
        ),
        ("lines.jsonl", "\n".join(json.dumps({"text": text}) for text in TEXTS)),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_predict_labels_a_file_in_order(tuned, capsys, name, content):
    Path(name).write_text(content, encoding="utf-8")
    predictions = command(capsys, "predict", model=tuned, input=name)["predictions"]
    assert [prediction["label"] for prediction in predictions] == [LABELS[1], LABELS[0], LABELS[1]]
    assert predictions == command(capsys, "predict", *TEXTS, model=tuned)["predictions"]
    assert set(predictions[0]["probabilities"]) == set(LABELS)


def test_predict_streams(tuned, monkeypatch):
    monkeypatch.setattr("npgpt.api.classifier.ROWS_AT_ONCE", 10)
    Path("many.txt").write_text("A cat.\n" * 1500 + "\0")  # the fault is met only if the end is read
    assert next(predict(Predicting(model=str(tuned), input="many.txt"), [], show=False))["label"] in LABELS


@pytest.mark.parametrize("out", ["out.csv", "out.tsv"])
def test_a_prediction_file_runs_no_formula(tuned, out):
    texts = ['=HYPERLINK("x")', "+1+2", "-cmd|' /C calc'!A0", "@SUM(1)", "a dog;=1+1", "-1.5"]
    write_csv("in.csv", [("note",), *zip(texts)])
    assert main(["predict", "--model", str(tuned), "--input", "in.csv", "--out", out]) == 0
    with open(out, encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter="," if out.endswith("csv") else "\t"))
    assert [row[-1] for row in rows[1:]] == [*("'" + text for text in texts[:4]), "a dog;'=1+1", "-1.5"]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    assert inert("well, -ish;-2; fine") == "well, -ish;-2; fine"
    assert inert("a\r=1;+1+cmd|x;-2+3") == "a\n'=1;'+1+cmd|x;'-2+3"


def test_a_failed_prediction_leaves_the_old_file(tuned, capsys):
    Path("out.csv").write_text("old")
    Path("in.csv").write_text("id,note\n" + "1,A cat.\n" * 9 + "2,A,cat\n")
    assert (
        main(["predict", "--model", str(tuned), "--input", "in.csv", "--out", "out.csv", "--overwrite"]) == 2
    )
    assert "line 11" in capsys.readouterr().err
    assert main(["predict", "--model", str(tuned), "--input", "in.csv", "--out", "in.csv"]) == 2
    assert Path("out.csv").read_text() == "old"


def label(tuned, *words):
    return main(["predict", "--model", str(tuned), *words])


def test_each_input_row_comes_back_with_its_other_columns(tuned):
    rows = [
        ["7", "  The old cat saw us, twice. ", "x", "=1"],
        ["8", "", "y", ""],
        [""] * 4,
        ["9", " A dog.", "", ""],
    ]
    write_csv("in.csv", [["id", "note", "label", ""], *rows])
    assert label(tuned, "--input", "in.csv", "--out", "out.csv") == 0
    with open("out.csv", encoding="utf-8-sig", newline="") as file:
        header, *written = csv.reader(file)
    assert header[3:] == ["text", "id", "input label", "column 4"]
    assert [row[3:] for row in written] == [[b, a, c, inert(d)] for a, b, c, d in rows]
    assert [any(row[:3]) for row in written] == [True, False, False, True]


def test_json_lines_keep_their_values(tuned):
    Path("in.jsonl").write_text(
        '{"id": 7, "note": "=a\\r\\n ", "by": {"ok": true}}\n{"id": -1.5, "note": null}'
    )
    assert label(tuned, "--input", "in.jsonl", "--out", "out.jsonl") == 0
    first, second = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert list(first.items())[2:] == [("text", "=a\r\n "), ("id", 7), ("by.ok", True)]
    assert second == {"label": None, "probabilities": {}, "text": "", "id": -1.5, "by.ok": None}


def test_an_empty_list_or_object_is_kept(tuned):
    Path("in.jsonl").write_text('{"note": "A cat.", "tags": [], "by": {}}\n' * 2)
    for out in ("out.jsonl", "out.tsv"):
        assert label(tuned, "--input", "in.jsonl", "--out", out) == 0
    first = json.loads(Path("out.jsonl").read_text("utf-8").splitlines()[0])
    assert (first["tags"], first["by"]) == ([], {})
    header, row, _ = Path("out.tsv").read_text("utf-8").splitlines()
    assert header.endswith("\ttags\tby") and row.endswith("\t[]\t{}")


@pytest.mark.parametrize("out", ["out.csv", "out.tsv", "out.jsonl"])
def test_a_file_that_exists_needs_overwrite(tuned, capsys, out):
    assert label(tuned, "A dog.", "--out", out) == 0
    assert label(tuned, "A cat.", "--out", out) == 2
    assert "--overwrite" in capsys.readouterr().err and "A dog." in Path(out).read_text("utf-8")
    assert label(tuned, "A cat.", "--out", out, "--overwrite") == 0
    assert "A cat." in Path(out).read_text("utf-8")


def test_a_field_that_comes_late_is_kept(tuned):
    Path("in.jsonl").write_text('{"note": "A cat."}\n' * 1000 + '{"note": "A dog.", "owner": "ann"}')
    assert label(tuned, "--input", "in.jsonl", "--out", "out.jsonl") == 0
    assert json.loads(Path("out.jsonl").read_text().splitlines()[-1])["owner"] == "ann"


PIPED = {
    "texts": "\n".join(TEXTS),
    "csv": "id,note\n" + "".join(f'{n},"{text}"\n' for n, text in enumerate(TEXTS)),
    "csv with no header": "".join(f'{n},"{text}"\n' for n, text in enumerate(TEXTS)),
    "one column": "note\n" + "".join(f'"{text}"\n' for text in TEXTS),
    "json lines": "".join(json.dumps({"note": text}) + "\n" for text in TEXTS),
    "json": json.dumps([{"note": text} for text in TEXTS], indent=1),
    "json texts": json.dumps(TEXTS),
}


@pytest.mark.parametrize("form", PIPED)
def test_input_may_be_piped(tuned, capsys, monkeypatch, form):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PIPED[form].encode())))
    assert command(capsys, "predict", model=tuned, input="-") == command(
        capsys, "predict", *TEXTS, model=tuned
    )


def test_a_path_is_a_file_and_a_string_that_names_one_is_refused(tuned, capsys):
    model = npgpt.load(tuned)
    Path("new.csv").write_text(PIPED["csv"], "utf-8")
    for method in (model.predict, model.score, model.embed):
        np.testing.assert_array_equal(method(Path("new.csv")), method(TEXTS))
        assert len(method(["new.csv"])) == 1
        with pytest.raises(npgpt.UserError, match="could be a text or a file"):
            method("new.csv")
    assert label(tuned, "new.csv") == 2 and "--input new.csv" in capsys.readouterr().err
    assert model.predict(" A cat.\n") == model.predict("A cat.")  # as in a table


def test_a_list_of_paths_trains_together(pretrained):
    rows = PROBLEMS["classification"][0]
    write_csv("old.csv", [("text", "label"), *rows[:8]])
    write_csv("new.csv", [("label", "text"), *(row[::-1] for row in rows[8:])])
    result = npgpt.finetune(train=[Path("old.csv"), "new.csv"], model=pretrained, epochs=1).result
    assert result["labels"] == dict.fromkeys(WORDS, 4)


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    with replacing(tmp_path / "out") as first:
        first.write_text("first")
        with replacing(tmp_path / "out") as second:
            second.write_text("second")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "first"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_leaves_no_scratch_file(tmp_path):
    program = f"""
import pathlib, signal
from npgpt.runs.storage import replacing
with replacing(pathlib.Path({str(tmp_path)!r}, "out.csv")):
    signal.raise_signal(signal.SIGTERM)
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=ROOT).returncode == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_memory_is_level_however_many_rows(tuned, monkeypatch):
    monkeypatch.setattr("npgpt.api.classifier.task_scores", lambda _, __, rows: np.zeros((len(rows), 2)))
    monkeypatch.setattr("npgpt.text.files.BLOCK", 4096)
    peaks = []
    for count in (1100, 1100, 5000):  # the first imports what is needed
        write_csv("in.csv", [("id", "note"), *((n, "A cat.") for n in range(count))])
        tracemalloc.start()
        assert label(tuned, "--input", "in.csv", "--out", "out.csv", "--overwrite") == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "columns", "records"])
def test_a_table_in_memory_is_predicted_scored_and_embedded(tuned, library):
    model, columns = npgpt.load(tuned), {"id": [1, 2, 3], "note": TEXTS, "pet": ["a", "b", "c"]}
    if library in ("columns", "records"):
        table = columns if library == "columns" else [{"note": text, "pet": "a"} for text in TEXTS]
    else:
        module = pytest.importorskip(library, reason=f"{library} is not installed")
        table = (module.table if library == "pyarrow" else module.DataFrame)(columns)
        assert model.predict(table["note"]) == model.predict(TEXTS)
    assert model.predict(table) == model.predict(TEXTS) != model.predict(table, text="pet")
    np.testing.assert_array_equal(model.score(table), model.score(TEXTS))
    np.testing.assert_array_equal(model.embed(table, text="note"), model.embed(TEXTS))


def test_wrong_types_are_named(tuned):
    pandas, model = pytest.importorskip("pandas", reason="pandas is not installed"), npgpt.load(tuned)
    for wrong, message in [
        (None, "not NoneType"),
        (b"a cat", "not bytes"),
        ([pandas.NA], "cannot take <NA>"),
        ([{"note": object()}], "holds object, not text"),
        ({"note": ["a"], "id": []}, "differ in length"),
    ]:
        with pytest.raises(npgpt.UserError, match=message):
            model.predict(wrong)
    assert model.predict(pandas.DataFrame({"note": ["A cat.", pandas.NA]}))[1]["label"] is None
    assert model.predict([]) == model.predict(pandas.DataFrame({"note": []})) == []


def test_evaluate_a_file(tuned, capsys):
    write_csv("held.csv", [("pet", "note"), *zip([LABELS[1]] * 3, TEXTS, strict=True)])
    result = command(capsys, "evaluate", model=tuned, input="held.csv")
    assert (result["examples"], result["metrics"]["accuracy"]) == (3, pytest.approx(2 / 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict --model {base} text", "has not been fine-tuned"),
        ("predict --model {tuned}", "Give one thing"),
        ("predict text", "Give --model"),
        ("predict --model {tuned} text --out a.xlsx", "must end in"),
        ("predict --model {tuned} --input absent.csv", "no file"),
        ("evaluate --model {tuned}", "Give --input"),
        ("evaluate --model {tuned} --task rte", "not rte's"),
        ("evaluate --model {tuned} --task rte --split test", "GLUE keeps its test labels"),
        ("finetune --task rte --train x.csv", "--train is for your own data"),
        ("finetune --train {tuned}/../pets.csv --text body --model ./absent", "no column 'body'"),
    ],
)
def test_a_mistake(tuned, pretrained, capsys, arguments, message):
    assert main([word.format(tuned=tuned, base=pretrained) for word in arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.usefixtures("rendered_plots")
def test_the_results_of_all_twelve_tasks(pretrained, data_dir, capsys, monkeypatch):
    settings = {
        "model": pretrained,
        "data_dir": data_dir,
        "out": "results",
        "epochs": 1,
        "max_train": 8,
        "max_dev": 30,
        **FP32,
    }
    rows = command(capsys, "experiments", "results", **settings)["rows"]
    assert list(dict.fromkeys(row["task"] for row in rows)) == PAPER_TASKS
    assert len(rows) == 15 and all(len(row["dev"]) == 1 and row["partial"] for row in rows)
    assert {row["task"] for row in rows if row["test"]} == {"snli", "scitail", "race", "storycloze"}
    assert Path("results/results.png").stat().st_size > 5000
    table = Path("results/results.md").read_text("utf-8")
    assert all(
        part in table for part in ("Table 2", "Table 3", "Table 4", "| 45.4 |", "| accuracy, mismatched |")
    )

    scored = command(capsys, "evaluate", model="results/stsb-seed-0", data_dir=data_dir, max_examples=30)
    assert [scored["metrics"]["pearson"]] == pytest.approx(
        next(row["dev"] for row in rows if row["task"] == "stsb"), abs=1e-3
    )

    for task, name, count in [("stsb", "STS-B.tsv", 1379), ("rte", "RTE.tsv", 3000)]:
        test_set = {"task": task, "split": "test", "data_dir": data_dir}
        assert main(["predict", "--model", f"results/{task}-seed-0", *flags(test_set)]) == 0
        header, *lines = (line.split("\t") for line in Path(name).read_text().splitlines())
        assert (header, [index for index, _ in lines]) == (
            ["index", "prediction"],
            list(map(str, range(count))),
        )
        assert all(
            0 <= float(answer) <= 5 if task == "stsb" else "entailment" in answer for _, answer in lines
        )


def test_results_skips_finished_runs_and_refuses_other_settings(pretrained, toy_sst2, capsys):
    settings = {
        "model": pretrained,
        "data_dir": shutil.copytree(toy_sst2, "data"),
        "tasks": "sst2",
        "max_train": 40,
    }
    command(capsys, "experiments", "results", **settings)
    first = Path("runs/results/sst2-seed-0/model.safetensors").stat().st_mtime_ns
    assert (
        len(command(capsys, "experiments", "results", "--seeds", "0", "1", **settings)["rows"][0]["dev"]) == 2
    )
    assert Path("runs/results/sst2-seed-0/model.safetensors").stat().st_mtime_ns == first
    assert " ± " in Path("runs/results/results.md").read_text("utf-8").splitlines()[-1]
    rows = command(capsys, "experiments", "results", **settings | {"tasks": "demo", "max_dev": 9})["rows"]
    assert [(row["task"], row["seeds"]) for row in rows] == [("sst2", [0, 1]), ("demo", [0])]
    del settings["max_train"]
    assert main(["experiments", "results", *flags(settings)]) == 2
    assert "--max-train" in capsys.readouterr().err


def test_the_summary_sets_the_metric_beside_the_baseline_and_the_paper(pretrained, toy_sst2, capsys):
    assert (
        main(["finetune", *flags({"task": "sst2", "model": pretrained, "data_dir": toy_sst2, "epochs": 1})])
        == 0
    )
    out = capsys.readouterr().out
    assert (
        "majority baseline 0." in out and "the paper 0.913, on the test set and from its own weights" in out
    )


def test_several_labels_go_through_one_vs_rest_and_warnings_reach_an_estimators_user(pretrained, capsys):
    multiclass = pytest.importorskip("sklearn.multiclass", reason="scikit-learn is not installed")
    from npgpt.estimators import Classifier

    texts = ["", *(f"the {a} saw a {b}" for a, b in PAIRS)]
    labels = np.array([["cat" in text, "dog" in text] for text in texts], int)
    with pytest.raises(npgpt.UserError, match="OneVsRestClassifier"):
        Classifier(pretrained).fit(texts, labels)
    fitted = multiclass.OneVsRestClassifier(Classifier(pretrained, epochs=1)).fit(texts, labels)
    assert fitted.predict(texts).shape == labels.shape
    assert "Warning: rows with an empty text" in capsys.readouterr().err


@pytest.fixture(scope="module")
def chooser(pretrained, tmp_path_factory):
    rows = [{"question": f"the {a} {b}", "A": a, "B": b, "C": "us", "answer": "AB"[a < b]} for a, b in PAIRS]
    return npgpt.finetune(train=rows, model=pretrained, epochs=1, out=tmp_path_factory.mktemp("chooser"))


@pytest.mark.parametrize("choices", [WORDS[:2], WORDS])
def test_another_number_of_choices_is_refused(chooser, choices):
    assert chooser.predict([("the", WORDS[:3])]) == chooser.predict([("the", *WORDS[:3])])
    lettered = {"question": "the", **dict(zip("ABCD", choices, strict=False))}
    for item in [("the", choices), ("the", *choices), lettered, {"question": "the", "choices": choices}]:
        with pytest.raises(npgpt.UserError, match=r"3 (answers|columns)"):
            chooser.predict([item])


def test_a_choosers_dev_predictions_can_be_scored_again(chooser, capsys):
    flags = ["--model", str(chooser.folder), "--input", str(chooser.folder / "dev-predictions.csv")]
    assert main(["evaluate", *flags, "--label", "label", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["metrics"]["accuracy"] == chooser.result["dev"]["accuracy"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "-"], "give --input -"),
        (["predict", "a.csv", "b.cvs"], "could be a text or a file"),
        (["evaluate", "--input", "a.csv", "--input", "b.csv"], "--input is given twice"),
        (["finetune", "--train", "a.csv", "--dev", "a.csv", "--dev", "b.csv"], "--dev is given twice"),
        (["finetune", "--train", "-"], "a resumed run can read again"),
    ],
)
def test_a_command_that_would_pass_over_a_table_is_refused(chooser, capsys, arguments, message):
    Path("a.csv").write_text("text\nthe cat\n")
    assert main([*arguments, "--model", str(chooser.folder)]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.may_skip
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has other permissions and links")
def test_a_file_that_is_replaced_keeps_its_permissions_and_its_links(chooser):
    Path("private.csv").touch(0o600)
    Path("link.csv").symlink_to("private.csv")
    arguments = ["predict", "--model", str(chooser.folder), "the", *WORDS[:3]]
    assert main([*arguments, "--out", "link.csv", "--overwrite"]) == 0
    assert Path("link.csv").is_symlink() and "queen" in Path("private.csv").read_text("utf-8")
    assert Path("private.csv").stat().st_mode & 0o777 == 0o600


def test_a_prompt_or_a_context_is_no_files_name_and_is_not_cut_in_silence(pretrained, capsys):
    model, long = npgpt.load(pretrained), "the cat " * 20
    Path("prompts.txt").write_text("the cat\nthe dog\n")
    assert model.generate(Path("prompts.txt"), max_tokens=2) == model.generate(
        ["the cat", "the dog"], max_tokens=2
    )
    for call in (model.generate, lambda text: model.score("saw us", context=text)):
        with pytest.raises(npgpt.UserError, match="could be a text or a file"):
            call("prompts.txt")
        assert "lose their start" not in capsys.readouterr().err
        call(long)
        assert "lose their start to fit the context of 16 tokens: 1." in capsys.readouterr().err
    model.embed([long, "the cat"], pooling="last")
    assert "texts that lose their start" in capsys.readouterr().err
