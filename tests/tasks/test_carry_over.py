"""Which of a model's columns an update, a later table or a dev set is read with."""

import json
from dataclasses import replace

import pytest

import npgpt
from helpers import interrupt
from npgpt import UserError
from npgpt.settings.data import Columns
from npgpt.settings.finetuning import Finetuning
from npgpt.tasks.answer_tables import answer_column, open_prompts, read_prompts
from npgpt.tasks.answers import read_answered, read_conversations
from npgpt.tasks.own import read_own


def table(*names, **constants):
    """A column holds prose, unless it has the name of some classes."""
    classes = {"label": "01", "topic": ["bill", "login", "ship"], "answer": "AB"}

    def cell(name, n):
        return classes[name][n % len(classes[name])] if name in classes else f"the {name} of row {'x' * n}"

    return [{name: cell(name, n) for name in names} | constants for n in range(12)]


def write(path, rows):
    """JSON Lines, or a TSV file with no header."""
    line = json.dumps if path.suffix == ".jsonl" else lambda row: "\t".join(row.values())
    path.write_text("\n".join(map(line, rows)))
    return str(path)


def problem_of(train, old=None, **settings):
    return read_own(train, None, Finetuning(**settings), old=old).problem


def answers_of(train, old=None, **settings):
    given = Finetuning(**settings)
    return read_conversations(train, None, answer_column(train, given, old), given, old=old)


@pytest.mark.parametrize(
    ("names", "named"),
    [
        (["claim", "evidence", "label"], {}),
        (["passage", "question", "label"], {"text": ["question", "passage"]}),
        (["text", "label", "topic"], {"label": "topic"}),
        (["question", "first", "second", "label"], {"choices": ["first", "second"]}),
    ],
)
@pytest.mark.parametrize("has_outline", [True, False], ids=["today", "0.1.0"])
def test_a_new_order_and_a_column_of_remarks_change_no_role(names, named, has_outline):
    old = problem_of(table(*names), **named)
    if not has_outline:
        old = replace(old, outline=None)
    rows = table(*reversed(names), comment="")
    assert problem_of(rows, old).columns == old.columns
    rows[3]["comment"] = "fixed"
    assert problem_of(rows, old).columns == old.columns


def test_each_role_carries_over_by_itself():
    old = problem_of(table("text", "label", "topic"), label="topic")
    assert problem_of(table("review", "label", "topic"), old).columns["label"] == "topic"
    with_notes = table("text", "label", "topic", "notes")
    with pytest.raises(UserError, match="'notes' could be part"):
        problem_of(with_notes, old)
    assert problem_of(with_notes, old, text=["text"]).columns == old.columns


def test_a_new_column_of_labels_must_be_settled(tmp_path):
    old, rows = problem_of(table("text", "topic")), table("text", "topic", "label")
    with pytest.raises(UserError, match="Name the true one with --label"):
        problem_of(rows, old)
    assert problem_of(rows, old, label="label").columns["label"] == "label"
    both = [write(tmp_path / "a.jsonl", table("text", "topic")), write(tmp_path / "b.jsonl", rows)]
    with pytest.raises(UserError, match="Name the true one with --label"):
        problem_of(both, old)


@pytest.mark.parametrize("before", [[], ["A", "B"]])
def test_an_update_takes_new_choices(before):
    old = problem_of(table("question", *before, "answer"))
    assert problem_of(table("question", *"ABCD", "answer"), old).columns["choices"] == list("ABCD")


def test_a_resumed_update_is_not_refused_for_what_it_began_with(pretrained, tmp_path):
    earlier = write(tmp_path / "old.jsonl", table("title", "body", "label"))
    both = [write(tmp_path / "new.jsonl", table("body", "label")), earlier]
    first = npgpt.finetune(train=earlier, text="body", model=pretrained, out=tmp_path / "a", epochs=1)
    settings = {"train": both, "model": first, "batch_size": 2, "epochs": 1, "save_every": 2}
    interrupt(npgpt.finetune, settings, tmp_path / "b", 5)
    assert (tmp_path / "b/checkpoint.safetensors").exists()
    resumed = npgpt.finetune(out=tmp_path / "b", resume=True)
    assert "'title' is not used" in "".join(resumed.result["warnings"])


