"""The day after a pre-training run: making it longer, going on with --init, and what it reports."""

import json
import math
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import npgpt
from helpers import FP32, SMALL, assert_same_weights, interrupt, log_of, prose
from npgpt import UserError
from npgpt.corpora.corpus import ShuffledSpans
from npgpt.runs.folder import stored_settings, write_manifest


@pytest.fixture
def finished(corpus_file, tmp_path):
    return npgpt.pretrain(corpus_file, steps=20, out=tmp_path / "run", precision="fp32", **SMALL).folder


@pytest.fixture
def drawn(monkeypatch):
    """The numbers of the spans that runs draw, each with the order that it is from."""
    numbers, draw = [], ShuffledSpans.__call__

    def noting(self, step, count):
        first = self.skip + step * count
        numbers.extend((self.seed, self.corpus.context, number) for number in range(first, first + count))
        return draw(self, step, count)

    monkeypatch.setattr(ShuffledSpans, "__call__", noting)
    return numbers


def test_more_steps_extend_a_finished_run_to_about_the_loss_of_an_unbroken_one(
    finished, corpus_file, tmp_path
):
    before = log_of(finished)
    longer = npgpt.pretrain(out=finished, resume=True, steps=120)
    unbroken = npgpt.pretrain(corpus_file, steps=120, out=tmp_path / "one", precision="fp32", **SMALL)
    log = log_of(finished)
    assert log[:20] == before and [row["step"] for row in log] == list(range(1, 121))
    assert log[20]["lr"] < max(row["lr"] for row in log[20:]) / 2
    assert longer.result["tokens"] == log[-1]["tokens"] == unbroken.result["tokens"]
    assert longer.result["valid_loss"] == pytest.approx(unbroken.result["valid_loss"], abs=0.05)
    assert npgpt.pretrain(out=finished, resume=True, steps=120).result == longer.result


@pytest.mark.parametrize("step", [21, 24, 35])
def test_an_extension_resumes_bit_for_bit(finished, tmp_path, step):
    broken, settings = shutil.copytree(finished, tmp_path / "broken"), {"resume": True, "steps": 40}
    npgpt.pretrain(out=finished, **settings)
    interrupt(npgpt.pretrain, settings | {"save_every": 10}, broken, step)
    npgpt.pretrain(out=broken, resume=True)
    assert_same_weights(broken, finished)
    assert log_of(broken) == log_of(finished)


