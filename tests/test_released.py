"""Folders that released commits really wrote. They hold weights, so they are written afresh from git."""

import io
import json
import os
import subprocess
import sys
import tarfile

import numpy as np
import pytest

import npgpt
from helpers import ROOT, SMALL, assert_same_weights, gpt2_folder

pytestmark = pytest.mark.may_skip
FORMATS = {1: "42a0914^", 2: "89e1776"}  # a commit that wrote each format of run folder
RUNS = {"old pretrain": 1, "pretrain": 2, "lstm": 2, "finetune": 2, "gpt2 pretrain": 2, "gpt2 finetune": 2}


@pytest.fixture(scope="module")
def written(tmp_path_factory, corpus_file, toy_sst2, pretrained):
    root = tmp_path_factory.mktemp("released")
    gpt2, text = str(gpt2_folder(root / "gpt2")), {"data": str(corpus_file), "steps": 9}
    task = {"task": "sst2", "data_dir": str(toy_sst2), "epochs": 2, "lr": 1e-3}
    runs = {
        "old pretrain": ("pretrain", SMALL | text),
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
        chosen = json.dumps({name: run for name, run in runs.items() if RUNS[name] == number})
        command = [sys.executable, ROOT / "tests/released/write_folders.py", chosen]
        subprocess.run(
            command, cwd=root, env=os.environ | {"PYTHONPATH": str(root / str(number))}, check=True
        )
    return root


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_opens_and_resumes_as_it_would_have(written, name):
    whole, stopped = written / name / "whole", written / name / "stopped"
    manifest = json.loads((stopped / "run.json").read_text())
    assert manifest["format"] == RUNS[name] and (stopped / "checkpoint.safetensors").exists()
    np.testing.assert_allclose(
        npgpt.load(whole).logits([5, 3, 9, 4]), np.load(written / name / "logits.npy"), atol=1e-4
    )
    resumed = getattr(npgpt, manifest["command"])(out=stopped, resume=True)
    np.testing.assert_allclose(
        resumed.logits([5, 3, 9, 4]), np.load(written / name / "logits.npy"), atol=1e-3
    )
    assert_same_weights(stopped, whole, atol=2e-3)
