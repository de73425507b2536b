"""The records of a label file, read by the readers of JSONL and of tables."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from shardkit.errors import InputError
from shardkit.sources.inputs import InputFile
from shardkit.sources.jsonl.fields import look_up
from shardkit.sources.jsonl.parsing import BadRecord
from shardkit.sources.jsonl.parts import parts_of
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import Log
from shardkit.sources.text import check_encoding

DEFAULT_KEY_FIELD = "file_name"

_BATCH_RECORDS = 10_000


class LabelBatch(NamedTuple):
    """Consecutive records of a label file."""

    json: Sequence[bytes]
    file_names: Sequence[Any]
    classes: Sequence[Any]
    """The values of --class-field; empty without one."""
    tags: Sequence[Sequence[Any]]
    """A column for each --tag-field."""
    place: Callable[[int], str]
    """Names the file and the line of one of these records."""


def wanted_fields(options: PackOptions) -> list[tuple[str, str]]:
    """Return each field that the options name, with its flag: the key, the class, the tags."""
    return [
        (options.key_field or DEFAULT_KEY_FIELD, "--key-field"),
        *([(options.class_field, "--class-field")] if options.class_field else []),
        *((name, "--tag-field") for name in options.tag_field),
    ]


def json_batches(file: InputFile, options: PackOptions, log: Log) -> Iterator[LabelBatch]:
    check_encoding(options.encoding)
    records = _json_records(file, options, log)
    while batch := list(islice(records, _BATCH_RECORDS)):
        lines, data, names, *columns = zip(*batch, strict=True)
        classes = columns.pop(0) if options.class_field else ()
        yield LabelBatch(data, names, classes, columns, partial(_place, file, lines))


def _json_records(file: InputFile, options: PackOptions, log: Log) -> Iterator[tuple[Any, ...]]:
    wanted = wanted_fields(options)
    for part in parts_of(file, "", options):
        for line, data, value in part.values(Log(skip_bad=False)):
            if type(value) is BadRecord:
                log.bad(value.at(file.url, line))
                continue
            try:
                yield line, data, *[look_up(value, name, flag) for name, flag in wanted]
            except InputError as error:
                log.bad(f"{file.url}, line {line}: {error}")


def _place(file: InputFile, lines: Sequence[int], record: int) -> str:
    return f"{file.url}, line {lines[record]}"
