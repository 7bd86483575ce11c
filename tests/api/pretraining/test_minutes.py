"""--minutes, on machines whose speed the tests make up."""

import shlex
from types import SimpleNamespace

import pytest

import npgpt
from helpers import FP32, SMALL, assert_same_weights, flags, interrupt, prose
from npgpt import Backend, Config, Params, Transformer
from npgpt.api.pretraining import minutes, planning
from npgpt.api.pretraining.sizes import new_config, work_out_sizes
from npgpt.cli import main
from npgpt.compute.benchmark import flops_per_token
from npgpt.compute.devices import Device
from npgpt.runs.folder import stored_settings
from npgpt.settings.pretraining import Pretraining

LAPTOP, GPU = 2e11, 4e14  # FLOP/s


def machine_of(monkeypatch, flops):
    def pace(network, *_):
        token = flops_per_token(network.config) / flops
        return minutes.Pace(token, update=0, held_out_token=token / 3)

    monkeypatch.setattr(minutes, "measure_pace", pace)


def build(settings, backend=None):
    config = new_config(work_out_sizes(settings, None), None)
    return Transformer(
        Params(backend or Backend()), Config(**vars(config) | {"vocab_size": settings.vocab_size})
    )


def test_more_time_or_a_faster_machine_gives_a_larger_model_that_is_still_trained_enough(monkeypatch):
    sizes = []
    for flops, duration in [(LAPTOP, 1), (LAPTOP, 15), (LAPTOP, 300), (GPU, 15), (GPU, 24 * 60)]:
        machine_of(monkeypatch, flops)
        chosen, tokens = minutes.choose_sizes(Pretraining(minutes=duration), build, corpus_bytes=10**12)
        config = build(chosen).config
        assert tokens * flops_per_token(config) == pytest.approx(60 * duration * flops, rel=1e-3)
        assert 3 < tokens / config.weights_used() < 60
        assert tokens / (chosen.batch_size * chosen.context) > 300  # steps
        sizes.append(config.weights_used())
    assert sizes == sorted(set(sizes)) and sizes[0] < 10**6 and sizes[-1] > 3 * 10**8


def test_little_text_or_little_memory_keeps_the_model_small(monkeypatch):
    machine_of(monkeypatch, GPU)
    day, cramped = Pretraining(minutes=24 * 60), Device(free_memory=lambda: 10**9)
    assert minutes.choose_sizes(day, build, corpus_bytes=10**6)[0].width <= 128
    assert minutes.choose_sizes(day, lambda settings: build(settings, cramped), 10**12)[0].width <= 512


@pytest.mark.parametrize(
    "given", [{"width": 100}, {"heads": 5}, {"layers": 1, "context": 32, "batch_size": 3}]
)
def test_sizes_that_are_given_win(monkeypatch, given):
    machine_of(monkeypatch, LAPTOP)
    chosen, _ = minutes.choose_sizes(Pretraining(minutes=15, **given), build, 10**9)
    assert {name: getattr(chosen, name) for name in given} == given and chosen.width % chosen.heads == 0


def test_the_steps_and_their_measurements_fill_the_time(corpus_file, tmp_path, monkeypatch):
    monkeypatch.setattr(minutes, "measure_pace", lambda *_: minutes.Pace(0.5, 36, 0.1))  # 100 s a step
    settings = SMALL | {"data": corpus_file, "eval_every": 5, "eval_tokens": 160}
    assert npgpt.pretrain(minutes=61, out=tmp_path, **settings).result["steps"] == 34  # and 7 × 17 s
    assert npgpt.pretrain(minutes=61, out=tmp_path, resume=True).result["steps"] == 34
    assert npgpt.pretrain(steps=36, out=tmp_path, resume=True).result["steps"] == 36


def test_the_plan_is_flags_that_repeat_the_run_and_is_not_made_again(
    corpus_file, tmp_path, monkeypatch, capsys
):
    machine_of(monkeypatch, 2e7)
    interrupt(
        npgpt.pretrain, FP32 | {"data": corpus_file, "minutes": 5, "save_every": 2}, tmp_path / "timed", 4
    )
    (plan,) = (line for line in capsys.readouterr().err.splitlines() if line.startswith("Plan"))
    monkeypatch.setattr(minutes, "measure_pace", lambda *_: pytest.fail("it was timed again"))
    npgpt.pretrain(corpus_file, minutes=5, out=tmp_path / "timed", resume=True)
    again = ["pretrain", "--data", str(corpus_file), "--out", str(tmp_path / "again"), *flags(FP32)]
    assert main([*again, *shlex.split(plan)[1:]]) == 0
    assert_same_weights(tmp_path / "timed", tmp_path / "again")


