"""Reads a few fields of a protocol buffer, without parsing or copying the rest, such as a model's weights."""

import collections
from collections.abc import Iterator

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class MalformedError(Exception):
    pass


class Message:
    """A message's fields, by number. Of a field that is not repeated, the last value counts."""

    def __init__(self, *parts: memoryview) -> None:
        """Several `parts` are merged, as the format prescribes for a message that occurs more than once."""
        self._integers: dict[int, int] = {}
        self._spans: dict[int, list[memoryview]] = collections.defaultdict(list)
        for part in parts:
            for number, value in _fields(part):
                if isinstance(value, int):
                    self._integers[number] = value
                else:
                    self._spans[number].append(value)

    def has(self, number: int) -> bool:
        return number in self._integers or number in self._spans

    def integer(self, number: int, default: int = 0) -> int:
        """Of the type int64."""
        value = self._integers.get(number, default)
        return (value + 2**63) % 2**64 - 2**63

    def text(self, number: int) -> str:
        spans = self._spans.get(number)
        return str(spans[-1], "utf-8", "backslashreplace") if spans else ""

    def message(self, number: int) -> "Message":
        return Message(*self._spans.get(number, ()))

    def messages(self, number: int) -> Iterator["Message"]:
        return map(Message, self._spans.get(number, ()))


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = 0
    for i, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * i)
        if byte < 0x80:
            return value, position + i + 1
    raise MalformedError


def _fields(data: memoryview) -> Iterator[tuple[int, int | memoryview]]:
    position = 0
    while position < len(data):
        tag, position = _varint(data, position)
        number, wire_type = divmod(tag, 8)
        if wire_type == _VARINT:
            value, position = _varint(data, position)
            yield number, value
        elif wire_type == _LENGTH_DELIMITED:
            length, position = _varint(data, position)
            yield number, data[position : position + length]
            position += length
        elif wire_type in _FIXED_BYTES:
            position += _FIXED_BYTES[wire_type]
        else:
            raise MalformedError
        if number == 0 or position > len(data):
            raise MalformedError
