"""Conversations in tables: messages with `role` and `content`, or ShareGPT's `from` and `value`."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from npgpt.errors import UserError
from npgpt.extensions.conversations import Turn
from npgpt.tables.cells import as_text, normal
from npgpt.tables.records import is_nested
from npgpt.tables.table import Record, Table

KEYS = {"role": "content", "from": "value"}  # of a message's role, and of its text
ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}


def is_message(item: Any) -> bool:
    return isinstance(item, Mapping) and any(normal(str(key)) in KEYS for key in item)


def are_messages(items: Any) -> bool:
    if isinstance(items, np.ndarray) and items.dtype == object:  # as pandas reads a list from Parquet
        items = items.tolist()
    return isinstance(items, list | tuple) and bool(items) and is_message(items[0])


def turns_of(messages: Iterable[Any]) -> list[Turn]:
    return [turn_of(message) for message in messages]


def turn_of(message: Any) -> Turn:
    if not is_message(message):
        raise UserError(f"a message needs a role and its content, and one is {message!r:.80}.")
    fields = {normal(str(key)): value for key, value in message.items()}
    key = next(key for key in KEYS if key in fields)
    role, content = fields[key], fields.get(KEYS[key])
    if normal(str(role)) not in ROLES:
        raise UserError(f"the role {role!r:.40} is unknown. The roles are {', '.join(ROLES)}.")
    if content is None or is_nested(content) or (text := as_text(content)) is None:
        raise UserError(f"the {role}'s message has no {KEYS[key]} that is a text.")
    if fields.get("weight") in (0, "0"):
        raise UserError("a message has weight 0, but every answer is learned. Remove it, or its weight.")
    return Turn(ROLES[normal(str(role))], text.strip())


class MessageColumn:
    """A table's lists of messages. Records have them flattened, as `messages.role.1`, and CSV as JSON."""

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name = table, name
        places: dict[int, dict[str, int]] = defaultdict(dict)
        for column, title in enumerate(map(normal, table.header)):
            key, _, number = title.removeprefix(f"{normal(name)}.").partition(".")
            if title.startswith(f"{normal(name)}.") and number.isdecimal():
                places[int(number)][key] = column
        self.places = [places[number] for number in sorted(places)]  # each message's columns, by key
        self.json_column = None if self.places or not table.has(name) else table.find(name)[0]

    def exists(self) -> bool:
        if self.json_column is None:
            return any(map(is_message, self.places))
        return any(are_messages(self.messages(record)) for record in self.table.sample[:1])

    def messages(self, record: Record) -> Sequence[Any]:
        if self.json_column is None:
            found = ({key: record.values[column] for key, column in place.items()} for place in self.places)
            present = ({key: value for key, value in each.items() if value is not None} for each in found)
            return list(filter(None, present))
        cell = record.cells[self.json_column]
        try:
            if cell.startswith("[{'"):  # as pandas writes a list to CSV
                value = ast.literal_eval(cell)
            else:
                value = json.loads(cell or "[]", strict=False)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return [cell]
        return value if isinstance(value, list) else [cell]
