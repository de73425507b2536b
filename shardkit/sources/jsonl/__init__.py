"""`jsonl`: a sample for each record of JSON Lines or of a JSON array."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

from shardkit.errors import InputError, warn
from shardkit.format.samples import Record, new_record
from shardkit.sources.compressed import with_compressed
from shardkit.sources.inputs import InputFile, Inputs, is_documentation
from shardkit.sources.jsonl.fields import FIELD, RecordFields
from shardkit.sources.jsonl.parsing import BadRecord
from shardkit.sources.jsonl.parts import JsonLayout, JsonPart, first_records, parts_of
from shardkit.sources.options import PackOptions
from shardkit.sources.protocols import About, Log, OrderedSource, Request
from shardkit.sources.stems import distinct_stems, warn_of_twins
from shardkit.sources.text import check_encoding

_LINES_SUFFIXES = with_compressed(".jsonl", ".ndjson", ".jsonlines", ".ldjson", ".jl")
_SUFFIXES = _LINES_SUFFIXES + with_compressed(".json")
_FILES_TO_LOOK_AT = 8


def recognise(inputs: Inputs, options: PackOptions) -> str | None:
    """A folder of `.json` files with one object each is for `files`, which keeps their names."""
    if not inputs.all_end_in(_SUFFIXES):
        return None
    if any(map(_is_lines, inputs)):
        return "the files are JSON Lines"
    files = list(islice(filter(is_json, inputs), _FILES_TO_LOOK_AT))
    if len(inputs) == 1 or options.key_field or options.tag_field:
        return "the files are JSON"
    check_encoding(options.encoding)
    if all(first_records(file, options.encoding)[1] == [dict, dict] for file in files):
        return "each file holds a list of JSON records"
    return None


def open_source(request: Request) -> "JsonRecords":
    options = request.options
    check_encoding(options.encoding)
    files = _select(request.inputs, options.encoding)
    if request.inputs.folders:
        warn_of_twins((file.name for file in files), _SUFFIXES)
    old = request.base.source if request.base else {}
    taken = old.get("files", [])
    key_field = options.key_field or (old.get("key_field") if old.get("kind") == "jsonl" else None)
    stems = distinct_stems((file.name for file in files), _SUFFIXES, taken)
    request.snapshot.add(files)
    stamp = b"".join(file.stamp() for file in files)
    found = request.survey(partial(parts_of, options=options), files, stems)
    parts = [part for each in found for part in each]
    _check(parts)
    source = JsonRecords(parts, stamp, RecordFields(key_field, options.tag_field))
    source.about = About(metadata={"files": [*taken, *stems], "key_field": key_field})
    return source


def is_json(file: InputFile) -> bool:
    return file.name.lower().endswith(_SUFFIXES)


def _is_lines(file: InputFile) -> bool:
    return file.name.lower().endswith(_LINES_SUFFIXES)


def _select(inputs: Inputs, encoding: str | None) -> list[InputFile]:
    """Leave out what only describes the records, such as a README or dataset_info.json."""
    if len(inputs) == 1:
        return list(inputs)
    if inputs.folders and any(map(_is_lines, inputs)):
        return inputs.select(partial(_holds_records, encoding), "file of JSON records")
    if inputs.folders and any(map(is_json, inputs)):
        return inputs.select(is_json, "JSON file")
    return inputs.select(lambda file: is_json(file) or not is_documentation(file.name), "JSON file")


def _holds_records(encoding: str | None, file: InputFile) -> bool:
    return _is_lines(file) or (is_json(file) and first_records(file, encoding) != (False, [dict]))


def _check(parts: Sequence[JsonPart]) -> None:
    if len(parts) == 1 and parts[0].size < 1024 and not any(parts[0].values(Log(False))):
        raise InputError(f"{parts[0].file.url} holds no record, so there is nothing to pack.")
    layouts = {part.layout: part.file for part in parts if _is_lines(part.file)}
    if JsonLayout.LINES in layouts and JsonLayout.ARRAY in layouts:
        warn(
            f"{layouts[JsonLayout.ARRAY].url} holds one array, so each of its items is a sample, "
            "while other files give a sample for each line."
        )


class JsonRecords(OrderedSource[JsonPart]):
    def __init__(self, parts: Sequence[JsonPart], stamp: bytes, fields: RecordFields) -> None:
        self.parts, self.stamp, self._fields = parts, stamp, fields

    def records(self, part: JsonPart, log: Log) -> Iterator[Record]:
        fields, prefix = self._fields, part.stem + "/"
        plain = not (fields.key or fields.tags)
        number, value = -1, None
        for number, (line, data, value) in enumerate(part.values(log), part.first_record):
            if type(value) is BadRecord:
                log.bad(value.at(part.file.url, line))
            elif plain:
                yield new_record((f"{prefix}{number}", {FIELD: data}, None, None))
            else:
                try:
                    record = fields.record(f"{prefix}{number}", data, value)
                except InputError as error:
                    log.bad(f"{part.file.url}, line {line}: {error}")
                else:
                    yield record
        if number < 0 and part.offset is None:
            log.warn(f"{part.file.url} holds no record.")
        elif number == 0 and (name := _wrapped_list(value)):
            log.warn(
                f"{part.file.url} holds a single record, so it is one sample. For a sample from "
                f"each item of its list {name!r}, save that list as a file of its own."
            )


def _wrapped_list(value: Any) -> str | None:
    """Return the key of a list of objects, as in {"data": [{...}, {...}]}."""
    for name, inner in value.items() if isinstance(value, dict) else ():
        if isinstance(inner, list) and len(inner) > 1 and isinstance(inner[0], dict):
            return str(name)
    return None
