"""Names for input files that stay distinct when their suffixes are dropped."""

from collections.abc import Iterable, Sequence
from itertools import count


def stem_of(name: str, suffixes: Sequence[str]) -> str:
    """Drop the longest of the suffixes, and replace characters that are not valid Unicode."""
    suffix = max(filter(name.lower().endswith, suffixes), key=len, default="")
    return (name[: len(name) - len(suffix)] or name).encode(errors="replace").decode()


def distinct_stems(
    names: Iterable[str], suffixes: Sequence[str], taken: Iterable[str]
) -> list[str]:
    """Drop each name's suffix, and add `~2`, `~3` ... where the rest is taken or repeats."""
    used = set(taken)
    stems = []
    for name in names:
        plain = stem_of(name, suffixes)
        stem, numbers = plain, count(2)
        while stem in used:
            stem = f"{plain}~{next(numbers)}"
        used.add(stem)
        stems.append(stem)
    return stems
