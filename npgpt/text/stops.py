"""Ending a stream of text at a stop string."""

import re
from collections.abc import Iterable, Iterator, Sequence


class Stops:
    """`strings` are found anywhere, and `words` only between white space."""

    def __init__(self, strings: Sequence[str], words: Sequence[str]) -> None:
        whole = [
            ("" if each[0].isspace() else r"(?<!\S)")
            + re.escape(each)
            + ("" if each[-1].isspace() else r"(?=[\s\0])")
            for each in words
        ]
        self.pattern = re.compile("|".join([*map(re.escape, strings), *whole]) or "(?!)")
        # A match needs no more characters than this, nor more tokens, since each has a byte at least.
        self.reach = max((len(each.encode(errors="replace")) for each in (*strings, *words)), default=0)

    def cut(self, pieces: Iterable[str]) -> Iterator[str]:
        """The text before the first stop. What might be the start of one is held back."""
        held = "\n"  # its first character has been yielded, or stands for the start
        for piece in pieces:
            held += piece
            if self.pattern.search(held, 1):
                break
            if (safe := len(held) - self.reach) > 1:
                yield held[1:safe]
                held = held[safe - 1 :]
        found = self.pattern.search(held + "\0", 1)
        yield held[1 : found.start() if found else None]
