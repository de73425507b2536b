"""Files in a folder from Spark, Delta Lake, Hudi or Iceberg that are no part of its table."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from shardkit.errors import InputError, warn
from shardkit.sources.inputs import InputFile, Inputs, first_few, warn_of_left_out

_STAGED = re.compile(r"(^|/)(_temporary|_tmp[._][^/]*|_impala_insert_staging|__magic[^/]*)/")
_BOOKKEEPING = re.compile(r"(^|/)(_delta_log/|_spark_metadata/|_(started|committed)_\w+$)")
_TRANSACTION = re.compile(r"(.*/|)_(started|committed)_(\d+)")
_WRITTEN_IN_TRANSACTION = re.compile(r"(.*/|)[^/]*-tid-(\d+)-[^/]*")
_UNDERSCORE_FOLDER = re.compile(r"(?:^|/)(_[^/=]*/).*\.(?:parquet|csv|jsonl?)(?:\.\w+)?$")
_DELTA_COMMIT = re.compile(r"(.*/|)_delta_log/(\d+)\.json")
_ICEBERG_LOG = re.compile(r"(^|/)metadata/[^/]+\.metadata\.json$")
_HUDI_FILE = re.compile(r"(.+)_[\d-]+_\d+\.parquet")
_LOGS = {"Delta": "_delta_log/", "Hudi": ".hoodie/", "Spark Streaming": "_spark_metadata/"}
_EXPORT = "Export its current version as plain Parquet, and pack that."


def leave_out_uncommitted(inputs: Inputs) -> None:
    """Remove such files from the inputs, as they would repeat rows or bring deleted ones back."""
    names = list(inputs.names_with_part("_"))
    own = list(filter(_BOOKKEEPING.search, names))
    stale = {*filter(_STAGED.search, names), *_uncommitted_by_spark(inputs, own)}
    deltas = {match[1] for match in map(_DELTA_COMMIT.fullmatch, own) if match}
    for table in deltas:
        stale.update(_superseded_in_delta(inputs, table))
    if own or stale:
        inputs.remove(stale.union(own))
        inputs.left_out += len(own)
        warn_of_left_out(sorted(stale.difference(own)), "unfinished or replaced in their table")
    if not inputs:
        raise InputError(f"{inputs.store.url} holds no finished file of its table.")
    _warn_of_underscore_folders(inputs, set(names).difference(own, stale))
    if inputs.mentions(".parquet") and not deltas and (system := _table_system(inputs, own)):
        _check_unread_log(inputs, system)


def _uncommitted_by_spark(inputs: Inputs, markers: Sequence[str]) -> Iterator[str]:
    """On Databricks, a job's files count from its commit until a later job removes them."""
    jobs: dict[str, set[tuple[str, str]]] = {"started": set(), "committed": set()}
    removed: set[str] = set()
    for match in filter(None, map(_TRANSACTION.fullmatch, markers)):
        folder, state, transaction = match.groups()
        jobs[state].add((folder, transaction))
        for commit in _objects(inputs, match[0]) if state == "committed" else ():
            removed.update(f"{folder}{name}" for name in commit.get("removed") or ())
    unfinished = jobs["started"] - jobs["committed"]
    for name in inputs.names() if removed or unfinished else ():
        written = _WRITTEN_IN_TRANSACTION.fullmatch(name)
        if name in removed or (written and written.groups() in unfinished):
            yield name


def _superseded_in_delta(inputs: Inputs, table: str) -> set[str]:
    """Replay a Delta table's log, and return its files that are not in the last version."""
    url = f"{inputs.store.url}/{table}".rstrip("/")
    names = {name for name in inputs.names() if name.startswith(table)}
    logs = filter(None, map(_DELTA_COMMIT.fullmatch, names))
    commits = {int(found[2]): found[0] for found in logs if found[1] == table}
    if max(commits) >= len(commits):
        raise InputError(f"{url} is a Delta table whose log lacks early versions. {_EXPORT}")
    current: dict[str, Any] = {}
    renames_columns = False
    for version in sorted(commits):
        actions = list(_objects(inputs, commits[version]))
        try:
            for removal in filter(None, (action.get("remove") for action in actions)):
                current.pop(table + unquote(removal["path"]), None)
            for added in filter(None, (action.get("add") for action in actions)):
                current[table + unquote(added["path"])] = added.get("deletionVector")
            for about in filter(None, (action.get("metaData") for action in actions)):
                settings = about.get("configuration") or {}
                renames_columns = settings.get("delta.columnMapping.mode", "none") != "none"
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{url} has a damaged Delta log: {commits[version]}.") from None
    if renames_columns or any(current.values()):
        raise InputError(
            f"{url} is a Delta table whose deleted rows or column names are kept apart from its "
            f"Parquet files. {_EXPORT}"
        )
    if missing := sorted(current.keys() - names):
        raise InputError(
            f"The Delta table {url} lacks files of its last version: {first_few(missing)}."
        )
    return {name for name in names.difference(current) if name.endswith((".parquet", ".bin"))}


def _objects(inputs: Inputs, name: str) -> Iterator[dict[str, Any]]:
    file = InputFile(inputs.store, name)
    try:
        values = [json.loads(line) for line in file.read().splitlines() if line.strip()]
    except ValueError:
        raise InputError(f"{file.url} is damaged, expected a JSON object on each line.") from None
    return (value for value in values if isinstance(value, dict))


def _warn_of_underscore_folders(inputs: Inputs, names: set[str]) -> None:
    found = filter(None, (_UNDERSCORE_FOLDER.search(inputs.below(name)) for name in names))
    if (folders := sorted({match[1] for match in found})) and len(names) < len(inputs):
        warn(
            f"The files in {first_few(folders)} are packed too, though Spark and Hive skip folders "
            "that start with an underscore. To leave them out, name the others with a glob."
        )


def _check_unread_log(inputs: Inputs, system: str) -> None:
    groups = Counter(match[1] for match in map(_HUDI_FILE.fullmatch, inputs.names()) if match)
    if system == "Hudi" and max(groups.values(), default=0) > 1:
        raise InputError(f"{inputs.store.url} has several versions of a Hudi table. {_EXPORT}")
    advice = "For its current version, name the table's folder." if system == "Delta" else _EXPORT
    warn(
        f"These files are from a table of {system}, whose log is not read, so deleted rows and "
        f"old versions may be packed too. {advice}"
    )


def _table_system(inputs: Inputs, bookkeeping: Sequence[str]) -> str | None:
    """Return the system whose log lies among the inputs, or in a local folder above them."""
    top = Path(inputs.store.url)
    above = [] if inputs.store.remote else [top, *top.parents]
    for system, log in _LOGS.items():
        among = any(log in name for name in (*bookkeeping, *inputs.hidden_folders))
        if among or any(os.path.isdir(folder / log) for folder in above):
            return system
    return "Iceberg" if any(map(_ICEBERG_LOG.search, inputs.names())) else None
