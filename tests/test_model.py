import numpy as np
import pytest

from helpers import random_network, tiny_config
from npgpt import UserError
from npgpt.backend import Backend
from npgpt.batch import pack
from npgpt.config import Config
from npgpt.dropout import sequence_keys
from npgpt.model import Transformer
from npgpt.ops import Ops
from npgpt.params import Params


def test_gpt1_has_the_published_number_of_parameters():
    assert Transformer(Params(Backend()), Config()).params.count == 116_534_784


def test_initial_values():
    params = Transformer(Params(Backend()), tiny_config(width=64, feed_forward=256)).params
    params.allocate()
    params.load(seed=3)
    first, second = (params.named[f"blocks.{block}.feed_forward.expand"].data for block in range(2))
    assert first.std() == pytest.approx(0.02, rel=0.03)
    assert not np.array_equal(first, second)
    assert (params.named["blocks.0.attention.gain"].data == 1).all()
    assert not params.named["blocks.0.attention.qkv_bias"].data.any()


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_sequence_ignores_its_batch_mates_and_its_future(backend, norm_first):
    network, _ = random_network(backend, tiny_config(norm_first=norm_first))
    ids, longer = np.array([4, 2, 9]), np.arange(7)
    alone = network(network.pack([ids]))[0]
    among = network(network.pack([longer, ids, np.array([4, 2, 9, 1, 1])]))[0]
    np.testing.assert_allclose(among[7:10], alone, atol=1e-5)
    np.testing.assert_allclose(among[10:13], alone, atol=1e-5)


def test_fewer_queries_than_keys_are_the_last_queries():
    q, k, v = np.random.default_rng(0).normal(size=(3, 6, 2, 4))
    whole, last = (pack([np.zeros(length)], np.asarray) for length in (6, 2))
    expected = Ops(np).attention(q, k, v, whole, whole.dropout(0, 0))[0][4:]
    np.testing.assert_allclose(Ops(np).attention(q[4:], k, v, last, last.dropout(0, 0))[0], expected)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([1, -1], "-1 is outside"),
        ([11], "11 is outside"),
        ([2**32 + 1], "outside"),
        ([0.5], "whole"),
        ([], "not 0"),
        ([1] * 8, "7 tokens.*not 8"),
    ],
)
def test_bad_ids_are_refused(ids, message):
    network, _ = random_network(Backend(), tiny_config())
    with pytest.raises(UserError, match=message):
        network.pack([np.array(ids)])


def mask(seed=0, step=0, site=0):
    batch = pack([np.zeros(100)] * 4, np.asarray, sequence_keys(seed, step, 4))
    return batch.dropout(0.1, site).kept(np.arange(500))


def test_dropout_keeps_the_right_share_and_repeats():
    assert mask().mean() == pytest.approx(0.9, abs=0.002)
    assert np.array_equal(mask(), mask())


def test_dropout_masks_are_independent():
    base = mask()
    others = [
        mask(seed=1),
        mask(step=1),
        mask(site=1),
        *(np.roll(base, *move) for move in [(1, 0), (100, 0), (1, 1)]),
    ]
    for other in others:
        assert abs(np.corrcoef(base.ravel(), other.ravel())[0, 1]) < 0.01
