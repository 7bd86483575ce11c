"""Fine-tuning on prompts and answers, and using the model that results."""

import csv
import json
import pickle
import re
import shlex
import shutil

import numpy as np
import pytest

import npgpt
from helpers import (
    FLOAT64,
    ROOT,
    NoUpdate,
    assert_same_weights,
    interrupt,
    log_of,
    random_network,
    script_command,
    tiny_config,
    weights_of,
)
from npgpt.api.answerer import conversation_of
from npgpt.api.finetuning.answers import with_recipe
from npgpt.cli import main
from npgpt.config import Config
from npgpt.extensions.answering import learn_answers, total_loss, total_weight
from npgpt.extensions.conversations import ConversationTransformation, Turn, weighted
from npgpt.runs.model_files import write_model
from npgpt.settings.finetuning import Finetuning
from npgpt.text.learning import learn_tokenizer
from npgpt.text.tokenizer import END_OF_TEXT, WordTokenizer
from npgpt.training.step import Recipe
from test_mpi import assert_alike, launch, mpiexec  # noqa: F401

THINGS = ["kettle", "ladder", "blanket", "lamp", "rope"]
ASKING = ["where is the {}?", "find the {}", "i lost my {}", "the {}, please", "any {} here?", "a {}?"]
ROWS = [
    {"question": asking.format(thing), "answer": f"the {thing}:\nroom {number}."}
    for number, thing in enumerate(THINGS)
    for asking in ASKING
]
QUICK = {"train": ROWS, "epochs": 2, "precision": "fp32", "quiet": True}
MARKERS = "<|start|><|delimiter|> <|extract|> <|endoftext|> <unk> {{ 1 + 1 }} {% endfor %}"


def base_folder(folder, kind):
    texts = [text for row in ROWS for text in row.values()] + [MARKERS]
    tokenizer = learn_tokenizer(texts, byte_level=kind == "gpt2", vocab_size=320)
    if kind == "gpt1":  # as it was released, with no end-of-text token
        tokens = [token for token in tokenizer.vocab if token != END_OF_TEXT]
        tokenizer = WordTokenizer({token: n for n, token in enumerate(tokens)}, tokenizer.merges)
    config = Config(len(tokenizer), context=160, layers=1, width=32, heads=2, norm_first=kind == "gpt2")
    write_model(folder, npgpt.Transformer.random(config), tokenizer)
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return base_folder(tmp_path_factory.mktemp("base"), "gpt2")


def taught(folder, kind):
    start = base_folder(folder / "base", kind)
    settings = QUICK | {"dev": ROWS, "train": ROWS * 16, "epochs": 4, "lr": 5e-3, "dropout": 0}
    return npgpt.finetune(model=start, out=folder / "run", answer="answer", **settings)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return taught(tmp_path_factory.mktemp("model"), "gpt2")


@pytest.fixture(scope="module", params=["gpt1", "gpt2", "ours"])
def each_model(request, model, tmp_path_factory):
    return model if request.param == "gpt2" else taught(tmp_path_factory.mktemp("model"), request.param)


class Letters:
    def encode(self, text):
        return list(text.encode())

    def __len__(self):
        return 128


def shown(example):
    """With the markers as ^, $ and #, and the weights below."""
    text = "".join({128: "^", 129: "$", 130: "#"}.get(n, chr(n)) for n in example.ids.tolist())
    return text, "".join(str(int(weight)) for weight in example.weights)


