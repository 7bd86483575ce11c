"""Folders that released commits really wrote. They hold weights, so they are written afresh from git."""

import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile

import numpy as np
import pytest

import npgpt
from helpers import ROOT, SMALL, assert_same_weights, gpt2_folder, interrupt, log_of, prose
from npgpt.cli import main

pytestmark = [
    pytest.mark.may_skip,
    pytest.mark.skipif(not shutil.which("git"), reason="git is not installed"),
]
FORMATS = {2: "89e1776", 3: "d4a7955"}  # a commit that wrote each format of run folder
KINDS = ["pretrain", "lstm", "finetune", "gpt2 pretrain", "gpt2 finetune"]
RUNS = [(2, kind) for kind in [*KINDS, "csv corpus", "odd labels"]]
RUNS += [(3, kind) for kind in [*KINDS, "end lines", "copies", "letters", "two texts"]]
MISREAD = (3, "misread")


@pytest.fixture(scope="module")
def written(tmp_path_factory, corpus_file, toy_sst2, pretrained):
    root = tmp_path_factory.mktemp("released")
    gpt2, text = str(gpt2_folder(root / "gpt2")), {"data": str(corpus_file), "steps": 9}
    task = {"task": "sst2", "data_dir": str(toy_sst2), "epochs": 2, "lr": 1e-3}
    lines = prose(12).replace(",", "").splitlines()
    (root / "ends.txt").write_text("\n<|endoftext|>\n".join(lines * 8), encoding="utf-8")
    rows = [f"{line},{'cat' in line}" for line in lines * 4]
    (root / "copies.csv").write_text("\n".join(["text,label", *rows]), encoding="utf-8")
    rows = [f"{line} {n},{['0', '1', 'NA'][n % 3]}" for n, line in enumerate(lines * 4)]
    (root / "odd.csv").write_text("\n".join(["text,label", *rows]), encoding="utf-8")
    rows = [f"{line} {n},cat {n},dog {n},{'AB'[n % 2]}" for n, line in enumerate(lines * 4)]
    (root / "letters.csv").write_text("\n".join(["question,A,B,answer", *rows]), encoding="utf-8")
    rows = [f"{line} {n},{line} again {n}" for n, line in enumerate(lines * 8)]
    (root / "two.csv").write_text("\n".join(["question,answer", *rows]), encoding="utf-8")
    half = ["\ufefftext,label", *(f"{line},{'cat' in line}" for line in lines * 2)]
    (root / "joined.csv").write_text("\n".join(half * 2), encoding="utf-8")
    own = {"model": str(pretrained), "lr": 1e-3, "batch_size": 8}
    runs = {
        "csv corpus": ("pretrain", SMALL | text | {"data": [str(corpus_file), str(root / "copies.csv")]}),
        "odd labels": ("finetune", own | {"train": str(root / "odd.csv")}),
        "end lines": ("pretrain", text | {"data": str(root / "ends.txt"), "init": gpt2, "batch_size": 4}),
        "copies": ("finetune", own | {"train": str(root / "copies.csv")}),
        "letters": ("finetune", own | {"train": str(root / "letters.csv")}),  # as two classes
        "two texts": ("pretrain", SMALL | text | {"data": str(root / "two.csv")}),  # the questions alone
        "misread": ("finetune", own | {"train": str(root / "joined.csv")}),  # the second header is a row
        "pretrain": ("pretrain", SMALL | text),
        "lstm": ("pretrain", SMALL | text | {"architecture": "lstm", "units": 8}),
        "finetune": ("finetune", task | {"model": str(pretrained)}),
        "gpt2 pretrain": ("pretrain", text | {"init": gpt2, "batch_size": 4}),
        "gpt2 finetune": ("finetune", task | {"model": gpt2}),
    }
    for number, commit in FORMATS.items():
        archive = subprocess.run(
            ["git", "archive", commit, "npgpt", "kernels"], cwd=ROOT, capture_output=True
        )
        if archive.returncode:
            pytest.skip(f"this copy's git history lacks {commit}")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(
                root / str(number), **{"filter": "data"} if hasattr(tarfile, "data_filter") else {}
            )
        names = [name for name in runs if (number, name) in (*RUNS, MISREAD)]
        chosen = json.dumps({f"{number} {name}": runs[name] for name in names})
        command = [sys.executable, ROOT / "tests/released/write_folders.py", chosen]
        subprocess.run(
            command, cwd=root, env=os.environ | {"PYTHONPATH": str(root / str(number))}, check=True
        )
    return root