def test_with_a_preset_only_the_steps_are_chosen_and_more_minutes_add_some(
    corpus_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(minutes, "measure_pace", lambda *_: minutes.Pace(1e-9, 1000, 0))
    first = npgpt.pretrain(corpus_file, preset="tiny", minutes=55, out=tmp_path).result
    settings = stored_settings(tmp_path)
    assert (first["steps"], settings["width"], settings["layers"], settings["batch_size"]) == (3, 128, 2, 16)
    longer = npgpt.pretrain(minutes=70, out=tmp_path, resume=True).result  # the first really took seconds
    assert longer["steps"] == 3 + 4


def test_the_machine_is_really_timed(corpus_file, tmp_path):
    model = npgpt.pretrain(corpus_file, minutes=0.01, out=tmp_path, **SMALL)
    assert model.result["steps"] == stored_settings(tmp_path)["steps"] >= 1


@pytest.mark.parametrize(("step_seconds", "steps"), [(1.0, 119), (1.5, 78), (0.8, 147), (9.0, 60)])
def test_the_real_pace_corrects_the_steps_and_the_last_plan_repeats_the_run(
    corpus_file, tmp_path, monkeypatch, capsys, step_seconds, steps
):
    clock, update = SimpleNamespace(now=0.0), npgpt.Adam.update

    def slow_update(*arguments):
        clock.now += step_seconds
        return update(*arguments)

    monkeypatch.setattr(npgpt.Adam, "update", slow_update)
    monkeypatch.setattr(minutes, "measure_pace", lambda *_: minutes.Pace(1e-9, 0.99, 0))
    for module in ("planning", "pacing"):
        monkeypatch.setattr(
            f"npgpt.api.pretraining.{module}.time", SimpleNamespace(perf_counter=lambda: clock.now)
        )
    timed = npgpt.pretrain(corpus_file, minutes=2, out=tmp_path / "timed", **SMALL, **FP32)
    assert timed.result["steps"] == stored_settings(timed.folder)["steps"] == steps
    plan = [line for line in capsys.readouterr().err.splitlines() if line.startswith("Plan")][-1]
    again = ["pretrain", "--data", str(corpus_file), "--out", str(tmp_path / "again"), *flags(FP32)]
    assert main([*again, *shlex.split(plan)[1:]]) == 0
    assert_same_weights(timed.folder, tmp_path / "again")


def test_a_given_tokenizer_and_heads_and_texts_that_come_once(pretrained, tmp_path, monkeypatch):
    timed = []

    def pace(network, *_):
        timed.append(network.config)
        return minutes.Pace(token=0.05, update=0, held_out_token=0)

    monkeypatch.setattr(minutes, "measure_pace", pace)
    texts = (prose(20, seed) for seed in range(10))
    model = npgpt.pretrain(texts=texts, tokenizer=pretrained, heads=6, minutes=1, out=tmp_path)
    assert {(config.vocab_size, config.heads) for config in timed} == {(len(model.tokenizer), 6)}


def test_a_run_that_slow_tokenizing_makes_late_says_so(corpus_file, tmp_path, monkeypatch):
    clock = SimpleNamespace(perf_counter=lambda: 0.0)
    read = planning.Planner.read

    def read_for_92_seconds(*arguments):
        clock.perf_counter = lambda: 92.0
        return read(*arguments)

    monkeypatch.setattr(planning, "time", clock)
    monkeypatch.setattr(planning.Planner, "read", read_for_92_seconds)
    monkeypatch.setattr(minutes, "measure_pace", lambda *_: minutes.Pace(1e-9, 7, 0))
    result = npgpt.pretrain(corpus_file, minutes=1, out=tmp_path, **SMALL).result
    assert result["steps"] == 3 and "will take 2.0 minutes" in result["warnings"][0]


def test_with_init_the_batch_suits_the_minutes(pretrained, corpus_file, tmp_path, monkeypatch):
    monkeypatch.setattr(minutes, "measure_pace", lambda *_: minutes.Pace(1e-4, 30, 0))
    npgpt.pretrain(corpus_file, init=pretrained, minutes=1, out=tmp_path)
    settings = stored_settings(tmp_path)
    assert settings["batch_size"] == minutes.batch_size_for(600_000, settings["context"]) > 16