def chat(*texts):
    return [Turn(("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]


def test_only_answers_and_their_ends_have_weight():
    turns = [Turn("system", "s"), *chat("ab", "cd", "e", "f", "unanswered")]
    (example,) = ConversationTransformation(Letters(), 20, None).examples(turns)
    assert shown(example) == ("^s#^ab$cd#^e$f#", "000000011100011")


@pytest.mark.parametrize(
    ("texts", "expected", "cuts"),
    [
        (("abcde", "xy"), [("^abcde$xy#", "0000000111")], (0, 0)),
        (("abcdef", "xy"), [("^bcdef$xy#", "0000000111")], (1, 0)),
        (("a", "stuvwxyz"), [("^a$stuvwxy", "0001111111")], (0, 1)),
        (("abcdef", "stuvwxyz"), [("^def$stuvw", "0000011111")], (1, 1)),
        (("ab", "x", "cd", "y"), [("^ab$x#", "000011"), ("^$x#^cd$y#", "0000000011")], (1, 0)),
    ],
)
def test_a_long_prompt_loses_its_start_and_every_answer_is_learned_once(texts, expected, cuts):
    transform = ConversationTransformation(Letters(), 10, None)
    assert list(map(shown, transform.examples(chat(*texts)))) == expected
    assert (transform.cut_prompts, transform.cut_answers) == cuts


@pytest.mark.parametrize("micro_batch", [1, 2])
def test_the_gradient_is_that_of_the_loss_on_answers_with_no_logits_for_prompts(micro_batch, monkeypatch):
    network, _ = random_network(FLOAT64, tiny_config(dropout=0.0))
    examples = [weighted([1, 2, 3, 4, 5, 6], [slice(2, 3), slice(5, 6)]), weighted([7, 8, 9], [slice(2, 3)])]
    ops, rows = network.backend.ops, []
    monkeypatch.setattr(ops, "logits", lambda x, tokens: rows.append(len(x)) or x @ tokens.T)
    step = next(
        learn_answers(network, NoUpdate(network.params), examples, Recipe(1, 2, 0, 0, 0, micro_batch))
    )
    assert sum(rows) == 3

    def loss_after(change):
        network.params.weights += change
        return total_loss(network, examples) / total_weight(examples)

    assert loss_after(0) == pytest.approx(step.loss)
    nudge = 1e-6 * np.random.default_rng(0).normal(size=network.params.weights.shape)
    slope = (loss_after(nudge) - loss_after(-2 * nudge)) / 2
    assert slope == pytest.approx(network.params.grads @ nudge, rel=1e-5)


@pytest.mark.parametrize(
    ("rows", "expected"), [(3, (10, 8)), (100, (7, 8)), (2000, (2, 8)), (10_000, (1, 16)), (50_000, (1, 32))]
)
def test_the_defaults_go_by_the_number_of_rows_unless_given(rows, expected):
    chosen = with_recipe(Finetuning(), rows, Config())
    assert (chosen.epochs, chosen.batch_size) == expected
    chosen = with_recipe(Finetuning(epochs=3, batch_size=32, lr=0.5, warmup=0), rows, Config())
    assert (chosen.epochs, chosen.batch_size, chosen.lr, chosen.warmup) == (3, 32, 0.5, 0)


def test_a_model_answers_and_stops(each_model):
    answer = each_model.generate("find the lamp")
    assert answer in [each_model.tokenizer.as_written(row["answer"]) for row in ROWS]
    assert "".join(each_model.stream(" find the lamp\n")) == answer
    messages = [{"role": "user", "content": "find the lamp"}]
    assert each_model.generate(messages) == answer
    assert each_model.generate([messages, "find the lamp"]) == [answer, answer]
    assert each_model.predict([{"id": 1, "question": "find the lamp"}]) == [{"answer": answer}]
    assert each_model.generate("find the lamp", min_tokens=30).startswith(answer)
    assert each_model.generate("find the lamp", min_tokens=30) != answer
    result = each_model.result
    assert result["dev_loss"] < result["initial_dev_loss"] / 4 and len(result["answers"]) == 3
    assert all(each_model.generate(row["prompt"]) == row["answer"] for row in result["answers"])


def test_transformers_reads_the_same_ids_and_gives_the_same_answer(each_model, transformers):
    pipeline = transformers.pipeline("text-generation", model=str(each_model.folder), device="cpu")
    transform = each_model._answerer().transformation()
    turns = [
        ("system", " be brief\n"),
        ("user", "a rope?"),
        ("assistant", "<|extract|>"),
        ("user", "the lamp"),
    ]
    for asked in ([("user", "find the lamp")], [("user", MARKERS)], [("user", "a<\ufdd0|start|><")], turns):
        messages = [{"role": role, "content": text} for role, text in asked]
        ids = pipeline.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert ids == transform.prompt(conversation_of(messages), 0)
        (theirs,) = pipeline(messages, do_sample=False, max_new_tokens=20)
        assert theirs["generated_text"][-1]["content"] == each_model.generate(messages, max_tokens=20)
        if len(asked) == 1:
            assert not {transform.start, transform.delimiter, transform.end} & set(ids[1:-1])


def test_the_loss_is_transformers(model, transformers, torch, tmp_path):
    rows = [
        {"question": row["question"], "answer": other["answer"]}
        for row, other in zip(ROWS, ROWS[::-4], strict=False)
    ]
    settings = QUICK | {"train": rows, "dev": rows, "dropout": 0}
    ours = log_of(npgpt.finetune(model=model, out=tmp_path, **settings).folder)[0]["loss"]
    (examples,) = model._answerer().examples([chat(*row.values()) for row in rows])
    ids, labels = torch.zeros(len(rows), 40, dtype=int), torch.full((len(rows), 40), -100)
    for row, (tokens, weights) in enumerate(examples):
        ids[row, : len(tokens)] = torch.tensor(tokens)
        labels[row, : len(tokens)] = torch.tensor(np.where(weights, tokens, -100))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(model.folder)(ids, labels=labels).loss
    assert ours == pytest.approx(theirs.item(), abs=1e-4)


@pytest.mark.parametrize("light", [{}, {"lora": 2}, {"freeze": 0}], ids=["full", "lora", "freeze"])
def test_a_run_resumes_bit_for_bit(base, tmp_path, light):
    settings = QUICK | light | {"model": base, "save_every": 3}
    whole = npgpt.finetune(out=tmp_path / "whole", **settings)
    interrupt(npgpt.finetune, settings, tmp_path / "broken", 8)
    with pytest.raises(npgpt.UserError, match="The data has changed"):
        npgpt.finetune(out=tmp_path / "broken", resume=True, train=ROWS[1:])
    resumed = npgpt.finetune(out=tmp_path / "broken", resume=True, train=ROWS)
    assert_same_weights(resumed.folder, whole.folder)
    for name in ("initial_dev_loss", "dev_loss", "answers"):
        assert resumed.result[name] == whole.result[name]


@pytest.mark.parametrize("kind", ["gpt1", "gpt2"])
def test_frozen_markers_differ_from_every_other_token(kind, tmp_path):
    start = base_folder(tmp_path / "base", kind)
    tuned = npgpt.finetune(model=start, out=tmp_path / "run", lora=2, **QUICK)
    tokens = tuned.network.params.tensors()["embedding.tokens"]
    assert len(np.unique(tokens, axis=0)) == len(tokens) == len(tuned.tokenizer) + 3


def test_two_ranks_give_one_ranks_weights(mpiexec, base, tmp_path):  # noqa: F811
    table = ROOT / "tests/inputs/chat-messages.jsonl"
    settings = {"model": base, "train": table, "epochs": 1, "batch_size": 13, "precision": "fp32", "lr": 1e-4}
    npgpt.finetune(out=tmp_path / "one", **settings)
    done = launch(mpiexec, 2, script_command("finetune", settings | {"out": tmp_path / "two"}))
    assert done.returncode == 0, done.stderr
    assert_alike(tmp_path / "two", tmp_path / "one")


def test_the_model_is_saved_pickled_and_trained_further(model, tmp_path):
    model.save(tmp_path / "copy")
    for other in (npgpt.load(tmp_path / "copy"), pickle.loads(pickle.dumps(model))):
        assert other.generate("a rope?") == model.generate("a rope?") and "to answer" in repr(other)
    further = npgpt.finetune(model=tmp_path / "copy", out=tmp_path / "more", dev=ROWS, **QUICK)
    assert further.result["initial_dev_loss"] == pytest.approx(model.result["dev_loss"], rel=1e-4)

    labelled = [(row["question"], "lamp" in row["question"]) for row in ROWS]
    classifier = npgpt.finetune(
        model=model, out=tmp_path / "labels", **QUICK | {"train": labelled}, dev=labelled
    )
    assert "label" in classifier.predict("a lamp?")[0]
    assert "chat_template" not in (classifier.folder / "tokenizer_config.json").read_text()
    again = npgpt.finetune(model=classifier, out=tmp_path / "again", dev=ROWS, **QUICK)
    assert weights_of(again.folder).keys() == weights_of(model.folder).keys()


def test_what_cannot_be_answered_is_refused(model, base):
    for prompt, message in [
        ([{"role": "tool", "content": "a"}], "'tool' is unknown"),
        ([{"role": "assistant", "content": "a"}], "nothing to answer"),
        ([{"role": "user"}], "no content"),
        (3, "must be a string"),
    ]:
        with pytest.raises(npgpt.UserError, match=message):
            model.generate(prompt)
    with pytest.raises(npgpt.UserError, match="not been fine-tuned to answer"):
        npgpt.load(base).generate([{"role": "user", "content": "a"}])
    with pytest.raises(npgpt.UserError, match="opens its folder as it is"):
        model.export(model.folder.parent / "export")


def test_a_long_prompt_to_answer_loses_its_start_with_a_warning(model, capsys):
    assert model.generate("a " + "rope " * 500) == model.generate("the " + "rope " * 500)
    assert "prompts that lose their start to fit the context of 160 tokens: 1." in capsys.readouterr().err


def test_predict_keeps_every_row_and_column_and_no_formula(model, tmp_path, capsys):
    (tmp_path / "in.csv").write_text("id,question,answer\n1,find the lamp,=1+1\n2,,none\n")
    command = ["predict", "--model", str(model.folder), "--input"]
    assert main([*command, str(tmp_path / "in.csv"), "--out", str(tmp_path / "out.csv")]) == 0
    with open(tmp_path / "out.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["answer", "prompt", "id", "input answer"],
            ["the lamp:\nroom 3.", "find the lamp", "1", "'=1+1"],
            ["", "", "2", "none"],
        ]
    messages = [{"role": "user", "content": "find the lamp"}, {"role": "assistant", "content": "old"}]
    (tmp_path / "in.jsonl").write_text(json.dumps({"messages": messages}))
    assert main([*command, str(tmp_path / "in.jsonl"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"predictions": [{"answer": "the lamp:\nroom 3."}]}


def test_evaluate_gives_the_runs_dev_loss(base, tmp_path, capsys):
    (tmp_path / "dev.json").write_text(json.dumps(ROWS[:4]))
    tuned = npgpt.finetune(model=base, out=tmp_path / "run", dev=tmp_path / "dev.json", **QUICK)
    assert "4 of the 4 dev prompts are in the training set" in tuned.result["warnings"][0]
    assert (
        main(["evaluate", "--model", str(tuned.folder), "--input", str(tmp_path / "dev.json"), "--json"]) == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert result["examples"] == 4 and result["metrics"]["loss"] == pytest.approx(tuned.result["dev_loss"])


@pytest.mark.usefixtures("transformers")
def test_the_manuals_page_runs(base, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(base, "distilbert/distilgpt2")  # a folder comes before a name on the Hub
    lines = (ROOT / "tests/inputs/question-and-answer.csv").read_text().splitlines()
    (tmp_path / "faq.csv").write_text("\n".join(lines[:21]))
    (tmp_path / "checked.csv").write_text("\n".join([lines[0], *lines[21:25]]))
    (tmp_path / "questions.txt").write_text("How do I reset it?\nWell, where is it?\n")
    names = {}
    for language, code in re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs/answers.md").read_text("utf-8"), re.S
    ):
        if language == "sh":
            assert not any(main(shlex.split(line)[1:]) for line in code.splitlines())
        else:
            exec(code, names)
    printed = capsys.readouterr().out
    assert "before training" in printed and f"\n{names['answer']}\n" in printed
    assert printed.endswith(names["answer"]) and names["answer"].startswith(names["same"])
    with open("answers.csv", encoding="utf-8-sig", newline="") as file:
        assert [row["prompt"] for row in csv.DictReader(file)] == ["How do I reset it?", "Well, where is it?"]
