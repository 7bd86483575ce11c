"""Learning a tokenizer from a corpus."""

import math
from collections import Counter
from collections.abc import Iterable

from npgpt.errors import UserError
from npgpt.text.bpe import Pair, Word, learn_merges
from npgpt.text.tokenizer import ByteTokenizer, Tokenizer, WordTokenizer

LONGEST_LEARNED_WORD = 64  # symbols; merges are learned from longer words piece by piece


def learn_tokenizer(
    texts: Iterable[str], byte_level: bool, vocab_size: float = math.inf, merges: float = math.inf
) -> Tokenizer:
    """Learn until the vocabulary or the list of merges is as long as asked, or no pair occurs twice."""
    kind = ByteTokenizer if byte_level else WordTokenizer
    splitter = kind({}, [])
    chunk_counts: Counter[str] = Counter()
    for text in texts:
        chunk_counts.update(splitter.chunks(text))

    word_counts: Counter[Word] = Counter()
    symbol_counts: Counter[str] = Counter()
    for chunk, count in chunk_counts.items():
        for word in splitter.words(chunk):
            for start in range(0, len(word), LONGEST_LEARNED_WORD):
                word_counts[word[start : start + LONGEST_LEARNED_WORD]] += count
    for word, count in word_counts.items():
        for symbol in word:
            symbol_counts[symbol] += count

    vocab = {symbol: number for number, symbol in enumerate(splitter.alphabet(symbol_counts, vocab_size))}
    if len(vocab) > vocab_size:
        raise UserError(f"--vocab-size {vocab_size} is too small: the alphabet alone takes {len(vocab)}.")
    learned: dict[Pair, None] = {}
    for pair in learn_merges({word: n for word, n in word_counts.items() if vocab.keys() >= set(word)}):
        if len(vocab) >= vocab_size or len(learned) >= merges:
            break
        learned[pair] = None
        vocab.setdefault("".join(pair), len(vocab))
    return kind(vocab, list(learned))