def test_an_extension_that_is_killed_before_it_takes_the_result_away_goes_on(finished, monkeypatch):
    def write_and_die(*arguments):
        write_manifest(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("npgpt.runs.folder.write_manifest", write_and_die)
        npgpt.pretrain(out=finished, resume=True, steps=25)
    assert npgpt.pretrain(out=finished, resume=True).result["steps"] == 25


def test_a_checkpoint_that_cannot_be_removed_is_never_extended(corpus_file, tmp_path, monkeypatch):
    unlink, checkpoint = Path.unlink, tmp_path / "checkpoint.safetensors"

    def refuse(path, **options):
        if path == checkpoint:
            raise PermissionError("in use")
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", refuse)
        npgpt.pretrain(corpus_file, steps=5, save_every=2, out=tmp_path, **SMALL)
        assert list(tmp_path.glob("checkpoint*")) == [checkpoint]
        with pytest.raises(PermissionError):
            npgpt.pretrain(out=tmp_path, resume=True, steps=7)
    before = log_of(tmp_path)
    npgpt.pretrain(out=tmp_path, resume=True, steps=7)
    assert log_of(tmp_path)[:5] == before


def test_an_extension_that_is_refused_changes_nothing(corpus_file, tmp_path):
    text, out = shutil.copy(corpus_file, tmp_path), tmp_path / "run"
    npgpt.pretrain(text, steps=5, out=out, **SMALL)
    files = {path: path.read_bytes() for path in out.iterdir()}
    for mistake in ({"steps": 3}, {"epochs": 0.01}, {"minutes": 1e-9}):
        with pytest.raises(UserError, match="taken 5 steps"):
            npgpt.pretrain(out=out, resume=True, **mistake)
    with pytest.raises(UserError, match="--seed is"):
        npgpt.pretrain(out=out, resume=True, steps=9, seed=1)
    (tmp_path / "corpus.txt").write_text(prose(600, seed=1), encoding="utf-8")
    with pytest.raises(UserError, match="data has changed"):
        npgpt.pretrain(out=out, resume=True, steps=9)
    assert {path: path.read_bytes() for path in out.iterdir()} == files


def test_an_extension_works_out_its_defaults_again_and_keeps_what_was_given(corpus_file, tmp_path):
    settings = SMALL | {"data": corpus_file, "optimizer": "adam", "warmup": 1}
    npgpt.pretrain(steps=2, out=tmp_path / "run", **settings)
    first = stored_settings(tmp_path / "run")
    interrupt(npgpt.pretrain, {"resume": True, "steps": 900}, tmp_path / "run", 4)
    interrupt(npgpt.pretrain, settings | {"steps": 900}, tmp_path / "one", 1)
    longer = stored_settings(tmp_path / "run")
    assert longer == stored_settings(tmp_path / "one")
    assert (longer["warmup"], longer["dropout"]) == (1, 0.1) and longer["lr"] > first["lr"]


def test_a_mistyped_extension_can_be_given_another_total(finished):
    interrupt(npgpt.pretrain, {"resume": True, "steps": 3_000_000, "save_every": 2}, finished, 24)
    with pytest.raises(UserError, match="taken 22 steps"):
        npgpt.pretrain(out=finished, resume=True, steps=21)
    assert npgpt.pretrain(out=finished, resume=True, steps=30).result["steps"] == 30


def test_init_on_the_same_corpus_goes_on_to_new_spans(corpus_file, tmp_path, drawn):
    model = npgpt.pretrain(corpus_file, steps=4, keep_every=4, out=tmp_path / "first", **SMALL, **FP32)
    second = npgpt.pretrain(
        corpus_file, init=model.folder / "snapshots/step-4", steps=3, out=tmp_path / "second", **FP32
    )
    npgpt.pretrain(corpus_file, init=second, steps=2, batch_size=5, seed=7, out=tmp_path / "third")
    assert drawn == [(0, 16, number) for number in range(4 * 8 + 3 * 16 + 2 * 5)]
    assert second.result["initial_valid_loss"] == pytest.approx(model.result["valid_loss"], abs=1e-4)
    assert stored_settings(second.folder)["optimizer"] == "adam"


def test_init_from_a_model_with_no_record_does_not_replay_its_batches(
    pretrained, corpus_file, tmp_path, drawn
):
    npgpt.load(pretrained).save(tmp_path / "saved")
    npgpt.pretrain(corpus_file, init=tmp_path / "saved", steps=1, out=tmp_path / "next")
    assert drawn[0][0] != stored_settings(pretrained)["order"]


@pytest.mark.parametrize("broken", [False, True])
def test_when_the_held_out_loss_rises_the_best_weights_are_kept(tmp_path, capsys, broken):
    rng = random.Random(0)
    noise = " ".join(rng.choices(["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"], k=400))
    settings = (
        SMALL | FP32 | {"texts": [noise], "steps": 150, "eval_every": 15, "keep_every": 15, "dropout": 0}
    )
    if broken:
        interrupt(npgpt.pretrain, settings | {"save_every": 20}, tmp_path, 130)
    result = npgpt.pretrain(out=tmp_path, resume=broken, quiet=True, **settings).result
    losses = {row["step"]: row["valid_loss"] for row in log_of(tmp_path) if "valid_loss" in row}
    assert result["best_step"] == min(losses, key=losses.get) < 120
    assert result["valid_loss"] == losses[result["best_step"]] < losses[150] - 0.1
    assert_same_weights(tmp_path, tmp_path / f"snapshots/step-{result['best_step']}")
    assert f"weights of step {result['best_step']} are kept" in capsys.readouterr().err


def test_each_measurement_shows_a_sample(corpus_file, tmp_path, capsys):
    npgpt.pretrain(corpus_file, steps=40, eval_every=20, out=tmp_path, **SMALL, **FP32)
    lines = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Step ")]
    assert len(lines) == 2 and all(len(line.partition("]")[2].split()) > 3 for line in lines)


@pytest.mark.parametrize(("epochs", "dropout"), [(3.7, 0), (4.5, 0.1)])
def test_dropout_is_on_only_for_text_that_is_seen_often(tmp_path, epochs, dropout):
    npgpt.pretrain(texts=[prose(100)], epochs=epochs, out=tmp_path, **SMALL)
    assert stored_settings(tmp_path)["dropout"] == dropout
    assert json.loads((tmp_path / "config.json").read_text())["resid_pdrop"] == dropout


@pytest.mark.parametrize("byte_level", [False, True])
def test_bits_per_byte_are_the_loss_over_the_texts_own_bytes(corpus_file, tmp_path, byte_level):
    valid = tmp_path / "valid.txt"
    valid.write_bytes(prose(100, seed=2).encode())
    settings = SMALL | FP32 | {"byte_level": byte_level, "vocab_size": 300, "steps": 2}
    model = npgpt.pretrain(corpus_file, valid=valid, out=tmp_path / "run", **settings)
    nats = model.result["valid_loss"] * len(model.tokenizer.encode(valid.read_text("utf-8")))
    expected = nats / math.log(2) / len(valid.read_bytes())
    np.testing.assert_allclose(model.result["bits_per_byte"], expected, rtol=0.01)
