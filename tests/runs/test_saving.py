"""A model folder is replaced whole or not at all, and remembers the maths that it was trained with."""

import itertools
import os
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import save_file

import npgpt
from helpers import gpt2_folder, weights_of
from npgpt import UserError, ops
from npgpt.runs import replacement
from npgpt.runs.maths import edited_ops
from npgpt.runs.model_files import ModelFolder
from npgpt.terminal.console import collecting_warnings


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def model(pretrained):
    return npgpt.load(pretrained, kernels="reference")


@pytest.fixture
def old(tmp_path):
    """Another model with another tokenizer, as transformers leaves it, and a file of the user's."""
    folder = gpt2_folder(tmp_path / "old")
    (folder / "generation_config.json").unlink()
    for name in ("vocab.json", "special_tokens_map.json", "notes.txt"):
        (folder / name).write_text("{}")
    return folder


def before_each_rename(patch, action):
    rename = Path.replace

    def hooked(source, target):
        action()
        return rename(source, target)

    patch.setattr(Path, "replace", hooked)


def test_overwriting_leaves_the_new_model_and_the_users_files(model, old, tmp_path):
    model.save(tmp_path / "fresh")
    model.save(old, overwrite=True)
    assert {path.name for path in old.iterdir()} == {*contents(tmp_path / "fresh"), "notes.txt"}
    assert ModelFolder(old).tokenizer.vocab == model.tokenizer.vocab


def test_whichever_rename_is_refused_the_old_model_stays(model, old, monkeypatch):
    monkeypatch.setattr("npgpt.terminal.shell.ON_WINDOWS", False)  # or it would be tried again
    before = contents(old)
    for failing in itertools.count():
        calls = itertools.count()

        def refuse(calls=calls, failing=failing):
            if next(calls) == failing:
                raise PermissionError("in use")

        with pytest.MonkeyPatch.context() as patch:
            before_each_rename(patch, refuse)
            try:
                model.save(old, overwrite=True)
                break
            except UserError as error:
                assert "in use" in str(error) and ".saving/new" not in str(error)
        assert contents(old) == before and len(list(old.iterdir())) == len(before)
    assert failing > 12


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot copy a lock that is held")
def test_a_kill_at_any_moment_leaves_the_old_model(model, old, tmp_path):
    """A copy of the folder is what a kill would leave. Undoing the renames may be killed too."""
    before, moments = contents(old), []

    def copy(folder):
        moments.append(shutil.copytree(folder, tmp_path / str(len(moments))))

    with pytest.MonkeyPatch.context() as patch:
        before_each_rename(patch, lambda: copy(old))
        model.save(old, overwrite=True)
    with pytest.MonkeyPatch.context() as patch:
        before_each_rename(patch, lambda last=moments[-1]: copy(last))
        replacement.recover(moments[-1])
    assert len(moments) > 24
    for folder in moments:
        (folder / replacement.LOCK).unlink(missing_ok=True)
        assert contents(folder) == before or not (folder / "config.json").exists()  # for other programs
        assert ModelFolder(folder).config.norm_first and contents(folder) == before
    model.save(moments[2], overwrite=True)
    assert not list(moments[2].glob(".*"))


def test_a_failed_save_or_export_does_not_block_the_retry(pretrained, toy_sst2, old, tmp_path):
    tuned = npgpt.finetune("sst2", model=pretrained, data_dir=toy_sst2, out=tmp_path / "run", epochs=1)
    before = contents(old)

    def full(*_):
        raise OSError("No space left on device")

    for write in (tuned.save, tuned.export):
        new = tmp_path / write.__name__
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("npgpt.runs.storage.save_file", full)
            for folder in (new, old):
                with pytest.raises(UserError, match=r"model\.safetensors: No space"):
                    write(folder, overwrite=True)
        assert not new.exists() and contents(old) == before
        write(new)


def warnings_on_loading(folder):
    with collecting_warnings() as warnings:
        npgpt.load(folder, kernels="reference")
    return warnings


def test_the_ops_are_the_standard_ones():
    assert edited_ops() == []


@pytest.mark.parametrize("recorded", [True, False])
def test_a_model_from_before_an_edit_to_an_op_is_warned_of(old, tmp_path, monkeypatch, recorded):
    if not recorded:
        save_file(weights_of(old), old / "model.safetensors")
    assert not warnings_on_loading(old)
    monkeypatch.setattr(ops, "CUBIC", 0.0447)
    (warning,) = warnings_on_loading(old)
    assert "other maths than ops.py has now, in bias_gelu," in warning

    npgpt.load(old, kernels="reference").save(tmp_path / "copy")
    assert warnings_on_loading(tmp_path / "copy")
    assert not warnings_on_loading(newer := gpt2_folder(tmp_path / "newer"))
    monkeypatch.undo()
    assert warnings_on_loading(newer)
