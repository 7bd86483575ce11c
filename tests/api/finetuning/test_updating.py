"""Fine-tuning a model that has a head already. At a learning rate of almost 0, a run shows its start."""

import csv
import json

import numpy as np
import pytest

import npgpt
from helpers import FP32, assert_same_weights, interrupt, prose
from npgpt.cli import main
from npgpt.runs.model_files import ModelFolder
from npgpt.settings.finetuning import Finetuning
from npgpt.tasks.answer_tables import answer_column
from npgpt.tasks.own import read_own
from npgpt.tasks.problem import Answering

LINES = prose(60, seed=3).splitlines()
STILL = {"epochs": 1, "lr": 1e-12, "precision": "fp32", "seed": 1}


def labelled(*labels):
    return [(line, labels[number % len(labels)]) for number, line in enumerate(LINES)]


def probabilities(model, labels):
    """Among these classes alone."""
    chances = np.array([[each["probabilities"][label] for label in labels] for each in model.predict(LINES)])
    return chances / chances.sum(axis=1, keepdims=True)


def classes_of(model):
    return list(ModelFolder(model.folder).problem.labels)


@pytest.fixture(scope="module")
def first(either_base, tmp_path_factory):
    rows = labelled("billing", "delivery", "parcel")
    return npgpt.finetune(
        train=rows, model=either_base, out=tmp_path_factory.mktemp("first"), epochs=1, **FP32
    )


@pytest.mark.parametrize("light", [{}, {"lora": 2}, {"freeze": 1, "transfer_layers": 2}])
def test_known_classes_keep_their_weights_and_new_ones_are_added(first, tmp_path, light):
    rows = labelled("parcel", "account", "Delivery")
    updated = npgpt.finetune(train=rows, model=first, out=tmp_path, **STILL, **light)
    assert classes_of(updated) == ["account", "billing", "delivery", "parcel"]
    np.testing.assert_allclose(
        probabilities(updated, ["billing", "delivery", "parcel"]),
        probabilities(first, ["billing", "delivery", "parcel"]),
        atol=1e-4,
    )
    assert "account" not in [each["label"] for each in updated.predict(LINES)]
    assert "no example of 'billing'" in "".join(updated.result["warnings"])


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (labelled("billing", "delivery"), {"transfer_layers": 1}, "starts afresh"),
        (labelled("billing", "delivery"), {"new_head": True}, ""),
        (
            [(text, *row) for text, row in zip(LINES[::-1], labelled("billing", "x"), strict=True)],
            {},
            "one text",
        ),
    ],
)
def test_another_task_gets_a_new_head(first, tmp_path, capsys, rows, settings, message):
    updated = npgpt.finetune(train=rows, model=first, out=tmp_path, **STILL, **settings)
    assert classes_of(updated) == sorted({row[-1] for row in rows})
    notes = [line for line in capsys.readouterr().err.splitlines() if "head is" in line]
    assert message in "".join(updated.result["warnings"]) and "is kept" not in "".join(notes)


def test_a_regressor_keeps_its_scores_unless_their_scale_changes(either_base, tmp_path):
    def scores(model):
        return np.array([each["label"] for each in model.predict(LINES)])

    first = npgpt.finetune(
        train=labelled(1.5, 2.5, 4.5), model=either_base, out=tmp_path / "a", epochs=1, **FP32
    )
    near = npgpt.finetune(train=labelled(3, 4), model=first, out=tmp_path / "b", **STILL)
    np.testing.assert_allclose(scores(near), scores(first), atol=1e-4)
    narrow = npgpt.finetune(train=labelled(4.4, 4.5), model=first, out=tmp_path / "narrow", **STILL)
    np.testing.assert_allclose(scores(narrow), scores(first), atol=1e-4)
    small = npgpt.finetune(train=labelled(0.15, 0.45), model=first, out=tmp_path / "small", **STILL)
    assert "another scale" in "".join(small.result["warnings"])
    far = npgpt.finetune(train=labelled(1990.5, 2010.5), model=first, out=tmp_path / "c", **STILL)
    assert 1980 < scores(far).mean() < 2020


def test_a_pair_in_either_order_and_a_choice_keep_their_heads(either_base, tmp_path):
    pairs = [(other, *row) for other, row in zip(LINES[::-1], labelled("0", "1"), strict=True)]
    kinds = {"pair": {"similarity": True}, "choice": {"choices": [1, 2], "label": 3, "header": "no"}}
    for name, kind in kinds.items():
        first = npgpt.finetune(train=pairs, model=either_base, out=tmp_path / name, epochs=1, **FP32, **kind)
        second = npgpt.finetune(train=pairs, model=first, out=tmp_path / f"{name}-2", **STILL, **kind)
        expected, got = (model.predict([pairs[0][:2]])[0]["probabilities"] for model in (first, second))
        assert got == pytest.approx(expected, abs=1e-4)


