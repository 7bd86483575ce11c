"""The docs name no file, function or flag that is gone."""

import ast
import re
from functools import cache

import pytest

from helpers import ROOT
from npgpt.cli import build_parser

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FOLDERS = ("npgpt", "kernels", "scripts", "benchmarks", "examples", "tests")
SOURCES = [
    path
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*")
    if path.suffix in (".py", ".cu", ".cuh", ".h")
]
OTHER_PROGRAMS_FLAGS = {
    "--bind-to",
    "--nodes",
    "--ntasks-per-node",
    "--gpus-per-node",
    "--cpus-per-task",
    "--signal",
    "--time",
    "--tool",
}


@cache
def everything():
    return "\n".join(path.read_text("utf-8") for path in SOURCES if path.name != "test_docs.py")


@cache
def definitions():
    """The names that each file, and each class, defines."""
    found = {}
    for path in SOURCES:
        if path.suffix == ".py" and ROOT / "tests" not in path.parents:
            tree = ast.parse(path.read_text("utf-8"))
            scopes = [(node.name, node) for node in tree.body if isinstance(node, ast.ClassDef)]
            for owner, scope in [(path.stem, tree), *scopes]:
                names = {
                    getattr(node, key, None) for node in ast.walk(scope) for key in ("name", "id", "attr")
                }
                found.setdefault(owner, set()).update(names)
    return found | {"model": found["model"] | found["Model"], "npgpt": found["__init__"]}


@cache
def known_flags():
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    ours = {flag for command in commands for flag in command._option_string_actions}
    return (
        ours
        | set(re.findall(r'(?:add_argument|addoption)\(\s*"(--[\w-]+)', everything()))
        | OTHER_PROGRAMS_FLAGS
    )


def stale_names(text, folder):
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", text, re.S))
    for flag in re.findall(r"(?<![\w-])--[a-z][\w-]*", code):
        if flag not in known_flags():
            yield flag
    for name in re.findall(r"[\w/]+\.(?:py|cuh?|h)\b", code):
        if not any(path.as_posix().endswith("/" + name) for path in SOURCES):
            yield name
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        if not (folder / link).exists():
            yield link
    for owner, member in re.findall(r"`(\w+)\.(\w+)[`(]", text):
        is_file = member in (
            "py",
            "cu",
            "cuh",
            "json",
            "jsonl",
            "md",
            "png",
            "safetensors",
            "txt",
            "tsv",
            "cfg",
        )
        if not is_file and owner in definitions() and member not in definitions()[owner]:
            yield f"{owner}.{member}"
    for name in re.findall(r"`([A-Z][a-z]\w+|[a-z]+_\w+)[`(.]", text):
        if not re.search(rf"\b{name}\b", everything()):
            yield name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_names_only_what_exists(page):
    assert not list(stale_names(page.read_text("utf-8"), page.parent))


def test_what_is_gone_is_noticed():
    gone = ["--gone", "npgpt/gone.py", "gone.md", "Ops.gone", "gone_function"]
    text = (
        "`pretrain --steps 3 --gone`, `npgpt/gone.py`, [it](gone.md), `Ops.gone`, `Ops.adam`, `gone_function`"
    )
    assert list(stale_names(text, ROOT)) == gone
