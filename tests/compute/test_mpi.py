"""Several ranks under a real `mpiexec`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import npgpt
from helpers import ROOT, SMALL, assert_same_weights, flags, log_of, prose, script_command, wait_for_steps
from npgpt.cli import main
from npgpt.compute.mpi import MpiRanks, launched_size
from npgpt.runs.storage import TensorFile


@pytest.fixture(scope="module")
def mpiexec():
    pytest.importorskip("mpi4py", reason="mpi4py is not installed")
    found = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return found or pytest.skip("there is no mpiexec")


def launch(mpiexec, ranks, command):
    return subprocess.run([mpiexec, "-n", str(ranks), *command], capture_output=True, text=True, timeout=200)


def assert_alike(folder, other):
    assert_same_weights(folder, other, atol=3e-5)
    for name in ("step", "tokens", "loss", "grad_norm", "valid_loss", "accuracy"):
        ours, theirs = ([row[name] for row in log_of(each) if name in row] for each in (folder, other))
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("name", ["pretrain", "finetune"])
def test_ranks_give_one_ranks_weights(mpiexec, name, ranks, corpus_file, pretrained, toy_sst2, tmp_path):
    settings = SMALL | {"data": corpus_file, "steps": 8, "batch_size": 7}
    if name == "finetune":  # the last batch has one example, so some ranks get none
        settings = {
            "task": "sst2",
            "model": pretrained,
            "data_dir": toy_sst2,
            "batch_size": 7,
            "max_train": 22,
            "lr": 1e-4,
        }
    settings["precision"] = "fp32"  # in bf16, a last bit's difference can round an operand the other way
    getattr(npgpt, name)(out=tmp_path / "one", **settings)
    done = launch(mpiexec, ranks, [*script_command(name, settings | {"out": tmp_path / "many"}), "--json"])
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == json.loads((tmp_path / "many/result.json").read_text())
    assert done.stderr.count("Recipe") == 1 and f"in each of {ranks} ranks" in done.stderr
    assert_alike(tmp_path / "many", tmp_path / "one")


def test_ranks_read_more_of_a_corpus_as_one_does(mpiexec, corpus_file, tmp_path):
    first = npgpt.pretrain(corpus_file, max_characters=1000, steps=1, out=tmp_path / "first", **SMALL)
    settings = {"data": corpus_file, "init": first.folder, "steps": 6, "batch_size": 8, "precision": "fp32"}
    done = launch(mpiexec, 2, script_command("pretrain", settings | {"out": tmp_path / "many"}))
    assert done.returncode == 0 and done.stderr.count("Then the rest is read.") == 1, done.stderr
    assert_alike(tmp_path / "many", npgpt.pretrain(out=tmp_path / "one", **settings).folder)


def test_a_run_stopped_on_two_ranks_resumes_on_one(mpiexec, corpus_file, tmp_path):
    settings = SMALL | {
        "data": corpus_file,
        "steps": 150,
        "lr": 1e-4,
        "optimizer": "adam",
        "precision": "fp32",
    }
    out = tmp_path / "two"
    command = script_command("pretrain", settings | {"out": out, "save_every": 2})
    with subprocess.Popen([mpiexec, "-n", "2", *command], stderr=subprocess.PIPE, text=True) as process:
        wait_for_steps(process, out, 1)
        ranks = [
            child
            for child in psutil.Process(process.pid).children(recursive=True)
            if child.cmdline() == command
        ]
        ranks[-1].send_signal(signal.SIGTERM)  # one is enough
        assert "mpiexec -n 2" in process.communicate(timeout=60)[1]
    assert 1 < int(TensorFile(out / "checkpoint.safetensors").metadata["steps"]) < 150
    npgpt.pretrain(out=out, resume=True, save_every=1000)
    assert_alike(out, npgpt.pretrain(out=tmp_path / "one", **settings).folder)


def program(before, settings):
    """`pretrain`, after some other code."""
    paths = [str(ROOT / folder) for folder in ("", "kernels", "tests/kernels/cuda")]
    run = f"from npgpt.cli import main; sys.exit(main({['pretrain', *flags(settings)]}))"
    return [
        sys.executable,
        "-c",
        f"import sys; sys.path[:0] = {paths}\nfrom mpi4py import MPI\n{before}\n{run}",
    ]


def test_a_failing_rank_ends_the_job(mpiexec, corpus_file, tmp_path):
    fail = "from npgpt.optim import Adam\nif MPI.COMM_WORLD.rank == 1: Adam.update = lambda *_: 1 / 0"
    done = launch(
        mpiexec, 2, program(fail, SMALL | {"data": corpus_file, "out": tmp_path, "kernels": "reference"})
    )
    assert done.returncode != 0 and "ZeroDivisionError" in done.stderr


def test_a_mistake_is_said_once_and_leaves_nothing(mpiexec, tmp_path):
    done = launch(
        mpiexec,
        2,
        script_command("pretrain", {"data": "absent.txt", "out": tmp_path / "run", "kernels": "reference"}),
    )
    assert done.returncode == 2 and done.stderr.count("absent.txt") == 1 and not (tmp_path / "run").exists()


def test_nccl_is_called_rightly_on_the_stand_in(mpiexec, corpus_file, tmp_path):
    settings = SMALL | {"data": corpus_file, "steps": 3, "batch_size": 3, "kernels": "reference"}
    stand_in = "import stand_in; stand_in.install_with_nccl(MPI)"
    done = launch(mpiexec, 2, program(stand_in, settings | {"out": tmp_path / "two", "backend": "cupy"}))
    assert done.returncode == 0, done.stderr
    assert_alike(tmp_path / "two", npgpt.pretrain(out=tmp_path / "one", **settings).folder)


def test_ranks_that_share_the_only_card_are_refused_at_the_start(mpiexec, tmp_path):
    one_card = "import stand_in; sys.modules['cupy'] = stand_in.make_module()"
    done = launch(mpiexec, 2, program(one_card, {"out": tmp_path / "run", "backend": "cupy"}))
    assert done.returncode == 2 and done.stderr.count("Ranks 0 and 1 would share one GPU") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("neighbours", "usable", "expected"),
    [
        ([range(8)] * 4, 8, 2),
        ([range(4), range(4, 8)], 4, 4),
        ([range(8), range(8, 16)], 4, 2),
        ([range(2)] * 3, 2, 1),
    ],
    ids=["unbound", "bound", "bound under a quota", "more ranks than cores"],
)
def test_ranks_divide_the_cores(neighbours, usable, expected, monkeypatch):
    monkeypatch.setattr("npgpt.compute.mpi.available_cores", lambda: usable)
    ranks = MpiRanks.__new__(MpiRanks)
    ranks.allowed, ranks.neighbours = set(neighbours[0]), list(map(set, neighbours))
    assert ranks.cores() == expected


@pytest.mark.parametrize(
    ("variable", "terminal", "size"),
    [
        ("SLURM_STEP_NUM_TASKS", True, 1),
        ("PMI_SIZE", True, 1),
        ("SLURM_STEP_NUM_TASKS", False, 4),
        ("OMPI_COMM_WORLD_SIZE", True, 4),
    ],
    ids=["typed", "typed, with PMI", "srun from there", "mpiexec from there"],
)
def test_an_interactive_slurm_shell_is_no_launch(variable, terminal, size, monkeypatch):
    monkeypatch.setenv("SLURM_PTY_PORT", "1")
    monkeypatch.setenv(variable, "4")
    monkeypatch.setattr(os, "isatty", lambda _: terminal)
    assert launched_size() == size


def test_a_launch_without_mpi4py(monkeypatch, capsys):
    monkeypatch.setenv("PMI_SIZE", "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert main(["pretrain"]) == 2
    assert "4 ranks need mpi4py" in capsys.readouterr().err
    monkeypatch.setenv("NPGPT_MPI", "0")
    assert main(["pretrain", "--resume"]) == 2
    assert "needs --out" in capsys.readouterr().err


def test_ranks_that_see_other_data_are_refused(mpiexec, tmp_path):
    for rank in "01":
        (tmp_path / f"{rank}.txt").write_text(prose(200, seed=int(rank)), "utf-8")
    own_copy = f"""
import pathlib, npgpt.corpora.source
own = pathlib.Path({str(tmp_path)!r}, f"{{MPI.COMM_WORLD.rank}}.txt")
npgpt.corpora.source.list_files = lambda _: {{own: True}}
"""
    settings = SMALL | {"data": tmp_path, "out": tmp_path / "run", "kernels": "reference"}
    done = launch(mpiexec, 2, program(own_copy, settings))
    assert done.returncode == 2 and "do not see the same data" in done.stderr