def test_an_update_resumes_with_all_its_classes(first, tmp_path):
    settings = FP32 | {"train": labelled("parcel", "account"), "model": first, "epochs": 2, "save_every": 1}
    whole = npgpt.finetune(out=tmp_path / "whole", **settings)
    interrupt(npgpt.finetune, settings, tmp_path / "broken", 2)
    resumed = npgpt.finetune(out=tmp_path / "broken", resume=True, train=settings["train"])
    assert_same_weights(resumed.folder, whole.folder)
    assert len(classes_of(resumed)) == 4
    assert "no example of 'billing', 'delivery'" in "".join(resumed.result["warnings"])


def dev_texts(model):
    with (model.folder / "dev-predictions.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["text"] for row in csv.DictReader(file)}


def test_data_of_one_new_class_adds_it_and_the_dev_rows_may_have_the_old_ones(first, tmp_path):
    dev = [(LINES[0], "Billing"), ("the cat", "parcel")]
    updated = npgpt.finetune(train=[("a cat", "repair")] * 4, dev=dev, model=first, out=tmp_path, **STILL)
    known, warnings = classes_of(first), "".join(updated.result["warnings"])
    assert classes_of(updated) == [*known, "repair"]
    np.testing.assert_allclose(probabilities(updated, known), probabilities(first, known), atol=1e-4)
    assert "--new-head" in warnings and "no such label" not in warnings
    assert ("1 of the 2 dev examples" in warnings) == (LINES[0] not in dev_texts(first))


def test_no_update_holds_out_what_an_earlier_run_trained_on(first, tmp_path):
    old, unseen = labelled("billing", "delivery", "parcel"), dev_texts(first)
    new = [(line, "parcel") for line in prose(20, seed=4).splitlines() if line not in LINES]
    second = npgpt.finetune(train=new, model=first, out=tmp_path / "second", **STILL)
    third = npgpt.finetune(train=new + old, model=second, out=tmp_path / "third", **STILL)
    assert dev_texts(third) <= unseen | dev_texts(second)
    with pytest.raises(npgpt.UserError, match="has trained on every row"):
        npgpt.finetune(train=[row for row in old if row[0] not in unseen], model=third, out=tmp_path / "no")
    first.save(tmp_path / "saved")
    updated = npgpt.finetune(train=old, model=tmp_path / "saved", out=tmp_path / "fourth", **STILL)
    assert "does not record what it trained on" in updated.result["warnings"][0]


def test_the_files_may_come_from_a_glob(pretrained, tmp_path):
    (tmp_path / "a.csv").write_text(
        "text,label\n" + "".join(f"the cat {'a ' * n},{n % 2}\n" for n in range(8))
    )
    model = npgpt.finetune(train=tmp_path.glob("*.csv"), model=pretrained, out=tmp_path / "run", **STILL)
    assert model.result["train_examples"] == 6


def numbered(numbers, labels=("billing", "parcel")):
    """Rows that differ in their tokens."""
    words = ["cat", "dog", "queen", "old", "grey", "saw", "heard", "us", "one", "that"]
    texts = (" ".join(words[int(digit)] for digit in f"{number:03}") for number in numbers)
    return [(text, labels[number % len(labels)]) for number, text in enumerate(texts)]


@pytest.mark.parametrize("had_dev", [False, True])
def test_an_update_trains_on_nine_in_ten_of_its_new_rows(pretrained, tmp_path, had_dev):
    old, new = numbered(range(300)), numbered(range(300, 320))
    dev = numbered(range(900, 910)) if had_dev else None
    first = npgpt.finetune(train=old, dev=dev, model=pretrained, out=tmp_path / "a", **STILL)
    settings = STILL | {"train": old + new, "model": first, "seed": 2, "save_every": 1}
    second = npgpt.finetune(out=tmp_path / "b", **settings)
    held_new = dev_texts(second) & {text for text, _ in new}
    assert len(held_new) == 2 and ("only 2 are held out" in "".join(second.result["warnings"])) == had_dev
    assert dev_texts(second) - held_new == (set() if had_dev else dev_texts(first))
    interrupt(npgpt.finetune, settings, tmp_path / "c", 2)
    assert dev_texts(npgpt.finetune(out=tmp_path / "c", resume=True, train=old + new)) == dev_texts(second)


def test_classes_that_the_dev_set_lacks_are_a_warning(pretrained, tmp_path):
    rows = numbered(range(40)) + [("a cat", "repair")] * 5
    model = npgpt.finetune(train=rows, model=pretrained, out=tmp_path, **STILL)
    assert "the dev set has no example of 'repair'" in "".join(model.result["warnings"])


@pytest.mark.parametrize("similarity", [False, True])
def test_an_update_reads_the_columns_that_the_model_was_trained_on(pretrained, tmp_path, similarity):
    def table(numbers):
        rows = numbered(numbers)
        return [{"passage": text, "question": "a cat", "label": "x", "checked": y} for text, y in rows]

    named = {"text": ["question", "passage"], "label": "checked", "similarity": similarity}
    first = npgpt.finetune(train=table(range(20)), model=pretrained, out=tmp_path / "a", **named, **STILL)
    second = npgpt.finetune(train=table(range(20, 40)), model=first, out=tmp_path / "b", **STILL)
    assert ModelFolder(second.folder).problem == ModelFolder(first.folder).problem
    assert not any("head" in warning for warning in second.result["warnings"])


def test_an_update_of_a_model_that_answers_reads_its_columns_too(pretrained, tmp_path):
    def table(numbers):
        return [{"a": label, "b": text, "c": "the cat"} for text, label in numbered(numbers)]

    named = {"text": ["c", "b"], "answer": "a"}
    first = npgpt.finetune(train=table(range(20)), model=pretrained, out=tmp_path / "a", **named, **STILL)
    second = npgpt.finetune(train=table(range(20, 40)), model=first, out=tmp_path / "b", **STILL)
    assert ModelFolder(second.folder).answering == ModelFolder(first.folder).answering


@pytest.mark.parametrize("columns", [{"label": "said"}, {"answer": "said"}])
def test_evaluate_counts_the_rows_that_the_model_trained_on(pretrained, tmp_path, capsys, columns):
    for name, numbers in {"old.csv": range(20), "new.csv": range(20, 30)}.items():
        lines = map(",".join, [("text", "said"), *numbered(numbers)])
        (tmp_path / name).write_text("\n".join(lines))
    model = npgpt.finetune(
        train=tmp_path / "old.csv", model=pretrained, out=tmp_path / "a", **columns, **STILL
    )
    assert main(["evaluate", "--model", str(model.folder), "--input", str(tmp_path / "new.csv")]) == 0
    assert "has trained on" not in capsys.readouterr().err
    assert main(["evaluate", "--model", str(model.folder), "--input", str(tmp_path / "old.csv")]) == 0
    assert "has trained on 18 of these 20 examples" in capsys.readouterr().err


def test_an_update_is_refused_only_for_a_new_column_of_prose(pretrained, tmp_path):
    rows = [{"title": f"on the {text}", "body": text, "label": label} for text, label in numbered(range(8))]
    first = npgpt.finetune(train=rows, text="body", model=pretrained, out=tmp_path / "a", **STILL)
    old = ModelFolder(first.folder).problem

    def texts(table, **settings):
        return read_own(table, table, Finetuning(**settings), old=old).problem.columns["text"]

    assert texts([row | {"user": f"u{n}"} for n, row in enumerate(rows)]) == ["body"]
    pairs = [{"question": row["title"], "body": row["body"], "label": row["label"]} for row in rows]
    with pytest.raises(npgpt.UserError, match=r"text=\['question', 'body'\]"):
        texts(pairs)
    assert texts(pairs, text=["question", "body"]) == ["question", "body"]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert len(read_own([str(path)] * 2, rows, Finetuning(), old=old).train) == 16


def test_a_model_that_answers_does_not_take_labelled_rows_for_answers():
    old = Answering("faq.csv", ["question"], "answer", outline=["question", "answer"])
    rows = [{"question": text, "answer": "a"} for text, _ in numbered(range(8))]
    assert answer_column(rows, Finetuning(), old) == "answer"
    labelled = [row | {"label": 1} for row in rows]
    assert answer_column(labelled, Finetuning(), old) is None
    assert answer_column(labelled, Finetuning(allow_unused=True), old) == "answer"
    assert answer_column([row | {"A": "cat", "B": "dog"} for row in rows], Finetuning(), old) is None


def test_a_classifier_stays_one_in_a_small_update_and_warns_if_it_learns_answers(pretrained, tmp_path):
    rows = [{"question": line, "answer": "abcd"[n % 4]} for n, line in enumerate(LINES)]
    first = npgpt.finetune(train=rows[:40], model=pretrained, out=tmp_path / "a", **STILL)
    second = npgpt.finetune(train=rows[40:45], dev=rows[45:], model=first, out=tmp_path / "b", **STILL)
    assert ModelFolder(second.folder).problem.labels == list("abcd")
    replies = [{"question": line, "answer": f"it is {line}"} for line in LINES]
    third = npgpt.finetune(train=replies, model=first, out=tmp_path / "c", **STILL)
    assert ModelFolder(third.folder).answering and "is dropped" in "".join(third.result["warnings"])
