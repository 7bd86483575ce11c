"""A short run reads a part of a large corpus, and going on from it reads more."""

import shutil

import numpy as np
import pytest

import npgpt
from helpers import FP32, SMALL, assert_same_weights, interrupt
from npgpt.api.pretraining import minutes
from npgpt.corpora.corpus import ShuffledSpans
from npgpt.experiments.jobs import same_tokens_as
from npgpt.runs.folder import read_manifest, stored_settings

WORDS = [f"{number:05}" for number in range(6000)]  # all differ, so a span tells where it is from


@pytest.fixture(autouse=True)
def slow_machine(monkeypatch):
    monkeypatch.setattr(minutes, "measure_pace", lambda *_: minutes.Pace(0.1, 0, 0))
    monkeypatch.setattr("npgpt.corpora.source.SHORTEST_EXCERPT", 1)


@pytest.fixture
def data(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    for number in range(3):
        (folder / f"{number}.txt").write_text(" ".join(WORDS[number::3]), encoding="utf-8")
    return folder


@pytest.fixture
def first(data, tmp_path, spans):
    settings = SMALL | FP32 | {"byte_level": True, "vocab_size": 256}
    return npgpt.pretrain(data, minutes=1, out=tmp_path / "first", **settings)


@pytest.fixture
def spans(monkeypatch):
    """The spans that runs train on, and each different set that they hold out."""
    seen, draw = {"trained": [], "held out": set()}, ShuffledSpans.__call__

    def noting(self, step, count):
        batch = draw(self, step, count)
        seen["trained"].extend(map(tuple, batch))
        seen["held out"].add(tuple(map(tuple, self.corpus.held_out)))
        return batch

    monkeypatch.setattr(ShuffledSpans, "__call__", noting)
    return seen


def characters_read(run):
    """The limit of each portion that the run has read. None stands for the whole corpus."""
    return [portion["max_characters"] for portion in stored_settings(run.folder)["portions"]]


def whole_words(spans, tokenizer):
    return [word for span in spans for word in tokenizer.decode(np.array(span)).split() if len(word) == 5]


def test_going_on_reads_more_only_when_it_must(first, data, tmp_path, capsys):
    assert characters_read(first) == [8192]
    second = npgpt.pretrain(data, init=first, steps=1, out=tmp_path / "second")
    assert characters_read(second) == [8192]
    assert stored_settings(second.folder)["skip"] == 8 * first.result["steps"]
    npgpt.pretrain(out=first.folder, resume=True, steps=8)
    assert characters_read(first) == [8192]
    capsys.readouterr()
    npgpt.pretrain(out=first.folder, resume=True, steps=80)
    assert characters_read(first) == [8192, None]
    assert capsys.readouterr().err.count("Up to about 8,192 characters") == 1


def test_an_extension_keeps_to_the_limit_that_was_given(data, tmp_path):
    first = npgpt.pretrain(data, steps=2, max_characters=1000, out=tmp_path / "first", **SMALL)
    assert characters_read(npgpt.pretrain(out=first.folder, resume=True, steps=20)) == [1000]


def test_an_lstm_that_is_matched_to_a_run_gets_its_tokens_and_its_held_out_text(first, tmp_path, spans):
    npgpt.pretrain(out=first.folder, resume=True, steps=80)
    settings = same_tokens_as(str(first.folder)) | {"steps": 1, "width": 16, "units": 16}
    lstm = npgpt.pretrain(architecture="lstm", out=tmp_path / "lstm", **settings)
    assert read_manifest(lstm.folder).data == read_manifest(first.folder).data
    assert len(spans["held out"]) == 1


def test_more_text_repeats_no_word_and_keeps_the_same_ones_held_out(first, data, tmp_path, spans):
    second = npgpt.pretrain(
        data, init=first, steps=70, batch_size=8, max_characters=20_000, out=tmp_path / "second", **FP32
    )
    third = npgpt.pretrain(data, init=second, steps=10, batch_size=8, out=tmp_path / "third", **FP32)
    longer = npgpt.pretrain(out=third.folder, resume=True, steps=150)
    assert characters_read(longer) == [8192, 20_000, None]
    assert stored_settings(longer.folder)["context"] == SMALL["context"]

    (held_out,) = spans["held out"]
    words = whole_words([*spans["trained"], *held_out], first.tokenizer)
    assert len(set(words)) == len(words) > len(WORDS) / 2
    assert second.result["initial_valid_loss"] == pytest.approx(first.result["valid_loss"], abs=1e-4)
    assert not any("seen" in warning for warning in second.result["warnings"] + longer.result["warnings"])


@pytest.mark.parametrize("length", [{"steps": 100}, {"minutes": 1}])
@pytest.mark.parametrize("steps_before", [8, 70])
def test_a_copy_of_the_corpus_is_read_on_too(first, data, tmp_path, spans, steps_before, length):
    npgpt.pretrain(out=first.folder, resume=True, steps=steps_before)
    copy = shutil.copytree(data, tmp_path / "copy")
    npgpt.pretrain(copy, init=first.folder, batch_size=8, out=tmp_path / "second", **length)
    (held_out,) = spans["held out"]
    words = whole_words([*spans["trained"], *held_out], first.tokenizer)
    assert len(set(words)) == len(words)


def test_an_extension_reads_on_as_soon_as_a_pass_is_over(first, spans):
    npgpt.pretrain(out=first.folder, resume=True, steps=60)
    assert characters_read(first) == [8192] and len(set(spans["trained"])) == 480
    npgpt.pretrain(out=first.folder, resume=True, steps=61)
    assert characters_read(first) == [8192, None]


def test_an_extension_by_epochs_goes_over_the_whole_corpus(first):
    longer = npgpt.pretrain(out=first.folder, resume=True, epochs=0.25)
    assert characters_read(longer) == [8192, None]
    assert longer.result["tokens"] == pytest.approx(0.25 * len(" ".join(WORDS)), rel=0.03)


def test_valid_makes_other_spans_so_none_are_skipped(first, data, tmp_path):
    second = npgpt.pretrain(data, init=first, valid=data / "0.txt", steps=1, out=tmp_path / "second")
    assert stored_settings(second.folder)["skip"] == 0


def test_an_extension_on_more_text_resumes_bit_for_bit(first, tmp_path):
    broken, settings = shutil.copytree(first.folder, tmp_path / "broken"), {"resume": True, "steps": 80}
    interrupt(npgpt.pretrain, settings | {"save_every": 2}, broken, 8)
    assert_same_weights(broken, first.folder)  # the finished model stays until another does better
    assert npgpt.pretrain(out=broken, resume=True).result["best_step"] == 80
    npgpt.pretrain(out=first.folder, **settings)
    assert_same_weights(broken, first.folder)


def test_a_stopped_extension_that_is_given_a_larger_total_reads_more(first):
    interrupt(npgpt.pretrain, {"resume": True, "steps": 20, "save_every": 2}, first.folder, 10)
    npgpt.pretrain(out=first.folder, resume=True, steps=80)
    assert characters_read(first) == [8192, None]


def test_after_several_passes_over_a_part_init_starts_on_the_new_text(data, tmp_path, spans):
    settings = SMALL | {"byte_level": True, "vocab_size": 256, "max_characters": 1000}
    first = npgpt.pretrain(data, steps=20, out=tmp_path / "first", **settings)
    old = set(whole_words(spans["trained"], first.tokenizer))
    spans["trained"].clear()
    second = npgpt.pretrain(data, init=first, steps=5, out=tmp_path / "second")
    assert stored_settings(second.folder)["skip"] < 1000 / 16
    assert old.isdisjoint(whole_words(spans["trained"], first.tokenizer))


def test_other_texts_are_another_corpus(tmp_path):
    settings = SMALL | {"byte_level": True, "vocab_size": 256, "max_characters": 1000}
    first = npgpt.pretrain(texts=[" ".join(WORDS[:3000])], steps=2, out=tmp_path / "first", **settings)
    second = npgpt.pretrain(texts=[" ".join(WORDS[3000:])], init=first, steps=1, out=tmp_path / "second")
    assert characters_read(second) == [None]
    assert not any("seen" in warning for warning in second.result["warnings"])


def test_a_limit_above_what_was_read_keeps_the_held_out_text_and_can_be_given_again(data, tmp_path, spans):
    first = npgpt.pretrain(data, steps=2, out=tmp_path / "first", **SMALL)
    settings = {"init": first, "steps": 1, "max_characters": 10**6, "out": tmp_path / "second"}
    assert npgpt.pretrain(data, **settings).result == npgpt.pretrain(data, resume=True, **settings).result
    assert len(spans["held out"]) == 1


def test_a_corpus_with_nothing_left_is_gone_through_again(data, tmp_path):
    first = npgpt.pretrain(data, steps=2, max_characters=10**6, out=tmp_path / "first", **SMALL)
    second = npgpt.pretrain(data, init=first, epochs=0.01, out=tmp_path / "second")
    assert read_manifest(second.folder).data == read_manifest(first.folder).data


@pytest.mark.parametrize("change", ["context", "files", "less"])
def test_init_warns_where_it_must_hold_out_other_text(first, data, tmp_path, change):
    if change == "files":
        (data / "new.txt").write_text("A new book. " * 500, encoding="utf-8")
    settings = {"context": {"context": 8}, "files": {}, "less": {"max_characters": 3000}}[change]
    second = npgpt.pretrain(data, init=first, steps=1, out=tmp_path / "second", **settings)
    assert "may have seen the held-out text" in second.result["warnings"][0]
    assert len(characters_read(second)) == 1
