"""A guess at the encoding of a table that is not UTF-8."""

import re

import chardet

from shardkit.errors import InputError

GUESSED = {"cp1252": "Windows-1252", "gb18030": "GBK"}
"""The encodings that are read without --encoding, and their usual names."""

# These are only told apart, so that a file in one of them is refused and not garbled.
_OTHERS = ["big5", "shift_jis", "euc_jp", "euc_kr", "koi8_r", "cp874", "cp1251", "cp1253"]
_OTHERS += ["cp1255", "cp1256"]
# In a word or two, another encoding can score this much higher by chance.
_CHANCE = 0.03
_WORD = re.compile(rb"[A-Za-z]{0,20}(?:[\x80-\xff].?[A-Za-z]*)+")
_SAMPLED_BYTES = 256_000


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def guess_utf16(head: bytes) -> str | None:
    """Find UTF-16 that has no byte order mark and starts with other letters than Latin ones."""
    found = chardet.detect(head, compat_names=False)["encoding"] if b"\0" in head else None
    return found if found in ("utf-16-le", "utf-16-be") else None


def guess_encoding(data: bytes, url: str) -> tuple[str, str] | None:
    """Return the encoding of whole lines and a word of their text, unless they are UTF-8.

    Where only some lines are UTF-8, so is the file, and its other lines are bad.
    """
    if is_utf8(data):
        return None
    lines = [line for line in data.splitlines() if not line.isascii()]
    sample = b"\n".join(lines)[:_SAMPLED_BYTES]
    others = re.sub(r"[\x00-\x7f]+", "", sample.decode(errors="replace"))
    if len(others) >= 3 * others.count("\ufffd"):
        return None
    # Each word once: chardet takes a column that repeats a few Chinese words for no Chinese.
    words = list(dict.fromkeys(_WORD.findall(sample)))
    ranked = chardet.detect_all(
        b" ".join(words),
        ignore_threshold=True,
        include_encodings=[*GUESSED, *_OTHERS],
        compat_names=False,
        no_match_encoding=None,
    )
    likely = [each for each in ranked if ranked[0]["confidence"] - each["confidence"] < _CHANCE]
    encoding = next((each["encoding"] for each in likely if each["encoding"] in GUESSED), None)
    # A short Chinese word can be valid UTF-8 by chance, but a Western one hardly.
    if encoding != "gb18030" and any(map(is_utf8, lines)):
        return None
    if encoding is None:
        raise InputError(
            f"{url} is not UTF-8, Windows-1252 or GBK. Name its encoding with --encoding, such as "
            f"{ranked[0]['encoding'] or 'cp1250'}."
        )
    return encoding, words[0].decode(encoding, "ignore").strip(",;\t\r")
