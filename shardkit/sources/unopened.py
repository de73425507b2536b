"""Warnings for when `auto` packs as one sample a file that holds many records."""

import re
import shlex
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from shardkit.errors import warn
from shardkit.sources.file_samples import FileSamples
from shardkit.sources.inputs import InputFile, is_documentation
from shardkit.sources.jsonl.parts import first_records
from shardkit.sources.labels.paths import likeliest_labels

_AS_JSONL = "For a sample a record, pass --from jsonl"
_COMPRESSED = r"\.(gz|gzip|zst|zstd)"
_OTHER_TABLES = r"\.(xlsx?|ods|arrow|feather|orc|avro|tfrecords?|sqlite3?)$"
_ADVICE = {
    rf"\.(csv|tsv|parquet)({_COMPRESSED})?$": "For a sample a row, pass --from table",
    rf"\.(jsonl|ndjson)({_COMPRESSED})?$": _AS_JSONL,
    r"\.zip$": "To pack what is in it, name only zips as SOURCE, or extract it",
    r"\.(7z|rar|bz2|xz|lz4)$": "To pack what is in it, extract it first",
    _OTHER_TABLES: "For a sample a row, save it as CSV or Parquet",
    rf"(^|/|\.\d)[^./]*{_COMPRESSED}$": "If it holds records, pass --from jsonl or table",
}
_MAYBE_JSON = re.compile(rf"(\.(txt|log|\w*jsonl?|data?|out)|(^|/)[^.]*)({_COMPRESSED})?$")
_SAMPLES_TO_LOOK_AT, _FILES_TO_OPEN = 1000, 3


def warn_of_unopened(samples: FileSamples, maybe_labels: Sequence[str]) -> None:
    """Warn if half of the samples or more are such files, or if one may label the others."""
    first = [samples.names(n) for n in range(min(len(samples), _SAMPLES_TO_LOOK_AT))]
    first = [names for names in first if not all(map(is_documentation, names))]
    found = [names for names in first if all(map(_advice, names))]
    label_file = _label_file(samples, maybe_labels)
    if found and 2 * len(found) >= len(first) + bool(label_file):
        ways = [_AS_JSONL] if _json_lines(samples, found) else map(_advice, found[0])
        subject = " and ".join(found[0]) + (" are" if len(found[0]) > 1 else " is")
        warn(f"{subject} packed unopened, as one sample. {'. '.join(dict.fromkeys(ways))}.")
    elif name := _json_lines(samples, first):
        warn(f"{name} is packed unopened, as one sample. {_AS_JSONL}.")
    elif name := label_file:
        url = shlex.quote(f"{samples.inputs.store.url}/{name}")
        warn(
            f"{name} is packed unopened, as one more sample. If it labels the other files, pass "
            f"--labels {url}. {_advice(name) or 'To keep it as it is, pass --from files'}."
        )


def _advice(name: str) -> str:
    return next((text for form, text in _ADVICE.items() if re.search(form, name.lower())), "")


def _json_lines(samples: FileSamples, groups: Sequence[Sequence[str]]) -> str | None:
    """Return the first file if its name says little and it holds JSON records, as do the next."""
    names = [names[0] for names in islice(groups, _FILES_TO_OPEN)]
    if all(len(names) == 1 for names in groups) and all(map(_MAYBE_JSON.search, names)):
        files = (InputFile(samples.inputs.store, name) for name in names)
        if names and all(first_records(file, None)[1] == [dict, dict] for file in files):
            return names[0]
    return None


def _label_file(samples: FileSamples, candidates: Sequence[str]) -> str | None:
    """Return a candidate whose suffix no ordinary sample has."""
    if not 0 < 2 * len(candidates) <= len(samples):
        return None
    suffixes = Counter(samples.split(name)[1] for name in candidates)
    in_all = Counter(samples.split(name)[1] for _, name in samples.with_fields(suffixes))
    rare = {suffix for suffix, count in suffixes.items() if count == in_all[suffix]}
    return likeliest_labels(name for name in candidates if samples.split(name)[1] in rare)
