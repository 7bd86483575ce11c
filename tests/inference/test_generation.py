"""Generating, scoring and embedding."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npgpt
from helpers import FLOAT64, hub_folder, prose, random_network, tiny_config
from npgpt.cli import main
from npgpt.inference import scoring
from npgpt.inference.kv_cache import PrefixCache, suits_kv_cache
from npgpt.inference.sampling import Decoder, Sampler
from npgpt.ops import Ops
from npgpt.text.learning import learn_tokenizer
from npgpt.text.stops import Stops

CONFIGS = [tiny_config(), tiny_config(norm_first=True), tiny_config(architecture="lstm")]
NAMES = ["gpt1", "gpt2", "lstm"]


def uncached(network, ids):
    return network(network.pack([np.array(ids)]))[0]


@pytest.mark.parametrize("config", CONFIGS, ids=NAMES)
def test_the_cache_gives_the_same_states_as_it_grows_and_rewinds(backend, config):
    network, _ = random_network(backend, config)
    cache = PrefixCache(network, config.context)
    for ids, first in [([3, 1], 0), ([3, 1, 4], 2), ([3, 1, 4, 1, 5, 9, 2], 3), ([3, 1, 7, 7], 3), ([2], 0)]:
        states = cache.last_states([np.array(ids)], len(ids) - first)[0]
        np.testing.assert_allclose(states, uncached(network, ids)[first:], atol=2e-5)


@pytest.mark.parametrize("config", CONFIGS, ids=NAMES)
def test_cached_decoding_equals_uncached_past_the_context(config):
    network, _ = random_network(FLOAT64, config)
    windows, rng = [[1, 2], [3, 1, 4, 1, 5], [1, 2], [9]], np.random.default_rng(5)
    decoder = Decoder(network, windows, 20)
    for step in range(20):
        going = [0, 1, 2, 3] if step < 9 else [1, 3]
        for slot, logits in zip(going, decoder.logits(going), strict=True):
            np.testing.assert_allclose(
                logits, network.logits(uncached(network, windows[slot]))[-1], atol=1e-9
            )
            windows[slot].append(rng.integers(11))
            decoder.ids[slot].append(windows[slot][-1])
            windows[slot] = windows[slot][-3:] if len(windows[slot]) > 7 else windows[slot]


def test_the_cache_holds_only_keys_and_values():
    network, _ = random_network(FLOAT64, tiny_config())
    cache = Decoder(network, [[1, 2, 3]] * 2, 2).cache
    assert [buffer.shape for buffer in cache.buffers.values()] == [(2 * 5, 2, 2, 3)] * 2


@pytest.mark.parametrize("settings", [{}, {"top_k": 3}, {"top_p": 0.6}, {"top_k": 9, "top_p": 0.8}])
def test_the_filters_equal_transformers(torch, transformers, settings):
    logits = np.random.default_rng(0).normal(size=30) * 2
    expected = torch.tensor(logits[None] / 0.7)
    for name, value in settings.items():
        expected = getattr(transformers, f"Top{name[-1].upper()}LogitsWarper")(value)(None, expected)
    np.testing.assert_allclose(Sampler(0.7, **settings).probabilities(logits), expected.softmax(1)[0])


def test_extreme_settings(pretrained):
    model = npgpt.load(pretrained)
    greedy = model.generate("The", temperature=0)
    for settings in ({"top_k": 1}, {"top_p": 1e-9}, {"temperature": 1e-320}):
        assert model.generate("The", **settings) == greedy
    assert model.generate("The", top_k=10**9) == model.generate("The") != model.generate("The", seed=1)
    assert model.generate("The", top_k=0, top_p=0.9) == model.generate("The", top_p=0.9)
    assert model.generate("The old\n", temperature=0) != model.generate("The old", temperature=0)
    assert model.generate("") and model.generate(prose(30)) and model.generate("The", max_tokens=0) == ""
    for mistake in ({"temperature": -1}, {"top_p": 0}, {"stop": ""}, {"length": 3}):
        with pytest.raises(npgpt.UserError):
            model.generate("The", **mistake)


def test_a_fine_tuned_model_never_draws_a_special_id(pretrained, toy_sst2, tmp_path, capsys, monkeypatch):
    tuned = npgpt.finetune("sst2", model=pretrained, data_dir=toy_sst2, out=tmp_path, epochs=1)
    monkeypatch.setattr("npgpt.api.generation.END_OF_TEXT", None)  # so that no draw ends the text
    assert (
        main(["generate", "--model", str(tmp_path), "--temperature", "99", "--max-tokens", "600", "--json"])
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    assert len(result["ids"]) == 600 and min(result["ids"]) > 0 and max(result["ids"]) < len(tuned.tokenizer)
    assert result["text"] == tuned.tokenizer.decode(result["ids"])


def test_the_command_streams_the_prompt_and_what_follows(pretrained, capsys):
    assert main(["generate", "--model", str(pretrained), "--prompt", "The old", "--stop", "."]) == 0
    assert capsys.readouterr().out == f"The old {npgpt.load(pretrained).generate('The old').split('.')[0]}\n"


@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=1, max_size=4), max_size=1))
def test_a_stop_string_is_found_across_pieces(pieces, stops):
    text = "".join(pieces)
    assert "".join(Stops(stops, []).cut(pieces)) == (text.split(stops[0])[0] if stops else text)


def test_an_emoji_split_across_tokens_is_streamed_whole():
    letters = learn_tokenizer([], byte_level=True)
    assert list(letters.stream(letters.encode("a🙂b"))) == ["a", "🙂", "b"]


@pytest.mark.parametrize("length", [2, 7, 8, 9, 30])
def test_the_sliding_window(length):
    network, _ = random_network(FLOAT64, tiny_config())
    ids, states = np.random.default_rng(0).integers(11, size=length), []
    for place in range(length - 1):
        stop = 7 if place < 7 else min(length - 1, place + 3 - (place - 7) % 3)
        states.append(uncached(network, ids[max(0, stop - 7) : place + 1])[-1])
    expected = -Ops(np).cross_entropy(np.array(states) @ network.tokens.data.T, ids[1:]).sum()
    assert scoring.total_log_probabilities(network, [ids, ids], [1, 1]) == pytest.approx([expected] * 2)
    np.testing.assert_allclose(scoring.pooled_states(network, [ids[:-1]])[0], np.mean(states, axis=0))


def test_score_and_embed(pretrained):
    model, texts = npgpt.load(pretrained), ["The old cat saw the queen.", "queen the saw . old The", prose(9)]
    scores, vectors = model.score(texts), model.embed(texts)
    assert scores[0] > scores[1] and scores[1] == pytest.approx(model.score(texts[1])[0], abs=1e-5)
    assert vectors.shape == (3, 32) and model.embed([]).shape == (0, 32) and model.score([]).shape == (0,)
    for call in (model.score, model.embed):
        first, short = call(["A cat.", ""])
        assert np.allclose(first, call("A cat.")[0], atol=1e-5) and np.isnan(short).all()


def test_scores_by_token_and_given_a_context(pretrained):
    model = npgpt.load(pretrained)
    ids, start = (
        model.tokenizer.encode("The old cat saw the queen."),
        len(model.tokenizer.encode("The old cat")),
    )
    expected = -Ops(np).cross_entropy(model.logits(ids[:-1]), np.array(ids[1:]))
    whole, empty = model.score(["The old cat saw the queen.", ""], per_token=True)
    np.testing.assert_allclose(whole, expected, atol=1e-5)
    given = model.score(["saw the queen."] * 2, context=["The old cat", "A dog"])
    assert len(empty) == 0 and given[0] == pytest.approx(expected[start - 1 :].mean(), abs=1e-5) != given[1]


@pytest.mark.parametrize("layer", [0, 1, 2, -1, -3])
def test_embeddings_of_any_layer_pooled_either_way(pretrained, layer):
    model, texts = npgpt.load(pretrained), ["The old cat saw the queen.", "A dog."]
    states = [model.hidden_states(text)[layer] for text in texts]
    np.testing.assert_allclose(model.embed(texts, layer=layer), [h.mean(axis=0) for h in states], atol=1e-5)
    np.testing.assert_allclose(
        model.embed(texts, layer=layer, pooling="last"), [h[-1] for h in states], atol=1e-5
    )


def test_a_prompts_text_does_not_depend_on_its_batch_mates(pretrained):
    model, prompts = npgpt.load(pretrained), ["The", "A grey dog saw", "", prose(4)] * 5
    settings = {"max_tokens": 30, "temperature": 1.5, "stop": "queen", "repetition_penalty": 1.2}
    alone = [model.generate(prompt, **settings) for prompt in prompts[:4]]
    assert model.generate(prompts, **settings) == alone * 5
    samples = model.generate(prompts[:2], samples=3, **settings)
    assert [each[0] for each in samples] == alone[:2] and len(set(samples[0])) == 3
    assert samples[1] == model.generate(prompts[1], samples=20, **settings)[:3]


def test_samples_in_json_and_fresh_seeds(pretrained, capsys):
    assert main(["generate", "--model", str(pretrained), "--samples", "3", "--json"]) == 0
    model = npgpt.load(pretrained)
    assert [each["text"] for each in json.loads(capsys.readouterr().out)["samples"]] == model.generate(
        samples=3
    )
    assert model.generate(seed=None, temperature=3) != model.generate(seed=None, temperature=3)


@pytest.mark.parametrize(("stop", "written"), [("didn't", "did n't"), ("Queen", "queen")])
def test_stop_strings_are_compared_as_the_tokenizer_writes_them(pretrained, stop, written):
    model = npgpt.load(pretrained)
    texts = ((seed, model.generate("The", max_tokens=400, seed=seed)) for seed in range(100))
    seed, text = next((seed, text) for seed, text in texts if written in text)
    assert model.generate("The", max_tokens=400, stop=stop, seed=seed) == text.split(written)[0]


@given(st.lists(st.text("ab \n", max_size=3)))
def test_a_rewritten_stop_is_only_found_as_whole_words(pieces):
    text = "".join(pieces)
    assert "".join(Stops([], ["ab"]).cut(pieces)) == re.split(r"\bab\b", text)[0]


def test_the_repetition_penalty_equals_transformers(torch, transformers):
    logits, previous = np.random.default_rng(0).normal(size=30), [3, 7, 3, 1, 12, 29]
    theirs = transformers.RepetitionPenaltyLogitsProcessor(1.3)(
        torch.tensor([previous]), torch.tensor(logits[None])
    )
    np.testing.assert_allclose(Sampler(repetition_penalty=1.3).penalized(logits, previous), theirs[0])


@pytest.mark.parametrize("config", CONFIGS, ids=NAMES)
def test_a_shared_passage_is_computed_once_and_changes_no_state(backend, config, monkeypatch):
    network, _ = random_network(backend, config)
    endings = [[[5, 6], [5], [7, 1, 2]], [[4], [4], [4]]]
    inputs = [
        [np.array(passage + end) for end in each]
        for passage, each in zip([[1, 2, 3], [9, 8]], endings, strict=True)
    ]
    expected = [[uncached(network, ids)[-1] for ids in example] for example in inputs]
    assert suits_kv_cache(network)  # which is measured only once
    embed, tokens = network.embedding, []
    monkeypatch.setattr(network, "embedding", lambda batch: tokens.append(len(batch.ids)) or embed(batch))
    np.testing.assert_allclose(scoring.extract(network, inputs), expected, atol=2e-5)
    assert tokens == ([8, 2, 4] if config.architecture == "transformer" else [8, 7, 9])


@pytest.mark.parametrize("choices, sharing", [(1, 0), (4, 0), (4, 0.5), (4, 1)])
def test_a_batch_of_examples_and_its_cache_keep_within_the_budget(choices, sharing):
    rng = np.random.default_rng(0)
    inputs = [
        [np.array([0, 1 if shares else choice, *[2] * length]) for choice in range(choices)]
        for length, shares in zip(rng.choice([2, 2, 2, 2, 50], 200), rng.random(200) < sharing, strict=True)
    ]
    groups = scoring.example_batches(inputs, 256)
    assert [id(example) for group in groups for example in group] == list(map(id, inputs))
    assert len(groups) < 100
    for group in groups:
        lengths = [len(ids) for example in group for ids in example]
        cached = all(map(scoring.shares_a_prefix, group))
        assert (len(group) * max(lengths) if cached else sum(lengths)) <= 256


@pytest.fixture(scope="module")
def distilgpt2(transformers):
    folder = hub_folder("distilbert/distilgpt2")
    return npgpt.load(folder), transformers.AutoModelForCausalLM.from_pretrained(folder).eval()


def test_greedy_text_equals_transformers(distilgpt2, torch):
    ours, theirs = distilgpt2
    ids = ours.tokenizer.encode("It was a dark and stormy night, and")
    expected = theirs.generate(torch.tensor([ids]), max_new_tokens=25, do_sample=False)[0, len(ids) :]
    assert ours.generate(ours.tokenizer.decode(ids), temperature=0, max_tokens=25) == ours.tokenizer.decode(
        expected
    )


def test_perplexity_equals_transformers(distilgpt2, torch, tmp_path, capsys):
    ours, theirs = distilgpt2
    Path(path := tmp_path / "a.txt").write_text(prose(12), "utf-8")
    ids = torch.tensor([ours.tokenizer.encode(prose(12).strip())])
    assert main(["evaluate", "--model", str(ours.folder), "--data", str(path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["examples"] == ids.shape[1] - 1
    assert result["metrics"]["perplexity"] == pytest.approx(
        theirs(ids, labels=ids).loss.exp().item(), rel=1e-4
    )