def test_a_later_table_is_refused_with_a_command_that_works(tmp_path):
    both = [write(tmp_path / "a.jsonl", table("text", "label"))]
    both.append(write(tmp_path / "b.jsonl", table("title", "body", "label")))
    with pytest.raises(UserError, match="allow_unused=True"):
        problem_of(both)
    data = read_own(both, None, Finetuning(allow_unused=True))
    assert len(data.train + data.dev) == 24


def test_numbers_do_not_carry_over_to_columns_that_have_moved(tmp_path):
    old = problem_of(write(tmp_path / "a.tsv", table("text", "label")))
    swapped = write(tmp_path / "b.tsv", table("label", "text"))
    for settings in ({}, {"label": "1"}):
        assert problem_of(swapped, old, **settings).columns["text"] == ["2"]
    wide = write(tmp_path / "c.tsv", table("text", "topic", "label"))
    for model in (old, replace(old, outline=None)):
        with pytest.raises(UserError, match="Name the label's column"):
            problem_of(wide, model)


def test_only_the_numbers_that_were_given_hold_in_a_wider_table(tmp_path):
    narrow = write(tmp_path / "a.tsv", table("text", "label"))
    wide = write(tmp_path / "b.tsv", table("text", "topic", "label"))
    for settings in ({"text": ["1"]}, {"allow_unused": True}):
        with pytest.raises(UserError, match="Name the label's column"):
            problem_of([narrow, wide], **settings)
    dev = write(tmp_path / "c.tsv", table("text", "label", "topic"))
    for settings in ({"label": "2"}, {"fixed_columns": True}):
        assert read_own(narrow, dev, Finetuning(**settings)).dev[1].label == "1"


def test_choices_that_were_named_hold_in_a_dev_set_with_more():
    train, dev = table("question", *"AB", "answer"), table("question", *"ABC", "answer")
    assert len(read_own(train, dev, Finetuning(choices=["A", "B"])).dev) == 12
    with pytest.raises(UserError, match="has 'C' too"):
        read_own(train, dev, Finetuning())


def test_corrected_answers_stay_the_answers_beside_a_new_column():
    names = "prompt", "completion", "fixed"
    old = answers_of(table(*names), text=["prompt"], answer="fixed").answering
    assert answers_of(table(*names, comment=""), old).answering.answer == "fixed"
    assert answers_of(table("instruction", "completion", "fixed"), old).answering.answer == "fixed"


def test_prompts_keep_their_order_and_gain_no_column_but_by_name():
    old = answers_of(table("context", "question", "reply"), text=["question", "context"]).answering
    assert answers_of(table("context", "question", "response"), old).answering.text == old.text
    assert open_prompts(table("prompt", "context", "question"), old, Columns())[1].text == old.text
    old = answers_of(table("instruction", "response")).answering
    with pytest.raises(UserError, match="'context' could be part of the prompt"):
        answers_of(table("instruction", "context", "response"), old)


def test_a_classifier_may_learn_answers_from_a_table_with_its_labels_name():
    old = problem_of(table("text", "topic"))
    assert answer_column(table("instruction", "response", "topic"), Finetuning(), old) == "response"


def test_an_input_that_the_first_table_lacked_is_part_of_the_prompt(tmp_path):
    first = write(tmp_path / "a.jsonl", table("instruction", "output"))
    later = write(tmp_path / "b.jsonl", table("instruction", "input", "output"))

    def inputs(rows):
        return sum("the input of" in turns[0].text for turns in rows)

    both, named = answers_of([first, later]), answers_of([first, later], text=["instruction"])
    assert (inputs(both.train + both.dev), inputs(named.train + named.dev)) == (12, 0)
    assert inputs(read_answered(later, both.answering, Columns())) == 12
    assert inputs(turns for _, turns in read_prompts(*open_prompts(later, both.answering, Columns()))) == 12
    assert answers_of(later, both.answering).answering.text == ["instruction", "input"]


def test_a_later_table_of_answers_is_refused_for_unused_prose(tmp_path):
    first = write(tmp_path / "a.jsonl", table("question", "reply"))
    later = write(tmp_path / "b.jsonl", table("story", "question", "reply"))
    with pytest.raises(UserError, match="'story' could be part of the prompt"):
        answers_of([first, later])


def test_lines_are_prompts_whichever_column_held_them_in_training(tmp_path):
    train = write(tmp_path / "a.tsv", table("label", "reply", "question"))
    answering = answers_of(train, text=["3"], answer="2", header="no").answering
    lines = write(tmp_path / "b.txt", table("question"))
    assert open_prompts(lines, answering, Columns())[1].text == ["1"]
