"""The input of a join, packed aside as it comes.

So every source, worker and cluster serves a join as it serves a pack, a second run keeps what the
first had finished, and the samples can then be read back in the order of the dataset.
"""

import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from shardkit.dataset.dataset import Dataset, view_of
from shardkit.dataset.records import read_batches
from shardkit.dataset.units import StoredSamples
from shardkit.dataset.view import View
from shardkit.errors import InputError, UsageError
from shardkit.extras import require
from shardkit.format.manifest import ROWS_LAYOUT, Manifest
from shardkit.format.rows_schema import KEY, NULL
from shardkit.packing.job import Job
from shardkit.packing.manifest import build_manifest
from shardkit.packing.output import PackOutput
from shardkit.packing.revising.reviser import Reviser
from shardkit.packing.steps import PackContext, connect, open_job, paths_of, write_job
from shardkit.progress import SILENT, Progress
from shardkit.shards.catalog import Catalog
from shardkit.sources.jsonl.fields import FIELD
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log
from shardkit.sources.snapshot import InputSnapshot

_KINDS_WITHOUT_KEYS = ("jsonl", "table")


class JoinInput(NamedTuple):
    view: View
    job: Job
    kept_shards: int
    left_out: int


def read_input(given: Any, reviser: Reviser, log: Log) -> JoinInput:
    options, manifest = replace(reviser.options, shuffle=False), reviser.manifest
    is_dataset = isinstance(given, Dataset)
    are_values = options.fn or not (is_dataset or paths_of(given, options))
    # A source that is told of the dataset leaves out what the dataset has already.
    is_own = options.fn and is_dataset and view_of(given).url == reviser.store.url
    if manifest.layout == ROWS_LAYOUT and are_values:
        options = replace(options, fn=partial(_as_json, options.fn))
    check = partial(_check_keys, manifest)
    try:
        side = _SidePack(reviser.join_input, options, log, reviser.progress)
        return _pack_aside(given, side, manifest if is_own else None, check)
    except InputError:
        with suppress(OSError):
            os.rmdir(reviser.join_input)  # Unless it has shards for the next run.
        raise


def as_columns(records: View, reviser: Reviser) -> View:
    """Return JSON records as a table with a row for each, in their order."""
    if (fields := set(records.catalog.manifest.fields)) != {FIELD}:
        raise InputError(
            f"{reviser.store.url} is a table, and this input has the fields {sorted(fields)}. "
            "Join a table, JSONL, or the dicts that a function returns."
        )
    require("table", "pyarrow", purpose="Joining to a table")
    with tempfile.TemporaryDirectory(prefix="shardkit-") as folder:
        for number, columns in enumerate(_columns(records, reviser.manifest)):
            _write_parquet(columns, f"{folder}/{number:09d}.parquet")
        storage = reviser.options.storage_options
        options = PackOptions(from_="table", shuffle=False, level=1, storage_options=storage)
        side = _SidePack(f"{reviser.join_input}/rows", options, Log(False), SILENT)
        return _pack_aside(folder, side, None, lambda _: None).view


class _SidePack(NamedTuple):
    url: str
    options: PackOptions
    log: Log
    progress: Progress


def _pack_aside(
    given: Any, side: _SidePack, base: Manifest | None, check: Callable[[Job], None]
) -> JoinInput:
    """Write shards and no manifest, so that they stay an unfinished pack to carry on from."""
    url, options, log, progress = side
    with ExitStack() as stack:
        output = stack.enter_context(PackOutput(url, options, progress))
        cluster = connect(options.scheduler, progress, stack) if options.scheduler else None
        context = PackContext(output, options, log, progress, cluster)
        snapshot = stack.enter_context(InputSnapshot())
        job, left_out = open_job(given, context, snapshot, base)
        check(job)
        written = write_job(job, context)
        if repeated := next((each.first_renamed for each in written.shards if each.renamed), None):
            output.discard()
            raise repeated_key(repeated)
    manifest = build_manifest(None, job.manifest(), written.shards)
    view = View(StoredSamples(Catalog(output.store, manifest)))
    return JoinInput(view, job, written.kept, left_out)


def repeated_key(key: str) -> InputError:
    return InputError(
        f"The input has the key {key!r} more than once, so there is no telling which fields to "
        "join. Keep one of them."
    )


def _check_keys(manifest: Manifest, job: Job) -> None:
    """Refuse keys that would match the dataset's by chance."""
    name = job.options.key_field
    if job.kind in _KINDS_WITHOUT_KEYS and not name:
        raise UsageError("--join needs --key-field, to name the column that holds each key.")
    columns = [column["name"] for column in manifest.schema.get("fields", ())]
    if name in columns and name != manifest.source.get("key_field"):
        own = manifest.source.get("key_field")
        raise InputError(
            f"A join goes by the table's keys, which are {f'its {own!r}' if own else 'row numbers'}"
            f" and not its column {name!r}. Put each row's `__key__` in a column of another name, "
            f"or pack the table again with --key-field {name}."
        )


def _as_json(fn: Callable[[Any], Any] | None, item: Any) -> Any:
    """A table's columns have no suffix that says how to encode them."""
    made = fn(item) if fn else item
    if isinstance(made, list | tuple | Iterator):
        return [_as_json(None, each) for each in made]
    if not isinstance(made, Mapping):
        return made
    sample = {name: made[name] for name in (KEY, "__tags__") if name in made}
    return {**sample, FIELD: {n: v for n, v in made.items() if n not in sample and n != NULL}}


def _columns(records: View, table: Manifest) -> Iterator[dict[str, list[Any]]]:
    counts: Counter[str] = Counter()
    for batch in read_batches(records):
        rows = [json.loads(record.fields[FIELD]) for record in batch.records()]
        if not all(isinstance(row, dict) for row in rows):
            raise InputError("A record that is joined to a table must be a JSON object.")
        counts += (names := Counter(name for row in rows for name in row if name != KEY))
        yield {name: [row.get(name) for row in rows] for name in names}
    for name in (column["name"] for column in table.schema["fields"]):
        if 0 < counts[name] < len(records):
            raise InputError(
                f"Only {counts[name]:,} of {len(records):,} records have {name!r}, and the join "
                "would make that column null for the others. Join them apart, or write the nulls."
            )


def _write_parquet(columns: Mapping[str, list[Any]], path: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrays = {}
    for name, values in columns.items():
        try:
            arrays[name] = pa.array(values)
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"The values of {name!r} do not fit one column: {error}.") from None
    if not arrays:
        raise InputError("The input has records with nothing but a key, so nothing was joined.")
    pq.write_table(pa.table(arrays), path)
