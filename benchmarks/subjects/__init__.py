"""One module a subject. Its docstring is published above its table: a title, then the method."""

import pkgutil

_FIRST = [
    *("local", "decoding", "random_access", "table", "s3_epochs", "s3"),
    *("tokens", "tokens_resumed", "mixing", "windows", "folds", "growth"),
    *("writing", "indexing", "upload", "compress", "download", "transfer_memory"),
]


def names() -> list[str]:
    found = [module.name for module in pkgutil.iter_modules(__path__)]
    return [name for name in _FIRST if name in found] + sorted(set(found) - set(_FIRST))
