"""How far each file of a corpus has been read, so that a later reading can go on from there."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator

Document = Iterable[str]  # its blocks


class Bookmarks:
    """A part of a corpus is a file, or a text that was given in Python."""

    def __init__(self, earlier: "Bookmarks | None" = None) -> None:
        self.reached: Counter[Hashable] = Counter()  # characters into each part
        self.finished: set[Hashable] = set()
        if earlier:
            self.reached.update(earlier.reached)
            self.finished.update(earlier.finished)
        self.starts, self.skipped = self.reached.copy(), self.finished.copy()  # as this reading began

    def read_on(
        self, part: Hashable, beginning: Callable[[float], Iterable[Document]], characters: float
    ) -> Iterator[Document]:
        """So many more `characters` of a part. `beginning(n)` gives the documents in its first n."""
        if not characters or part in self.skipped:
            return
        start, position = self.starts[part], 0

        def unread(blocks: Document) -> Iterator[str]:
            nonlocal position
            for block in blocks:
                yield block[max(0, start - position) :]
                if text := block.rstrip():  # a line break is added where an excerpt ends
                    self.reached[part] = max(start, position + len(text))
                position += len(block)

        yield from map(unread, beginning(start + characters))
        if characters == math.inf:
            self.finished.add(part)
