"""Table 5 and Figure 2, on models small enough to train in a moment."""

import json
from pathlib import Path

import pytest

from helpers import SMALL, before_update, flags
from npgpt.cli import main
from npgpt.experiments.results import is_partial
from npgpt.runs.folder import stored_settings
from npgpt.settings.presets import LSTM_UNITS, PRESETS, VOCABULARIES

pytestmark = pytest.mark.usefixtures("rendered_plots")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_models(corpus_file, toy_sst2, monkeypatch):
    sizes = {name: value for name, value in SMALL.items() if name in PRESETS["tiny"]}
    monkeypatch.setitem(PRESETS, "tiny", PRESETS["tiny"] | sizes)
    monkeypatch.setitem(VOCABULARIES, "tiny", {"vocab_size": 128})
    monkeypatch.setitem(LSTM_UNITS, "tiny", 16)
    monkeypatch.setattr("npgpt.experiments.jobs.SNAPSHOTS", 2)
    return {
        "preset": "tiny",
        "data": corpus_file,
        "steps": 6,
        "data_dir": toy_sst2,
        "tasks": "sst2",
        "epochs": 1,
    }


def status_of(name, settings, *words):
    return main(["experiments", name, *flags(settings), *words, "--precision", "fp32"])


def experiment(capsys, name, settings, *words):
    assert status_of(name, settings, *words, "--json") == 0
    out, err = capsys.readouterr()
    rows = json.loads(out)["rows"]
    assert json.loads(Path(f"runs/results/{name}.json").read_text())["rows"] == rows
    assert Path(f"runs/results/{name}.png").stat().st_size > 5000
    return rows, err


def test_ablations_state_their_cost_resume_and_change_one_thing_each(own_models, capsys):
    def press_ctrl_c(_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        before_update(patch, 5, press_ctrl_c)
        assert status_of("ablations", own_models) == 130
    notes = capsys.readouterr().err
    assert 0 < notes.index("4 of 4 runs") < notes.index("Training")
    rows, _ = experiment(capsys, "ablations", own_models)
    assert [row["variant"] for row in rows] == ["Full", "No pre-training", "No auxiliary loss", "LSTM"]
    runs = {path.parent.name: stored_settings(path) for path in Path("runs/results/ablations").glob("*/*")}
    changed = {name: [key for key in run if run[key] != runs["full"][key]] for name, run in runs.items()}
    assert changed == {
        "full": [],
        "no-pre-training": ["transfer_layers"],
        "no-auxiliary-loss": ["lm_weight"],
        "lstm": ["model"],
    }
    again, notes = experiment(capsys, "ablations", own_models)
    assert again == rows and "0 of 4 runs" in notes and "Training" not in notes


def test_layers_over_two_seeds(pretrained, toy_sst2, capsys):
    settings = {"model": pretrained, "data_dir": toy_sst2, "tasks": "sst2", "epochs": 1, "max_train": 32}
    rows, _ = experiment(capsys, "layers", settings, "--seeds", "0", "1", "--transfer-layers", "2", "0")
    assert [(row["layers"], len(row["dev"])) for row in rows] == [(0, 2), (2, 2)]
    assert stored_settings(Path("runs/results/layers/0-kept/sst2-seed-1"))["transfer_layers"] == 0
    assert " ± " in Path("runs/results/layers.md").read_text("utf-8")


def test_zero_shot_follows_the_snapshots(own_models, capsys):
    rows, _ = experiment(capsys, "zero-shot", own_models)
    assert [(row["variant"], row["step"]) for row in rows] == [
        (name, n) for name in ("Transformer", "LSTM") for n in (3, 6)
    ]
    given = {
        "model": "runs/results/pretrained/transformer-seed-0",
        "data_dir": own_models["data_dir"],
        "tasks": "sst2",
    }
    again, notes = experiment(capsys, "zero-shot", given)
    assert again == rows[:2] and "0 of 2 runs" in notes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("zero-shot --tasks rte", "rules only for"),
        ("layers --transfer-layers 3", "the model has 2"),
        ("ablations --lstm {model}", "is not one"),
        ("ablations --steps 5", "needs a --preset"),
    ],
)
def test_a_mistake(arguments, message, pretrained, capsys):
    assert main(["experiments", *arguments.format(model=pretrained).split(), "--model", str(pretrained)]) == 2
    assert message in capsys.readouterr().err


def test_runs_of_other_settings_are_refused_before_anything_trains(pretrained, own_models, capsys):
    given = {name: own_models[name] for name in ("data_dir", "tasks", "epochs")} | {"transfer_layers": 0}
    experiment(capsys, "layers", given | {"model": pretrained, "lr": 0.01})
    for settings, message in [({"model": pretrained}, "--lr 0.01"), (own_models | {"lr": 0.01}, "--model")]:
        assert status_of("layers", given | settings) == 2
        notes = capsys.readouterr().err
        assert f"was run with {message}" in notes and "Training" not in notes


def test_the_special_tokens_start_reaches_the_runs_and_is_never_mixed(pretrained, toy_sst2, capsys):
    given = {"model": pretrained, "data_dir": toy_sst2, "tasks": "sst2", "epochs": 1, "max_train": 32}
    experiment(capsys, "results", given | {"special_tokens": "noise"})
    assert stored_settings(Path("runs/results/sst2-seed-0"))["special_tokens"] == "noise"
    assert status_of("results", given | {"special_tokens": "mean"}) == 2
    assert "was run with --special-tokens noise" in capsys.readouterr().err
    rows, _ = experiment(capsys, "results", given | {"seeds": 1})
    assert [row["seeds"] for row in rows] == [[0], [1]]
    table = Path("runs/results/results.md").read_text("utf-8")
    assert "noise start" in table and "line-break start" in table

    experiment(capsys, "layers", given | {"transfer_layers": 0, "special_tokens": "noise"})
    assert status_of("layers", given | {"transfer_layers": 0}) == 2
    assert "was run with --special-tokens noise" in capsys.readouterr().err


def test_an_lstm_gets_the_tokens_of_a_given_model_and_equal_seeds_count_once(pretrained, own_models, capsys):
    settings = {name: own_models[name] for name in ("data_dir", "tasks", "preset")} | {"model": pretrained}
    rows, _ = experiment(capsys, "zero-shot", settings, "--seeds", "0", "1")
    assert [(row["variant"], len(row["dev"])) for row in rows] == [
        ("Transformer", 1),
        ("LSTM", 2),
        ("LSTM", 2),
    ]
    ours, theirs = (
        json.loads(Path(run, "run.json").read_text())
        for run in ("runs/results/pretrained/lstm-seed-0", pretrained)
    )
    assert (ours["data"], ours["settings"]["steps"]) == (theirs["data"], 60)


def test_results_does_the_tasks_before_one_that_is_missing(pretrained, toy_sst2, cache, capsys):
    settings = {"model": pretrained, "data_dir": toy_sst2, "epochs": 1}
    assert status_of("results", settings, "--tasks", "sst2", "storycloze") == 2
    assert "registration" in capsys.readouterr().err
    assert "SST-2" in Path("runs/results/results.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("changes", "partial"),
    [
        ({}, False),
        ({"max_train": 5000, "max_dev": 5000}, False),
        ({"max_dev": 500, "test_examples": 500}, True),  # only the test set is larger than that
        ({"max_train": 100, "train_examples": 100}, True),
        ({"epochs": 1}, True),
    ],
)
def test_a_run_is_partial_if_a_flag_cut_it_short(changes, partial):
    whole = {"epochs": 3, "train_examples": 1497, "dev_examples": 374, "test_examples": 1871}
    assert is_partial(whole | changes) == partial
