"""Records that may span lines: the items of an array, or indented values one after another."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import Any

from shardkit.sources.jsonl import parsing
from shardkit.sources.jsonl.parsing import MAX_RECORD_BYTES, BadRecord, ParsedRecord, scan

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
# A token that the end of the buffer cuts, such as `-Infinity`, fails at most this far from it.
_LONGEST_TOKEN = 16


class _Unrecoverable(Exception):
    """The next record's start cannot be found. The arguments are a reason and a position."""


def multiline_values(chunks: Iterable[bytes], in_array: bool) -> Iterator[ParsedRecord]:
    cursor = _TextCursor(chunks)
    try:
        while cursor.peek():
            if in_array:
                yield from _items(cursor)
            else:
                yield cursor.value()
    except _Unrecoverable as error:
        yield cursor.problem(f"{error.args[0]}, and nothing after it can be read", error.args[1])


def _items(cursor: "_TextCursor") -> Iterator[ParsedRecord]:
    cursor.take("[", "the end of the file")
    if cursor.peek() == "]":
        cursor.take("]", "']'")
        return
    while True:
        yield cursor.value()
        if cursor.take(",]", "',' or ']'") == "]":
            return


class _TextCursor:
    """A place in a text of which only the next record or chunk is held."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._texts = codecs.iterdecode(chunks, "utf-8", "surrogateescape")
        self._text = ""
        self._at = 0
        self._counted = 0
        """The position that `_line` and `_column` stand for."""
        self._line = self._column = 1

    def peek(self) -> str:
        """Go to the next character that is no space and return it, or nothing at the end."""
        while not (found := _NOT_SPACE.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, allowed: str, expected: str) -> str:
        found = self.peek()
        if not found or found not in allowed:
            raise _Unrecoverable(parsing.unexpected(expected, self._text, self._at), self._at)
        self._at += 1
        return found

    def value(self) -> ParsedRecord:
        self.peek()
        value, end = self._scan()
        start, self._at = self._at, end
        try:
            data = self._text[start:end].encode()
        except UnicodeEncodeError as error:
            return self.problem(parsing.NOT_DECODED, start + error.start)
        if len(data) > MAX_RECORD_BYTES:
            return self.problem(parsing.TOO_LONG.reason, start)
        if parsing.is_too_deep(data, value):
            return self.problem(parsing.TOO_DEEP.reason, start)
        self._count_to(start)
        return self._line, data, value

    def problem(self, reason: str, position: int) -> ParsedRecord:
        self._count_to(position)
        return self._line, b"", BadRecord(reason, self._column)

    def _scan(self) -> tuple[Any, int]:
        while True:
            sure = len(self._text) - _LONGEST_TOKEN
            try:
                value, end = scan(self._text, self._at)
            except parsing.SCAN_ERRORS as error:
                reason, position = parsing.explain(error, self._text, self._at)
                may_be_cut = position > sure or reason.endswith("unterminated string")
                if not (may_be_cut and self._read_more()):
                    raise _Unrecoverable(reason, position) from None
            else:
                if end <= sure or not self._read_more():
                    return value, end

    def _read_more(self) -> bool:
        """Double what lies ahead, so that a long record is scanned only a few times."""
        ahead = len(self._text) - self._at
        if ahead > MAX_RECORD_BYTES + _LONGEST_TOKEN:
            raise _Unrecoverable(parsing.TOO_LONG.reason, self._at)
        if parsing.is_too_dense(self._text[self._at :]):
            raise _Unrecoverable(parsing.TOO_DENSE.reason, self._at)
        more, wanted = [], min(ahead, MAX_RECORD_BYTES - ahead)
        for text in self._texts:
            more.append(text)
            if (wanted := wanted - len(text)) < 0:
                break
        if more:
            self._count_to(self._at)
            self._text = "".join([self._text[self._at :], *more])
            self._at = self._counted = 0
        return bool(more)

    def _count_to(self, position: int) -> None:
        last_break = self._text.rfind("\n", self._counted, position)
        if last_break < 0:
            self._column += position - self._counted
        else:
            self._line += self._text.count("\n", self._counted, position)
            self._column = position - last_break
        self._counted = position
