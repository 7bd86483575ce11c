"""Drawing spans from a corpus."""

import numpy as np
import pytest

from npgpt import UserError
from npgpt.corpora.corpus import Corpus, ShuffledSpans
from npgpt.corpora.growing import GrownCorpus


@pytest.mark.parametrize("length", [18, 19, 200, 5003])
def test_training_spans_are_contiguous_and_never_touch_the_held_out_text(length):
    corpus = Corpus(np.arange(length), context=8)
    spans = ShuffledSpans(corpus, seed=0)(0, 20_000)
    assert (np.diff(spans) == 1).all()
    assert sorted([*np.unique(spans), *corpus.held_out.ravel()]) == list(range(length))


def test_a_pass_predicts_each_token_once_and_the_next_has_another_order():
    corpus = Corpus(np.arange(50_003), context=8)
    count = len(corpus.cut(0))
    first, second = (ShuffledSpans(corpus, seed=0)(step, count) for step in (0, 1))
    targets = first[:, 1:].ravel()
    assert len(np.unique(targets)) == len(targets) > 0.95 * corpus.training_tokens
    assert len(np.unique(second)) > 0.95 * corpus.training_tokens
    assert abs(np.corrcoef(first[:, 0], second[:, 0])[0, 1]) < 0.1


def test_a_step_gets_the_same_spans_wherever_the_run_began():
    corpus = Corpus(np.arange(500), context=8)
    spans = ShuffledSpans(corpus, seed=3)
    in_order = [spans(step, 7) for step in range(30)]
    assert np.array_equal(ShuffledSpans(corpus, seed=3)(29, 7), in_order[29])
    assert np.array_equal(ShuffledSpans(corpus, seed=3, skip=7 * 20)(2, 7), in_order[22])
    assert not np.array_equal(ShuffledSpans(corpus, seed=4)(0, 7), in_order[0])


def test_a_corpus_shorter_than_the_context():
    with pytest.raises(UserError, match=r"has 100 tokens.*context of 128"):
        Corpus(np.arange(100), context=128)


def test_a_corpus_that_grows_keeps_its_order_and_its_held_out_text_and_then_draws_the_new():
    first_ids, *more = np.split(np.arange(3000), [1000, 1004, 2000])  # the second is shorter than a span
    first = Corpus(first_ids, context=8)
    grown = GrownCorpus(first, more)
    old, total = len(first.cut(0)), len(grown.cut(0))
    spans = ShuffledSpans(grown, seed=0)(0, 20 * total)
    assert (spans[:old] == ShuffledSpans(first, seed=0)(0, old)).all()
    assert spans[old:total].min() >= 1004 and len(np.unique(spans[:total, 0])) == total
    assert (np.diff(spans) == 1).all()
    assert sorted([*np.unique(spans), *grown.held_out.ravel(), *more[0]]) == list(range(3000))
