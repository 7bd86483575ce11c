"""The scripts that set up `.venv` and run in it. pip itself is tested in test_packaging.py."""

import importlib
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from helpers import ROOT
from npgpt.cli import build_parser


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "my checkout/scripts")
    shutil.copy(ROOT / "setup.cfg", tmp_path / "my checkout")
    return tmp_path.resolve() / "my checkout"


@pytest.fixture
def import_script(checkout, monkeypatch):
    monkeypatch.syspath_prepend(checkout / "scripts")
    sys.modules.pop("install", None)  # a test that ran a script may have left the real checkout's
    yield importlib.import_module
    for name in ("install", "demo"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("name", ["demo", "test", "install", "pretrain"])
def test_apples_python_is_told_what_to_install(checkout, name):
    program = f"""
import argparse, importlib.metadata, runpy, subprocess, sys
sys.version_info, sys.version, sys.platform = (3, 9, 6), "3.9.6 (default)", "darwin"
sys.path.insert(0, "scripts")
runpy.run_path("scripts/{name}.py", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=checkout, capture_output=True, text=True)
    assert done.returncode == 1
    assert "needs Python 3.10 or later" in done.stderr and "is 3.9.6" in done.stderr
    assert "brew install python" in done.stderr and "Traceback" not in done.stderr
    assert not (checkout / ".venv").exists()


def test_an_extra_is_installed_once_and_again_when_the_dependencies_change(import_script, monkeypatch):
    script, commands = import_script("install"), []

    def run(*command, folder=None):
        commands.append(command[-1])
        script.VENV_PYTHON.parent.mkdir(parents=True, exist_ok=True)
        script.VENV_PYTHON.touch()

    monkeypatch.setattr(script, "run", run)
    for extras in ([], [], ["test"], ["test"], []):
        script.main(extras)
    assert commands == [script.VENV, ".", ".[test]"]
    os.utime(script.stamp("test"), (0, 0))
    script.main(["test"])
    assert commands[3:] == [".[test]"]
    with pytest.raises(SystemExit, match="cuda13"):
        script.main(["cuda"])


@pytest.mark.skipif(os.name == "nt", reason="there venv copies its Python over the old one")
def test_a_venv_from_a_failed_attempt_gets_this_python(import_script, monkeypatch, tmp_path):
    script = import_script("install")
    script.VENV_PYTHON.parent.mkdir(parents=True)
    (tmp_path / "python3.9").touch()
    script.VENV_PYTHON.symlink_to(tmp_path / "python3.9")
    monkeypatch.setattr(script, "run", lambda *command: venv.create(command[-1], symlinks=True))
    script.make_venv()
    assert script.VENV_PYTHON.samefile(sys.executable)


def test_a_venv_that_the_user_has_filled_is_kept(import_script, monkeypatch):
    script, commands = import_script("install"), []
    (script.VENV / "lib/python3.12/site-packages/numpy").mkdir(parents=True)
    script.VENV_PYTHON.parent.mkdir()
    script.VENV_PYTHON.touch()
    monkeypatch.setattr(script, "run", lambda *command: commands.append(command))
    script.make_venv()
    assert commands == [(script.VENV_PYTHON, "-m", "ensurepip")] and script.VENV_PYTHON.exists()


def test_a_script_runs_in_the_venv_unless_this_python_has_npgpt(checkout, import_script, tmp_path):
    (checkout / "npgpt").mkdir()
    (checkout / "npgpt/__init__.py").touch()
    (checkout / "npgpt/cli.py").write_text(
        "import json, sys\ndef main(words):\n    print(json.dumps([sys.prefix, *words]))\n    return 3"
    )
    venv.create(checkout / ".venv", symlinks=os.name != "nt")
    import_script("install").stamp().touch()
    site = tmp_path / "site"

    def prefix():
        command = [sys.executable, "-S", "scripts/generate.py", "--prompt", "It was"]
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, cwd=checkout, env=environment, capture_output=True, text=True)
        assert done.returncode == 3, done.stderr
        folder, *words = json.loads(done.stdout)
        assert words == ["generate", "--prompt", "It was"]
        return Path(folder)

    assert prefix() == checkout / ".venv"
    (site / "npgpt-1.0.dist-info").mkdir(parents=True)
    assert prefix() != checkout / ".venv"


def test_the_demos_commands_are_valid_and_leave_an_earlier_demo_alone(import_script, monkeypatch, capsys):
    demo, seen = import_script("demo"), []

    def run(python, script, *words, folder):
        flags = build_parser().parse_args([Path(script).stem, *words])
        seen.append(flags.command)
        if flags.command != "generate":
            (folder / flags.out).mkdir(parents=True)
            (folder / flags.out / "result.json").write_text('{"dev": {"accuracy": 0.5}}')

    monkeypatch.setattr(demo, "install", lambda: None)
    monkeypatch.setattr(demo, "run", run)
    monkeypatch.setattr(sys, "argv", ["demo.py"])
    demo.main()
    demo.main()
    assert seen == ["pretrain", "finetune", "finetune", "generate"] * 2
    assert "--model runs/demo-2/pretrained" in capsys.readouterr().out