@pytest.mark.parametrize(("number", "kind"), RUNS)
def test_a_released_run_opens_and_resumes_with_its_own_settings_and_progress(written, number, kind):
    folder = written / f"{number} {kind}"
    whole, stopped, logits = folder / "whole", folder / "stopped", np.load(folder / "logits.npy")
    manifest = json.loads((stopped / "run.json").read_text())
    assert manifest["format"] == number and (stopped / "checkpoint.safetensors").exists()
    np.testing.assert_allclose(npgpt.load(whole).logits([5, 3, 9, 4]), logits, atol=1e-4)

    command = getattr(npgpt, manifest["command"])
    interrupt(command, {"resume": True}, stopped, 8)  # so the folder is also read back in today's format
    resumed = command(out=stopped, resume=True)
    assert log_of(stopped)[:6] == log_of(whole)[:6]
    assert [row["lr"] for row in log_of(stopped)] == [row["lr"] for row in log_of(whole)]
    if manifest["command"] == "finetune":
        np.testing.assert_allclose(resumed.logits([5, 3, 9, 4]), logits, atol=1e-3)
        assert_same_weights(stopped, whole, atol=2e-3)
    else:  # the last three steps draw other spans
        assert resumed.result["valid_loss"] == pytest.approx(npgpt.load(whole).result["valid_loss"], abs=0.02)
        assert_same_weights(stopped, whole, atol=3 * max(row["lr"] for row in log_of(whole)))


def test_a_run_on_a_misread_table_is_left_for_its_own_release_to_finish(written):
    stopped = written / "3 misread/stopped"
    before = {file: file.read_bytes() for file in stopped.iterdir()}
    with pytest.raises(npgpt.UserError, match="finish with the earlier version"):
        npgpt.finetune(out=stopped, resume=True)
    assert {file: file.read_bytes() for file in before} == before


@pytest.mark.parametrize("number", FORMATS)
def test_a_released_finished_run_reports_and_can_be_made_longer(written, number, tmp_path):
    folder = shutil.copytree(written / f"{number} pretrain/whole", tmp_path / "run")
    assert main(["pretrain", "--resume", "--out", str(folder)]) == 0
    before = npgpt.load(folder).result
    after = npgpt.pretrain(out=folder, resume=True, steps=30).result
    assert (before["steps"], after["steps"]) == (9, 30) and after["valid_loss"] < before["valid_loss"]


@pytest.mark.parametrize("kind", ["pretrain", "gpt2 finetune"])
def test_a_released_pickle_opens(written, kind, tmp_path):
    folder = written / f"3 {kind}"
    model = pickle.loads((folder / "model.pickle").read_bytes())
    np.testing.assert_allclose(model.logits([5, 3, 9, 4]), np.load(folder / "logits.npy"), atol=1e-4)
    model.save(tmp_path)
    assert npgpt.load(tmp_path).generate("The", max_tokens=3) == model.generate("The", max_tokens=3)


def test_init_from_a_released_run_keeps_its_held_out_text_or_warns(written, corpus_file, tmp_path):
    before = npgpt.load(written / "3 pretrain/whole")
    same = npgpt.pretrain(corpus_file, init=before, steps=1, out=tmp_path / "same").result
    assert same["initial_valid_loss"] == pytest.approx(before.result["valid_loss"], abs=0.02)
    assert not any("seen" in warning for warning in same["warnings"])
    other = npgpt.pretrain(corpus_file, init=before, steps=1, context=8, out=tmp_path / "other").result
    assert "may have seen the held-out text" in other["warnings"][0]
