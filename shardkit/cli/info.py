"""`shardkit info`."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import click

from shardkit.cli import options
from shardkit.cli.display import print_result
from shardkit.cli.options import examples
from shardkit.cli.pictures import picture_path
from shardkit.errors import warn
from shardkit.extras import require
from shardkit.storage.opening import StorageOptions
from shardkit.units import format_size, listed, plural

if TYPE_CHECKING:
    from shardkit.jobs.info import Description

_EXAMPLES = examples(
    "shardkit info packed/ --preview sheet.png", "shardkit info s3://bucket/photos --json"
)

_listed = partial(listed, most=12, show=str)
_ORDERS = {
    "none": "as written",
    "buffer": "shuffled within a buffer",
    "whole": "shuffled",
}


@click.command(epilog=_EXAMPLES, short_help="Describe a dataset.")
@click.argument("url")
@click.option("--preview", metavar="FILE", help="Draw a contact sheet of images or patches there.")
@options.storage
@options.as_json
def info(url: str, preview: str | None, storage_options: StorageOptions, as_json: bool) -> None:
    """Describe a dataset from its manifest: samples, fields, classes, tags and shards.

    URL is a local folder, s3://, or any fsspec URL.
    """
    from shardkit.jobs.info import describe

    sheet = None if preview is None else picture_path(preview, "--preview", (".png", ".jpg"))
    dataset = describe(url, storage_options=storage_options)
    rows = list(_rows(dataset))
    if sheet:
        require("plot", "PIL", purpose="--preview")
        from shardkit.dataset.dataset import Dataset
        from shardkit.jobs.preview import draw_preview

        shown = draw_preview(Dataset(url, storage_options=storage_options), sheet)
        rows.append(("Preview", f"{plural(shown, 'sample')} in {sheet}"))
    lines = (f"{label:<12} {value}" for label, value in rows)
    print_result(as_json, asdict(dataset), lines)
    for message in dataset.warnings:
        warn(message)


def _rows(dataset: "Description") -> Iterator[tuple[str, str]]:
    yield "Dataset", dataset.url
    yield "Samples", f"{dataset.samples:,}, {_ORDERS.get(dataset.shuffled, dataset.shuffled)}"
    if dataset.fields:
        fields = [
            name if count == dataset.samples + dataset.removed else f"{name} (in {count:,})"
            for name, count in dataset.fields.items()
        ]
        yield "Fields", _listed(fields)
    if dataset.schema:
        for number, line in enumerate(_table_fields(dataset)):
            yield "" if number else "Fields", line
    if dataset.classes:
        yield "Classes", f"{len(dataset.classes):,}: {_listed(dataset.classes)}"
    if dataset.tags:
        yield "Tags", _listed(dataset.tags)
    if dataset.shards:
        yield "Shards", _shards(dataset)
        yield "Size", _size(dataset)
    if dataset.indexed_tars:
        yield "Indexed", f"{plural(dataset.indexed_tars, 'existing tar')} among the shards"
    for number, layer in enumerate(dataset.layers):
        added = _listed([*layer.fields, *(f"the tag {name}" for name in layer.tags)])
        size = f"{plural(layer.samples, 'sample')}, {format_size(layer.bytes)}"
        yield "" if number else "Joined", f"{added} for {size}"
    if dataset.removed:
        until = "" if dataset.indexed_tars else " until a --purge"
        yield "Removed", f"{plural(dataset.removed, 'sample')}, still stored{until}"
    if "kind" in dataset.source:
        yield "Source", dataset.source["kind"]
    yield "Fingerprint", dataset.fingerprint


def _table_fields(dataset: "Description") -> Iterator[str]:
    """Yield a line for each type, with the fields that have it."""
    vocabularies = dataset.source.get("vocabularies", {})
    by_type: dict[str, list[str]] = {}
    for field in dataset.schema["fields"]:
        name, type = field["name"], field["type"]
        details = ["nulls"] * field["nulls"]
        if "stack" in field:
            details.insert(0, plural(len(field["stack"]), "column"))
        elif name in vocabularies:
            details.insert(0, plural(len(vocabularies[name]), "code"))
        shown = name if name.isprintable() and name else repr(name)
        described = f"{shown} ({', '.join(details)})" if details else shown
        by_type.setdefault(type if isinstance(type, str) else next(iter(type)), []).append(
            described
        )
    yield from (f"{type}: {_listed(names)}" for type, names in by_type.items())


def _shards(dataset: "Description") -> str:
    least, median, most = map(format_size, dataset.shard_bytes.values())
    sizes = most if least == most else f"{least} to {most} (median {median})"
    return f"{dataset.shards:,} of {sizes}, in {plural(dataset.blocks, 'block')}"


def _size(dataset: "Description") -> str:
    if dataset.compression == "none":
        return f"{format_size(dataset.bytes)}, not compressed"
    return (
        f"{format_size(dataset.bytes)} with {dataset.compression}, "
        f"{format_size(dataset.raw_bytes)} as plain tar ({dataset.raw_bytes / dataset.bytes:.1f}x)"
    )
