"""Keeping passwords, keys and signatures out of messages and command lines."""

import os
import re
from collections.abc import Mapping
from typing import Any

_PASSWORD = re.compile(r"(://[^/:@\s]*):(?!\d+/)\S*@")
_QUERY = re.compile(r"\?[^\s\"']*=[^\s\"']*|(https?://[^\s\"'?]*)\?[^\s\"']*")

# Any other text may be a secret, since each file system has names of its own for them.
_PUBLIC_TEXTS = {
    *("timeout", "retry_for", "endpoint_url", "endpoint", "verify"),
    *("profile", "profile_name", "region", "region_name"),
    *("sse", "sse_kms_key_id", "storage_class"),
    *("project", "requester_pays", "account_name", "account_host"),
    *("host", "user", "username", "key_filename"),
}
_PUBLIC_NUMBERS = {"timeout", "retry_for", "port"}
_GCS_LOGIN_METHODS = ("anon", "cache", "cloud", "google_default")


def without_secrets(text: str) -> str:
    """Return `text` with no password or query in any URL that it holds."""
    return _QUERY.sub(r"\1", _PASSWORD.sub(r"\1@", text))


def is_public(key: str, value: Any) -> bool:
    """Return whether a storage option is known to hold no secret."""
    if value is None or isinstance(value, bool):
        return True
    if isinstance(value, int | float):
        return key in _PUBLIC_NUMBERS
    if isinstance(value, Mapping):
        return all(is_public(*pair) for pair in value.items())
    if not isinstance(value, str | os.PathLike):
        return False
    if key == "token":
        return value in _GCS_LOGIN_METHODS
    return key in _PUBLIC_TEXTS and without_secrets(str(value)) == str(value)
