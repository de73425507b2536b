"""Keys and fields as tar member names that WebDataset splits where we do."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from urllib.parse import unquote

from shardkit.errors import InputError

# Most keys need no escape, and one match settles that.
_PLAIN_KEY = re.compile(r"(?!__)[\w ,+=@~-]+(?:/[\w ,+=@~-]+)*")
_MISREAD = re.compile(
    r"""
      [%\x00-\x1f\udc80-\udcff]             # the escape itself, controls, bytes that are no UTF-8
    | \.(?=[^/]*/?\Z)                       # WebDataset would end the key at this dot
    | \A_(?=_)                              # WebDataset skips __x__
    | (?<![^/])\.(?=\.?/)                   # ./ and ../ would move where tar extracts
    | (?<![^/])/ | /\Z                      # so would an empty part
    """,
    re.VERBOSE,
)
_FIELD = re.compile(r"(?!__)[^/\x00-\x1f\ud800-\udfff]+")


def escape_key(key: str) -> str:
    if _PLAIN_KEY.fullmatch(key):
        return key
    return _MISREAD.sub(lambda match: f"%{ord(match[0]) & 0xFF:02X}", key)


def escape_keys(keys: Sequence[str]) -> Iterable[str]:
    """Do what `escape_key` does for each. One match settles the usual case, that none needs it."""
    joined = "/".join(keys)
    return keys if _PLAIN_KEY.fullmatch(joined) and "/__" not in joined else map(escape_key, keys)


def unescape_key(stem: str) -> str:
    return unquote(stem, errors="surrogateescape") if "%" in stem else stem


@lru_cache(maxsize=1024)
def is_field(name: str) -> bool:
    """Whether `name` can be stored as a field and comes back unchanged from any reader."""
    return bool(_FIELD.fullmatch(name)) and name == name.lower()


def check_field(name: str) -> None:
    if not is_field(name):
        raise InputError(
            f"{name!r} cannot be a field. A field is lower-case, does not start with two "
            "underscores, and holds no slash or control character."
        )


def split_name(name: str) -> tuple[str, str]:
    """Return a member's escaped key and its field."""
    dot = name.index(".", name.rfind("/") + 1)
    return name[:dot], name[dot + 1 :]
