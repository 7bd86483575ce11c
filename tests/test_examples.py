import re
import runpy
import sys
from pathlib import Path

import pytest

from helpers import ROOT


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(ROOT / "examples" / name), *map(str, arguments)])
        runpy.run_path(sys.argv[0], run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_new_layer_is_checked_and_learns(example):
    out = example("new_layer.py")
    losses = list(map(float, re.findall(r"loss (\S+)", out)))
    assert "agree with finite differences" in out and losses[0] > 5 and losses[-1] < 3


def test_the_classifier(example, pretrained):
    assert len(re.findall(r"-> (dis)?liked", example("classifier.py", pretrained))) == 2


def test_the_attention_maps(example, pretrained):
    example("attention_maps.py", pretrained, "The $old$ cat.")
    assert Path("attention.png").stat().st_size > 10_000
