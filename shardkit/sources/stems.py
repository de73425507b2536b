"""Names for input files that stay distinct when their suffixes are dropped."""

from collections.abc import Iterable, Sequence
from itertools import count

from shardkit.errors import warn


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


def warn_of_twins(names: Iterable[str], suffixes: Sequence[str]) -> None:
    """Warn of `a.csv` beside `a.parquet` or `a.csv.gz`, which often hold the same records."""
    firsts: dict[str, str] = {}
    for name in names:
        if (first := firsts.setdefault(stem_of(name, suffixes), name)) != name:
            warn(
                f"Both {first} and {name} are packed. If they hold the same data, name only the "
                "files of one format, with a glob."
            )
            return
