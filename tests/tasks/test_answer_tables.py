"""Reading prompts, answers and conversations."""

import csv
import json

import pytest

from helpers import ROOT, words_of
from npgpt import UserError
from npgpt.api.datasets import in_memory, read_answers
from npgpt.cli import build_parser
from npgpt.corpora.source import Source
from npgpt.settings.finetuning import Finetuning
from npgpt.settings.options import parse
from npgpt.tables.messages import are_messages

INPUTS = ROOT / "tests/inputs"
PAIRS = [(f"What is in box {n}?", f"Box {n} holds a key.") for n in range(20)]


def read(train, **settings):
    lists = in_memory({"train": train})
    return read_answers(
        Finetuning(**parse(Finetuning, settings | ({} if lists else {"train": train}))), lists
    )


def all_of(data):
    return sorted([tuple(turn) for turn in turns] for turns in data.train + data.dev)


def message(role, text):
    return {"role": role, "content": text}


def write(path, rows):
    with open(path, "w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            cells = ([json.dumps(x) if isinstance(x, list) else x for x in row.values()] for row in rows)
            csv.writer(file, delimiter=";").writerows([[name.title() for name in rows[0]], *cells])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


SHAPES = {
    "completion": lambda q, a: {"prompt": q, "completion": f" {a}\n"},
    "alpaca": lambda q, a: {"instruction": q, "input": "", "output": a},
    "question": lambda q, a: {"answer": a, "id": q[-3:], "question": q},
    "messages": lambda q, a: {"messages": [message("user", q), message("Assistant", a)]},
    "parts": lambda q, a: {"messages": [message("user", [{"type": "text", "text": q}]), message("gpt", a)]},
    "sharegpt": lambda q, a: {"conversations": [{"from": "human", "value": q}, {"from": "gpt", "value": a}]},
    "lists": lambda q, a: {"prompt": [message("user", q)], "completion": [message("assistant", a)]},
}


@pytest.mark.parametrize("container", ["list", "frame", "a.jsonl", "a.csv"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_usual_formats_need_no_flags(shape, container, tmp_path):
    rows = [SHAPES[shape](*pair) for pair in PAIRS]
    if container == "frame":
        rows = pytest.importorskip("pandas").DataFrame(rows)
    elif container != "list":
        rows = write(tmp_path / container, rows)
    assert all_of(read(rows)) == sorted([("user", q), ("assistant", a)] for q, a in PAIRS)


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("prompt-and-reply.jsonl", {"text": "question", "answer": "answer"}, 30),
        ("question-and-answer.csv", {}, 500),
        ("question-and-answer.csv", {"text": "question"}, 500),
        ("question-and-answer.csv", {"answer": 2}, 500),
        ("chat-messages.jsonl", {}, 30),
    ],
)
def test_every_row_is_read(name, settings, count):
    assert len(all_of(read(INPUTS / name, **settings))) == count


@pytest.mark.parametrize("field", [None, "messages", "messages.content"])
def test_a_conversation_is_a_document_to_pre_train_on(field):
    path = INPUTS / "chat-messages.jsonl"
    rows = [json.loads(line)["messages"] for line in path.read_text().splitlines()]
    documents = list(Source([str(path)], field=field).table_documents(path))
    assert documents == ["\n".join(turn["content"] for turn in turns) for turns in rows]


def test_a_system_column_and_the_parts_of_a_prompt():
    rows = [{"output": a, "input": "Look.", "instruction": q, "system": "Be brief."} for q, a in PAIRS]
    q, a = PAIRS[0]
    assert all_of(read(rows))[0] == [("system", "Be brief."), ("user", f"{q}\n\nLook."), ("assistant", a)]


@pytest.mark.parametrize(
    "row",
    [
        lambda n, q, a: {"question": q, "answer": ("yes", "no")[n % 2]},
        lambda n, q, a: {"question": q, "answer": n / 2},
        lambda n, q, a: {"question": q, "answer": a, "label": n % 2},
        lambda n, q, a: {"question": q, "answer": a, "score": n},
        lambda n, q, a: {"question": q, "option1": a, "option2": q, "answer": a},
        lambda n, q, a: {"question": q, "first": a, "second": q, "answer": (a, q)[n % 2]},
    ],
)
def test_a_table_of_labels_is_not_taken_for_answers(row):
    assert read([row(n, *pair) for n, pair in enumerate(PAIRS)]) is None


def test_what_the_user_names_wins():
    assert read(INPUTS / "question-and-answer.csv", label="answer") is None
    rows = [{"question": q, "answer": "yes"} for q, _ in PAIRS]
    assert len(all_of(read(rows, answer="answer"))) == 20
    with pytest.raises(UserError, match="--class-weights is for labels"):
        read(rows, answer="answer", class_weights="balanced")
    with pytest.raises(UserError, match="cannot be used twice"):
        read(rows, answer="answer", text="Answer")


def test_a_guess_that_leaves_text_out_gives_commands_that_work(tmp_path):
    rows = [{"story": f"Once there was {'a ' * len(q)}box", "question": q, "answer": a} for q, a in PAIRS]
    with pytest.raises(UserError, match="'story' could be part of the prompt") as refusal:
        read(write(tmp_path / "a.jsonl", rows))
    for line, start in zip(str(refusal.value).splitlines()[2::2], ("Once", "What"), strict=True):
        flags = vars(build_parser().parse_args(words_of(line)[1:]))
        data = read(flags["train"], text=flags["text"], answer=flags["answer"])
        assert data.train[0][0].text.startswith(start)


@pytest.mark.parametrize(
    ("shape", "bad", "problem"),
    [
        (
            "messages",
            {"messages": [message("user", "a"), message("tool", "b")]},
            "the role 'tool' is unknown",
        ),
        ("messages", {"messages": [message("user", "a")]}, "there is no answer"),
        ("messages", {"messages": []}, "there is no answer"),
        ("messages", {"messages": [message("user", [{"image": "a"}])]}, "the user's message has no content"),
        ("completion", {"prompt": "a", "completion": " "}, "there is no answer"),
        ("completion", {"prompt": "a"}, "there is no answer"),
    ],
)
def test_a_bad_row_is_named_by_its_line(shape, bad, problem, tmp_path):
    rows = [SHAPES[shape](*pair) for pair in PAIRS]
    with pytest.raises(UserError, match=f"a.jsonl, line 3: {problem}"):
        read(write(tmp_path / "a.jsonl", [*rows[:2], bad, *rows[2:]]))


def test_rows_with_the_same_prompt_stay_on_one_side():
    data = read([{"prompt": case(q), "completion": case(a)} for q, a in PAIRS for case in (str, str.upper)])
    train, dev = ({turns[0].text.lower() for turns in part} for part in (data.train, data.dev))
    assert len(data.dev) == 4 and not train & dev


def test_a_last_turn_with_no_answer_is_a_warning(capsys):
    read(
        [
            {"messages": [message("user", q), message("assistant", a), message("user", "Thanks")]}
            for q, a in PAIRS
        ]
    )
    assert "last turn has no answer, and is not used: 20" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_file_of_bare_lists_of_messages_holds_conversations(tmp_path, name):
    chats = [SHAPES["parts"](*pair)["messages"] for pair in PAIRS]
    path = tmp_path / name
    path.write_text(json.dumps(chats) if name == "a.json" else "\n".join(map(json.dumps, chats)))
    assert all_of(read(path)) == sorted([("user", q), ("assistant", a)] for q, a in PAIRS)
    assert list(Source([str(path)]).table_documents(path)) == list(map("\n".join, PAIRS))


def test_a_record_with_a_role_is_no_message():
    assert not are_messages([{"role": "engineer", "question": "Where is the key?"}])
    assert not are_messages([{"from": "Ann", "text": "Hello."}])


def test_a_turn_with_an_image_is_not_dropped_from_a_corpus():
    chat = [message("user", [{"type": "image_url", "image_url": "a.png"}]), message("assistant", "A cat.")]
    with pytest.raises(UserError, match="item 1: the text must be a string"):
        Source(None, texts=[chat])


def test_a_models_own_answers_are_not_taken_for_the_true_ones():
    rows = [{"answer": f"It may be {n}.", "prompt": q, "input answer": a} for n, (q, a) in enumerate(PAIRS)]
    with pytest.raises(UserError, match="'answer' looks like a model's"):
        read(rows)
    assert all_of(read(rows, answer="input answer", text="prompt")) == all_of(read(PAIRS, answer=2))
